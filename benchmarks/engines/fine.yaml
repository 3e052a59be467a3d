statechart:
  name: Fine
  root state:
    name: Fine
    initial: New
    states:
      - name: New
        transitions:
          - {event: Create Fine, target: Open, action: amount = event.cents}
      - name: Open
        transitions:
          - {event: Payment, target: Paid, guard: event.cents >= amount + expenses - paid, action: &take_payment
              "paid += event.cents; receipts.append({'cents': event.cents, 'paid': paid})"}
          - {event: Send for Credit Collection, target: InCollection, guard: amount + expenses > paid}
          - {event: Send Appeal to Prefecture, target: Dismissed, guard: "event.dismissal == '#'"}
          - {event: Appeal to Judge, target: Dismissed, guard: "event.dismissal == 'G'"}
        parallel states:
          - name: Notice
            initial: Created
            states:
              - name: Created
                transitions:
                  - {event: Send Fine, target: Sent, action: expenses += event.cents}
              - name: Sent
                transitions:
                  - {event: Insert Fine Notification, target: Notified}
              - name: Notified
                transitions:
                  - {event: Add penalty, target: Penalized, action: amount = event.cents}
              - name: Penalized
          - name: Balance
            initial: Unpaid
            states:
              - name: Unpaid
                transitions:
                  - {event: Payment, target: PartlyPaid, action: *take_payment, guard: &falls_short
                      event.cents < amount + expenses - paid}
              - name: PartlyPaid
                transitions:
                  - {event: Payment, action: *take_payment, guard: *falls_short}
          - name: Appeal
            initial: NoAppeal
            states:
              - name: NoAppeal
                transitions:
                  - {event: Insert Date Appeal to Prefecture, target: AtPrefecture}
                  - {event: Appeal to Judge, target: AtJudge, guard: "event.dismissal != 'G'"}
              - name: AtPrefecture
                initial: Filed
                transitions:
                  - {event: Appeal to Judge, target: AtJudge, guard: "event.dismissal != 'G'"}
                states:
                  - name: Filed
                    transitions:
                      - {event: Send Appeal to Prefecture, target: Forwarded, guard: "event.dismissal != '#'"}
                  - name: Forwarded
                    transitions:
                      - {event: Receive Result Appeal from Prefecture, target: Decided}
                  - name: Decided
                    transitions:
                      - {event: Notify Result Appeal to Offender, target: Communicated}
                  - name: Communicated
              - name: AtJudge
      - name: Closed
        initial: Paid
        transitions:
          - {event: Payment, action: *take_payment}
        states:
          - name: Paid
          - name: InCollection
          - name: Dismissed

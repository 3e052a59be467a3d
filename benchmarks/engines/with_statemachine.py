"""The Fine chart in python-statemachine, with a live machine for each fine."""

from typing import Any

from harness import measure
from statemachine import State, StateChart

EVENTS = {
    "Create Fine": "create",
    "Send Fine": "send_fine",
    "Insert Fine Notification": "notify",
    "Add penalty": "penalize",
    "Payment": "pay",
    "Send for Credit Collection": "collect",
    "Insert Date Appeal to Prefecture": "file_appeal",
    "Send Appeal to Prefecture": "send_appeal",
    "Receive Result Appeal from Prefecture": "receive_result",
    "Notify Result Appeal to Offender": "notify_result",
    "Appeal to Judge": "appeal_to_judge",
}


class Fine(StateChart):
    catch_errors_as_events = False
    # The check would refuse states that only an enclosing state's transition leaves.
    validate_trap_states = False

    New = State(initial=True)

    class Open(State.Parallel):
        class Notice(State.Compound):
            Created = State(initial=True)
            Sent = State()
            Notified = State()
            Penalized = State()

            send_fine = Created.to(Sent, on="add_postage")
            notify = Sent.to(Notified)
            penalize = Notified.to(Penalized, on="set_amount")

        class Balance(State.Compound):
            Unpaid = State(initial=True)
            PartlyPaid = State()

        class Appeal(State.Compound):
            NoAppeal = State(initial=True)

            class AtPrefecture(State.Compound):
                Filed = State(initial=True)
                Forwarded = State()
                Decided = State()
                Communicated = State()

                receive_result = Forwarded.to(Decided)
                notify_result = Decided.to(Communicated)

            AtJudge = State()

            file_appeal = NoAppeal.to(AtPrefecture)

    class Closed(State.Compound):
        Paid = State(initial=True)
        InCollection = State()
        Dismissed = State()

    create = New.to(Open, on="set_amount")
    pay = (
        Open.to(Closed.Paid, unless="falls_short", on="take_payment")
        | Open.Balance.Unpaid.to(Open.Balance.PartlyPaid, cond="falls_short", on="take_payment")
        | Open.Balance.PartlyPaid.to(None, cond="falls_short", on="take_payment")
        | Closed.to(None, on="take_payment")
    )
    collect = Open.to(Closed.InCollection, cond="is_owed")
    send_appeal = Open.to(Closed.Dismissed, cond="by_prefecture") | Open.Appeal.AtPrefecture.Filed.to(
        Open.Appeal.AtPrefecture.Forwarded, unless="by_prefecture"
    )
    appeal_to_judge = Open.to(Closed.Dismissed, cond="by_judge") | Open.Appeal.AtJudge.from_(
        Open.Appeal.NoAppeal, Open.Appeal.AtPrefecture, unless="by_judge"
    )

    def __init__(self) -> None:
        self.amount = self.expenses = self.paid = 0
        self.receipts: list[dict[str, int]] = []
        super().__init__()

    def set_amount(self, cents: int) -> None:
        self.amount = cents

    def add_postage(self, cents: int) -> None:
        self.expenses += cents

    def take_payment(self, cents: int) -> None:
        self.paid += cents
        self.receipts.append({"cents": cents, "paid": self.paid})

    def falls_short(self, cents: int) -> bool:
        return cents < self.amount + self.expenses - self.paid

    def is_owed(self) -> bool:
        return self.amount + self.expenses > self.paid

    def by_prefecture(self, dismissal: str) -> bool:
        return dismissal == "#"

    def by_judge(self, dismissal: str) -> bool:
        return dismissal == "G"


class Case:
    def __init__(self, name: str) -> None:
        self.fine = Fine()

    def prepare(self, activity: str, cents: int, dismissal: str) -> tuple[str, int, str]:
        return EVENTS[activity], cents, dismissal

    def send(self, event: tuple[str, int, str]) -> None:
        self.fine.send(event[0], cents=event[1], dismissal=event[2])

    def result(self) -> dict[str, Any]:
        fine = self.fine
        data = {"amount": fine.amount, "expenses": fine.expenses, "paid": fine.paid}
        return {"states": list(fine.configuration_values), "data": data, "receipts": fine.receipts}


measure(Case)

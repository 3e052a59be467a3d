"""The life of a traffic fine. While it is open, notice, balance and appeal move on independently."""

from pydantic import BaseModel

from stateflows_es import App, Context, Event, StateMachine

BY_PREFECTURE, BY_JUDGE = "#", "G"


class CreateFine(Event, name="Create Fine"):
    cents: int


class SendFine(Event, name="Send Fine"):
    cents: int


class InsertNotification(Event, name="Insert Fine Notification"): ...


class AddPenalty(Event, name="Add penalty"):
    cents: int


class Payment(Event):
    cents: int


class SendForCollection(Event, name="Send for Credit Collection"): ...


class FileAppeal(Event, name="Insert Date Appeal to Prefecture"): ...


class SendAppeal(Event, name="Send Appeal to Prefecture"):
    dismissal: str = ""


class ReceiveAppealResult(Event, name="Receive Result Appeal from Prefecture"): ...


class NotifyAppealResult(Event, name="Notify Result Appeal to Offender"): ...


class AppealToJudge(Event, name="Appeal to Judge"):
    dismissal: str = ""


class Receipt(Event):
    """Published for each payment. `paid` is the total so far."""

    cents: int
    paid: int


class Fine(BaseModel):
    amount: int = 0
    expenses: int = 0
    paid: int = 0

    @property
    def outstanding(self) -> int:
        return self.amount + self.expenses - self.paid


fine = StateMachine("Fine", data=Fine, publish_info=False)

new = fine.state("New", initial=True)
open_ = fine.state("Open")

notice = open_.region("Notice")
created = notice.state("Created", initial=True)
sent = notice.state("Sent")
notified = notice.state("Notified")
penalized = notice.state("Penalized")

balance = open_.region("Balance")
unpaid = balance.state("Unpaid", initial=True)
partly_paid = balance.state("PartlyPaid")

appeal = open_.region("Appeal")
no_appeal = appeal.state("NoAppeal", initial=True)
at_prefecture = appeal.state("AtPrefecture")
filed = at_prefecture.state("Filed", initial=True)
forwarded = at_prefecture.state("Forwarded")
decided = at_prefecture.state("Decided")
communicated = at_prefecture.state("Communicated")
at_judge = appeal.state("AtJudge")

closed = fine.state("Closed")
paid = closed.state("Paid", initial=True)
in_collection = closed.state("InCollection")
dismissed = closed.state("Dismissed")


@new.on(CreateFine, to=open_)
def set_amount(ctx: Context[Fine], event: CreateFine) -> None:
    ctx.data.amount = event.cents


@created.on(SendFine, to=sent)
def add_postage(ctx: Context[Fine], event: SendFine) -> None:
    ctx.data.expenses += event.cents


sent.on(InsertNotification, to=notified)


@notified.on(AddPenalty, to=penalized)
def raise_amount(ctx: Context[Fine], event: AddPenalty) -> None:
    ctx.data.amount = event.cents


def take_payment(ctx: Context[Fine], payment: Payment) -> None:
    ctx.data.paid += payment.cents
    ctx.publish(Receipt(cents=payment.cents, paid=ctx.data.paid))


def falls_short(ctx: Context[Fine], payment: Payment) -> bool:
    return payment.cents < ctx.data.outstanding


open_.on(Payment, to=paid, when=lambda ctx, payment: not falls_short(ctx, payment), do=take_payment)
unpaid.on(Payment, to=partly_paid, when=falls_short, do=take_payment)
partly_paid.on(Payment, when=falls_short, do=take_payment)
closed.on(Payment, do=take_payment)
open_.on(SendForCollection, to=in_collection, when=lambda ctx, _: ctx.data.outstanding > 0)

no_appeal.on(FileAppeal, to=at_prefecture)
filed.on(SendAppeal, to=forwarded, when=lambda _, event: event.dismissal != BY_PREFECTURE)
open_.on(SendAppeal, to=dismissed, when=lambda _, event: event.dismissal == BY_PREFECTURE)
forwarded.on(ReceiveAppealResult, to=decided)
decided.on(NotifyAppealResult, to=communicated)
no_appeal.on(AppealToJudge, to=at_judge, when=lambda _, event: event.dismissal != BY_JUDGE)
at_prefecture.on(AppealToJudge, to=at_judge, when=lambda _, event: event.dismissal != BY_JUDGE)
open_.on(AppealToJudge, to=dismissed, when=lambda _, event: event.dismissal == BY_JUDGE)

app = App("fines", [fine])

"""Money that has come in is booked to its order once, or is due back. There is one instance for each payment."""

from pydantic import BaseModel, PositiveInt

from stateflows_es import Aborted, Action, Context, Event, Refused, Retry, Status

from .order import Pay, RefundDue, order


class Received(Event):
    """As the payment provider writes it."""

    id: str
    order: str
    cents: PositiveInt


class Booking(BaseModel):
    is_settled: bool = False


payment = Action("Payment", data=Booking, retry=Retry(attempts=5, on=Aborted), on_failure="hold")


@payment.run
async def book(ctx: Context[Booking], received: Received) -> None:
    if ctx.data.is_settled:  # The provider has written it twice.
        return
    ctx.data.is_settled = True
    try:
        await ctx.call(order[received.order], Pay(cents=received.cents), join=True)
    except Refused as refused:
        # The order is past paying, or was never placed.
        if refused.result.status not in (Status.NOT_CONSUMED, Status.REJECTED):
            raise
        ctx.publish(RefundDue(cents=received.cents))

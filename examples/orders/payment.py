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


# A payment may come before its order, or while that is held. After eight minutes it waits for `stateflows resume`.
payment = Action("Payment", data=Booking, retry=Retry(attempts=10, on=(Aborted, Refused)), on_failure="hold")


@payment.run
async def book(ctx: Context[Booking], received: Received) -> None:
    if ctx.data.is_settled:  # The provider has written it twice.
        return
    ctx.data.is_settled = True
    try:
        await ctx.call(order[received.order], Pay(cents=received.cents), join=True)
    except Refused as refused:
        if refused.result.status is not Status.NOT_CONSUMED:
            raise
        ctx.publish(RefundDue(cents=received.cents))  # The order is paid or has ended.

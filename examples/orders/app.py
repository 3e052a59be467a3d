"""The life of an order: paid in time, reviewed if it is large, picked, packed and handed to a carrier."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Protocol

from pydantic import AwareDatetime, BaseModel, Field

from stateflows_es import App, Context, Event, Retry, StateMachine

REMIND_AFTER = timedelta(days=1)
PAY_WITHIN = timedelta(days=3)
TIME_IN_TRANSIT = timedelta(days=2)
REVIEW_FROM_CENTS = 100_000


class Place(Event):
    cents: int = Field(gt=0)
    address: str
    deliver_by: AwareDatetime


class Pay(Event):
    cents: int = Field(gt=0)


class Approve(Event): ...


class Picked(Event): ...


class Packed(Event): ...


class Suspend(Event): ...


class Release(Event): ...


class Cancel(Event): ...


class PaymentReminder(Event):
    due: int


class Paid(Event):
    cents: int


class RunningLate(Event):
    deliver_by: AwareDatetime


class RefundDue(Event):
    cents: int


class Shipped(Event, retain=True):
    tracking: str


class Order(BaseModel):
    total: int
    address: str
    deliver_by: AwareDatetime
    paid: int = 0
    is_late: bool = False
    tracking: str | None = None


class Carrier(Protocol):
    """A call may be repeated after a crash or a failure. The carrier acts once for each `key`."""

    async def buy_label(self, address: str, key: str) -> str: ...

    async def book_pickup(self, tracking: str, key: str) -> None: ...


order = StateMachine(
    "Order",
    data=Order,
    retry=Retry(attempts=3, delay=timedelta(seconds=2), on=(ConnectionError, TimeoutError)),
    # An order must not run on past an event that failed, so it waits for `stateflows resume`.
    on_failure="hold",
    keep_finalized=timedelta(days=90),
)

unpaid = order.state("Unpaid", initial=True)
is_large = order.choice("IsLarge")
in_review = order.state("InReview")
in_warehouse = order.state("InWarehouse")
picking = in_warehouse.state("Picking", initial=True)
packing = in_warehouse.state("Packing")
where_it_was = in_warehouse.history("WhereItWas")
suspended = order.state("Suspended")
shipped = order.final("Shipped")
cancelled = order.final("Cancelled")


@order.initializer(Place)
def place(event: Place) -> Order:
    return Order(total=event.cents, address=event.address, deliver_by=event.deliver_by)


@unpaid.on(Pay)
def take_payment(ctx: Context[Order], pay: Pay) -> None:
    ctx.data.paid += pay.cents


@unpaid.after(REMIND_AFTER)
def remind(ctx: Context[Order]) -> None:
    ctx.publish(PaymentReminder(due=ctx.data.total - ctx.data.paid))


@unpaid.default(to=is_large, when=lambda ctx: ctx.data.paid >= ctx.data.total)
def confirm_payment(ctx: Context[Order]) -> None:
    ctx.publish(Paid(cents=ctx.data.paid))


is_large.then(to=in_review, when=lambda ctx: ctx.data.total >= REVIEW_FROM_CENTS)
is_large.then(to=in_warehouse, otherwise=True)
in_review.on(Approve, to=in_warehouse)
picking.on(Picked, to=packing)


@in_warehouse.at(lambda ctx: ctx.data.deliver_by - TIME_IN_TRANSIT, when=lambda ctx: not ctx.data.is_late)
def warn_of_delay(ctx: Context[Order]) -> None:
    ctx.data.is_late = True
    ctx.publish(RunningLate(deliver_by=ctx.data.deliver_by))


@packing.on(Packed, to=shipped)
async def ship(ctx: Context[Order], event: Packed) -> None:
    carrier = ctx.service(Carrier)
    tracking = await ctx.run(carrier.buy_label, ctx.data.address, ctx.step_key("label"), timeout=10)
    await ctx.run(carrier.book_pickup, tracking, ctx.step_key("pickup"), timeout=10)
    ctx.data.tracking = tracking
    ctx.publish(Shipped(tracking=tracking))


in_warehouse.on(Suspend, to=suspended)
suspended.on(Release, to=where_it_was)
# The warehouse may not have heard of the suspension yet.
suspended.defer(Picked)
suspended.defer(Packed)


def refund(ctx: Context[Order]) -> None:
    if ctx.data.paid:
        ctx.publish(RefundDue(cents=ctx.data.paid))


unpaid.after(PAY_WITHIN, to=cancelled, do=refund)
for state in unpaid, in_review, in_warehouse, suspended:
    state.on(Cancel, to=cancelled, do=lambda ctx, _: refund(ctx))


class PrintingCarrier:
    """Stands where a client of a real carrier's API would."""

    async def buy_label(self, address: str, key: str) -> str:
        print(f"a label for {address}")
        return f"TRACK-{key[:8]}"

    async def book_pickup(self, tracking: str, key: str) -> None:
        print(f"a pickup of {tracking}")


@asynccontextmanager
async def services() -> AsyncIterator[list[object]]:
    yield [PrintingCarrier()]


app = App("orders", [order], lifespan=services)

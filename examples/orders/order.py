"""The life of an order: reserved, paid in time, reviewed if it is large, picked, packed and handed to a carrier."""

from datetime import timedelta
from typing import Protocol

from pydantic import AwareDatetime, BaseModel, Field, PositiveInt

from stateflows_es import Aborted, Context, Event, Retry, StateMachine

from .mail import SendMail, mail
from .stock import Dispatch, Reserve, StockLevel, Unreserve, stock

REMIND_AFTER = timedelta(days=1)
PAY_WITHIN = timedelta(days=3)
TIME_IN_TRANSIT = timedelta(days=2)
REVIEW_FROM_CENTS = 100_000


class Place(Event):
    lines: dict[str, PositiveInt] = Field(min_length=1)
    """How many of each product."""
    cents: PositiveInt
    email: str
    address: str
    deliver_by: AwareDatetime


class Pay(Event):
    cents: PositiveInt


class Approve(Event): ...


class Picked(Event): ...


class Packed(Event): ...


class Suspend(Event): ...


class Release(Event): ...


class Cancel(Event): ...


class Paid(Event, retain=True):
    cents: int


class RunningLate(Event):
    deliver_by: AwareDatetime


class RefundDue(Event):
    cents: int


class Shipped(Event, retain=True):
    tracking: str


class Order(BaseModel):
    lines: dict[str, int]
    total: int
    email: str
    address: str
    deliver_by: AwareDatetime
    missing: list[str] = []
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
    retry=Retry(attempts=3, delay=timedelta(seconds=2), on=(ConnectionError, TimeoutError, Aborted)),
    # An order must not run on past an event that failed, so it waits for `stateflows resume`.
    on_failure="hold",
    keep_finalized=timedelta(days=90),
)

reserving = order.state("Reserving", initial=True)
unpaid = order.state("Unpaid")
is_large = order.choice("IsLarge")
in_review = order.state("InReview")
in_warehouse = order.state("InWarehouse")
picking = in_warehouse.state("Picking", initial=True)
packing = in_warehouse.state("Packing")
where_it_was = in_warehouse.history("WhereItWas")
suspended = order.state("Suspended")
shipped = order.final("Shipped")
cancelled = order.final("Cancelled")
sold_out = order.final("SoldOut")


def tell_customer(ctx: Context[Order], news: str) -> None:
    ctx.send(mail[ctx.instance], SendMail(to=ctx.data.email, text=f"Order {ctx.instance} {news}."))


@order.initializer(Place)
def place(event: Place) -> Order:
    return Order(
        lines=event.lines, total=event.cents, email=event.email, address=event.address, deliver_by=event.deliver_by
    )


@reserving.on_entry
async def reserve_all_or_none(ctx: Context[Order]) -> None:
    # A joined read locks its product until this turn ends, so what was free is still free below.
    for product, count in ctx.data.lines.items():
        level = await ctx.projection(stock[product], StockLevel, join=True)
        if level.free < count:
            ctx.data.missing.append(product)
    if not ctx.data.missing:
        for product, count in ctx.data.lines.items():
            await ctx.call(stock[product], Reserve(count=count), join=True)


@reserving.default(to=sold_out, when=lambda ctx: bool(ctx.data.missing))
def apologize(ctx: Context[Order]) -> None:
    tell_customer(ctx, f"cannot be filled: we are short of {', '.join(ctx.data.missing)}")


@reserving.default(to=unpaid, otherwise=True)
def confirm_order(ctx: Context[Order]) -> None:
    tell_customer(ctx, "is reserved for you")


@unpaid.on(Pay)
def take_payment(ctx: Context[Order], pay: Pay) -> None:
    ctx.data.paid += pay.cents


@unpaid.after(REMIND_AFTER)
def remind(ctx: Context[Order]) -> None:
    tell_customer(ctx, f"still has {ctx.data.total - ctx.data.paid} cents to pay")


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
    for product, count in ctx.data.lines.items():
        ctx.send(stock[product], Dispatch(count=count))
    ctx.publish(Shipped(tracking=tracking))
    tell_customer(ctx, "is on its way")


in_warehouse.on(Suspend, to=suspended)
suspended.on(Release, to=where_it_was)
# The warehouse may not have heard of the suspension yet.
suspended.defer(Picked)
suspended.defer(Packed)


def cancel(ctx: Context[Order]) -> None:
    for product, count in ctx.data.lines.items():
        ctx.send(stock[product], Unreserve(count=count))
    if ctx.data.paid:
        ctx.publish(RefundDue(cents=ctx.data.paid))
    tell_customer(ctx, "is cancelled")


unpaid.after(PAY_WITHIN, to=cancelled, do=cancel)
for state in unpaid, in_review, in_warehouse, suspended:
    state.on(Cancel, to=cancelled, do=lambda ctx, _: cancel(ctx))

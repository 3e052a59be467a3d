"""An app with every kind of behavior and route."""

import asyncio
from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, Field

from stateflows_es import Action, Activity, App, Context, Entity, Event, Request, Startup, StateMachine


class Address(BaseModel):
    post_code: str
    floor_notes: dict[str, int] = {}


class Place(Event, name="Place Order"):
    total_cents: int = Field(ge=0)
    ship_to: Address | None = None


class Pay(Event):
    amount: Decimal


class Tip(Pay): ...


class Pack(Event): ...


class Refund(Event): ...


class Note(Event):
    text: str


class Break(Event): ...


class Dawdle(Event): ...


class Chatter(Event):
    count: int = Field(ge=0, le=100_000)
    size: int = Field(0, ge=0, le=10_000)


class Invoice(BaseModel):
    paid_so_far: Decimal
    ship_to: Address | None


class GetInvoice(Request[Invoice]): ...


class Receipt(Event, ttl=timedelta(days=1)):
    paid_so_far: Decimal


class Noted(Event, retain=True):
    text: str


class Tick(Event):
    number: int
    padding: str


class Progress(Event, immediate=True): ...


class Level(Event, retain=True):
    free_count: int


class OrderData(BaseModel):
    total_cents: int = 0
    paid: Decimal = Decimal(0)
    ship_to: Address | None = None
    levels: list[int] = []


class Scan(Event): ...


packer = StateMachine("Packer")
packer.state("Filling", initial=True).on(Scan)

order = StateMachine("Order", data=OrderData)
opened = order.state("Open", initial=True)
unpaid = opened.state("Unpaid", initial=True)
packing = opened.state("Packing")
packing.embed(packer)
packing.on(Pack, to=order.final("Done"))
unpaid.defer(Refund)
unpaid.default(to=packing, when=lambda ctx: ctx.data.paid >= ctx.data.total_cents)
unpaid.after(timedelta(days=3))
opened.on(Startup)
opened.on(Level, do=lambda ctx, level: ctx.data.levels.append(level.free_count))
opened.on(Note, do=lambda ctx, note: ctx.publish(Noted(text=note.text)))
opened.on(Break, do=lambda ctx, event: 1 / 0)
gates: list[asyncio.Event] = []


@order.initializer(Place)
def place(event: Place) -> OrderData:
    return OrderData(total_cents=event.total_cents, ship_to=event.ship_to)


def take(ctx: Context[OrderData], pay: Pay) -> None:
    ctx.data.paid += pay.amount
    ctx.publish(Receipt(paid_so_far=ctx.data.paid))


unpaid.on(Pay, do=take)
unpaid.on(Tip, do=take)


@opened.on(GetInvoice)
def invoice(ctx: Context[OrderData], request: GetInvoice) -> None:
    ctx.respond(request, Invoice(paid_so_far=ctx.data.paid, ship_to=ctx.data.ship_to))


@opened.on(Dawdle)
async def dawdle(ctx: Context[OrderData], event: Dawdle) -> None:
    ctx.publish(Progress())
    while gates and not (gates[0].is_set() or ctx.cancelled):
        await asyncio.sleep(0.005)


@opened.on(Chatter)
def chatter(ctx: Context[OrderData], event: Chatter) -> None:
    for number in range(event.count):
        ctx.publish(Tick(number=number, padding="x" * event.size))


class Toggle(Event): ...


lamp = StateMachine("Lamp", default_instance=True)
off, on = lamp.state("Off", initial=True), lamp.state("On")
off.on(Toggle, to=on)
on.on(Toggle, to=off)


class Restock(Event):
    count: int


class Worth(BaseModel):
    in_cents: int


class StockData(BaseModel):
    free_count: int = Field(0, ge=0)
    unit_cents: int = 10
    depot: Address | None = None
    supplier: str = ""


def restock(data: StockData, event: Restock) -> None:
    data.free_count += event.count


stock = Entity(
    "Stock", data=StockData, readable=["free_count", "depot"], writable=["free_count", "unit_cents", "depot"]
)
stock.mutation(Restock, do=restock)
stock.projection(Level, publish=True, do=lambda data: Level(free_count=data.free_count))
stock.projection(Worth, do=lambda data: Worth(in_cents=data.free_count * data.unit_cents))
cold_stock = Entity("Cold Stock", extends=stock, default_instance=True)
shelf = Entity("Shelf", extends=stock)
shelves = order.entity(shelf)


class Reading(BaseModel):
    degrees_celsius: Decimal


class Alarm(BaseModel):
    degrees_fahrenheit: Decimal


class Discharge(Event): ...


ingest = Activity("Ingest", max_queued_stream_events=1)


@ingest.action
async def convert(ctx: Context[None], readings: list[Reading]) -> list[Alarm]:
    if gates:
        await gates[0].wait()
    return [Alarm(degrees_fahrenheit=reading.degrees_celsius * 9 / 5 + 32) for reading in readings]


ingest.input(Reading).flow(to=convert)
convert.flow(to=ingest.output(Alarm))
discharged = ingest.accept(Discharge, name="discharged")
discharged.then(ingest.final())


class SendMail(Event):
    to: str


class SendFax(Event): ...


mail = Action("Mail", consumes=[SendFax])
mail.run(lambda ctx, event: None)
ping = Action("Ping", stateless=True)


@ping.run
def answer(ctx: Context[None], event: SendMail) -> None:
    pass


app = App("market", [order, lamp, stock, cold_stock, ingest, mail, ping])

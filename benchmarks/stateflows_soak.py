"""The app of soak.py. An order reserves stock, has its price worked out, and is told when the stock is shipped."""

import asyncio
import gc
import sys
from datetime import timedelta

from pydantic import BaseModel
from pydantic_core import from_json, to_json
from rocksdict import Options

from stateflows_es import Action, Activity, App, Context, Entity, Event, Request, Retry, StateMachine, cache
from stateflows_es.runtime import schedule

MOMENT = timedelta(milliseconds=100)
KEPT = timedelta(seconds=5)


class Place(Request[int]):
    count: int


class Reserve(Event):
    count: int


class Quote(Request[int]):
    count: int


class Ship(Event): ...


class Shipped(Event, retain=True): ...


class Pricing(Event, immediate=True): ...


class Closed(Event, ttl=KEPT):
    cents: int


class Break(Event): ...


class Count(Request[dict[str, int]]): ...


class Line(BaseModel):
    text: str


class Amount(BaseModel):
    cents: int = 0


class Shelf(BaseModel):
    free: int = 10


stock = Entity("Stock", data=Shelf, readable=["free"])
pricer = Action("Pricer", data=Amount, retry=Retry(attempts=2, delay=MOMENT), on_failure="hold")
courier = Action("Courier", data=Amount)
order = StateMachine("Order", data=Amount, keep_finalized=KEPT)
ledger = Activity("Ledger", data=Amount, keep_finalized=KEPT)
probe = Action("Probe", stateless=True)


@stock.mutation(Reserve, when=lambda data, event: data.free >= event.count)
def reserve(data: Shelf, event: Reserve) -> None:
    data.free -= event.count


@pricer.run
async def price(ctx: Context[Amount], event: Quote | Break) -> None:
    if isinstance(event, Break):
        raise ConnectionError("on purpose")
    ctx.publish(Pricing())
    ctx.data.cents += await ctx.run(pow, event.count, 2)
    ctx.respond(event, ctx.data.cents)


@courier.run
def ship(ctx: Context[Amount], event: Ship) -> None:
    ctx.publish(Shipped())


new, placed, shipped = order.state("New", initial=True), order.state("Placed"), order.state("Shipped")
closed = order.final("Closed")
placed.after(timedelta(days=1), to=closed)
placed.on(Shipped, to=shipped)
shipped.after(MOMENT, to=closed, do=lambda ctx: ctx.publish(Closed(cents=ctx.data.cents)))


@new.on(Place, to=placed)
async def place(ctx: Context[Amount], event: Place) -> None:
    await ctx.call(stock[ctx.instance], Reserve(count=event.count), join=True)
    ctx.data.cents = await ctx.request(pricer[ctx.instance], Quote(count=event.count))
    ctx.subscribe(courier[ctx.instance], Shipped)
    ctx.schedule(courier[ctx.instance], Ship(), after=MOMENT)
    ctx.send(stock[ctx.instance], Reserve(count=1))
    ctx.respond(event, ctx.data.cents)


each = ledger.iterative("Each", Line)


@each.action
def parse(ctx: Context[Amount], line: Line) -> Amount:
    amount = Amount(cents=int(line.text))
    ctx.data.cents += amount.cents
    return amount


ledger.input(Line).flow(to=each)
each.input(Line).flow(to=parse)
parse.flow(to=each.output(Amount))
each.flow(to=ledger.output(Amount))


@probe.run
def count(ctx: Context[None], event: Count) -> None:
    """Tasks are those of every thread, finished or not. Blocks include the strings and bytes that `gc` cannot see."""
    gc.collect()
    tasks = sum(type(each) is asyncio.Task for each in gc.get_objects())
    ctx.respond(event, {"tasks": tasks, "blocks": sys.getallocatedblocks()})


def with_small_buffers(block_bytes: int, usual=cache._options) -> Options:
    """At their usual sizes, RocksDB's buffers would take longer than the run to fill, and look like a leak."""
    options = usual(512 << 10)
    options.set_write_buffer_size(128 << 10)
    return options


cache._options = with_small_buffers
schedule._WINDOW = 50  # Likewise: it holds up to twice this many due times, cancelled ones too.
# pydantic keeps the last short string that it has parsed in each of 16,384 places. This fills them all.
for hundreds in range(3000):
    from_json(to_json([f"{hundreds}.{number}" for number in range(100)]))
app = App("soak", [stock, pricer, courier, order, ledger, probe])

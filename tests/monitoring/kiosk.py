"""An app that gives every metric something to count."""

import asyncio
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from stateflows_es import App, Event, Resource, StateMachine


class Sell(Event):
    cents: int = 1


class Jam(Event):
    text: str = ""


class Linger(Event):
    """Runs until the file exists."""

    file: str


class Takings(BaseModel):
    cents: int = 0


def sell(ctx, event):
    ctx.data.cents += event.cents


def jam(ctx, event):
    raise KeyError(event.text)


async def linger(ctx, event):
    while not Path(event.file).exists():
        await asyncio.sleep(0.01)


def machine(name, **options):
    made = StateMachine(name, data=Takings, **options)
    state = made.state("Open", initial=True)
    for event, handler in (Sell, sell), (Jam, jam), (Linger, linger):
        state.on(event, do=handler)
    return made


till = machine("Till", resource=Resource("counter", concurrency=1, max_waiting=1, max_wait=timedelta(hours=1)))
safe = machine("Safe", on_failure="hold")
app = App("kiosk", [till, safe])


@app.projection("sales", setup="CREATE TABLE sales (cents int CHECK (cents <> 86421357))")
async def keep_sales(sql, turns):
    await sql.executemany("INSERT INTO sales VALUES ($1)", [[it.cents] for turn in turns if (it := turn.event(Sell))])


def record(target, event):
    return target.key, {"type": type(event).__name__, "data": event.model_dump()}

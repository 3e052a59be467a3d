"""An app for the tests of the runtime. Its handlers can be made to fail, wait, block and grow."""

import asyncio
import time
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from stateflows_es import App, Event, Request, StateMachine

runs = []
"""The instance and idempotency key of each deposit and wait that began in this process."""


class Deposit(Event):
    cents: int


class Deposited(Event):
    cents: int
    balance: int


class Statement(Event, retain=True):
    balance: int


class Tally(Event): ...


class GetBalance(Request[int]): ...


class Withdraw(Request[int]):
    cents: int


class Convert(Request[Decimal]):
    rate: Decimal


class Fail(Event):
    message: str = "the vault is stuck"


class Wait(Event):
    """Deposits a cent once the file exists."""

    file: str


class Block(Event):
    seconds: float


class Note(Event):
    """Keeps `text` repeated `times`, or drops the note."""

    name: str
    text: str = "x"
    times: int


class Shout(Event):
    size: int


class Noise(Event):
    text: str


class Recite(Request[str]):
    size: int


class Close(Event): ...


class Books(BaseModel):
    entries: list[int] = []
    notes: dict[str, str] = {}


account = StateMachine("Account", data=Books, publish_info=False)
active = account.state("Active", initial=True)
closed = account.state("Closed")
active.on(Close, to=closed)


@active.on(Deposit)
def deposit(ctx, event):
    runs.append((ctx.instance, ctx.idempotency_key))
    book(ctx, event.cents)


def book(ctx, cents):
    ctx.data.entries.append(cents)
    ctx.publish(Deposited(cents=cents, balance=sum(ctx.data.entries)))


@active.on(Withdraw)
def withdraw(ctx, request):
    book(ctx, -request.cents)
    ctx.respond(request, sum(ctx.data.entries))


@active.on(Fail)
def fail(ctx, event):
    book(ctx, 1_000_000)
    raise RuntimeError(event.message)


@active.on(Wait)
async def wait(ctx, event):
    runs.append((ctx.instance, ctx.idempotency_key))
    while not Path(event.file).exists():
        await asyncio.sleep(0.01)
    book(ctx, 1)


@active.on(Block)
def block(ctx, event):
    time.sleep(event.seconds)
    book(ctx, 1)


@active.on(Note)
def note(ctx, event):
    ctx.data.notes[event.name] = event.text * event.times
    if not event.times:
        del ctx.data.notes[event.name]


@active.on(Shout)
def shout(ctx, event):
    book(ctx, 1_000_000)
    ctx.publish(Noise(text="a" * event.size))


active.on(Tally, do=lambda ctx, _: ctx.publish(Statement(balance=sum(ctx.data.entries))))
active.on(GetBalance, do=lambda ctx, request: ctx.respond(request, sum(ctx.data.entries)))
active.on(Convert, do=lambda ctx, request: ctx.respond(request, request.rate))
active.on(Recite, do=lambda ctx, request: ctx.respond(request, "a" * request.size))

door = StateMachine("Door")
door.state("Ajar", initial=True).on(Close, to=door.state("Shut"))

app = App("bank", [account, door])

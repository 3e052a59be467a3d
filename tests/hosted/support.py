"""A small machine for tests of the runtime on the test host, and a look at what is stored."""

import asyncio
import re
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from stateflows_es import App, Event, Request, StateMachine
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from stateflows_es.wire.journal import TURN

_OF_LETTERS = re.compile(r"(expiry/\d+/)?letters?/")

START = datetime(2030, 1, 7, 10, 59, tzinfo=UTC)
MS, SECOND, MINUTE, HOUR, DAY = (
    timedelta(**{unit: 1}) for unit in ("milliseconds", "seconds", "minutes", "hours", "days")
)


class Note(Event):
    text: str = ""


class Risk(Event):
    """Fails while the desk is broken."""

    text: str = "risk"


class Slow(Event):
    """Waits for the desk's gate."""


class Act(Event):
    """Runs whatever the desk's `act` is."""


class Close(Event): ...


class Unheard(Event): ...


class Ask(Request[int]): ...


class Noted(Event):
    text: str
    at: datetime


class Notes(BaseModel):
    texts: list[str] = []


def note(ctx, text):
    ctx.data.texts.append(text)
    ctx.publish(Noted(text=text, at=ctx.now))


def noting(text):
    return lambda ctx, *_: note(ctx, text)


class Desk:
    def __init__(self, **options):
        self.machine = machine = StateMachine("Desk", data=Notes, **options)
        self.open, self.closed = machine.state("Open", initial=True), machine.final("Closed")
        self.one, self.two = machine["1"], machine["2"]
        self.broken = True
        self.attempts = []
        self.gate, self.entered = asyncio.Event(), asyncio.Event()
        self.act = None
        self.open.on(Note, do=lambda ctx, event: note(ctx, event.text))
        self.open.on(Risk, do=lambda ctx, event: self.risk(ctx, event.text))
        self.open.on(Slow, do=self._slow)
        self.open.on(Act, do=lambda ctx, event: self.act(ctx))
        self.open.on(Ask, do=lambda ctx, ask: ctx.respond(ask, len(ctx.data.texts)))
        self.open.on(Close, to=self.closed)

    def risk(self, ctx, text):
        self.attempts.append((ctx.now - START, ctx.idempotency_key))
        note(ctx, text)
        if self.broken:
            raise ConnectionError("the line is down")

    async def _slow(self, ctx, event):
        self.entered.set()
        await self.gate.wait()
        note(ctx, "cancelled" if ctx.cancelled else "slow")

    def app(self, **options):
        return App("desks", [self.machine], **options)

    def host(self, app=None, **options):
        return TestHost(app or self.app(), **{"now": START, "partitions": 1} | options)


def texts(host, by=None):
    return [noted.text for noted in host.published(Noted, by)]


def timeline(host):
    return [(noted.text, noted.at - START) for noted in host.published(Noted)]


def letters(host):
    return [(letter.type, letter.status.value) for letter in host.dead_letters()]


def stored(host):
    """The tables that have records, but for progress and open dead letters."""
    names = [name for cache in host._worker.caches for name, _ in cache.scan("") if not _OF_LETTERS.match(name)]
    return {name.partition("/")[0] for name in names} - {"progress"}


def turns(host):
    return [TURN.decode(record.value) for record in host._log.committed(Topic.JOURNAL) if record.key]

"""A pin, A, B, pin activity whose bodies a test can hold and replace, and a look at its live stream."""

import asyncio
from collections import defaultdict
from datetime import timedelta
from inspect import isawaitable
from typing import Any

from pydantic import BaseModel

from stateflows_es import Activity, App, Event
from stateflows_es.model.tokens import TokensInput
from stateflows_es.testing import TestHost
from tests.hosted.support import HOUR, START
from tests.support import waiting

CHECKPOINT = {"flags": "Checkpoint"}
SHORT = timedelta(milliseconds=20)


class Item(BaseModel):
    n: int
    padding: str = ""


class Book(BaseModel):
    seen: list[int] = []
    notes: list[str] = []
    anything: Any = None


class Act(Event):
    """Is noted, and then runs whatever the line's `act` is."""

    text: str = "act"


class Said(Event):
    text: str


class Line:
    """No checkpoint comes by the period, unless a test asks for that."""

    def __init__(self, name="Line", reentrant=False, **options):
        self.activity = activity = Activity(name, data=Book, **{"checkpoint_every": HOUR} | options)
        self.one = activity["1"]
        self.in_a, self.in_b, self.acts = [], [], []
        self.work = self.act = lambda ctx, value: None
        self.gates = defaultdict(asyncio.Event)
        self.held = set()

        async def a(ctx, batch: list[Item]) -> list[Item]:
            for item in batch:
                self.in_a.append(item.n)
                ctx.data.seen.append(item.n)
                await self.pass_gate(item.n)
                await _settled(self.work(ctx, item))
            return batch

        def b(ctx, batch: list[Item]) -> list[Item]:
            self.in_b += [item.n for item in batch]
            return batch

        async def act(ctx, event):
            self.acts.append(event.text)
            ctx.data.notes.append(event.text)
            await self.pass_gate(event.text)
            await _settled(self.act(ctx, event))

        self.a = activity.action(a, name="A", reentrant=reentrant)
        self.b = activity.action(b, name="B")
        self.accept = activity.accept(Act, do=act)
        activity.input(Item).flow(to=self.a)
        self.a.flow(to=self.b)
        self.b.flow(to=activity.output(Item))

    async def pass_gate(self, name):
        if name in self.held:
            await self.gates[name].wait()

    def release(self, *names):
        for name in names or list(self.held):
            self.held.discard(name)
            self.gates.pop(name, asyncio.Event()).set()

    async def hold(self, host, n=0):
        """Makes the stream live, with a batch of one that waits in A."""
        self.held.add(n)
        assert (await offer(host.client[self.one], n, id=f"held {n}")) == "Accepted"
        await until(lambda: n in self.in_a)
        return host.client[self.one]

    def app(self, *others, **options):
        return App("lines", [self.activity, *others], **options)

    def host(self, *others, app=None, **options):
        return TestHost(app or self.app(*others), **{"now": START, "partitions": 1} | options)


async def _settled(result):
    if isawaitable(result):
        await result


def items(*numbers, size=0):
    return [Item(n=n, padding="x" * size) for n in numbers]


def batch_of(*numbers):
    return TokensInput.of(items(*numbers))


async def offer(handle, *numbers, **options):
    return (await handle.input(items(*numbers), stream=True, **options)).status


def output(host, by=None):
    return [item.n for item in host.published(Item, by)]


def said(host):
    return [each.text for each in host.published(Said)]


def lost(host):
    """The tokens in dead letters, each with the letter's status."""
    letters = [letter for letter in host.dead_letters() if "tokens" in letter.data]
    return sorted((token["data"]["n"], letter.status.value) for letter in letters for token in letter.data["tokens"])


def until(condition):
    return waiting.until(condition, seconds=20, pause=0.001)


def partition_of(host):
    [partition] = host._worker._partitions
    return partition


def stream_of(host, target):
    return partition_of(host)._streams.by_key.get(target.key)


async def barrier_rises(host, target):
    await until(lambda: (lap := stream_of(host, target).lap) and lap.stretch.run.scheduler.is_paused)


async def start(request):
    """A task for a request, which is in the log by the time that this returns."""
    task = asyncio.ensure_future(request)
    for _ in range(5):
        await asyncio.sleep(0)
    return task


async def pass_time(host, duration):
    """Unlike `advance`, it does not wait for a held body. It waits for an open transaction, which would time out."""
    while any(partition._committing for partition in host._worker._partitions):
        await asyncio.sleep(0)
    host._worker.move_clock(host._clock.now + duration // timedelta(milliseconds=1))


async def crash(host, app=None):
    """A restart in which the old worker commits nothing more. Unlike `restart`, it does not settle first."""

    async def never(records, now):
        await asyncio.Event().wait()

    for partition in host._worker._partitions:
        partition._writer.commit = never
    await host._stop()
    host._apps[host._name] = app or host._apps[host._name]
    await host._worker.start(host._apps[host._name])

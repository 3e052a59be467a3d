"""An order whose state Packing hosts a packer, and a trace of what each of them does."""

import asyncio

from pydantic import BaseModel

from stateflows_es import App, ChildFinalized, Event, Request, StateMachine
from stateflows_es.testing import TestHost
from tests.hosted.support import START


class Pack(Event): ...


class Again(Event): ...


class Leave(Event): ...


class Scan(Event):
    """The packer takes it if it is `ok`, and the order always does."""

    ok: bool = True


class Seal(Event):
    """Ends the packer."""


class Slow(Event):
    """The packer waits for the gate."""


class Risk(Event):
    """The packer fails while the shop is broken."""


class Act(Event):
    """The packer runs the shop's `act`."""


class Count(Request[int]): ...


class Traced(Event):
    text: str


class Box(BaseModel):
    scans: int = 0


def tracing(text):
    return lambda ctx, *_: ctx.publish(Traced(text=text))


def trace(host, by=None):
    return [traced.text for traced in host.published(Traced, by)]


def hosting(*behaviors, partitions=4):
    return TestHost(App("shop", behaviors), now=START, partitions=partitions)


class Shop:
    def __init__(self, child=None, **options):
        self.broken, self.attempts, self.act = True, 0, None
        self.gate, self.entered = asyncio.Event(), asyncio.Event()
        self.packer = packer = StateMachine("Packer", data=Box, **child or {})
        self.open = opened = packer.state("Open", initial=True)
        opened.on_entry(tracing("+Open"))
        opened.on_exit(tracing("-Open"))
        opened.on(Scan, when=lambda ctx, scan: scan.ok, do=self._scan)
        opened.on(Seal, to=packer.final("Sealed"))
        opened.on(Slow, do=self._slow)
        opened.on(Risk, do=self.risk)
        opened.on(Act, do=lambda ctx, act: self.act(ctx))
        opened.on(Count, do=lambda ctx, count: ctx.respond(count, ctx.data.scans))

        self.order = order = StateMachine("Order", **options)
        self.idle, self.packing = order.state("Idle", initial=True), order.state("Packing")
        self.packed = order.state("Packed")
        self.idle.on(Pack, to=self.packing)
        self.idle.on(Scan, do=tracing("idle scan"))
        self.packing.embed(packer)
        self.packing.on(Again, to=self.packing)
        self.packing.on(Leave, to=self.idle)
        self.packing.on(Scan, do=tracing("host scan"))
        self.packing.on(ChildFinalized, to=self.packed)
        self.one, self.child = order["1"], order.child(self.packing)["1"]

    def _scan(self, ctx, scan):
        ctx.data.scans += 1
        ctx.publish(Traced(text="scan"))

    async def _slow(self, ctx, slow):
        self.entered.set()
        await self.gate.wait()

    def risk(self, ctx, *_):
        self.attempts += 1
        if self.broken:
            raise ConnectionError("the line is down")

    def host(self, **options):
        return hosting(self.order, **options)

    async def stall(self, host):
        """The packer is busy until the gate opens, so what the order sends it waits."""
        await host.client[self.one].send(Slow())
        await self.entered.wait()


async def send(host, target, *events):
    """Each event's status, once all that it caused has run."""
    statuses = []
    for event in events:
        statuses.append((await host.client[target].send(event)).status.value)
        await host.settle()
    return statuses


async def states(host, target):
    return (await host.client[target].status()).states


async def stage_of(host, target):
    return (await host.client[target].status()).status.value

"""Accounts, and clerks that do whatever a test has scripted for them."""

import asyncio
from collections import Counter

from pydantic import BaseModel

from stateflows_es import App, Entity, Event, Request, StateMachine
from stateflows_es.testing import TestHost
from tests.hosted.support import DAY, START, stored


class Deposit(Event):
    cents: int


class Withdraw(Event):
    cents: int


class Break(Event): ...


class Balance(BaseModel):
    cents: int = 0


class GetBalance(Request[Balance]): ...


class Do(Event):
    script: str
    n: int = 0


class Did(Event):
    script: str


class Log(BaseModel):
    done: list[str] = []


class Office:
    def __init__(self, name="office", account_options=None, **options):
        self.account = account = Entity("Account", data=Balance, **(account_options or {}))
        self.clerk = StateMachine("Clerk", data=Log, **options)
        self.working = self.clerk.state("Working", initial=True)
        self.scripts = {"nothing": self._nothing}
        self.runs = Counter()
        self.seen = []
        self.broken = True
        self.gate, self.at_gate = asyncio.Event(), asyncio.Event()
        self._name, self._app = name, None
        self.working.on(Do, do=self._do)

        @account.mutation(Deposit)
        def deposit(data, event):
            self.runs["deposit"] += 1
            data.cents += event.cents

        @account.mutation(Withdraw, when=lambda data, event: data.cents >= event.cents)
        def withdraw(data, event):
            data.cents -= event.cents

        @account.mutation(Break)
        def fail(data, event):
            self.runs["break"] += 1
            if self.broken:
                raise ConnectionError("the line is down")

        @account.projection(Balance)
        def balance(data):
            return data

    @property
    def app(self):
        self._app = self._app or App(self._name, [self.account, self.clerk])
        return self._app

    def host(self, **options):
        return TestHost(self.app, **{"now": START, "partitions": 4} | options)

    def script(self, function):
        """Gives the event that has a clerk run it."""
        self.scripts[function.__name__] = function
        return Do(script=function.__name__)

    async def wait_at_gate(self):
        self.at_gate.set()
        await self.gate.wait()

    async def balances(self, host, *names):
        return [(await host.client[self.account[name]].request(GetBalance())).cents for name in names]

    async def fund(self, host, **balances):
        for name, cents in balances.items():
            await host.client[self.account[name]].send(Deposit(cents=cents))
        self.runs.clear()

    async def _do(self, ctx, event):
        self.runs[event.script] += 1
        ctx.data.done.append(event.script)
        ctx.publish(Did(script=event.script))
        await self.scripts[event.script](ctx, event)

    async def _nothing(self, ctx, event):
        pass


def leftovers(host):
    """The tables of calls and locks that have records."""
    return stored(host) & {"called", "calling", "prepared", "parked"}


async def outlive_receipts(host):
    """Their removal has no due time of its own, so `advance` alone does not wait for it."""
    await host.settle()
    async with asyncio.timeout(10):
        while "expiry" in stored(host):
            await host.advance(DAY)
            await asyncio.sleep(0)


async def until(host, condition):
    """For when a handler is waiting at the gate, so that the host never settles."""
    async with asyncio.timeout(10):
        await host._clock.until(condition)


async def move(office, ctx, source, to, cents=5):
    await ctx.call(office.account[to], Deposit(cents=cents), join=True)
    await ctx.call(office.account[source], Withdraw(cents=cents), join=True)


def did(host):
    return sorted(event.script for event in host.published(Did))

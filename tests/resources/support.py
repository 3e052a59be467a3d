"""Jobs that share a resource, and keep count of how many of them run at once."""

import asyncio
from contextlib import contextmanager

from pydantic import BaseModel

from stateflows_es import Action, App, Event, Resource, StateMachine
from stateflows_es.testing import TestHost
from tests.hosted.support import SECOND, START


class Work(Event):
    """Waits for the gate."""

    n: int = 0


class Skim(Event):
    """Has a plain handler."""

    n: int = 0


class Ask(Event):
    """Calls a job, and keeps the status."""

    join: bool = False


class Done(BaseModel):
    numbers: list[int] = []


class Plant:
    def __init__(self, concurrency=1, options=None, **limits):
        self.resource = Resource("press", concurrency=concurrency, **limits)
        self.gate, self.started, self.answers = asyncio.Event(), [], []
        self.tasks, self.peak = [], 0
        self.job = StateMachine("Job", data=Done, resource=self.resource, **(options or {}))
        self.open = self.job.state("Open", initial=True)
        self.open.on(Work, do=self.work)
        self.open.on(Skim, do=self._skim)
        self.errand = Action("Errand", data=Done, resource=self.resource)
        self.errand.run(self.work)
        self.clerk = StateMachine("Clerk")
        self.desk = desk = self.clerk.state("Desk", initial=True)
        desk.on(Ask, do=self._ask)
        desk.on(Skim)
        self.behaviors = [self.job, self.errand, self.clerk]

    @property
    def running(self):
        """A turn that has been cancelled has given up its permit, though it has yet to learn of that."""
        return sum(not task.cancelling() for task in self.tasks)

    @contextmanager
    def busy(self, ctx):
        self.started.append(ctx.instance)
        self.tasks.append(task := asyncio.current_task())
        self.peak = max(self.peak, self.running)
        try:
            yield
        finally:
            self.tasks.remove(task)

    async def work(self, ctx, event: Work):
        with self.busy(ctx):
            await self.gate.wait()
            await asyncio.sleep(0)
            ctx.data.numbers.append(event.n)

    def _skim(self, ctx, event):
        with self.busy(ctx):
            ctx.data.numbers.append(event.n)

    async def _ask(self, ctx, event):
        self.answers.append((await ctx.call(self.job["asked"], Skim(), join=event.join)).status)

    def app(self):
        return App("plant", self.behaviors)

    def host(self, partitions=4):
        return TestHost(self.app(), now=START, partitions=partitions)

    async def fill(self, host):
        """Takes the only permit."""
        await host.client[self.job["first"]].post(Work())
        await eventually(lambda: self.running == 1)


def usage(host, name="press"):
    report = host._worker._owner.report().resources[name]
    return report.running, report.waiting


async def eventually(condition):
    """For while a handler waits at the gate, so that the host never settles."""
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0)


def pass_time(host, duration=SECOND):
    host._worker.move_clock(host._clock.now + int(duration.total_seconds() * 1000))

"""An app whose events end the worker's process in the way that they name, or only keep it waiting."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from stateflows_es import Action, Activity, App, Entity, Event, Retry, StateMachine

HOG_BYTES = 600 << 20


class Step(Event):
    way: str = ""
    n: int = 0


class AsyncStep(Step): ...


class Arm(Event): ...


class Stall(Event):
    """Leaves a mark in `directory`, and waits for a file there."""

    how: str
    directory: str


class Done(Event):
    n: int


class Tally(BaseModel):
    steps: int = 0


def tread(way):
    if way == "exit":
        os._exit(3)
    elif way == "segfault":
        ctypes.string_at(0)
    elif way == "native exit":
        ctypes.CDLL(None).exit(4)
    elif way == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif way == "memory":
        # The test stands in for the kernel, and kills the process on its way there.
        hoard = []
        while len(hoard) << 22 < HOG_BYTES:
            hoard.append(b"x" * (1 << 22))
            time.sleep(0.002)
        time.sleep(60)


walker = StateMachine("Walker", data=Tally, publish_info=False, retry=Retry(attempts=3))
walking, armed = walker.state("Walking", initial=True), walker.state("Armed")
walking.on(Arm, to=armed)
armed.after(timedelta(milliseconds=1), do=lambda ctx: tread("exit"))


@walking.on(Step)
def step(ctx, event):
    tread(event.way)
    ctx.data.steps += 1
    ctx.publish(Done(n=event.n))


@walking.on(AsyncStep)
async def step_later(ctx, event):
    await asyncio.sleep(0.01)
    await ctx.run(tread, event.way)
    ctx.data.steps += 1
    ctx.publish(Done(n=event.n))


@walking.on(Stall)
async def stall(ctx, event):
    directory = Path(event.directory)
    # A child that ends itself is no sign.
    subprocess.run([sys.executable, "-c", ""], preexec_fn=lambda: os._exit(0))
    if event.how == "blocks" and not (directory / "go").exists():  # Nor is memory that has stopped growing.
        hoard = [b"x" * (1 << 22) for _ in range(60)]
        time.sleep(2)
        assert hoard
    (directory / f"{event.how}-{os.getpid()}").touch()
    while not (directory / "go").exists():
        if event.how == "blocks":
            time.sleep(0.01)
        elif event.how == "awaits":
            await asyncio.sleep(0.01)
        else:
            await ctx.run(time.sleep, 0.05)
    ctx.publish(Done(n=-1))


counter = Entity("Counter", data=Tally)


@counter.mutation(Step)
def count(data: Tally, event: Step) -> None:
    tread(event.way)


errand = Action("Errand", stateless=True)


@errand.run
async def run_errand(ctx, event: Step) -> None:
    if event.way == "join":
        await ctx.call(walker["joined"], Step(way="exit"), join=True)
    tread(event.way)


mill = Activity("Mill")


@mill.action
def grind(ctx, steps: list[Step]) -> list[Done]:
    return [tread(each.way) or Done(n=each.n) for each in steps]


mill.input(Step).flow(to=grind)
grind.flow(to=mill.output(Done))

app = App("minefield", [walker, counter, errand, mill])
with_source = App("minefield", [walker, counter, errand, mill])


@with_source.source(os.environ.get("STATEFLOWS_PREFIX", "") + ".steps", start="earliest")
def route(record):
    way, _, n = record.value.decode().partition(":")
    tread(way)
    return [(walker["sourced"], Step(n=int(n)))]

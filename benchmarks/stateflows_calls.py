"""The app of calls.py. Its workers read their own clocks, so the client's round trip is not counted."""

import asyncio
import os
import threading
import time

from pydantic import BaseModel

from stateflows_es import Action, App, Context, Entity, Event, Request


class Add(Event): ...


class TimeCall(Request[float]):
    callee: str
    join: bool


class Wait(Event):
    blocking: bool


class Tally(BaseModel):
    count: int = 0


class Process(BaseModel):
    """What a worker has seen since its last `Release`."""

    pid: int = 0
    waiting: int = 0
    turns: int = 0
    first_turn: float = 0
    last_turn: float = 0


class Look(Request[Process]): ...


class Release(Event): ...


counter = Entity("Counter", data=Tally, publish_info=False)
caller, waiter, window = (Action(name, publish_info=False) for name in ("Caller", "Waiter", "Window"))
process = Process(pid=os.getpid())
gates = asyncio.Event(), threading.Event()


@counter.mutation(Add)
def add(data: Tally, event: Add) -> None:
    data.count += 1
    process.turns += 1
    process.last_turn = time.perf_counter()
    process.first_turn = process.first_turn or process.last_turn


@counter.projection(Tally)
def tally(data: Tally) -> Tally:
    return data


@caller.run
async def time_call(ctx: Context[None], event: TimeCall) -> None:
    began = time.perf_counter()
    await ctx.call(counter[event.callee], Add(), join=event.join)
    ctx.respond(event, time.perf_counter() - began)


@waiter.run
async def wait(ctx: Context[None], event: Wait) -> None:
    process.waiting += 1
    await ctx.run(gates[event.blocking].wait)
    process.waiting -= 1


@window.run
def look(ctx: Context[None], event: Look | Release) -> None:
    global gates
    if isinstance(event, Look):
        ctx.respond(event, process)
        return
    for gate in gates:
        gate.set()
    gates = asyncio.Event(), threading.Event()
    process.turns, process.first_turn = 0, 0


app = App("calls", [counter, caller, waiter, window])

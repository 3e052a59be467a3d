"""A caller that hangs after its call has returned, the first time that it runs."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from stateflows_es import Action, App, Event, Request


class Draw(Request[str]):
    trail: str


class Fetch(Event):
    callee: str
    trail: str


class Drawn(BaseModel):
    numbers: list[str] = []


def leave_trace(trail, line):
    with Path(trail).open("a") as file:
        print(line, file=file)


callee, caller = Action("Callee", data=Drawn), Action("Caller", data=Drawn)


@callee.run
def draw(ctx, event: Draw):
    """It answers differently each time that it runs."""
    ctx.data.numbers.append(str(asyncio.get_running_loop().time()))
    leave_trace(event.trail, f"callee {ctx.data.numbers[-1]}")
    ctx.respond(event, ctx.data.numbers[-1])


@caller.run
async def fetch(ctx, event: Fetch):
    number = await ctx.request(callee[event.callee], Draw(trail=event.trail))
    is_first = "caller" not in Path(event.trail).read_text()
    leave_trace(event.trail, f"caller {number}")
    if is_first:
        await asyncio.Event().wait()
    ctx.data.numbers.append(number)


app = App("relay", [caller, callee])

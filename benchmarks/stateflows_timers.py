"""The app of timers.py. Its worker reads its own clocks, so that starting and stopping are not counted as turns."""

import atexit
import json
import os
import re
import time
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from stateflows_es import App, Context, Event, StateMachine


class Arm(Event):
    due: float
    """In seconds since the epoch."""


class Cancel(Event): ...


class Alarm(BaseModel):
    due: float = 0
    rang: float | None = None


alarm = StateMachine("Alarm", data=Alarm, publish_info=False)
idle = alarm.state("Idle", initial=True)
armed = alarm.state("Armed")
rung = alarm.state("Rung")

TIMED_TURNS = json.loads(os.environ.get("TIMED_TURNS", "[]"))
"""The numbers of the turns at which the clocks are read."""
turns = 0
readings: list[tuple[float, float]] = []


def count_turn(ctx: Context[Alarm], event: Event) -> None:
    global turns
    turns += 1
    if turns in TIMED_TURNS:
        readings.append((time.monotonic(), time.process_time()))


@idle.on(Arm, to=armed, do=count_turn)
def set_due(ctx: Context[Alarm], event: Arm) -> None:
    ctx.data.due = event.due


armed.on(Cancel, to=idle, do=count_turn)


@armed.at(lambda ctx: datetime.fromtimestamp(ctx.data.due, UTC), to=rung)
def ring(ctx: Context[Alarm]) -> None:
    ctx.data.rang = time.time()


def print_readings() -> None:
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps({"readings": readings, "megabytes": int(peak[1]) * 1024 / 1e6}))


if TIMED_TURNS:
    atexit.register(print_readings)

app = App("alarms", [alarm])

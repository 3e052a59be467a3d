"""Strict mypy follows the data and the tokens through an activity's definition, and finds what does not fit."""

import runpy
import subprocess
import sys

import pytest

from tests.support.stage import REPOSITORY

VALID = """
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, assert_type
from pydantic import BaseModel
from stateflows_es import Activity, App, Context, Event, Node, Scope
from stateflows_es.behaviors.activities.nodes import Flow

class Totals(BaseModel):
    seen: int = 0
class Reading(BaseModel):
    celsius: float
class Alarm(Event):
    level: int
class Stop(Event):
    by: str
class Pause(Event):
    by: str
@dataclass
class Point:
    x: int

act = Activity("Act", data=Totals, checkpoint_every=timedelta(seconds=1))
assert_type(act, Activity[Totals])
assert_type(Activity("Plain"), Activity[None])

@act.initializer()
def start(ctx: Context[Totals]) -> None: ...

@act.initializer(Pause)
async def start_paused(ctx: Context[Totals], event: Pause) -> bool:
    return True

@act.action
async def several(ctx: Context[Totals], readings: list[Reading]) -> list[Alarm]:
    assert_type(ctx.tokens(Reading), list[Reading])
    assert_type(ctx.tokens(Reading | Alarm), list[Reading | Alarm])
    ctx.pass_on(Reading | Alarm)
    return []

@act.action(name="Single", fires="any", reentrant=True)
def single(ctx: Context[Totals], alarms: list[Alarm]) -> Reading | None:
    return None

@act.action
async def count(ctx: Context[Totals], reading: Reading) -> int:
    return 1

@act.action(produces=[Point])
def silent(ctx: Context[Totals]) -> None:
    ctx.output(Point(1))

@act.action
def pair(ctx: Context[Totals]) -> tuple[int, str]:
    return 1, ""

def scaled(factor: int, ctx: Context[Totals], values: list[int]) -> list[int]:
    return values

class Spell:
    def __call__(self, ctx: Context[Totals], value: int) -> str:
        return str(value)

double, spell = act.action(partial(scaled, 2)), act.action(Spell())
assert_type(several, Node[Totals, Alarm])
assert_type(single, Node[Totals, Reading])
assert_type(count, Node[Totals, int])
assert_type(silent, Node[Totals, Any])
assert_type(pair, Node[Totals, Any])
assert_type(double, Node[Totals, int])
assert_type(spell, Node[Totals, str])
assert_type(act.input(Reading | None), Node[Totals, Reading | None])

async def level_of(ctx: Context[Totals], alarm: Alarm) -> int:
    return alarm.level

act.input(Reading).flow(to=several, when=lambda ctx, reading: reading.celsius > ctx.data.seen, weight=2)
several.flow(to=single)
single.flow(to=count).when(lambda ctx, reading: reading.celsius > 0)
assert_type(several.flow(to=double).transform(level_of).when(lambda ctx, level: level > 1), Flow[Totals, int])
assert_type(count.flow(to=act.output(str)).transform(lambda ctx, number: f"{number}"), Flow[Totals, str])
pair.flow(int, to=spell, when=lambda ctx, number: number > 0)
silent.flow(to=act.output(Point, retain=True), when=lambda ctx, point: point.x > 0)
act.initial().then(silent, when=lambda ctx: ctx.data.seen == 0)
silent.then(pair)
spell.then(act.action(lambda ctx: ctx.data.seen, name="Seen"))

def fill(scope: Scope[Totals]) -> Node[Totals, Alarm]:
    which = scope.decision("Which", Alarm)
    scope.input(Alarm).flow(to=which)
    which.flow(to=scope.output(Alarm), when=lambda ctx, alarm: alarm.level > 2)
    return which

each = act.parallel("Each", Alarm, chunk_size=2, max_concurrency=4, interleave=True)
several.flow(to=each)
fill(each).flow(to=each.final(), otherwise=True)
each.on_init(lambda ctx: ctx.data.seen)

@each.catch(KeyError)
def recover(ctx: Context[Totals], error: LookupError) -> Alarm:
    return Alarm(level=0)

@act.accept(Stop | Pause)
def stopped(ctx: Context[Totals], event: Stop | Pause) -> None: ...

@act.after(lambda ctx: timedelta(seconds=ctx.data.seen), name="Later")
async def later(ctx: Context[Totals]) -> None: ...

@act.send(to=lambda ctx: act[str(ctx.data.seen)])
def forward(ctx: Context[Totals]) -> Stop:
    return Stop(by="")

@act.publish(audience="parent")
def tell(ctx: Context[Totals]) -> list[Alarm]:
    return []

act.accept(Stop).flow(to=act.output(Stop), when=lambda ctx, stop: stop.by != "")
act.accept(Pause, do=lambda ctx, pause: pause.by).then(forward)
act.every(timedelta(hours=1), do=lambda ctx: ctx.data.seen).then(tell)
"""

WRONG = """
several.flow(to=single, when=lambda ctx, alarm: alarm.celsius > 0)  # wrong
single.flow(to=count, when=lambda ctx, reading: reading.level > 0)  # wrong
several.flow(to=single, when=lambda ctx, alarm: ctx.data.sen > 0)  # wrong
single.flow(to=count).transform(level_of)  # wrong
several.flow(to=double).transform(level_of).when(lambda ctx, level: level.level > 1)  # wrong
several.flow(to="single")  # wrong
several.flow(to=level_of)  # wrong
several.flow(to=single, wieght=2)  # wrong
several.then(single, when=lambda ctx, alarm: True)  # wrong
several.then(single).transform(level_of)  # wrong
several.then(Activity("Other").final())  # wrong
recover.flow(to=single)  # wrong
several.catch(int)  # wrong
act.accept(Reading)  # wrong
act.action(scaled)  # wrong
act.action(Spell(), fires="some")  # wrong
act.action(Spell(), interleave=True)  # wrong
act.structured("Scope", reentrant=True)  # wrong
act.iterative("Chunks", 3)  # wrong
act.output(Alarm, audience="all")  # wrong
act.after(5)  # wrong

@act.action  # wrong
def other_data(ctx: Context[Reading]) -> None: ...

@act.accept(Stop)  # wrong
def other_event(ctx: Context[Totals], event: Pause) -> None: ...

@act.send(to=act["1"])  # wrong
def no_event(ctx: Context[Totals]) -> int:
    return 1

@several.catch(KeyError)  # wrong
def other_error(ctx: Context[Totals], error: ValueError) -> None: ...
"""


@pytest.mark.acceptance
def test_user_code_is_typed_without_casts(tmp_path):
    (path := tmp_path / "program.py").write_text(program := VALID + WRONG)
    options = "--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/guide"
    command = [sys.executable, "-m", "mypy", *options, path]
    report = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True).stdout
    found = {int(line.split(":")[1]) for line in report.splitlines() if ": error: " in line}
    assert found == {number for number, line in enumerate(program.splitlines(), 1) if "# wrong" in line}, report


def test_what_mypy_accepts_is_a_valid_activity(tmp_path):
    (path := tmp_path / "program.py").write_text(f"{VALID}\nApp('typed', [act])")
    runpy.run_path(str(path))

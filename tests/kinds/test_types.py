"""Strict mypy follows the types through both kinds, and finds what does not fit."""

import subprocess
import sys

from tests.support.stage import REPOSITORY

PROGRAM = """
from typing import assert_type
from pydantic import BaseModel
from stateflows_es import Action, Client, Context, Entity, Event, Target, TokensInput
from stateflows_es.testing import TestHost

class Data(BaseModel):
    free: int = 0
class More(Data): ...
class Take(Event):
    count: int
class Give(Event):
    count: int
class Level(BaseModel): ...

stock = Entity("Stock", data=Data)
act = Action("Act", data=Data)
assert_type(Action("Plain", stateless=True), Action[None])
assert_type(Entity("Same", extends=stock), Entity[Data])
assert_type(Entity("More", data=More, extends=stock), Entity[More])
assert_type(act.entity(stock), Entity[Data])

@stock.mutation(Take, when=lambda data, event: data.free >= event.count)
@stock.mutation(Give)
def change(data: Data, event: Take | Give) -> None: ...

@stock.initializer()
def start(data: Data) -> None: ...

@act.run
async def body(ctx: Context[Data], event: Take | Give) -> bool:
    assert_type(ctx.entity(stock), Target[Data])
    assert_type(ctx.tokens(Level), list[Level])
    assert_type(await ctx.projection(stock["1"], Level, join=True), Level)
    assert_type(await ctx.get_field(stock["1"], "free", list[int]), list[int])
    assert_type(await ctx.get_field(stock["1"], "free", int | None), int | None)
    assert_type((await ctx.request(act["2"], TokensInput.of([1]))).of(int), list[int])
    return True

async def use(client: Client, host: TestHost) -> None:
    assert_type(await client[stock["1"]].projection(Level), Level)
    assert_type(await client[stock["1"]].get_field("free", int), int)
    assert_type(await client[stock["1"]].get_field("free", str | None), str | None)
    assert_type((await client[act["1"]].input([1])).tokens(Level), list[Level])
    assert_type(host.data(stock["1"]), Data)

stock.mutation(Take, when=lambda data, event: data.fere > 0)  # wrong
stock.mutation(Level)  # wrong
stock.projection(Level, do=lambda data: 3)  # wrong
stock.projection(Level, publish=["parnet"])  # wrong
Entity("Ends", data=Data, reset_on_finalize=True)  # wrong

@stock.mutation(Take)  # wrong
def other_event(data: Data, event: Give) -> None: ...

@stock.projection(Level)  # wrong
def other_result(data: Data) -> int:
    return 0

@act.run  # wrong
def other_data(ctx: Context[Level], event: Take) -> None: ...
"""


def test_user_code_is_typed_without_casts(tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    options = "--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/guide"
    command = [sys.executable, "-m", "mypy", *options, path]
    report = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True).stdout
    found = {int(line.split(":")[1]) for line in report.splitlines() if ": error: " in line}
    assert found == {number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# wrong" in line}, report

"""The commands of the guides to upgrading and to dead letters, on the apps that those pages define."""

import asyncio
import json
import re
import runpy
import shlex
import subprocess

import pytest

from stateflows_es import Worker
from tests.docs.test_examples import REFERENCE, blocks
from tests.support.stage import answering
from tests.support.waiting import until

pytestmark = pytest.mark.acceptance

LIFESPAN = """
from contextlib import asynccontextmanager

RATES = Rates(EUR=1)


@asynccontextmanager
async def lifespan():
    yield [RATES]


served = App("accounts", [account], lifespan=lifespan)
"""


async def deploy(stage, page, name, more=""):
    module = stage.directory / "guide.py"
    module.write_text("\n\n".join(block for _, block in blocks(page, "python")) + more)
    defined = runpy.run_path(str(module))
    stage.use(defined[name], f"{module}:{name}")
    await stage.create(partitions=2)
    return defined


def typed(line):
    """At a terminal, where each question is answered with yes."""
    ended = answering(b"y\n", *shlex.split(line, comments=True)[1:], stderr=subprocess.STDOUT)
    assert ended.returncode == 0, ended.stdout
    return re.sub(r"\[y/N\]: *", "[y/N]: y\n", ended.stdout)


async def test_the_upgrading_guides_commands_print_what_it_says(bare_stage):
    stage, page = bare_stage, REFERENCE.with_name("upgrading.md")
    guide = await deploy(stage, page, "both")
    async with Worker(guide["first"]), stage.client() as client:
        for name in "42", "43":
            await client[guide["order"][name]].send(guide["Pay"](cents=500))

    async def both_have_joined():
        return (await stage.run("versions", "--json")).lines[0]["workers"] == 2

    for _ in range(2):
        stage.spawn("worker")
    await until(both_have_joined)
    shown = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(block for _, block in blocks(page, "console")), re.M)
    assert len(shown) == 4
    for line, expected in shown:
        # Any instance may be the example.
        printed, wanted = (
            re.sub(r"(such as \S+/)4\d", r"\1", text) for text in (await asyncio.to_thread(typed, line), expected)
        )
        assert re.fullmatch(r"(?:.*\n)*".join(map(re.escape, wanted.split("  ...\n"))), printed), printed


async def test_the_dead_letter_guides_commands_do_what_it_says(bare_stage):
    stage, page = bare_stage, REFERENCE.with_name("dead-letters.md")
    guide = await deploy(stage, page, "served", LIFESPAN)
    seven, eight = (guide["account"][name].key for name in "78")
    payments = (seven, {"cents": 100, "currency": "GBP"}), (eight, {"cents": "many"})
    await stage.produce(*((key, json.dumps({"type": "Pay", "data": data})) for key, data in payments))
    await stage.drain()
    guide["RATES"]["GBP"] = 2
    [(_, block)] = blocks(page, "sh")
    async with stage.worker():
        listed, redriven, discarded, paused, resumed = [
            await asyncio.to_thread(typed, line) for line in block.splitlines()
        ]
    assert seven in listed and eight in listed and f"{seven}: redriven" in redriven
    assert "[y/N]" in discarded and f"{eight}: discarded" in discarded
    assert f"{seven}: paused" in paused and f"{seven}: resumed" in resumed
    assert (await stage.export())["7"]["data"] == {"cents": 200}

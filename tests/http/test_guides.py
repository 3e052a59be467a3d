"""The commands and tables of the gateway's pages. Their Python runs with the other guides'."""

import asyncio
import re

import pytest

from stateflows_es.http.settings import GatewaySettings
from stateflows_es.settings import Settings
from tests.docs.test_examples import README, REFERENCE, assert_commands_print_what_is_shown, blocks


def test_every_setting_of_the_gateway_is_listed():
    listed = re.findall(r"\| `STATEFLOWS_(\w+)` \|", REFERENCE.with_name("authorization.md").read_text())
    assert {name.lower() for name in listed} == GatewaySettings.model_fields.keys() - Settings.model_fields.keys()


@pytest.mark.acceptance
async def test_the_commands_print_what_is_shown(bare_stage, tmp_path):
    [(_, program)], [(_, shown)] = blocks(README, "python"), blocks(REFERENCE.with_name("http.md"), "console")
    (tmp_path / "shop.py").write_text(program)
    bare_stage.set(app=f"{tmp_path / 'shop.py'}:app")
    await bare_stage.run("topics", "create", "--partitions", 1)
    bare_stage.spawn("worker")
    # On a free port, and after a reader's pause.
    start = "--port 0 2>log &\n$ until port=$(grep -oP 'console at .*:\\K\\d+' log); do sleep 0.1; done"
    shown = shown.replace("localhost:8000", "localhost:$port").replace("--port 8000 &", start)
    await asyncio.to_thread(assert_commands_print_what_is_shown, [("console", shown)], tmp_path)

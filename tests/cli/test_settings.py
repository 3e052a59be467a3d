"""Where a command gets its settings: from flags, else from variables, else from the app."""

import pytest

from stateflows_es import App
from stateflows_es.cli.options import given_before_command
from tests.support import bank
from tests.support.in_process import in_this_process
from tests.support.stage import deposit


@pytest.fixture
async def stage(stage, monkeypatch, capsys):
    stage.run = in_this_process(monkeypatch, capsys)
    await stage.produce(deposit("a", 5))
    return stage


@pytest.mark.parametrize("place", ["before the command", "after it"])
async def test_flags_win_over_variables(stage, place, request):
    request.addfinalizer(given_before_command.clear)
    await stage.drain()
    stage.set(app="missing:app", bootstrap_servers="no address", prefix="elsewhere")
    flags = "-A", "tests.support.bank:app", "--bootstrap-servers", stage.servers, "--prefix", stage.prefix
    finished = await (stage.run(*flags, "export") if place == "before the command" else stage.run("export", *flags))
    assert [line["data"]["entries"] for line in finished.lines] == [[5]]


async def test_the_prefix_is_the_apps_name_by_default(bare_stage, monkeypatch):
    monkeypatch.delenv("STATEFLOWS_PREFIX")
    bare_stage.app = App(bare_stage.prefix, [bank.account])
    await bare_stage.create(partitions=1)
    await bare_stage.produce(deposit("a", 5))
    await bare_stage.drain()
    assert len(await bare_stage.read("notifications")) == 1


async def test_a_worker_keeps_its_cache_where_the_flag_says_and_else_where_the_variable_does(bare_stage):
    await bare_stage.create(partitions=1)
    await bare_stage.run("worker", "--until-idle", "--state-dir", given := bare_stage.directory / "given")
    assert (any(given.rglob("CURRENT")), bare_stage.state_dir.exists()) == (True, False)
    await bare_stage.drain()
    assert any(bare_stage.state_dir.rglob("CURRENT"))

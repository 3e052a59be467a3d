"""Timers race the events of the real log, so no two runs have the same journal. Each still replays as it was."""

import sys

import pytest

from tests.fines.logs import COLUMNS, real_log
from tests.replay import fines_lapsing


@pytest.mark.acceptance
@pytest.mark.timeout(900)
async def test_the_real_log_replays_without_a_difference_where_timers_raced_its_events(bare_stage, monkeypatch):
    stage = bare_stage
    stage.use(fines_lapsing.app, "tests.replay.fines_lapsing:app")
    await stage.create(partitions=4)
    log = real_log(stage.directory, sys.maxsize)  # Given a number, it puts the rows in the order of their dates.
    await stage.run("load", log.file, *COLUMNS)
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    await stage.run("worker", "--until-idle")

    fines = {line["key"].rpartition("/")[2]: line for line in (await stage.run("export")).lines}
    # A lapsed fine does not take the notice that was on its way, so its postage is missing.
    overtaken = sum(fines[name]["data"]["expenses"] < case["expenses"] for name, case in log.cases.items())
    in_time = sum(line["data"]["expenses"] > 0 for line in fines.values())
    turns = sum(line["revision"] for line in fines.values())
    print(f"{turns - log.events:,} timers fired, {overtaken:,} of them before a notice; {in_time:,} notices came first")
    assert overtaken > 0 and in_time > 0 and turns >= log.events + overtaken

    monkeypatch.setenv("PYTHONHASHSEED", "2")
    assert (await stage.run("replay", "--processes", 2)).out == f"Replayed {turns:,} turns: no difference.\n"

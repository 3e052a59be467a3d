"""The main job: load a log, run it, export it, and find exactly the expected result."""

import asyncio
import gzip

import pytest

from tests.fines.logs import COLUMNS, assert_exact, made_up_log, real_log
from tests.replay.fines import check_rebuild, check_replay, check_verify
from tests.support.crew import Crew
from tests.support.waiting import until

ALL_FAULTS = "kill", "kill", "freeze", "kill_and_wipe", "kill_both_and_wipe", "kill", "kill"


async def test_a_slice_of_the_real_log(stage):
    log = real_log(stage.directory, 5000)
    assert (await stage.run("load", log.file, *COLUMNS, "--json")).lines[0]["sent"] == log.events
    workers = [stage.spawn("worker", "--until-idle") for _ in range(2)]
    await until(lambda: None not in [worker.poll() for worker in workers], 600)
    assert [worker.returncode for worker in workers] == [0, 0]
    await assert_exact(stage, log)


@pytest.mark.parametrize(
    ("fines", "faults"),
    [
        pytest.param(6000, ("kill", "freeze"), id="slice"),
        pytest.param(15_000, ALL_FAULTS, id="whole", marks=pytest.mark.acceptance),
    ],
)
async def test_made_up_traffic_while_workers_are_killed_frozen_and_wiped(stage, fines, faults):
    await survive(stage, made_up_log(stage.directory, fines=fines), faults)


@pytest.mark.acceptance
@pytest.mark.timeout(900)
async def test_the_real_log_while_workers_are_killed_and_then_replayed_rebuilt_and_verified(stage, monkeypatch):
    log = real_log(stage.directory)
    assert (log.events, len(log.cases)) == (448_787, 120_260)
    await survive(stage, log, ALL_FAULTS)
    await check_replay(stage, log, monkeypatch)
    await check_rebuild(stage, log)
    await check_verify(stage, log)


async def survive(stage, log, faults):
    """The load grows by a portion for each fault, so that the workers cannot finish before the last one."""
    stage.set(session_timeout=2, transaction_timeout=5, snapshot_turns=2000)
    crew = Crew(stage, partitions=4)
    with (gzip.open if log.file.suffix == ".gz" else open)(log.file, "rb") as source:
        lines = source.readlines()
    so_far, options = stage.directory / "so-far.csv", [*COLUMNS, "--name", "fines"]

    for number, fault in enumerate(faults, 1):
        await until(crew.shares_the_partitions)
        so_far.write_bytes(b"".join(lines[: len(lines) * number // (len(faults) + 1)]))
        load = stage.spawn("load", so_far, *options)
        await getattr(crew, fault)(await crew.stop_in_a_transaction(number % 2))
        assert await asyncio.to_thread(load.wait) == 0

    await stage.run("load", log.file, *options)
    await crew.kill_both_and_wipe(0)
    await until(crew.shares_the_partitions)
    crew.dismiss()
    await stage.run("worker", "--until-idle")

    await assert_exact(stage, log)
    aborted = sum(bool(record.key) for record in await stage.read("journal", "read_uncommitted")) - log.events
    print(f"{crew.kills} workers were killed, and {aborted:,} turns that had reached Kafka were aborted")
    assert crew.kills > len(faults) and aborted > 0

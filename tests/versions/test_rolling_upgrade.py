"""The real fines log, while its workers are upgraded one by one and its instances are migrated."""

import asyncio
import gzip
import json
from collections import Counter

import pytest

from stateflows_es.wire.journal import TURN
from tests.fines.logs import COLUMNS, COMPOSITE_STATES, real_log
from tests.support.crew import Crew
from tests.support.waiting import until
from tests.versions import fines


@pytest.mark.acceptance
@pytest.mark.timeout(900)
async def test_a_rolling_upgrade_loses_nothing_and_the_old_version_goes_only_when_it_is_empty(bare_stage):
    stage, log = bare_stage, real_log(bare_stage.directory)
    with (gzip.open if log.file.suffix == ".gz" else open)(log.file, "rb") as source:
        lines = source.readlines()

    def release(name):
        stage.use(getattr(fines, name), f"{fines.__name__}:{name}")

    def load(share):
        so_far = stage.directory / "so-far.csv"
        so_far.write_bytes(b"".join(lines[: int(len(lines) * share)]))
        return stage.spawn("load", so_far, *COLUMNS, "--name", "fines")

    async def replace_under_load(seat, share):
        await until(crew.shares_the_partitions)
        loading = load(share)
        await crew.replace(await crew.stop_in_a_transaction(seat))
        assert await asyncio.to_thread(loading.wait) == 0

    release("old")
    await stage.create(partitions=4)
    crew = Crew(stage, partitions=4)
    release("both")
    await replace_under_load(0, 0.1)
    await until(crew.shares_the_partitions)
    assert {line["version"] for line in (await stage.export()).values()} == {1}
    await replace_under_load(1, 0.2)

    refused = await stage.run("worker", "-A", f"{fines.__name__}:new", code=1)
    assert "lacks a version that instances are still on" in refused.err and "StateMachine/Fine v1 has " in refused.err
    loading = load(0.6)
    stage.set(send_timeout=300)
    moved = (await stage.run("migrate", "--behavior", "StateMachine/Fine", "--yes", "--json")).lines
    assert await asyncio.to_thread(loading.wait) == 0

    release("new")
    await replace_under_load(0, 1)
    await until(crew.shares_the_partitions)
    crew.dismiss()
    await stage.run("worker", "--until-idle")

    turns = [(record.key.decode(), TURN.decode(record.value)) for record in await stage.read("journal") if record.key]
    migrations = [(key, turn) for key, turn in turns if turn["type"] == "stateflows.Migrate"]
    assert sorted(key for key, _ in migrations) == sorted(line["key"] for line in moved)
    assert 0 < len(moved) < len(log.cases) and {line["result"] for line in moved} == {"migrated"}
    assert any(set(fines.RENAMED.values()) & set(turn["states"]) for _, turn in migrations)
    statuses = Counter((key, turn["status"]) for key, turn in turns if turn["type"] != "stateflows.Migrate")
    assert statuses.total() == log.events

    found, old_names = {}, {new: old for old, new in fines.RENAMED.items()}
    for name, line in (await stage.export()).items():
        assert line["version"] == 2 and fines.RENAMED.keys().isdisjoint(line["states"])
        states = sorted({old_names.get(state, state) for state in line["states"]} - COMPOSITE_STATES)
        counts = {"consumed": statuses[line["key"], "Consumed"], "not_consumed": statuses[line["key"], "NotConsumed"]}
        found[name] = {"configuration": states, **line["data"], **counts}
    assert found == log.cases

    receipts = {}
    for record in await stage.read("notifications"):
        receipts.setdefault(record.key.decode().rpartition("/")[2], []).append(json.loads(record.value))
    assert receipts == log.receipts and await stage.read("dead-letters") == []

"""Embedded behaviors on a real broker."""

import json
from collections import defaultdict

import msgspec
import pytest

from stateflows_es.model.entries import Errand
from stateflows_es.wire.records import home_of
from stateflows_es.wire.stored import decode_arrival
from tests.embedding import line as lines
from tests.embedding.line import line, running, working
from tests.support.cluster import headers_of
from tests.support.crew import Crew
from tests.support.faults import freeze
from tests.support.waiting import until


async def logs(stage):
    found = defaultdict(list)
    for record in await stage.read("notifications"):
        if headers_of(record)["ce_type"] == "Logged":
            found[record.key.decode()].append(json.loads(record.value)["text"])
    return found


@pytest.mark.acceptance
async def test_leaving_a_state_and_entering_it_at_once_runs_its_child_once_per_entry_through_a_kill(bare_stage):
    stage, names, portion = bare_stage, [str(number) for number in range(24)], 40
    stage.use(lines.app, "tests.embedding.line:app")
    stage.set(session_timeout=2)
    await stage.create(partitions=8)
    crew = Crew(stage, 8)
    # Every second entry ends by itself, and its end races with the next round.
    script = [{"type": name} for name in ("Round", "Part", "Round") * (portion // 2)]
    await until(crew.shares_the_partitions)
    freeze(crew._workers[0].pid)
    await stage.produce(*((line[name].key, event) for event in script for name in names))
    await crew.kill_and_wipe(await crew.stop_in_a_transaction(0))
    rounds = range(portion + 1)

    async def last_entries_have_run():
        found = await logs(stage)
        return all(f"stamp {rounds[-1]}" in found[line.child(running, working)[name].key] for name in names)

    await until(last_entries_have_run, 120, pause=0.5)
    await until(crew.shares_the_partitions)
    crew.dismiss()
    await stage.drain()

    found = await logs(stage)
    steps = [f"{step} {n}" for n in rounds for step in (("start", "stop", "part") if n % 2 else ("start", "stop"))]
    for name in names:
        assert found[line.child(running)[name].key] == steps[:-1]
        assert found[line.child(running, working)[name].key] == [f"stamp {n}" for n in rounds]
        assert all(int(text.split()[1]) % 2 for text in found[line[name].key])
    assert await stage.read("dead-letters") == []


async def test_a_hosts_own_command_has_no_power_when_it_is_forwarded_from_the_wrong_partition(bare_stage):
    stage, child = bare_stage, line.child(running)["1"].key
    stage.use(lines.app, "tests.embedding.line:app")
    await stage.create(partitions=4)
    await stage.produce((line["1"].key, {"type": "Initialize"}))
    await stage.drain()
    start = next(decode_arrival(each.value) for each in await stage.read("internal") if each.key.decode() == child)
    entry = msgspec.json.decode(dict(start.headers)["sf_embed"], type=Errand).entry

    def forged(key, name, errand, data):
        headers = [("ce_type", name.encode()), ("ce_id", b"1"), ("sf_embed", errand.marks["embed"].encode())]
        return key, data, headers

    records = [
        (child, start.value, start.headers),
        forged(child, "Finalize", Errand("stop", entry), b"{}"),
        forged(line["1"].key, "stateflows.ChildFinalized", Errand("ended", entry), b'{"state": "Running"}'),
    ]
    for record in records:
        await stage.produce(record, partition=(home_of(record[0].encode(), 4) + 1) % 4)
    await stage.drain()

    found = await logs(stage)
    assert (found[child], found[line["1"].key]) == (["start 0"], [])
    assert len(await stage.read("internal")) == 2 + len(records)
    assert [headers_of(letter)["dl_status"] for letter in await stage.read("dead-letters")] == ["Rejected"]

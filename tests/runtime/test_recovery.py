"""Recovery ends, with the right state, whatever the end of the log looks like."""

import asyncio
import logging
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from stateflows_es import StateflowsError
from stateflows_es.model.outcome import Instance
from stateflows_es.model.statuses import Lifecycle
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import Fetched
from stateflows_es.runtime.reading import read_through
from stateflows_es.runtime.snapshots import IMAGE
from stateflows_es.wire.delta import change_between
from stateflows_es.wire.journal import UPKEEP
from stateflows_es.wire.stored import encode_instance
from tests.support import bank
from tests.support.compaction import batches, compact, has_empty_control_batch, leave_aborted
from tests.support.stage import deposit
from tests.support.waiting import until

RECORD = f"instance/{bank.account['a']}"
FORGED = encode_instance(Instance(99, Lifecycle.INITIALIZED, 1, ("Active",), b'{"entries":[666],"notes":{}}'))
FORGED_CHANGE = UPKEEP.encode({"changes": [change_between(RECORD, None, FORGED)]})
FORGED_IMAGE = IMAGE.encode({"offset": 10**6, "covered": 0, "part": 0, "parts": 1, "value": FORGED})


@pytest.fixture(autouse=True)
def restores_are_logged(caplog):
    caplog.set_level(logging.INFO, "stateflows")


async def deposit_and_drain(stage, *amounts):
    await stage.produce(*(deposit("a", cents) for cents in amounts))
    await stage.drain()


async def recovers(stage, entries):
    """A worker with no disk goes on from `entries`, and runs no handler for those."""
    stage.wipe_disk()
    bank.runs.clear()
    await deposit_and_drain(stage, 100)
    assert len(bank.runs) == 1
    assert await stage.entries() == {"a": [*entries, 100]}


async def test_from_an_empty_log(stage):
    await stage.drain()
    assert await stage.bounds("journal") == await stage.bounds("snapshots") == (0, 0)
    assert await stage.export() == {}
    await recovers(stage, [])


async def test_from_a_log_of_one_event(stage):
    await deposit_and_drain(stage, 1)
    assert len([record for record in await stage.read("journal") if record.key]) == 1
    await recovers(stage, [1])


async def test_from_a_journal_of_one_record(stage):
    """Input that was all aborted moves the position, and the journal gets that alone."""
    await stage.drain()  # A process journals what is pending only at its first takeover.
    await leave_aborted(stage, "events", *deposit("a", 666))
    await stage.drain()
    assert len(await stage.read("journal")) == 1
    await recovers(stage, [])


@pytest.mark.parametrize("entries", [[], [1, 2]], ids=["alone", "after commits"])
async def test_from_logs_that_end_in_an_aborted_transaction(stage, entries):
    await deposit_and_drain(stage, *entries)
    await leave_aborted(stage, "journal", None, FORGED_CHANGE)
    await leave_aborted(stage, "snapshots", RECORD, FORGED_IMAGE)
    assert (await stage.read("journal", "read_uncommitted"))[-1].value == FORGED_CHANGE
    await recovers(stage, entries)


async def test_from_the_open_transaction_of_the_owner_before(stage):
    await deposit_and_drain(stage, 1)
    async with stage.producer(transactional_id=stage.name("partition-0"), transaction_timeout_ms=600_000) as dead:
        await dead.begin_transaction()
        await (await stage.send(dead, None, FORGED_CHANGE, topic="journal"))
        await recovers(stage, [1])


async def test_from_snapshots_that_end_in_offsets_which_compaction_emptied(stage, caplog):
    await deposit_and_drain(stage, 1, 2)
    await stage.drain()  # an owner begins with a snapshot
    await leave_aborted(stage, "snapshots", RECORD, FORGED_IMAGE)
    _, end = await stage.bounds("snapshots")

    async def roll_with_nothing_to_read():
        async with stage.producer(transactional_id=stage.name("roller")) as roller:
            await roller.begin_transaction()
            await (await stage.send(roller, RECORD, FORGED_IMAGE, topic="snapshots"))
            await roller.abort_transaction()

    await compact(stage, "snapshots", has_empty_control_batch, roll_with_nothing_to_read)
    left = {record.offset for _, records in await batches(stage, "snapshots") for record in records}
    assert not {end - 2, end - 1} & left

    # Without the journal, only the snapshots can be the source.
    await stage.delete_records("journal", before=-1)
    await recovers(stage, [1, 2])
    assert "restored from snapshots and 0 journal records" in caplog.text


@pytest.mark.acceptance
@pytest.mark.parametrize("topic", ["journal", pytest.param("snapshots", marks=pytest.mark.acceptance)])
async def test_from_behind_the_open_transaction_of_another_producer(stage, caplog, topic):
    await deposit_and_drain(stage, 1)
    stage.set(snapshot_turns=1 if topic == "snapshots" else 1000)
    async with stage.producer(transactional_id=stage.name("stranger")) as stranger:
        async with stage.worker(), stage.client() as client:
            await client[bank.account["a"]].send(bank.Deposit(cents=2))
            await stranger.begin_transaction()
            await (await stage.send(stranger, RECORD, FORGED_IMAGE, topic=topic))
            await client[bank.account["a"]].send(bank.Deposit(cents=3))
            await client[bank.account["a"]].send(bank.Deposit(cents=4))
        assert (await stage.bounds(topic, "read_committed"))[1] < (await stage.bounds(topic))[1] - 2

        recovery = asyncio.create_task(recovers(stage, [1, 2, 3, 4]))
        await until(lambda: f"waiting for a transaction on {stage.name(topic)}[0]" in caplog.text or recovery.done())
        assert not recovery.done()
        await stranger.abort_transaction()
        await recovery


async def test_a_cache_is_used_and_a_stale_one_catches_up(stage, caplog):
    await deposit_and_drain(stage, 1)
    stale = shutil.copytree(stage.state_dir, stage.directory / "stale")
    await deposit_and_drain(stage, 2)
    stage.set(state_dir=stale)
    caplog.clear()
    await deposit_and_drain(stage, 3)
    assert "restored from its cache" in caplog.text
    assert await stage.entries() == {"a": [1, 2, 3]}


async def test_a_damaged_cache_is_rebuilt(stage, caplog):
    await deposit_and_drain(stage, 1)
    for file in stage.state_dir.glob("*/*/db/*"):
        file.write_bytes(b"damaged")
    await deposit_and_drain(stage, 2)
    assert "will be rebuilt from Kafka" in caplog.text
    assert await stage.entries() == {"a": [1, 2]}


async def test_a_cache_of_topics_that_were_created_again_is_not_used(stage):
    await deposit_and_drain(stage, 1)
    await stage.delete_all()
    await stage.create(partitions=1)
    await deposit_and_drain(stage, 2, 3)
    assert await stage.entries() == {"a": [2, 3]}


async def test_lost_snapshots_are_made_up_for_by_the_journal(stage, caplog):
    await deposit_and_drain(stage, 1, 2)
    await stage.drain()  # an owner begins with a snapshot
    await stage.produce((RECORD, None), topic="snapshots")
    await recovers(stage, [1, 2])
    assert "restored from the whole journal" in caplog.text


@pytest.mark.parametrize(
    ("topic", "value", "cause"),
    [
        ("journal", b"hello", "it was not written by Stateflows ES"),
        ("snapshots", b"\xc3\x01" + bytes(20), "a newer release or another program wrote it"),
        ("internal", b'{"type": "Close"}', "Only workers may write there"),
    ],
)
async def test_a_record_that_cannot_be_read_stops_its_partition_alone(wide_stage, topic, value, cause):
    await wide_stage.produce((b"key", value), topic=topic, partition=3)
    await wide_stage.produce(*(deposit(str(name), 1) for name in range(40)))
    with pytest.raises(StateflowsError, match=rf"partition 3 is stopped: cannot read \S+{topic}\[3\] .*{cause}"):
        await wide_stage.drain()
    healthy = [record for record in await wide_stage.read("events") if record.partition != 3]
    assert len([record for record in await wide_stage.read("notifications") if record.partition != 3]) == len(healthy)


async def test_a_log_that_grows_while_it_is_read_is_read_to_the_end_of_a_transaction(stage):
    """A fetch ends where it is full. Half a commit would make an export wrong, and a restore report a gap."""
    place, count = (Topic.JOURNAL, 0), 0
    async with stage.log() as log, log.writer("test", layout := await log.layout()) as writer:
        for size in 400_000, 400_000, 10:
            await writer.commit({place: [(b"key", size * b"x", ())]}, 1)
        await stage.expect("journal", 3)
        async for fetched in read_through(log, layout, place, *await log.bounds(place)):
            if not count:
                await writer.commit({place: [(b"key", size * b"x", ()) for size in (10, 600_000)]}, 1)
                await stage.expect("journal", 5)
            count += len(list(fetched.records))
    assert count == 3


async def test_a_fetch_that_tells_an_earlier_stable_offset_does_not_end_a_read_inside_a_transaction():
    """Kafka notes that offset before it reads. Here the end was taken at 1, inside a transaction of three records."""
    answers = iter([(2, 0), (4, 4)])

    async def read(offset):
        position, stable = next(answers)
        return Fetched((SimpleNamespace(offset=at) for at in range(offset, min(position, 3))), position, stable)

    log = SimpleNamespace(reader=lambda place: nullcontext(SimpleNamespace(read=read)))
    fetches = read_through(log, None, (Topic.JOURNAL, 0), 0, 1)
    assert [record.offset async for fetched in fetches for record in fetched.records] == [0, 1, 2]

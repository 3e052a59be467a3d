"""An instance has one home, whichever partition its events land on."""

import pytest
from aiokafka.partitioner import DefaultPartitioner

from tests.support.bank import account
from tests.support.cluster import headers_of
from tests.support.faults import freeze, stop_in_a_transaction
from tests.support.stage import deposit, event
from tests.support.waiting import until


def home(instance, partitions=4):
    return DefaultPartitioner()(account[instance].key.encode(), range(partitions), range(partitions))


async def test_misplaced_records_are_forwarded_in_order_and_others_are_not(wide_stage):
    names = [f"i{number}" for number in range(20)]
    await wide_stage.produce(*(deposit(name, cents) for cents in range(50) for name in names), partition=1)
    await wide_stage.drain()

    assert await wide_stage.entries() == {name: list(range(50)) for name in names}
    turns = {(record.key.decode(), record.partition) for record in await wide_stage.read("journal") if record.key}
    assert turns == {(account[name].key, home(name)) for name in names}
    assert len(await wide_stage.read("internal")) == 50 * sum(home(name) != 1 for name in names) > 0


@pytest.mark.acceptance
async def test_workers_that_are_killed_while_they_forward_lose_and_repeat_nothing(wide_stage):
    wide_stage.set(session_timeout=2)
    names = [f"i{number}" for number in range(200)]
    for portion in range(0, 60, 20):
        worker = wide_stage.spawn("worker")
        await until(lambda worker=worker: "partition 1 restored" in worker.log)
        freeze(worker.pid)
        amounts = range(portion, portion + 20)
        await wide_stage.produce(*(deposit(name, cents) for cents in amounts for name in names), partition=1)
        await stop_in_a_transaction(wide_stage, worker, "internal", lambda: range(4))
        worker.kill()
    await wide_stage.drain()
    assert await wide_stage.entries() == {name: list(range(60)) for name in names}
    assert len(await wide_stage.read("notifications")) == 60 * len(names)


async def test_a_forwarded_event_keeps_its_identity_and_first_position(wide_stage):
    elsewhere = (home("a") + 1) % 4
    await wide_stage.produce(deposit("a", 5, id="1"), event("a", "Fail", replyto="me"), partition=elsewhere)
    await wide_stage.produce(deposit("a", 5, id="1"))
    await wide_stage.drain()

    assert await wide_stage.entries() == {"a": [5]}
    [letter], [reply] = await wide_stage.read("dead-letters"), await wide_stage.read("replies")
    found = headers_of(letter)
    assert (found["dl_topic"], found["dl_partition"], found["dl_offset"]) == (
        wide_stage.name("events"),
        str(elsewhere),
        "1",
    )
    assert reply.partition == home("a")


async def test_b_3_all_spellings_of_a_key_reach_one_instance(wide_stage):
    spellings = ["%C3%A9%20x%2B", "%c3%a9 x+", "é %78+"]
    records = [(f"host/StateMachine/Account/{spelling}", deposit("", 1)[1]) for spelling in spellings]
    await wide_stage.produce(*records, (None, deposit("", 1, subject=records[1][0])[1]))
    await wide_stage.drain()
    assert await wide_stage.entries() == {"é x+": [1, 1, 1, 1]}


async def test_partitions_that_are_added_under_a_worker_are_read_and_instances_stay(wide_stage, caplog):
    async with wide_stage.worker():
        await wide_stage.produce(deposit("a", 0))
        await wide_stage.expect("notifications", 1)
        await wide_stage.add_partitions("events", 7)
        for partition in range(7):
            await wide_stage.produce(deposit("a", partition + 1), partition=partition)
        await wide_stage.expect("notifications", 8)
        await until(lambda: "has changed from 4 to 7" in caplog.text)
    await wide_stage.drain()
    assert sorted((await wide_stage.entries())["a"]) == list(range(8))


async def test_aborted_input_never_runs_and_an_open_transaction_is_waited_for(stage):
    async with stage.producer(transactional_id=stage.name("sender")) as sender, stage.worker():
        await sender.begin_transaction()
        await (await stage.send(sender, *deposit("a", 1)))
        await sender.abort_transaction()
        await sender.begin_transaction()
        await (await stage.send(sender, *deposit("a", 2)))
        await stage.produce(deposit("a", 3))
        await sender.commit_transaction()
        await stage.expect("notifications", 2)
    assert await stage.entries() == {"a": [2, 3]}


async def test_every_compression_is_read(stage):
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        await stage.produce(deposit("a", number, padding="p" * 1000), compression_type=codec)
    await stage.drain()
    assert await stage.entries() == {"a": [0, 1, 2, 3]}

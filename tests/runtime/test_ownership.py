"""The group says who should own a partition, and fencing decides who does."""

import re
import signal

import pytest
from aiokafka import TopicPartition
from aiokafka.structs import OffsetAndMetadata

from stateflows_es.kafka.connection import PATIENCE
from tests.support import bank
from tests.support.cluster import values_of
from tests.support.faults import freeze
from tests.support.stage import deposit, event
from tests.support.waiting import until

NAMES = [str(number) for number in range(40)]


def restored(log):
    return sorted(map(int, re.findall(r"partition (\d+) restored", log)))


async def test_a_worker_that_joins_takes_half_and_the_partitions_that_stay_are_untouched(wide_stage):
    first = wide_stage.spawn("worker")
    await until(lambda: restored(first.log) == [0, 1, 2, 3])
    assert "app bank (StateMachine/Account v1, StateMachine/Door v1) on 127.0.0.1" in first.log
    await wide_stage.produce(*(deposit(name, 1) for name in NAMES))

    second = wide_stage.spawn("worker")
    await until(lambda: len(restored(second.log)) == 2)
    await wide_stage.produce(*(deposit(name, 2) for name in NAMES))
    await wide_stage.expect("notifications", 2 * len(NAMES))
    assert restored(first.log) == [0, 1, 2, 3]

    second.terminate()
    assert second.wait(30) == 0
    await wide_stage.produce(*(deposit(name, 3) for name in NAMES))
    await wide_stage.expect("notifications", 3 * len(NAMES))
    assert restored(first.log) == sorted([0, 1, 2, 3, *restored(second.log)])
    assert await wide_stage.entries() == {name: [1, 2, 3] for name in NAMES}


async def test_a_frozen_owner_that_wakes_up_in_a_turn_commits_nothing(stage):
    stage.set(session_timeout=2)
    gate = stage.directory / "gate"
    await stage.produce(event("a", "Wait", {"file": str(gate)}), deposit("b", 1))
    zombie = stage.spawn("worker")
    await stage.expect("notifications", 1)
    freeze(zombie.pid)

    gate.touch()
    await stage.produce(deposit("a", 2))
    await stage.drain()
    assert await stage.entries() == {"a": [1, 2], "b": [1]}

    zombie.send_signal(signal.SIGCONT)
    await until(lambda: restored(zombie.log).count(0) >= 2)
    await stage.produce(deposit("a", 3))
    await stage.expect("notifications", 4)
    assert await stage.entries() == {"a": [1, 2, 3], "b": [1]}


async def test_an_owner_that_a_late_rival_fences_takes_over_again(stage, caplog):
    async with stage.worker(), stage.client() as client:
        await client[bank.account["a"]].send(bank.Deposit(cents=1))
        async with stage.producer(transactional_id=stage.name("partition-0")):
            pass
        assert await client[bank.account["a"]].request(bank.Withdraw(cents=5)) == -4
    assert "partition 0 will be taken over afresh" in caplog.text
    assert [note["cents"] for note in values_of(await stage.read("notifications"))] == [1, -5]


@pytest.mark.acceptance
async def test_a_handler_that_blocks_past_every_timeout_runs_once_and_commits(stage):
    stage.set(session_timeout=2, transaction_timeout=2)
    await stage.produce(event("a", "Block", {"seconds": PATIENCE + 1}), event("a", "Block", {"seconds": 3}))
    await stage.produce(deposit("a", 8))
    finished = await stage.run("worker", "--until-idle")
    assert "afresh" not in finished.err
    assert await stage.entries() == {"a": [1, 1, 8]}


@pytest.mark.acceptance
async def test_slow_handlers_on_many_partitions_do_not_starve_the_requests_to_kafka(bare_stage):
    await bare_stage.create(partitions=12)
    await bare_stage.produce(*(event(name, "Block", {"seconds": 0.7}) for name in NAMES[:24]))
    finished = await bare_stage.run("worker", "--until-idle")
    assert "WARNING" not in finished.err
    assert await bare_stage.entries() == {name: [1] for name in NAMES[:24]}


async def test_group_offsets_are_a_copy_for_lag_tools_and_rewinding_them_changes_nothing(stage):
    place, group = TopicPartition(stage.name("events"), 0), stage.name("workers")

    async def copied():
        async with stage.admin() as admin:
            return (await admin.list_consumer_group_offsets(group, partitions=[place]))[place].offset

    async def lag_is_zero():
        return await copied() == 2

    await stage.produce(deposit("a", 1), deposit("a", 2))
    async with stage.worker():
        await until(lag_is_zero)
    async with stage.producer(transactional_id=stage.name("operator")) as operator, operator.transaction():
        await operator.send_offsets_to_transaction({place: OffsetAndMetadata(0, "")}, group)

    async def is_rewound():
        return await copied() == 0

    await until(is_rewound)
    stage.wipe_disk()
    await stage.drain()
    assert await stage.entries() == {"a": [1, 2]}

"""A slow instance holds back only its own events, and those survive whatever happens meanwhile."""

import asyncio

import pytest

from stateflows_es import Status
from stateflows_es.runtime import driver
from stateflows_es.wire.journal import TURN, changes_in
from tests.support import bank
from tests.support.bank import account
from tests.support.cluster import headers_of
from tests.support.stage import deposit, event
from tests.support.waiting import until


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


def wait(instance, gate):
    return event(instance, "Wait", {"file": str(gate)})


async def parked(stage):
    changes = (change for record in await stage.read("journal") for change in changes_in(record.value))
    return sum(change["record"].startswith("parked/") and change["operation"] == "Put" for change in changes)


async def test_b_4_an_instance_runs_one_event_at_a_time_while_others_go_on(stage, gate):
    await stage.produce(wait("slow", gate), deposit("slow", 2), deposit("quick", 7), deposit("slow", 3))
    async with stage.worker():
        await stage.expect("notifications", 1)
        assert await stage.entries() == {"quick": [7]}
        gate.touch()
        await stage.expect("notifications", 4)
    assert await stage.entries() == {"quick": [7], "slow": [1, 2, 3]}


async def test_the_next_owner_runs_the_unfinished_events_and_only_those(stage, gate):
    stage.set(shutdown_timeout=0)
    await stage.produce(deposit("quick", 1), wait("slow", gate), deposit("quick", 2), deposit("slow", 2))
    async with stage.worker():
        await stage.expect("notifications", 2)
    [interrupted] = [key for instance, key in bank.runs if instance == "slow"]
    bank.runs.clear()

    stage.wipe_disk()
    gate.touch()
    await stage.drain()
    assert [instance for instance, _ in bank.runs] == ["slow", "slow"]
    assert bank.runs[0][1] == interrupted != bank.runs[1][1]
    assert await stage.entries() == {"quick": [1, 2], "slow": [1, 2]}
    assert len(await stage.read("notifications")) == 4


async def test_past_the_memory_bound_events_are_parked_and_keep_their_order_through_a_takeover(stage, gate):
    stage.set(mailbox_events=50, shutdown_timeout=0, snapshot_turns=100)
    await stage.produce(wait("slow", gate), *(deposit("slow", cents) for cents in range(2, 1500)), deposit("quick", 7))
    async with stage.worker():
        await stage.expect("notifications", 1)
    assert await parked(stage) > 1000

    stage.wipe_disk()
    await stage.produce(deposit("slow", 1500))
    gate.touch()
    await stage.drain()
    assert await stage.entries() == {"quick": [7], "slow": list(range(1, 1501))}


async def test_events_that_have_waited_long_are_parked_and_so_outlive_retention(stage, gate):
    stage.set(mailbox_wait=0.2, shutdown_timeout=0)
    await stage.produce(wait("slow", gate), deposit("slow", 2))

    async def both_are_parked():
        return await parked(stage) == 2

    async with stage.worker():
        await until(both_are_parked)
    await stage.delete_records("events", before=2)
    gate.touch()
    await stage.drain()
    assert await stage.entries() == {"slow": [1, 2]}


async def test_a_turn_past_its_deadline_fails_and_the_next_event_runs(stage, gate):
    stage.set(turn_timeout=0.3)
    await stage.produce(wait("slow", gate), deposit("slow", 2))
    await stage.drain()
    [letter] = await stage.read("dead-letters")
    assert "deadline of 0.3 s" in headers_of(letter)["dl_error"]
    assert await stage.entries() == {"slow": [2]}


async def test_thousands_of_async_turns_run_side_by_side(stage, gate):
    names = [str(number) for number in range(2000)]
    await stage.produce(*(wait(name, gate) for name in names), *(deposit(name, 2) for name in names))
    async with stage.worker():
        await until(lambda: len(bank.runs) == len(names))
        gate.touch()
        await stage.expect("notifications", 2 * len(names))
    assert await stage.entries() == {name: [1, 2] for name in names}


async def test_leaving_a_worker_lets_the_running_turn_commit(stage, gate):
    async def open_the_gate_when_it_is_stopping(worker):
        await until(lambda: worker._owner.stopping)
        gate.touch()

    async with stage.client() as client:
        async with asyncio.TaskGroup() as tasks, stage.worker() as worker:
            await stage.produce(wait("slow", gate), deposit("slow", 2))
            await until(lambda: bank.runs)
            tasks.create_task(open_the_gate_when_it_is_stopping(worker))
        assert await stage.entries() == {"slow": [1]}
        async with stage.worker():
            assert (await client[account["slow"]].send(bank.Deposit(cents=3))).status is Status.CONSUMED
    assert await stage.entries() == {"slow": [1, 2, 3]}


@pytest.mark.parametrize(("limit", "value"), [("MAX_SUSPENDED", 10), ("MAX_SUSPENDED_BYTES", 1_000_000)])
async def test_async_turns_are_bounded_in_number_and_size(stage, gate, monkeypatch, limit, value):
    monkeypatch.setattr(driver, limit, value)
    stage.set(turn_timeout=1)
    await stage.produce(*(event(str(n), "Wait", {"file": str(gate), "pad": "p" * 100_000}) for n in range(15)))
    await stage.drain()
    began = sorted(TURN.decode(record.value)["time"] for record in await stage.read("journal") if record.key)
    assert len(began) == 15
    assert began[10] - began[0] >= 990 > began[9] - began[0]

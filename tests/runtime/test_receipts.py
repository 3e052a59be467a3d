import time
from datetime import UTC, datetime, timedelta

import pytest

from stateflows_es import Status
from stateflows_es.replay.inspection import restored_copy
from tests.support import bank
from tests.support.bank import account
from tests.support.cluster import headers_of, values_of
from tests.support.stage import deposit, event
from tests.support.waiting import until


async def stored_tables(stage):
    async with stage.log() as log, restored_copy(log, await log.layout(), 0) as (cache, _):
        return {name.partition("/")[0] for name, _ in cache.scan("")} - {"takeovers"}


async def test_b_26_events_without_an_id_all_run_and_leave_no_receipt(stage):
    await stage.produce(deposit("a", 5), deposit("a", 5))
    await stage.drain()
    assert await stage.entries() == {"a": [5, 5]}
    assert await stored_tables(stage) == {"instance", "progress"}


async def test_b_27_a_repeated_id_gets_the_first_result_also_after_the_disk_is_lost(stage):
    async with stage.client() as client:
        a = client[account["a"]]
        async with stage.worker():
            await a.send(bank.Withdraw(cents=5), id="w1")
            await a.send(bank.Withdraw(cents=7), id="w2")
        stage.wipe_disk()
        async with stage.worker():
            again = await a.send(bank.Withdraw(cents=5), id="w1")
            assert await a.request(bank.Withdraw(cents=7), id="w2") == -12
    assert (again.status, again.original_status) == (Status.DUPLICATED, Status.CONSUMED)
    assert (again.revision, again.response) == (1, -5)
    assert await stage.entries() == {"a": [-5, -7]}
    assert len(await stage.read("notifications")) == 2


async def test_b_27_an_id_is_repeated_only_by_the_same_source_to_the_same_instance(stage):
    await stage.produce(
        deposit("a", 1, id="7"),
        deposit("a", 2, id="7"),
        deposit("a", 3, id="7", source="till"),
        deposit("a", 4, id="7", source="till"),
        deposit("b", 5, id="7"),
    )
    await stage.drain()
    assert await stage.entries() == {"a": [1, 3], "b": [5]}


async def test_b_27_a_duplicate_that_waits_behind_its_original_does_not_run(stage):
    gate = stage.directory / "gate"
    await stage.produce(*2 * [event("a", "Wait", {"file": str(gate)}, id="1", replyto="me")])
    async with stage.worker():
        await until(lambda: bank.runs)
        gate.touch()
        replies = await stage.expect("replies", 2)
    assert [reply["status"] for reply in values_of(replies)] == ["Consumed", "Duplicated"]
    assert await stage.entries() == {"a": [1]}


async def test_b_6_a_failed_event_leaves_no_receipt(stage):
    await stage.produce(event("a", "Fail", id="1"), deposit("a", 5, id="1"))
    await stage.drain()
    assert await stage.entries() == {"a": [5]}


async def test_b_15_receipts_survive_a_reset(stage):
    await stage.produce(deposit("a", 5, id="1"), event("a", "Reset"), deposit("a", 5, id="1"), deposit("a", 6))
    await stage.drain()
    assert await stage.entries() == {"a": [6]}


@pytest.mark.acceptance
async def test_b_28_receipts_are_removed_on_a_silent_topic_and_then_the_id_runs_again(stage):
    stage.set(receipt_period=2)
    await stage.produce(*(deposit(str(number % 3), 5, id=str(number)) for number in range(2500)))
    await stage.drain()
    assert len(await stage.read("notifications")) == 2500

    async def only_state_is_left():
        return await stored_tables(stage) == {"instance", "progress"}

    async with stage.worker(), stage.client() as client:
        await until(only_state_is_left)
        assert (await client[account["0"]].send(bank.Deposit(cents=5), id="0")).status is Status.CONSUMED


@pytest.mark.acceptance
async def test_b_28_a_duplicate_that_was_sent_in_time_is_one_however_long_it_waits(stage):
    stage.set(receipt_period=3)
    async with stage.worker(), stage.client() as client:
        await client[account["warm-up"]].send(bank.Deposit(cents=1))  # the worker's start must not use up the period
        await client[account["a"]].send(bank.Deposit(cents=5), id="1")
    async with stage.log() as log, restored_copy(log, await log.layout(), 0) as (cache, _):
        [(removal, _)] = cache.scan("expiry/")
    _, original = await stage.read("events")
    await stage.produce(*(deposit(str(number), 1) for number in range(3000)))
    async with stage.producer() as producer:
        await producer.send(original.topic, original.value, original.key, timestamp_ms=original.timestamp + 100)

    await until(lambda: time.time() * 1000 > int(removal.split("/")[1]))
    await stage.drain()
    assert (await stage.entries())["a"] == [5]


async def test_b_28_an_expired_event_never_runs(stage):
    an_hour_ago = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    await stage.produce(deposit("a", 1, time=an_hour_ago, ttl=60), deposit("a", 2, time=an_hour_ago, ttl=7200, id="2"))
    await stage.drain()
    assert await stage.entries() == {"a": [2]}
    assert await stored_tables(stage) == {"instance", "progress", "receipt", "expiry", "letter", "letters"}
    [letter] = await stage.read("dead-letters")
    assert headers_of(letter)["dl_error"].startswith("the event expired at")


async def test_b_29_no_deduplication_neither_checks_nor_leaves_a_receipt(stage):
    flagged = {"id": "1", "flags": "NoDeduplication"}
    await stage.produce(deposit("a", 1, **flagged), deposit("a", 2, id="1"), deposit("a", 3, **flagged))
    await stage.drain()
    assert await stage.entries() == {"a": [1, 2, 3]}

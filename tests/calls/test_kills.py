"""Calls and joined transactions on Kafka, with two workers and eight partitions, under SIGKILL."""

import asyncio
import itertools
import time

import pytest

from examples.bank import app as bank
from stateflows_es.replay.export import export_partition
from stateflows_es.replay.inspection import restored_copy
from tests.calls import relay
from tests.calls.books import Books, is_account
from tests.support.crew import Crew
from tests.support.waiting import until

PARTITIONS = 8


async def start_crew(stage, module, session_timeout=2):
    stage.use(module.app, f"{module.__name__}:app")
    await stage.create(partitions=PARTITIONS)
    stage.set(session_timeout=session_timeout, transaction_timeout=5)
    crew = Crew(stage, PARTITIONS)
    await until(crew.shares_the_partitions)
    return crew


async def count_stored(stage, *tables):
    count = 0
    async with stage.log() as log:
        layout = await log.layout()
        for number in range(PARTITIONS):
            async with restored_copy(log, layout, number) as (cache, _):
                count += sum(1 for table in tables for _ in cache.scan(f"{table}/"))
    return count


async def stored_balances(stage):
    async with stage.log() as log:
        layout = await log.layout()
        lines = [line for number in range(PARTITIONS) async for line in export_partition(log, layout, number)]
    return {
        line["key"].rpartition("/")[2]: bank.Balance.model_validate_json(bytes(line["data"])).cents
        for line in lines
        if is_account(line["key"])
    }


@pytest.mark.parametrize(
    ("accounts", "transfers", "kills"),
    [(20, 200, 1), pytest.param(100, 10_000, 8, marks=[pytest.mark.acceptance, pytest.mark.timeout(900)])],
)
async def test_g1_b_51_the_bank_keeps_its_books_under_repeated_kills(bare_stage, accounts, transfers, kills):
    """All the transfers are posted at once, so that they compete from the first to the last."""
    stage, books = bare_stage, Books(accounts, transfers, seed=5)
    crew = await start_crew(stage, bank, session_timeout=2 if kills == 1 else 4)
    ended = []

    async def has_ended(count):
        ended.extend(itertools.chain(*(await consumer.getmany(timeout_ms=100)).values()))
        return len(ended) >= count

    async def is_unlocked():
        return not await count_stored(stage, "prepared", "parked")

    async with stage.client() as client, stage.consumer("notifications") as (consumer, _):
        await asyncio.gather(*(client[target].send(event) for target, event in books.openings))
        began = time.monotonic()
        for first in range(0, len(books.traffic), 100):
            await asyncio.gather(*(client[target].post(event) for target, event in books.traffic[first : first + 100]))
        blows = itertools.cycle([crew.kill, crew.kill_and_wipe, crew.kill_both_and_wipe])
        for number in range(kills):
            await until(lambda: has_ended(transfers * (number + 1) // (kills + 3)), 300, pause=0)  # noqa: B023
            await until(crew.shares_the_partitions)
            seat = await crew.stop_in_a_transaction(number % 2)
            assert not await has_ended(transfers)
            await next(blows)(seat)
        await until(lambda: has_ended(transfers), 600, pause=0)
        seconds = time.monotonic() - began
    await until(is_unlocked)
    await until(crew.shares_the_partitions)
    crew.dismiss()
    await stage.drain()

    made, declined = books.check(await stage.read("journal"), await stored_balances(stage))
    print(f"{made} transfers, {declined} declined, {len(books.audits)} audits, {crew.kills} kills, {seconds:.0f} s")
    assert min(made, declined) > transfers // 10
    assert sorted(record.key.decode() for record in await stage.read("notifications")) == sorted(books.transfers)
    assert (await stage.read("dead-letters"), await is_unlocked()) == ([], True)


async def test_g4_a_caller_that_is_killed_after_its_callee_committed_gets_the_first_answer(bare_stage):
    stage, trail = bare_stage, bare_stage.directory / "trail"
    crew = await start_crew(stage, relay)
    caller = relay.caller["1"]
    seat = crew.seat_of(caller.key)
    callee = next(str(n) for n in itertools.count() if crew.seat_of(relay.callee[str(n)].key) != seat)
    trail.touch()
    async with stage.client() as client:
        await client[caller].post(relay.Fetch(callee=callee, trail=str(trail)))
        await until(lambda: "caller" in trail.read_text())
        await crew.kill_both_and_wipe(seat)
        await until(lambda: trail.read_text().count("caller") == 2)
    await until(crew.shares_the_partitions)
    crew.dismiss()
    await stage.drain()

    number = trail.read_text().split()[1]
    assert trail.read_text().splitlines() == [f"callee {number}", f"caller {number}", f"caller {number}"]
    turns = [record.key.decode() for record in await stage.read("journal") if record.key]
    assert sorted(turns) == [relay.callee[callee].key, caller.key]
    assert await count_stored(stage, "called", "calling", "parked") == 0

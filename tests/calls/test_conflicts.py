"""Joined transactions that want the same instances."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from stateflows_es import OutcomeUnknown, Retry, Status
from stateflows_es.model.calls import Attempt
from tests.calls.support import Break, Deposit, Did, Do, Office, Withdraw, did, until
from tests.hosted.support import DAY, SECOND, START, letters, stored, turns


async def test_opposing_transfers_both_commit_and_the_younger_gives_way_without_spending_an_attempt():
    office, both_have_one = Office(), asyncio.Barrier(2)

    async def cross(ctx, event, first, second):
        await ctx.call(office.account[first], Withdraw(cents=5), join=True)
        if office.runs[event.script] == 1:
            await both_have_one.wait()
        await ctx.call(office.account[second], Deposit(cents=5), join=True)

    @office.script
    async def older(ctx, event):
        await office.wait_at_gate()
        await cross(ctx, event, "a", "b")

    @office.script
    async def younger(ctx, event):
        office.gate.set()
        await cross(ctx, event, "b", "a")

    async with office.host() as host:
        await office.fund(host, a=5, b=5)
        await host.client[office.clerk["1"]].post(older)
        await office.at_gate.wait()
        host._clock.now += 1
        await host.client[office.clerk["2"]].post(younger)
        await host.settle()
        assert (office.runs["older"], office.runs["younger"], did(host)) == (1, 2, ["older", "younger"])
        assert (await office.balances(host, "a", "b"), host.dead_letters()) == ([5, 5], [])
        assert [turn["status"] for turn in turns(host) if turn["type"] == "Do"] == ["Consumed"] * 2


async def test_roots_that_join_each_other_both_commit():
    office, both_run = Office(), asyncio.Barrier(2)

    @office.script
    async def join_the_other(ctx, event):
        if office.runs["join_the_other"] <= 2:
            await both_run.wait()
        await ctx.call(office.clerk[str(1 - int(ctx.instance))], Do(script="nothing"), join=True)

    async with office.host() as host:
        results = await asyncio.gather(*(host.client[office.clerk[name]].send(join_the_other) for name in "01"))
        assert ([result.status for result in results], host.now) == ([Status.CONSUMED] * 2, START)
        await host.settle()
        assert did(host) == ["join_the_other"] * 2 + ["nothing"] * 2


@pytest.mark.parametrize("has_a_lock", [False, True])
async def test_a_root_does_not_time_out_in_a_queue_that_moves_and_starts_over_only_to_free_its_locks(has_a_lock):
    office = Office(account_options={"on_failure": "hold"})

    @office.script
    async def deposit_further(ctx, event):
        await ctx.call(office.account["hot"], Deposit(cents=1), join=True)

    @office.script
    async def dawdle(ctx, event):
        if has_a_lock:
            await ctx.call(office.account[ctx.instance], Deposit(cents=1), join=True)
        await ctx.call(office.clerk["hot"], deposit_further, join=True)
        with suppress(OutcomeUnknown):
            await ctx.call(office.clerk["busy"], Do(script="nothing"), timeout=4)

    @office.script
    async def wait_long(ctx, event):
        await ctx.call(office.account["held"], Deposit(cents=1), timeout=DAY)

    async with office.host() as host:
        await host.client[office.account["held"]].post(Break())
        await host.client[office.clerk["busy"]].post(wait_long)
        await host.settle()
        for n in range(20):
            await host.client[office.clerk[str(n)]].post(dawdle)
            await host.advance(SECOND / 1000)
        await host.advance(100 * SECOND)
        assert (host.data(office.account["hot"]).cents, letters(host)) == (20, [("Break", "Failed")])
        assert (office.runs["dawdle"] > 20) is has_a_lock


async def test_a_root_does_not_time_out_behind_an_older_one_that_keeps_its_lock_for_almost_all_its_time():
    office = Office(account_options={"on_failure": "hold"})

    async def lock_for(ctx, seconds):
        await ctx.call(office.account["hot"], Deposit(cents=1), join=True)
        with suppress(OutcomeUnknown):
            await ctx.call(office.account["held"], Deposit(cents=1), timeout=seconds)

    @office.script
    async def older(ctx, event):
        await lock_for(ctx, 29.99)

    @office.script
    async def younger(ctx, event):
        await lock_for(ctx, 5)

    async with office.host() as host:
        await host.client[office.account["held"]].post(Break())
        await host.client[office.clerk["1"]].post(older)
        await host.advance(SECOND / 1000)
        assert (await host.client[office.clerk["2"]].send(younger)).status is Status.CONSUMED
        assert (await office.balances(host, "hot"), office.runs["older"]) == ([2], 1)


async def test_g6_roots_that_the_order_of_a_send_keeps_waiting_for_each_other_do_not_start_over_for_ever():
    office = Office()

    @office.script
    async def send(ctx, event):
        await office.wait_at_gate()
        ctx.send(office.clerk["2"], Do(script="nothing"))

    @office.script
    async def older(ctx, event):
        await ctx.call(office.clerk["2"], Do(script="nothing"), join=True)

    @office.script
    async def younger(ctx, event):
        office.gate.set()
        await ctx.call(office.clerk["1"], Do(script="nothing"), join=True)

    async with office.host() as host:
        await host.client[office.clerk["1"]].post(send)
        await host.client[office.clerk["1"]].post(older)
        await office.at_gate.wait()
        host._clock.now += 1
        await host.client[office.clerk["2"]].post(younger)
        await host.advance(60 * SECOND)
        assert (letters(host), did(host)) == ([("Do", "Aborted")], ["nothing", "nothing", "send", "younger"])


async def test_a_root_that_is_being_tried_again_gives_way_to_an_older_one_that_wants_its_instance():
    office, has_locked = Office(retry=Retry(attempts=2)), asyncio.Event()

    @office.script
    async def older(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=1), join=True)
        has_locked.set()
        await office.gate.wait()
        await ctx.call(office.clerk["2"], Do(script="nothing"), join=True)

    @office.script
    async def younger(ctx, event):
        assert office.runs["younger"] > 1
        office.gate.set()
        await ctx.call(office.account["a"], Deposit(cents=2), join=True)

    async with office.host() as host:
        await host.client[office.clerk["1"]].post(older)
        await has_locked.wait()
        host._worker.move_clock(host._clock.now + 1)
        await host.client[office.clerk["2"]].post(younger)
        await until(host, lambda: host._worker.caches and "paused" in stored(host))
        host._worker.move_clock(host._clock.now + 5000)
        await host.settle()
        assert (await office.balances(host, "a"), host.dead_letters()) == ([3], [])
        assert [turn["status"] for turn in turns(host) if turn["status"] != "Consumed"] == ["Failed"]


async def test_a_root_that_was_given_more_time_in_a_queue_may_call_its_participant_again(monkeypatch):
    # The root's partition and the participant's each move the deadline, by their own clocks.
    drift, renewed = count(), Attempt.renewed
    monkeypatch.setattr(Attempt, "renewed", lambda attempt, now: renewed(attempt, now + next(drift)))
    office = Office(account_options={"on_failure": "hold"})

    @office.script
    async def deposit_twice(ctx, event):
        for _ in range(2):
            await ctx.call(office.account["hot"], Deposit(cents=1), join=True)
        with suppress(OutcomeUnknown):
            await ctx.call(office.account["held"], Deposit(cents=1), timeout=20)

    async with office.host() as host:
        await host.client[office.account["held"]].post(Break())
        await host.client[office.clerk["1"]].post(deposit_twice)
        await host.advance(SECOND)
        assert (await host.client[office.clerk["2"]].send(deposit_twice)).errors == ()
        assert await office.balances(host, "hot") == [4]


async def test_a_transaction_that_gives_way_does_not_repeat_its_immediate_notifications():
    office = Office()

    @office.script
    async def announce(ctx, event):
        ctx.publish(Did(script="immediate"), immediate=True)

    @office.script
    async def older(ctx, event):
        await office.wait_at_gate()
        for name in ("young", "shared"):
            await ctx.call(office.clerk[name], Do(script="nothing"), join=True)

    @office.script
    async def younger(ctx, event):
        ctx.publish(Did(script="immediate"), immediate=True)
        await ctx.call(office.clerk["shared"], announce, join=True)
        if not office.gate.is_set():
            office.gate.set()
            await asyncio.Event().wait()

    async with office.host() as host:
        await host.client[office.clerk["old"]].post(older)
        await office.at_gate.wait()
        host._clock.now += 1
        await host.client[office.clerk["young"]].send(younger)
        await host.settle()
        assert (office.runs["younger"] > 1, did(host).count("immediate")) == (True, 2)
        assert "immediates" not in stored(host)

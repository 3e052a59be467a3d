"""Calls that would wait for each other for ever."""

import asyncio

import pytest

from stateflows_es import Refused, Status
from tests.calls.support import Deposit, Do, Office, leftovers, until
from tests.hosted.support import SECOND, START


def keys(*names):
    return " -> ".join(f"host/StateMachine/Clerk/{name}" for name in names)


@pytest.mark.parametrize("join", [False, True])
@pytest.mark.parametrize("length", [1, 2, 5])
async def test_a_chain_that_comes_back_fails_at_once_and_names_the_cycle(length, join):
    office = Office()

    @office.script
    async def relay(ctx, event):
        try:
            await ctx.call(office.clerk[str((int(ctx.instance) + 1) % length)], event, join=join)
        except Refused as refused:
            office.seen.append(str(refused))

    async with office.host() as host:
        assert (await host.client[office.clerk["0"]].send(relay)).status is Status.CONSUMED
        (message,) = office.seen
        assert message.endswith(f"a call cycle: {keys(*range(length), 0)}")
        assert host.now == START


async def test_calls_nest_only_so_deep():
    office = Office()

    @office.script
    async def descend(ctx, event):
        result = await ctx.call(office.clerk[str(int(ctx.instance) + 1)], event)
        office.seen += result.errors

    async with office.host() as host:
        await host.client[office.clerk["0"]].send(descend)
        assert office.runs["descend"] == 65
        assert "nested 64 deep already" in office.seen[0].message


@pytest.mark.parametrize("length", [2, 4])
async def test_instances_whose_own_events_call_each_other_are_told_at_once_and_the_refused_call_never_runs(length):
    office, all_running = Office(), asyncio.Barrier(length)

    @office.script
    async def call_the_next(ctx, event):
        await all_running.wait()
        try:
            await ctx.call(office.clerk[str((int(ctx.instance) + 1) % length)], Do(script="nothing"))
        except Refused as refused:
            office.seen.append(str(refused))

    async with office.host() as host:
        for n in range(length):
            await host.client[office.clerk[str(n)]].post(call_the_next)
        await host.settle()
        assert office.seen
        assert all("a call cycle" in message and message.count(" -> ") == length for message in office.seen)
        assert office.runs == {"call_the_next": length} | (
            {"nothing": ran} if (ran := length - len(office.seen)) else {}
        )
        assert not leftovers(host)


async def test_calls_that_only_queue_are_no_cycle():
    office = Office()

    @office.script
    async def pass_on(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=1))

    @office.script
    async def call_the_hub(ctx, event):
        assert (await ctx.call(office.clerk["hub"], pass_on)).status is Status.CONSUMED

    async with office.host() as host:
        await asyncio.gather(*(host.client[office.clerk[str(n)]].send(call_the_hub) for n in range(30)))
        assert (await office.balances(host, "a"), host.dead_letters()) == ([30], [])


@pytest.mark.parametrize("through", [False, True], ids=["directly", "through another"])
async def test_an_unjoined_call_to_what_the_transaction_has_locked_is_refused(through):
    office = Office()

    @office.script
    async def unjoined(ctx, event):
        with pytest.raises(Refused, match="locked by the transaction that waits for this call; give it join=True"):
            await ctx.call(office.account["a"], Deposit(cents=1))
        office.seen.append("refused")

    @office.script
    async def both(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        await (ctx.call(office.clerk["2"], unjoined) if through else office.scripts["unjoined"](ctx, event))

    async with office.host() as host:
        await host.client[office.clerk["1"]].send(both)
        assert (await office.balances(host, "a"), office.seen, host.now) == ([5], ["refused"], START)


async def test_a_cycle_through_a_lock_refuses_its_unjoined_call():
    office, is_locked = Office(), asyncio.Event()

    @office.script
    async def call_the_locked(ctx, event):
        await is_locked.wait()
        with pytest.raises(Refused, match="a call cycle"):
            await ctx.call(office.account["a"], Deposit(cents=1))

    @office.script
    async def lock_and_join(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        is_locked.set()
        await ctx.call(office.clerk["2"], Do(script="nothing"), join=True)

    async with office.host() as host:
        await host.client[office.clerk["2"]].post(call_the_locked)
        assert (await host.client[office.clerk["1"]].send(lock_and_join)).status is Status.CONSUMED
        assert (await office.balances(host, "a"), host.dead_letters()) == ([5], [])
        assert host.now - START <= 2 * SECOND


async def test_a_transaction_that_is_called_by_another_is_refused_what_that_one_has_locked():
    office = Office()

    @office.script
    async def inner(ctx, event):
        with pytest.raises(Refused, match="give join=True to the call to host/StateMachine/Clerk/2 too"):
            await ctx.call(office.account["a"], Deposit(cents=1), join=True)
        office.seen.append("refused")

    @office.script
    async def outer(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        await ctx.call(office.clerk["2"], inner)

    async with office.host() as host:
        assert (await host.client[office.clerk["1"]].send(outer)).status is Status.CONSUMED
        assert (await office.balances(host, "a"), office.seen, host.now) == ([5], ["refused"], START)


@pytest.mark.parametrize("length", [2, 3])
async def test_participants_of_one_transaction_that_call_each_other_are_told_at_once(length):
    office = Office()

    @office.script
    async def call_next(ctx, event):
        try:
            await ctx.call(office.clerk[str((int(ctx.instance) + 1) % length)], Do(script="nothing"), join=True)
        except Refused as refused:
            office.seen.append(str(refused))

    @office.script
    async def root(ctx, event):
        await asyncio.gather(*(ctx.call(office.clerk[str(n)], call_next, join=True) for n in range(length)))

    async with office.host() as host:
        assert (await host.client[office.clerk["root"]].send(root)).status is Status.CONSUMED
        assert office.seen and all(message.count(" -> ") == length for message in office.seen)
        assert (office.runs["nothing"], host.now) == (length - len(office.seen), START)


@pytest.mark.parametrize("join", [False, True])
async def test_a_call_that_waits_already_is_refused_when_the_transaction_that_waits_for_it_gets_the_lock(join):
    office = Office()

    @office.script
    async def hold_up(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=1), join=True)
        await office.wait_at_gate()

    @office.script
    async def inner(ctx, event):
        with pytest.raises(Refused, match="a call cycle"):
            await ctx.call(office.account["a"], Deposit(cents=10), join=join)
        office.seen.append("refused")

    @office.script
    async def outer(ctx, event):
        deposit = ctx.call(office.account["a"], Deposit(cents=100), join=True)
        await asyncio.gather(deposit, ctx.call(office.clerk["2"], inner))

    async with office.host(partitions=1) as host:
        for clerk, script in (("0", hold_up), ("1", outer)):
            await host.client[office.clerk[clerk]].post(script)
            await office.at_gate.wait()
            host._clock.now += 1
        await until(host, lambda: office.runs["inner"])
        for _ in range(2):  # Each takes a commit, so the inner call has arrived by then.
            await host.client[office.account["b"]].send(Deposit(cents=1))
        office.gate.set()
        await host.advance(3 * SECOND)
        assert (await office.balances(host, "a"), office.seen, host.dead_letters()) == ([101], ["refused"], [])

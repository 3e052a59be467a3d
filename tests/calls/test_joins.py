"""What a joined transaction commits and undoes, on the test host."""

import asyncio
import json
from contextlib import suppress

import pytest
from pydantic import BaseModel

from stateflows_es import Aborted, App, Entity, Event, OutcomeUnknown, Refused, Retry, Status
from stateflows_es.model.events import Finalize, Unschedule
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from tests.calls.support import Break, Deposit, Did, Do, GetBalance, Office, Withdraw, did, leftovers, move
from tests.hosted.support import DAY, HOUR, SECOND, START, letters, turns


@pytest.mark.parametrize("fails", [False, True])
async def test_b_51_data_notifications_sends_and_schedules_commit_together_or_not_at_all(fails):
    office = Office()

    @office.script
    async def nested(ctx, event):
        await move(office, ctx, "a", "b")
        ctx.send(office.account["sent"], Deposit(cents=1))
        ctx.schedule(office.clerk["2"], Do(script="nothing"), after=HOUR)

    @office.script
    async def root(ctx, event):
        await ctx.call(office.clerk["2"], nested, join=True)
        await office.wait_at_gate()
        assert not fails

    async with office.host() as host:
        await office.fund(host, a=7, b=0)
        await host.client[office.clerk["1"]].post(root)
        await office.at_gate.wait()
        assert (host.data(office.account["a"]).cents, host.data(office.account["b"]).cents, did(host)) == (7, 0, [])
        office.gate.set()
        await host.advance(DAY)
        assert await office.balances(host, "a", "b", "sent") == ([7, 0, 0] if fails else [2, 5, 1])
        assert did(host) == ([] if fails else ["nested", "nothing", "root"])
        assert not leftovers(host)


async def test_b_51_joined_reads_see_earlier_tentative_writes_and_others_wait_for_the_decision():
    office = Office()

    @office.script
    async def twice(ctx, event):
        for _ in range(2):
            await ctx.call(office.account["a"], Deposit(cents=5), join=True)
            office.seen.append((await ctx.request(office.account["a"], GetBalance(), join=True)).cents)
        await asyncio.gather(*(ctx.call(office.account["a"], Deposit(cents=1), join=True) for _ in range(3)))
        await office.wait_at_gate()

    async with office.host() as host:
        await host.client[office.clerk["1"]].post(twice)
        await office.at_gate.wait()
        await host.client[office.account["a"]].post(Withdraw(cents=13))
        await host.client[office.account["b"]].send(Deposit(cents=1))
        assert [turn["type"] for turn in turns(host)] == ["Deposit"]
        office.gate.set()
        await host.settle()
        assert (office.seen, await office.balances(host, "a")) == ([5, 10], [0])
        revisions = [turn["revision"] for turn in turns(host) if turn["type"] != "Do"]
        assert sorted(revisions) == [1, 1, 2, 3, 4, 5, 6]


async def test_a_joined_call_that_is_not_taken_raises_refused_so_that_half_a_transfer_cannot_commit():
    office = Office()

    @office.script
    async def overdraw(ctx, event):
        await move(office, ctx, "a", "b")

    async with office.host() as host:
        result = await host.client[office.clerk["1"]].send(overdraw)
        assert result.status is Status.FAILED
        assert "the joined call of Withdraw to host/Entity/Account/a ended NotConsumed" in result.errors[0].message
        assert (await office.balances(host, "a", "b"), letters(host)) == ([0, 0], [("Do", "Failed")])


async def test_a_root_may_catch_a_refusal_and_commit():
    office = Office()

    @office.script
    async def try_another(ctx, event):
        with suppress(Refused):
            await ctx.call(office.account["empty"], Withdraw(cents=5), join=True)
        await move(office, ctx, "a", "b")

    async with office.host() as host:
        await office.fund(host, a=5)
        assert (await host.client[office.clerk["1"]].send(try_another)).status is Status.CONSUMED
        assert (await office.balances(host, "a", "b"), host.dead_letters()) == ([0, 5], [])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("then", "status"), [("ignore", "Aborted"), ("go on", "Aborted"), ("pass on", "Aborted"), ("fail", "Failed")]
)
async def test_b_52_a_failed_child_aborts_the_root_even_if_ignored_but_its_own_failure_comes_first(
    then, status, nested
):
    office = Office(account_options={"retry": Retry(attempts=3)})

    @office.script
    async def ignore_a_failure(ctx, event):
        with suppress(Refused):
            await ctx.call(office.account["b"], Break(), join=True)

    @office.script
    async def root(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        try:
            await ctx.call(
                *((office.clerk["2"], ignore_a_failure) if nested else (office.account["b"], Break())), join=True
            )
        except Refused:
            if then == "pass on":
                raise
        if then == "go on":
            await ctx.call(office.account["c"], Deposit(cents=5), join=True)
        assert then != "fail"

    async with office.host() as host:
        result = await host.client[office.clerk["1"]].send(root)
        await host.advance(DAY)
        assert (result.status, letters(host)) == (status, [("Do", status)])
        assert then == "fail" or "the line is down" in result.errors[0].message
        assert (await office.balances(host, "a", "c"), did(host), leftovers(host)) == ([0, 0], [], set())
        assert (office.runs["root"], office.runs["break"]) == (1, 1)
        assert [turn["status"] for turn in turns(host) if turn["type"] == "Break"] == ["Failed"]


async def test_b_6_an_aborted_root_leaves_no_receipt():
    office = Office()

    @office.script
    async def root(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        await ctx.call(office.account["b"], Break(), join=True)

    async with office.host() as host:
        clerk = host.client[office.clerk["1"]]
        assert (await clerk.send(root, id="once")).status is Status.ABORTED
        office.broken = False
        assert [(await clerk.send(root, id="once")).status for _ in range(2)] == [Status.CONSUMED, Status.DUPLICATED]
        assert await office.balances(host, "a") == [5]


async def test_an_aborted_root_is_retried_if_its_policy_says_so():
    office = Office(retry=Retry(attempts=2, on=Aborted))

    @office.script
    async def root(ctx, event):
        office.broken = office.runs["root"] == 1
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        await ctx.call(office.account["b"], Break(), join=True)

    async with office.host() as host:
        assert (await host.client[office.clerk["1"]].send(root)).status is Status.CONSUMED
        assert (await office.balances(host, "a"), office.runs["root"]) == ([5], 2)


@pytest.mark.parametrize("how", ["not awaited", "given up"])
async def test_an_unanswered_joined_call_means_abort(how):
    office = Office()

    @office.script
    async def slow(ctx, event):
        await ctx.call(office.account["b"], Deposit(cents=5), join=True)
        await office.wait_at_gate()

    @office.script
    async def root(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        call = asyncio.ensure_future(ctx.call(office.clerk["2"], slow, join=True))
        await office.at_gate.wait()
        if how == "given up":
            call.cancel()
            await asyncio.wait([call])

    async with office.host() as host:
        assert (await host.client[office.clerk["1"]].send(root)).status is Status.ABORTED
        assert (await office.balances(host, "a", "b"), did(host), host.now) == ([0, 0], [], START)
        assert not leftovers(host)


async def test_b_53_a_transaction_times_out_after_30_s_and_frees_its_locks():
    office = Office(account_options={"retry": Retry(attempts=2, delay=HOUR)})

    @office.script
    async def root(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        with pytest.raises(OutcomeUnknown):
            await ctx.call(office.account["b"], Deposit(cents=5), join=True)

    async with office.host() as host:
        await host.client[office.account["b"]].post(Break())
        await host.settle()
        result = await host.client[office.clerk["1"]].send(root)
        assert (result.status, host.now - START) == (Status.ABORTED, 30 * SECOND)
        assert "no answer from host/Entity/Account/b" in result.errors[0].message
        assert await office.balances(host, "a", "b") == [0, 0]
        assert (office.runs["deposit"], leftovers(host)) == (1, set())


@pytest.mark.parametrize(("setting", "join"), [("join_timeout", True), ("call_timeout", False)])
async def test_b_53_the_timeouts_of_transactions_and_of_calls_are_settings(setting, join):
    office = Office(account_options={"retry": Retry(attempts=2, delay=HOUR)})

    @office.script
    async def root(ctx, event):
        await ctx.call(office.account["b"], Deposit(cents=5), join=join)

    host = office.host()
    host._worker._settings = host._worker._settings.model_copy(update={setting: 7})
    async with host:
        await host.client[office.account["b"]].post(Break())
        await host.settle()
        result = await host.client[office.clerk["1"]].send(root)
        assert "no answer from host/Entity/Account/b" in result.errors[0].message
        assert host.now - START == 7 * SECOND


async def test_b_53_joining_with_no_transaction_is_an_explicit_error():
    office = Office()
    async with office.host() as host:
        event = {"type": "Deposit", "flags": "JoinTransaction", "data": {"cents": 1}}
        await host.post_raw(office.account["a"].key, json.dumps(event))
        await host.settle()
        (letter,) = host.dead_letters()
        assert (letter.status, office.runs) == (Status.REJECTED, {})
        assert "the sender has no transaction to join" in letter.error


async def test_a_held_instance_aborts_a_transaction_at_once():
    office = Office(account_options={"on_failure": "hold"})

    @office.script
    async def root(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)

    async with office.host() as host:
        await host.client[office.account["a"]].post(Break())
        await host.settle()
        result = await host.client[office.clerk["1"]].send(root)
        assert "the instance is held behind Break" in result.errors[0].message
        assert (result.status, host.now) == (Status.ABORTED, START)


async def test_a_root_that_cannot_be_recorded_takes_its_participants_with_it():
    office = Office()

    @office.script
    async def root(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        ctx.publish(Did(script="x" * 2**21))

    @office.script
    async def through(ctx, event):
        await ctx.call(office.clerk["2"], root, join=True)

    async with office.host() as host:
        for event, status in (root, Status.FAILED), (through, Status.ABORTED):
            result = await host.client[office.clerk["1"]].send(event)
            assert (result.status, "Did is too large" in result.errors[0].message) == (status, True)
            assert (await office.balances(host, "a"), leftovers(host)) == ([0], set())


async def test_an_unjoined_call_from_a_participant_runs_once_however_often_the_root_does():
    office = Office(retry=Retry(attempts=3))

    @office.script
    async def nested(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5))

    @office.script
    async def root(ctx, event):
        await ctx.call(office.clerk["2"], nested, join=True)
        assert office.runs["root"] == 3

    async with office.host() as host:
        await host.client[office.clerk["1"]].send(root)
        assert (await office.balances(host, "a"), office.runs["nested"]) == ([5], 3)
        for _ in range(3):  # It also waits until the inputs are known to have caught up.
            await host.advance(DAY)
            await office.balances(host, "a")
        assert not leftovers(host)


async def test_preparing_a_change_to_a_large_instance_writes_about_that_change():
    class Large(BaseModel):
        text: str = "".join(map(str, range(100_000)))
        count: int = 0

    class Count(Event, name="CountLarge"): ...

    office, large = Office(), Entity("Large", data=Large)

    @large.mutation(Count)
    def count(data, event):
        data.count += 1

    @office.script
    async def root(ctx, event):
        await ctx.call(large[""], Count(), join=True)
        await ctx.call(large[""], Count(), join=True)

    async with TestHost(App("office", [office.clerk, large])) as host:
        await host.client[large[""]].send(Count())
        before = sum(len(record.value) for record in host._log.committed(Topic.JOURNAL))
        await host.client[office.clerk["1"]].send(root)
        await host.settle()
        assert sum(len(record.value) for record in host._log.committed(Topic.JOURNAL)) - before < 20_000
        assert host.data(large[""]).count == 3


async def test_a_joined_call_that_is_only_deferred_raises_refused_too():
    office = Office()
    office.working.defer(Withdraw)

    @office.script
    async def root(ctx, event):
        await ctx.call(office.clerk["2"], Withdraw(cents=5), join=True)
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)

    async with office.host() as host:
        result = await host.client[office.clerk["1"]].send(root)
        assert (result.status, await office.balances(host, "a")) == (Status.FAILED, [0])
        assert "ended Deferred: it would run only after the transaction" in result.errors[0].message


async def test_an_answer_with_too_many_participants_to_be_sent_aborts_the_transaction(monkeypatch):
    monkeypatch.setattr("stateflows_es.runtime.calls.participants.WRAPPING_BYTES", (4 << 20) - 20_000)
    office = Office()

    @office.script
    async def spread(ctx, event):
        targets = (office.clerk[f"{ctx.instance[:9]}.{n}.".ljust(4000, "x")] for n in range(2 if event.n else 0))
        await asyncio.gather(*(ctx.call(target, Do(script="spread", n=event.n - 1), join=True) for target in targets))

    @office.script
    async def root(ctx, event):
        await ctx.call(office.clerk["2"], Do(script="spread", n=2), join=True)

    async with office.host() as host:
        result = await host.client[office.clerk["1"]].send(root)
        assert result.status is Status.ABORTED
        assert "the answer, with the keys of 6 participants, is too large" in result.errors[0].message
        await host.settle()
        assert (did(host), leftovers(host)) == ([], set())


async def test_an_immediate_finalize_of_a_running_participant_undoes_the_transaction_and_says_so():
    office = Office()

    @office.script
    async def nested(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        await office.wait_at_gate()

    @office.script
    async def root(ctx, event):
        await ctx.call(office.clerk["2"], nested, join=True)

    async with office.host(partitions=1) as host:
        await host.client[office.clerk["2"]].initialize()
        await host.client[office.clerk["1"]].post(root)
        await office.at_gate.wait()
        await host.client[office.clerk["2"]].post(Finalize(mode="Immediate"))
        await office.fund(host, read_after_the_finalize=0)
        office.gate.set()
        await host.settle()
        (letter,) = host.dead_letters()
        assert letter.error.endswith("ended Cancelled: an immediate Finalize came while it ran")
        assert (await office.balances(host, "a"), did(host), leftovers(host)) == ([0], [], set())
        assert (await host.client[office.clerk["2"]].status()).status == "Finalized"


async def test_b_51_a_joined_call_sees_what_an_earlier_one_has_scheduled():
    office = Office()

    @office.script
    async def plan(ctx, event):
        office.seen.append(ctx.schedule(office.clerk["2"], Do(script="nothing"), after=HOUR))

    @office.script
    async def root(ctx, event):
        await ctx.call(office.clerk["2"], plan, join=True)
        await ctx.call(office.clerk["2"], Unschedule(id=office.seen[0]), join=True)

    async with office.host() as host:
        await host.client[office.clerk["1"]].send(root)
        await host.advance(DAY)
        assert did(host) == ["plan", "root"]

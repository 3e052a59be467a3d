"""Joined transactions, on the test host."""

import asyncio
import json
from contextlib import suppress
from itertools import count

import pytest
from pydantic import BaseModel

from stateflows_es import Aborted, App, Entity, Event, OutcomeUnknown, Refused, Retry, Status
from stateflows_es.model.calls import Attempt
from stateflows_es.model.events import Finalize, Unschedule
from stateflows_es.model.outcome import Outcome, Publication, Send
from stateflows_es.model.topics import Topic
from stateflows_es.replay.export import export_partition
from stateflows_es.testing import TestHost
from stateflows_es.wire import control
from tests.calls.support import Break, Deposit, Did, Do, GetBalance, Office, Withdraw, leftovers, until
from tests.hosted.support import DAY, HOUR, SECOND, START, letters, stored, turns


async def move(office, ctx, source, to, cents=5):
    await ctx.call(office.account[to], Deposit(cents=cents), join=True)
    await ctx.call(office.account[source], Withdraw(cents=cents), join=True)


def did(host):
    return sorted(event.script for event in host.published(Did))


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


async def test_a_lock_and_its_prepared_outcome_survive_a_takeover_of_the_participant():
    office, billing = Office(), Office("billing")

    @billing.script
    async def nested(ctx, event):
        await ctx.call(billing.account["a"], Deposit(cents=5), join=True)
        ctx.send(office.app[office.account["sent"]], Deposit(cents=1))

    @office.script
    async def root(ctx, event):
        for _ in range(2):
            await ctx.call(billing.app[billing.clerk["2"]], nested, join=True)
        await office.wait_at_gate()

    async with office.host(neighbours=[billing.app]) as host:
        await host.client[office.clerk["1"]].post(root)
        await office.at_gate.wait()
        participant = host._worker.peers["billing"]
        await participant.stop()
        await participant.start(billing.app)
        await host.client[billing.app[billing.account["a"]]].post(Withdraw(cents=10))
        await host.client[billing.app[billing.account["b"]]].send(Deposit(cents=1))
        office.gate.set()
        await host.settle()
        assert host.data(billing.app[billing.account["a"]]).cents == 0
        assert host.data(billing.app[billing.clerk["2"]]).done == ["nested"] * 2
        assert (await office.balances(host, "sent"), office.runs["root"], billing.runs["nested"]) == ([2], 1, 2)


async def test_a_participant_that_was_running_in_a_takeover_has_the_root_start_over():
    office, billing = Office(), Office("billing")

    @billing.script
    async def nested(ctx, event):
        await ctx.call(billing.account[str(billing.runs["nested"])], Deposit(cents=5), join=True)
        if billing.runs["nested"] == 1:
            await billing.wait_at_gate()

    @office.script
    async def root(ctx, event):
        await ctx.call(billing.app[billing.clerk["2"]], nested, join=True)

    async with office.host(neighbours=[billing.app]) as host:
        await host.client[office.clerk["1"]].post(root)
        await billing.at_gate.wait()
        await host._worker.peers["billing"].stop()
        await host._worker.peers["billing"].start(billing.app)
        await host.advance(5 * SECOND)
        balances = [await host.client[billing.app[billing.account[name]]].request(GetBalance()) for name in "12"]
        assert ([balance.cents for balance in balances], office.runs["root"]) == ([0, 5], 2)
        assert host.dead_letters() == []


@pytest.mark.parametrize("joins_again", [True, False])
async def test_the_lock_of_a_root_that_crashed_ends_and_its_outcome_with_it(joins_again):
    office = Office()

    @office.script
    async def root(ctx, event):
        if office.runs["root"] == 1 or joins_again:
            await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        if office.runs["root"] == 1:
            await office.wait_at_gate()

    async with office.host() as host:
        await host.client[office.account["a"]].initialize()
        await host.client[office.clerk["1"]].post(root)
        await office.at_gate.wait()
        layout = host._log.topology
        lines = [line for n in range(layout.partitions) async for line in export_partition(host._log, layout, n)]
        assert [line.get("locked_by") for line in lines] == [office.clerk["1"].key]
        await host.restart()
        assert await office.balances(host, "a") == [5 if joins_again else 0]
        assert (host.now - START, leftovers(host)) == (SECOND * (0 if joins_again else 2), set())


async def test_a_decision_needs_no_definition():
    office, billing = Office(), Office("billing")

    @office.script
    async def root(ctx, event):
        await ctx.call(billing.app[billing.account["a"]], Deposit(cents=5), join=True)
        await office.wait_at_gate()

    async with office.host(neighbours=[billing.app]) as host:
        await host.client[office.clerk["1"]].post(root)
        await office.at_gate.wait()
        participant = host._worker.peers["billing"]
        await participant.stop()
        await participant.start(App("billing", [billing.clerk]))
        office.gate.set()
        await host.settle()
        assert host.data(billing.app[billing.account["a"]]).cents == 5


async def test_a_late_prepare_is_refused():
    office, billing = Office(), Office("billing")

    @office.script
    async def root(ctx, event):
        await ctx.call(billing.app[billing.account["a"]], Deposit(cents=5), join=True)

    async with office.host(neighbours=[billing.app]) as host:
        participant = host._worker.peers["billing"]
        await participant.stop()
        await host.client[office.clerk["1"]].post(root)
        await until(host, lambda: any(True for _ in participant.log.committed(Topic.CONTROL)))
        await host._worker.stop()
        host._clock.now += 31_000
        office.scripts["root"] = office.scripts["nothing"]
        await participant.start(billing.app)
        await host._worker.start(office.app)
        await host.settle()
        assert billing.runs == {}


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


def test_a_stored_prepared_outcome_keeps_its_field_names():
    """They are stored as JSON, so renaming one would lose it in an upgrade."""
    outcome = Outcome(Status.CONSUMED, 1, publications=[Publication("P", b"{}")], sends=[Send("k", "S", b"{}", {})])
    fields = json.loads(text := control.encode_outcome(outcome))
    assert control.decode_outcome(text).sends == outcome.sends
    assert {
        *("status", "revision", "version", "transitions", "publications", "info", "response", "errors", "sends"),
        *("answers", "schedules", "dropped", "deletes", "stateless"),
    } <= fields.keys()
    assert {"type", "data", "retain", "ttl_ms", "headers", "publisher", "time"} <= fields["publications"][0].keys()
    assert {"key", "type", "data", "attributes", "marks", "app"} <= fields["sends"][0].keys()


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


async def test_g6_a_lock_whose_root_has_no_worker_is_logged_and_those_behind_it_are_aborted(caplog):
    office, billing = Office(), Office("billing")

    @billing.script
    async def abroad(ctx, event):
        await ctx.call(office.app[office.account["a"]], Deposit(cents=5), join=True)
        await billing.wait_at_gate()

    @office.script
    async def at_home(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=1), join=True)

    async with office.host(neighbours=[billing.app]) as host:
        await host.client[billing.app[billing.clerk["1"]]].post(abroad)
        await billing.at_gate.wait()
        await host._worker.peers.pop("billing").stop()
        assert (await host.client[office.clerk["1"]].send(at_home)).status is Status.ABORTED
        assert host.now - START <= 60 * SECOND
        await host.advance(60 * SECOND)
        assert "Account/a stays locked until a worker of billing decides for host/StateMachine/Clerk/1" in caplog.text


async def test_a_lock_that_was_long_waited_for_is_not_overdue_after_a_takeover(caplog):
    office, billing = Office(account_options={"on_failure": "hold"}), Office("billing")

    @billing.script
    async def dawdle(ctx, event):
        await ctx.call(office.app[office.account["hot"]], Deposit(cents=1), join=True)
        with suppress(OutcomeUnknown):
            await ctx.call(office.app[office.account["held"]], Deposit(cents=1), timeout=10)

    async with office.host(neighbours=[billing.app]) as host:
        await host.client[office.account["held"]].post(Break())
        await host.settle()
        for n in range(11):
            await host.client[billing.app[billing.clerk[str(n)]]].post(dawdle)
        await host.advance(105 * SECOND)
        assert (host.data(office.account["hot"]).cents, "prepared" in stored(host)) == (10, True)
        await host._worker.stop()
        await host._worker.start(office.app)
        await host.advance(20 * SECOND)
        assert (host.data(office.account["hot"]).cents, "stays locked" in caplog.text) == (11, False)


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


async def test_the_calls_that_a_crashed_root_left_in_a_queue_never_get_the_lock():
    office = Office()

    @office.script
    async def hold(ctx, event):
        await ctx.call(billing.app[billing.account["hot"]], Deposit(cents=1), join=True)
        await billing.wait_at_gate()

    @office.script
    async def wait(ctx, event):
        await ctx.call(billing.app[billing.account["hot"]], Deposit(cents=1), join=True)

    def claims():
        queues = (each._control.claimed.values() for each in host._worker.peers["billing"]._partitions)
        return {claim.attempt.id for each in queues for queue in each for claim in queue.by_age}

    billing = Office("billing")
    billing.scripts = office.scripts
    async with office.host(neighbours=[billing.app]) as host:
        await host.client[billing.app[billing.clerk["0"]]].post(hold)
        await billing.at_gate.wait()
        host._clock.now += 1
        for name in "123":
            await host.client[office.clerk[name]].post(wait)
        await until(host, lambda: len(claims()) == 3)
        dead = claims()
        await host._worker.stop()
        await host._worker.start(office.app)
        await until(host, lambda: len(claims()) == 3 and not claims() & dead)
        billing.gate.set()
        await host.settle()
        assert (host.data(billing.app[billing.account["hot"]]).cents, billing.runs["deposit"]) == (4, 4)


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

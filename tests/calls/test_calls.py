"""Unjoined calls, on the test host."""

import asyncio
import json

import pytest

from stateflows_es import Action, App, OutcomeUnknown, Refused, Retry, Status, Target
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import driver
from stateflows_es.testing import TestHost
from tests.calls.support import Break, Deposit, Do, GetBalance, Office, Withdraw, leftovers, outlive_receipts, until
from tests.hosted.support import DAY, SECOND, START, letters, stored, turns


async def test_a_call_gives_the_result_and_a_request_the_typed_response_and_nothing_is_left():
    office = Office()

    @office.script
    async def bank(ctx, event):
        for name in "abcdefgh":
            office.seen.append((await ctx.call(office.account[name], Deposit(cents=5))).status)
        office.seen.append((await ctx.call(office.account["a"], Withdraw(cents=6))).status)
        office.seen.append((await ctx.request(office.account["a"], GetBalance())).cents)

    async with office.host() as host:
        assert (await host.client[office.clerk["1"]].send(bank)).status is Status.CONSUMED
        assert office.seen == [Status.CONSUMED] * 8 + [Status.NOT_CONSUMED, 5]
        await host.settle()
        assert not leftovers(host)
        (turn,) = [turn for turn in turns(host) if turn["type"] == "Do"]
        assert [json.loads(answer["value"])["status"] for answer in turn["answers"]][-2:] == ["NotConsumed", "Consumed"]


async def test_b_20_what_a_callee_did_stands_when_its_caller_fails():
    office = Office()

    @office.script
    async def deposit_and_fail(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5))
        ctx.send(office.account["b"], Deposit(cents=5))
        raise ValueError

    async with office.host() as host:
        assert (await host.client[office.clerk["1"]].send(deposit_and_fail)).status is Status.FAILED
        assert await office.balances(host, "a", "b") == [5, 0]
        await outlive_receipts(host)
        assert not leftovers(host)


@pytest.mark.parametrize("event", [Deposit(cents=5), Break(), GetBalance()], ids=["consumed", "failed", "read"])
async def test_g4_a_caller_that_crashed_gets_the_first_answer_and_the_callee_does_not_run_again(event):
    office = Office()

    @office.script
    async def call_and_wait(ctx, _):
        office.seen.append(await ctx.call(office.account["a"], event))
        if len(office.seen) == 1:
            await office.wait_at_gate()

    async with office.host() as host:
        await host.client[office.clerk["1"]].post(call_and_wait)
        await office.at_gate.wait()
        office.broken = False
        await host.client[office.account["a"]].send(Deposit(cents=100))
        runs = dict(office.runs)
        await host.restart()
        assert office.seen[0] == office.seen[1]
        assert office.runs == runs | {"call_and_wait": 2}
        assert not leftovers(host)


async def test_a_stateless_callee_keeps_the_receipt_too():
    office, mail, sent = Office(), Action("Mail", stateless=True), []

    @mail.run
    def deliver(ctx, event: Deposit):
        sent.append(event)

    @office.script
    async def call_and_wait(ctx, _):
        await ctx.call(mail[""], Deposit(cents=1))
        if office.runs["call_and_wait"] == 1:
            await office.wait_at_gate()

    async with TestHost(App("office", [office.clerk, mail])) as host:
        await host.client[office.clerk["1"]].post(call_and_wait)
        await office.at_gate.wait()
        await host.restart()
        assert (len(sent), office.runs["call_and_wait"], leftovers(host)) == (1, 2, set())


async def test_a_call_that_is_repeated_with_other_data_raises():
    office = Office()

    @office.script
    async def fickle(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=office.runs["fickle"]))
        await office.wait_at_gate()

    async with office.host() as host:
        await host.client[office.clerk["1"]].post(fickle)
        await office.at_gate.wait()
        await host.restart()
        (letter,) = host.dead_letters()
        assert "made the same call before with other data" in letter.error
        assert await office.balances(host, "a") == [1]


@pytest.mark.parametrize("options", [{"retry": Retry(attempts=2)}, {"on_failure": "hold"}], ids=["retry", "resume"])
async def test_a_caller_that_is_tried_again_repeats_only_the_calls_that_failed(options):
    office = Office(**options)

    @office.script
    async def both(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5))
        if (await ctx.call(office.account["b"], Break())).status is Status.FAILED:
            raise ConnectionError

    async with office.host() as host:
        await host.client[office.clerk["1"]].post(both)
        await host.settle()
        office.broken = False
        await host.restart()
        await (host.advance(DAY) if "retry" in options else host.client[office.clerk["1"]].resume())
        await host.settle()
        assert office.runs == {"both": 2, "deposit": 1, "break": 2}
        assert (host.data(office.clerk["1"]).done, leftovers(host)) == (["both"], set())


async def test_discarding_a_held_caller_ends_its_receipts():
    office = Office(on_failure="hold")

    @office.script
    async def call_and_fail(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5))
        raise ValueError

    async with office.host() as host:
        await host.client[office.clerk["1"]].post(call_and_fail)
        await host.advance(30 * DAY)
        assert leftovers(host) == {"called", "calling", "parked"}
        await host.client[office.clerk["1"]].discard()
        await outlive_receipts(host)
        assert not leftovers(host)


async def test_g4_a_callee_that_failed_and_is_called_again_gets_the_first_answers_to_its_own_calls():
    office = Office()
    boss = Action("Boss", retry=Retry(attempts=2))

    @office.script
    async def deposit_and_fail_once(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5))
        assert office.runs[event.script] > 1

    @boss.run
    async def delegate(ctx, event: Do):
        assert (await ctx.call(office.clerk["1"], event)).status is Status.CONSUMED

    async with TestHost(App("office", [office.account, office.clerk, boss])) as host:
        assert (await host.client[boss["1"]].send(deposit_and_fail_once)).status is Status.CONSUMED
        assert office.runs == {"deposit_and_fail_once": 2, "deposit": 1}


async def test_a_callee_retries_by_its_own_policy_and_a_failure_that_was_answered_is_not_held():
    office = Office(account_options={"retry": Retry(attempts=3), "on_failure": "hold"})

    @office.script
    async def risk(ctx, event):
        office.seen.append(await ctx.call(office.account["a"], Break()))

    async with office.host() as host:
        await host.client[office.clerk["1"]].send(risk)
        assert (office.seen[0].status, office.runs["break"]) == (Status.FAILED, 3)
        assert "the line is down" in office.seen[0].errors[0].message
        assert letters(host) == [("Break", "Failed")]
        assert (await host.client[office.account["a"]].status()).held is None


@pytest.mark.parametrize(("timeout", "seconds"), [(None, 30), (5, 5), (SECOND * 7, 7)])
async def test_g6_a_wait_ends_with_outcome_unknown_and_the_call_still_runs_once(timeout, seconds):
    office = Office(account_options={"on_failure": "hold"})

    @office.script
    async def wait(ctx, event):
        with pytest.raises(OutcomeUnknown, match=f"no answer from host/Entity/Account/a within {seconds} s"):
            await ctx.call(office.account["a"], Deposit(cents=5), timeout=timeout)

    async with office.host() as host:
        await host.client[office.account["a"]].post(Break())
        await host.settle()
        assert (await host.client[office.clerk["1"]].send(wait)).status is Status.CONSUMED
        assert host.now - START == seconds * SECOND
        await host.client[office.account["a"]].discard()
        assert await office.balances(host, "a") == [5]
        assert not leftovers(host)


@pytest.mark.parametrize("join", [False, True])
@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (Target("host/Entity/Acount/a"), "unknown behavior Entity/Acount; this app has"),
        (Target("host/Entity/Account/a", app="nowhere"), "cannot reach the app 'nowhere'"),
    ],
)
async def test_a_call_to_an_unknown_class_or_app_fails_at_once_with_its_name(target, cause, join):
    office = Office()

    @office.script
    async def astray(ctx, event):
        await ctx.call(target, Deposit(cents=1), join=join)

    async with office.host() as host:
        result = await host.client[office.clerk["1"]].send(astray)
        assert (result.status, host.now) == (Status.FAILED, START)
        assert "ended Undelivered" in result.errors[0].message
        assert cause in result.errors[0].message
        await host.settle()
        assert not leftovers(host)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"timeout": 0}, "timeout= takes a positive number"),
        ({"timeout": "5"}, "timeout= takes a positive number"),
        ({"target": "a"}, "a target is an instance"),
        ({"event": Do(script="x" * 2**20)}, "Do is too large"),
    ],
)
async def test_a_wrong_call_fails_its_turn_with_the_cause(arguments, cause):
    office = Office()

    @office.script
    async def wrong(ctx, event):
        await ctx.call(**{"target": office.account["a"], "event": Deposit(cents=1)} | arguments)

    async with office.host() as host:
        assert cause in (await host.client[office.clerk["1"]].send(wrong)).errors[0].message
        await host.settle()
        assert not leftovers(host)


async def test_b_2_calls_and_sends_reach_another_app_and_stay_in_their_tenant():
    office, billing = Office(), Office("billing")

    @office.script
    async def abroad(ctx, event):
        await ctx.call(billing.app[billing.account["a"]], Deposit(cents=5))
        ctx.send(Target("host/Entity/Account/a", app="billing"), Deposit(cents=2))

    async with office.host(neighbours=[billing.app]) as host:
        await host.client[office.clerk["1"].in_tenant("acme")].send(abroad)
        await host.settle()
        assert host.data(billing.app[billing.account["a"].in_tenant("acme")]).cents == 7
        assert (billing.runs["deposit"], office.runs["deposit"]) == (2, 0)


@pytest.mark.parametrize("join", [False, True])
async def test_g2_a_call_does_not_overtake_what_earlier_turns_have_sent(join):
    office = Office()

    @office.script
    async def hold_up(ctx, event):
        await office.wait_at_gate()

    @office.script
    async def sent(ctx, event): ...

    @office.script
    async def send(ctx, event):
        for _ in range(300):
            ctx.send(office.clerk["2"], sent)

    @office.script
    async def call(ctx, event):
        office.gate.set()
        await ctx.call(office.clerk["2"], Do(script="nothing"), join=join)

    async with office.host() as host:
        # The caller's events are the older, so that age alone would put a joined call first.
        await host.client[office.clerk["2"]].post(hold_up)
        await office.at_gate.wait()
        await host.client[office.clerk["1"]].post(send)
        await host.client[office.clerk["1"]].send(call)
        await host.settle()
        assert host.data(office.clerk["2"]).done == ["hold_up", *["sent"] * 300, "nothing"]


@pytest.mark.parametrize("join", [False, True])
async def test_g2_the_call_of_a_stateless_action_does_not_overtake_its_sends_either(join):
    office, courier = Office(), Action("Courier", stateless=True)

    @office.script
    async def sent(ctx, event): ...

    @courier.run
    async def send_or_call(ctx, event: Do):
        for _ in range(event.n):
            ctx.send(office.clerk["2"], sent)
        if not event.n:
            await ctx.call(office.clerk["2"], event, join=join)

    async with TestHost(App("office", [office.clerk, courier])) as host:
        await host.client[courier["1"]].post(Do(script="sent", n=300))
        await host.client[courier["1"]].send(Do(script="nothing"))
        await host.settle()
        assert host.data(office.clerk["2"]).done == [*["sent"] * 300, "nothing"]


async def test_g5_calls_are_served_while_the_turns_that_wait_for_them_take_all_the_room(monkeypatch):
    monkeypatch.setattr(driver, "MAX_SUSPENDED", 5)
    office = Office()

    @office.script
    async def call(ctx, event):
        await ctx.call(office.clerk[f"callee {ctx.instance}"], Do(script="nothing"))

    async with office.host(partitions=1) as host:
        await asyncio.gather(*(host.client[office.clerk[str(n)]].post(call) for n in range(50)))
        await host.settle()
        assert (office.runs, host.now) == ({"call": 50, "nothing": 50}, START)


async def test_a_record_on_events_cannot_pass_for_a_call_an_answer_or_a_decision():
    office = Office()

    @office.script
    async def join_and_wait(ctx, event):
        await ctx.call(office.account["a"], Deposit(cents=5), join=True)
        await ctx.call(office.account["b"], Deposit(cents=5))
        await office.wait_at_gate()
        raise ValueError

    async with office.host() as rehearsal:
        office.gate.set()
        await rehearsal.client[office.clerk["1"]].send(join_and_wait, id="1")
        await rehearsal.settle()
        genuine = list(rehearsal._log.committed(Topic.CONTROL))
    office.gate.clear(), office.at_gate.clear()

    async with office.host() as host:
        await host.client[office.clerk["1"]].post(join_and_wait, id="1")
        await office.at_gate.wait()
        (attempt,) = {
            lock.attempt.id for each in host._worker._partitions for lock in each._control._participants.locks.values()
        }
        mark = {
            "stamp": {"id": "x", "round": attempt, "digest": ""},
            "chain": [root := {"app": "office", "key": office.clerk["1"].key}],
            "attempt": {"id": attempt, "root": root, "age": [0, ""], "deadline": 2**45, "timeout_ms": 1},
        }
        for record in genuine:
            await host.post_raw(record.key, record.value)
        headers = {"ce_type": "Deposit", "ce_id": "x", "sf_call": json.dumps(mark), "ce_call": json.dumps(mark)}
        await host.post_raw(office.account["c"].key, '{"cents": 1}', headers=headers)
        await host.post_raw(office.account["c"].key, '{"type": "Deposit", "flags": "JoinTransaction", "data": {}}')
        await until(host, lambda: len(host.dead_letters()) == len(genuine) + 1)
        assert {"prepared", "called"} <= stored(host)
        office.gate.set()
        await host.settle()
        # Had it joined, the deposit to c would have been undone with that to a.
        assert await office.balances(host, "a", "b", "c") == [0, 5, 1]
        assert sorted(status for _, status in letters(host)) == ["Failed", *["Invalid"] * len(genuine), "Rejected"]


async def test_a_request_with_no_response_raises():
    office = Office()

    @office.script
    async def ask(ctx, event):
        with pytest.raises(Refused, match="GetBalance ended NotConsumed"):
            await ctx.request(office.clerk["2"], GetBalance())

    async with office.host() as host:
        assert (await host.client[office.clerk["1"]].send(ask)).status is Status.CONSUMED


async def test_g4_the_call_of_a_released_event_runs_once_whichever_turn_releases_it():
    office = Office()
    office.working.defer(Withdraw)
    released = office.clerk.state("Released")

    @office.working.on(Deposit, to=released)
    async def tip(ctx, event):
        if event.cents:
            await ctx.call(office.account["a"], Deposit(cents=event.cents))

    @released.on(Withdraw)
    async def pay(ctx, event):
        await tip(ctx, event)
        assert not office.broken

    async with office.host() as host:
        clerk = host.client[office.clerk["1"]]
        await clerk.send(Withdraw(cents=100))
        assert (await clerk.send(Deposit(cents=0))).status is Status.FAILED
        office.broken = False
        assert (await clerk.send(Deposit(cents=1))).status is Status.CONSUMED
        assert await office.balances(host, "a") == [101]

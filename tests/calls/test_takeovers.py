"""Joined transactions whose root or participant loses its worker."""

import json
from contextlib import suppress

import pytest

from stateflows_es import App, OutcomeUnknown, Status
from stateflows_es.model.outcome import Outcome, Publication, Send
from stateflows_es.model.topics import Topic
from stateflows_es.replay.export import export_partition
from stateflows_es.wire import control
from tests.calls.support import Break, Deposit, GetBalance, Office, Withdraw, leftovers, until
from tests.hosted.support import SECOND, START, stored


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

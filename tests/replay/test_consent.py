"""A rebuild neither applies an event twice nor loses one, unless it has asked."""

from uuid import uuid4

import pytest
from pydantic import BaseModel

from stateflows_es import Action, App, DefinitionError, Entity, Event, StateflowsError, StateMachine, Status
from stateflows_es.model.events import Migrate, Repair
from stateflows_es.replay import rebuild
from stateflows_es.replay.rebuilding.consent import ChangedOutside
from stateflows_es.runtime.letters.commands import Redrive
from stateflows_es.testing import TestHost
from tests.replay.on_kafka import moved_to, successor
from tests.replay.support import DAY, HOUR, START, differences, export, history, rebuilt


class Pay(Event, name="consent.Pay"):
    cents: int


class Take(Event, name="consent.Take"):
    cents: int


class End(Event, name="consent.End"): ...


class Till(BaseModel):
    cents: int = 0
    note: str = ""


A = StateMachine("Till")["a"]


def till(most=10_000, note=lambda: "", timer=None, ends=True, **options):
    machine = StateMachine("Till", data=Till, **options)
    state, closed = machine.state("Open", initial=True), machine.final("Closed")

    @state.on(Pay, when=lambda ctx, event: event.cents <= most)
    def pay(ctx, event):
        ctx.data.cents += event.cents
        ctx.data.note = note()

    state.on(End, to=closed, when=lambda ctx, event: ends)
    if timer:
        state.after(timer, do=lambda ctx: None)
    return machine


def app(*behaviors, **options):
    return App("tills", behaviors, **options)


async def refused(host, new_app, reason, **options):
    with pytest.raises(ChangedOutside, match=reason):
        async with rebuilt(host, new_app, **options):
            pass


@pytest.mark.parametrize("way", ["redriven before", "redriven after", "resumed"])
async def test_an_event_that_nothing_took_and_that_was_kept_runs_once(way):
    options = {"on_unhandled": "dead-letter", "on_failure": "hold" if way == "resumed" else "skip"}
    async with TestHost(app(till(50, **options)), now=START) as old:
        await old.client[A].post(Pay(cents=1))
        await old.client[A].post(Pay(cents=100))
        await old.settle()
        mended = app(till(**options))
        if way == "redriven before":
            await old.restart(mended)
            await old.client[A].send(Redrive(letter=0))
        async with rebuilt(old, mended) as new:
            await (new.client[A].resume() if way == "resumed" else new.client[A].send(Redrive(letter=0)))
            await new.settle()
            assert new.data(A).cents == 101


async def test_a_deferred_event_that_was_dead_lettered_is_not_applied_unasked():
    def build(is_taken):
        machine = StateMachine("Till", data=Till, on_unhandled="dead-letter")
        first, second = machine.state("First", initial=True), machine.state("Second")
        first.defer(Pay)
        first.on(End, to=second)
        second.on(Pay, when=lambda ctx, event: is_taken, do=lambda ctx, event: setattr(ctx.data, "cents", 1))
        return app(machine)

    async with TestHost(build(False), now=START) as old:
        await old.client[A].send(Pay(cents=1))
        await old.client[A].send(End())
        assert len(old.dead_letters()) == 1
        await refused(old, build(True), "done twice")


async def test_another_status_needs_consent_only_if_the_sender_was_told():
    async with TestHost(app(till(50)), now=START) as old:
        await old.client[A].post(Pay(cents=100))
        async with rebuilt(old, app(till())) as new:
            assert new.data(A).cents == 100
        await old.client[A].send(Pay(cents=200))
        await refused(old, app(till()), "(?s)sender has been told.*revision 2")


@pytest.mark.parametrize(("join", "limits"), [(True, (1000, 500)), (True, (500, 1000)), (False, (500, 1000))])
async def test_half_a_transfer_is_not_written(join, limits):
    def bank(limit):
        account, transfer = Entity("Account", data=Till), Action("Transfer", stateless=True)

        @account.mutation(Take, when=lambda data, event: event.cents <= limit)
        def take(data, event):
            data.cents -= event.cents

        @account.mutation(Pay)
        def pay(data, event):
            data.cents += event.cents

        @transfer.run
        async def move(ctx, event: Pay):
            if (await ctx.call(account["a"], Take(cents=event.cents), join=join)).status is Status.CONSUMED:
                await ctx.call(account["b"], event, join=join)

        return app(account, transfer)

    async with TestHost(bank(limits[0]), now=START) as old:
        await old.client[Action("Transfer")["1"]].send(Pay(cents=800))
        if join and limits[0] < 800:  # The refusal has aborted the transfer, which stays so.
            async with rebuilt(old, bank(limits[1])) as new:
                assert await export(new) == await export(old)
        else:
            await refused(old, bank(limits[1]), "(?s)answered a call otherwise.*Account/a")


async def test_the_turns_of_a_removed_version_are_not_lost(caplog):
    first, second = till(), till(version=2)
    first.migrate(second), second.migrate(first)
    async with TestHost(app(first, second, start_on={"Till": 1}), now=START) as old:
        for event in Pay(cents=5), Migrate(to=2), Pay(cents=1000), Migrate(to=1), Pay(cents=20):
            assert (await old.client[A].send(event)).status is Status.CONSUMED
        changed = app(till(note=lambda: "new"))
        await refused(old, changed, "(?s)cannot be replayed.*revision 2")
        async with rebuilt(old, changed, accept=True) as new:
            assert new.data(A) == Till(cents=1025, note="new")
        assert caplog.text.count("accepted: ") == 1 and f"{A}, revision 2" in caplog.text


async def test_what_a_migration_set_is_missed_on_the_newest_version():
    first, second = till(), till(version=2)

    @second.migrate(first)
    def grant(old: Till) -> Till:
        return Till(cents=old.cents + 500)

    async with TestHost(app(first, second, start_on={"Till": 1}), now=START) as old:
        await old.client[A].send(Pay(cents=5))
        await old.migrate(second)
        [found] = await differences(old, newest=True)
        assert [(each.what, each.recorded, each.replayed) for each in found.changes] == [("data.cents", "505", "5")]
        await refused(old, None, "this migration changed", newest=True)


async def test_a_repair_survives_a_timer_that_shifts_its_revision_and_is_not_applied_to_another_version():
    async with TestHost(app(till()), now=START) as old:
        await old.client[A].send(Pay(cents=5))
        await old.advance(DAY)
        await old.client[A].send(Repair(data={"cents": 7}, reason="typo", operator="ann", revision=1))
        async with rebuilt(old, app(till(timer=HOUR))) as new:
            assert (new.data(A).cents, len(await history(new, A))) == (7, 3)
        await refused(old, app(till(), till(version=2)), "made for version 1", newest=True)


@pytest.mark.parametrize("policy", [{"keep_finalized": HOUR}, {"reset_on_finalize": True}], ids=str)
async def test_an_instance_whose_subscriptions_have_ended_is_not_brought_back_unasked(policy):
    async with TestHost(app(till(**policy)), now=START) as old:
        await old.client[A].post(Pay(cents=5))
        await old.client[A].post(End())
        await old.advance(DAY)
        await refused(old, app(till(ends=False, **policy)), "subscriptions have ended")


async def test_as_recorded_no_handler_runs_and_nothing_changes():
    notes = []
    async with TestHost(app(till(note=lambda: notes.append(uuid4().hex) or notes[-1], timer=DAY)), now=START) as old:
        await old.client[A].send(Pay(cents=5))
        async with rebuilt(old, as_recorded=True) as new:
            assert await export(new) == await export(old) and len(notes) == 1
            await new.advance(2 * DAY)
            assert len(await history(new, A)) == 2


async def test_as_recorded_keeps_the_catalog_so_that_changed_code_is_still_judged(bare_stage):
    stage, new = bare_stage, successor(bare_stage)
    stage.use(deployed := app(till()), "")
    await stage.create(partitions=1)
    async with stage.worker(), stage.client() as client:
        await client[A].send(Pay(cents=5))
    changed = StateMachine("Till")
    changed.state("Renamed", initial=True)
    with pytest.raises(StateflowsError, match="runs no code"):
        await rebuild(deployed, new.prefix, as_recorded=True, newest=True)
    assert (await rebuild(app(changed), new.prefix, partitions=3, as_recorded=True)).instances == 1
    before = await stage.export()
    with moved_to(stage, new):
        assert await stage.export() == before
        stage.use(app(changed), "")
        with pytest.raises(DefinitionError, match="the state Open is gone"):
            async with stage.worker():
                pass

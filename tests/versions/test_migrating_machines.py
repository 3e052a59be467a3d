"""What a migration carries over for a state machine."""

import pytest
from pydantic import BaseModel

from stateflows_es import ChildFinalized, Event, Refused, Retry, StateMachine, Status
from stateflows_es.model.events import Migrate
from stateflows_es.testing import TestHost
from tests.replay.support import differences
from tests.versions.support import (
    HOUR,
    START,
    Diary,
    Proceed,
    Remark,
    Retreat,
    hosting,
    migrate,
    note_remark,
    noting,
    order,
    shop,
    simple,
    stored,
    turns,
)

ONE = order()["1"]
MIGRATED = "Consumed: "


class Counted(Diary):
    count: int


async def test_b_44_an_instance_stays_on_its_version_until_a_turn_of_its_own_moves_it():
    v1, v2 = simple(), simple(2, "Begun", data=Counted)
    v2.initializer(do=lambda: Counted(count=0))
    v1.only.on_exit(noting("exit"))
    v2.only.on_entry(noting("entry"))
    v2.migrate(v1, states={v1.only: v2.only})(lambda old: Counted(notes=old.notes, count=len(old.notes)))
    async with hosting(v1) as host:
        await host.client[ONE].send(Remark(text="a"))
        await host.restart(shop(v1, v2))
        await host.client[ONE].send(Remark(text="b"))
        await host.client[v2["2"]].initialize()
        assert [stored(host, v2[name]).version for name in "12"] == [1, 2]

        host.crash_before_commit()
        assert [await host.migrate(v2), await host.migrate(v2), await migrate(host, ONE)] == [1, 0, "NotConsumed: "]
        await host.restart(shop(v2))
        info = await host.client[ONE].status()
        assert (info.version, info.states, host.data(ONE)) == (2, ["Begun"], Counted(notes=["a", "b"], count=2))
        assert turns(host).count(("stateflows.Migrate", "Consumed")) == 1 and len(turns(host)) == 4


async def test_a_chain_is_one_turn_and_a_way_back_may_be_declared():
    v1, v2, v3 = simple(1, "A"), simple(2, "B"), simple(3, "C")
    for old, new in (v1, v2), (v2, v3), (v3, v2):
        step = f"{old.version}>{new.version}"
        new.migrate(old, states={old.only: new.only})(lambda data, step=step: Diary(notes=[*data.notes, step]))
    async with hosting(v1, v2, v3, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        assert await migrate(host, ONE, 3) == MIGRATED
        assert (stored(host, ONE).states, stored(host, ONE).revision) == (("C",), 2)
        assert await migrate(host, ONE, 1) == "Rejected: no declared migration leads from version 3 to version 1"
        assert await migrate(host, ONE, 4) == "Rejected: this worker has no version 4"
        assert await migrate(host, ONE, 2) == MIGRATED
        assert (stored(host, ONE).states, host.data(ONE).notes) == (("B",), ["1>2", "2>3", "3>2"])


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda old: 1 / 0, "ZeroDivisionError"), (lambda old: None, "must return a Diary, not None")],
)
async def test_a_failure_changes_nothing_and_no_hook_or_policy_sees_it(function, cause):
    v1, v2, seen = simple(retry=Retry(), on_failure="hold"), simple(2), []
    v2.migrate(v1)(function)
    async with hosting(v1) as host:
        await host.client[ONE].send(Remark(text="a"))
        app = shop(v1, v2)
        app.interceptor(lambda ctx, event, proceed: seen.append(event) or proceed())
        app.on_exception(lambda ctx, error: seen.append(error))
        await host.restart(app)
        await host.client[ONE].post(Migrate(to=2))
        with pytest.raises(Refused, match=f"the migration of {ONE} ended Rejected: .*{cause}"):
            await host.migrate(v2)
        await host.client[ONE].send(Remark(text="b"))
        assert (stored(host, ONE).version, host.data(ONE).notes) == (1, ["a", "b"])
        assert (seen, host.dead_letters(), len(turns(host))) == ([Remark(text="b")], [], 4)


async def test_without_a_function_a_nested_field_is_not_lost_either():
    class Wide(BaseModel):
        a: int = 1
        b: int = 2

    class Narrow(BaseModel):
        a: int = 1

    class Old(Diary):
        inner: Wide = Wide()

    class New(Diary):
        inner: Narrow = Narrow()

    v1, v2 = simple(data=Old), simple(2, data=New)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        assert await migrate(host, ONE) == "Rejected: New has no place for data.inner.b, which would be lost"


async def test_neither_a_handler_nor_a_schedule_can_migrate():
    v1, v2 = simple(), simple(2)
    v2.migrate(v1)
    v1.only.on(Proceed, do=lambda ctx, _: ctx.send(ONE, Migrate(to=2)))
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].send(Proceed())
        with pytest.raises(Refused, match="is for operators"):
            await host.client[ONE].schedule(Migrate(to=2), after=HOUR)
        await host.advance(HOUR)
        assert [letter.status for letter in host.dead_letters()] == [Status.INVALID] * 2
        assert stored(host, ONE).version == 1


async def test_states_may_be_nested_anew_and_a_new_region_starts_at_its_initial_state():
    v1, v2 = order(), order(2)
    first = v1.state("Outer", initial=True).state("First", initial=True)
    both = v2.state("Both", initial=True)
    left = both.region("Left")
    left.state("Before", initial=True)
    both.region("Right").state("Fresh", initial=True)
    v2.migrate(v1, states={first: left.state("Deep")})
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        await host.migrate(v2)
        assert stored(host, ONE).states == ("Both", "Deep", "Fresh")


async def test_two_active_states_cannot_end_in_one_region():
    v1, v2 = order(), order(2)
    both = v1.state("Both", initial=True)
    for name in "AB":
        both.region(name).state(name, initial=True)
        v2.state(name, initial=name == "A")
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        assert await migrate(host, ONE) == "Rejected: the states A and B cannot be active together"


async def test_timers_keep_their_due_times_or_end_or_begin():
    def mark(text):
        return lambda ctx: ctx.data.notes.append(f"{text} at {(ctx.now - START) / HOUR:g}")

    v1, v2 = order(), order(2)
    old, new, lapsed, expired = (
        v1.state("Old", initial=True),
        v2.state("New", initial=True),
        v1.state("Lapsed"),
        v2.state("Expired"),
    )
    old.after(HOUR, do=mark("once"))
    old.after(3 * HOUR, do=mark("dropped"))
    old.after(10 * HOUR, to=lapsed)
    new.after(HOUR, do=mark("once again"))
    new.after(4 * HOUR, do=mark("added"))
    new.after(20 * HOUR, to=expired, do=mark("kept"))
    v2.migrate(v1, states={old: new, lapsed: expired})
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        await host.advance(2 * HOUR)
        await host.migrate(v2)
        await host.restart()
        await host.advance(30 * HOUR)
        assert (host.data(ONE).notes, host.dead_letters()) == (["once at 1", "added at 6", "kept at 10"], [])


async def test_a_held_instance_moves_and_its_renamed_timer_then_runs_once_and_first():
    v1, v2 = simple(on_failure="hold"), simple(2, "Begun")
    v1.only.after(HOUR, do=lambda ctx: 1 / 0)
    v2.only.after(HOUR, do=noting("mended"))
    v2.migrate(v1, states={v1.only: v2.only})
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        await host.advance(HOUR)
        await host.client[ONE].post(Remark(text="behind"))
        await host.migrate(v2)
        info = await host.client[ONE].status()
        assert (info.version, info.held.type, host.data(ONE).notes) == (2, "stateflows.Timer", [])
        await host.client[ONE].resume()
        await host.advance(HOUR)
        assert (host.data(ONE).notes, len(host.dead_letters())) == (["mended", "behind"], 1)


async def test_history_and_the_data_of_its_states_follow():
    class Tally(BaseModel):
        count: int = 0

    class Total(BaseModel):
        total: int = 0

    def build(version, names, data):
        machine = order(version)
        machine.work, away = machine.state(names[0], initial=True), machine.state("Away")
        machine.second = machine.work.state(names[1], data=data)
        machine.work.state("First", initial=True).on(Proceed, to=machine.second)
        machine.work.on(Retreat, to=away)
        away.on(Proceed, to=machine.work.history("Back"))
        return machine

    v1, v2 = build(1, ("Work", "Second"), Tally), build(2, ("Labour", "Next"), Total)
    v1.second.on_entry(lambda ctx: setattr(ctx.data_of(v1.second), "count", 7))
    v2.second.on_entry(lambda ctx: ctx.data.notes.append(str(ctx.data_of(v2.second))))
    states = {v1.work: v2.work, v1.second: v2.second}
    v2.migrate(v1, states=states, state_data={v1.second: lambda old: Total(total=old.count)})
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        for event in Proceed(), Retreat():
            await host.client[ONE].send(event)
        await host.migrate(v2)
        await host.client[ONE].send(Proceed())
        assert (stored(host, ONE).states, host.data(ONE).notes) == (("Labour", "Next"), ["total=7"])


@pytest.mark.parametrize("still_defers", [True, False])
async def test_deferred_events_stay_in_order_and_are_released_when_the_new_version_lets_them(still_defers):
    v1, v2 = order(), order(2)
    v1.state("Open", initial=True).defer(Remark)
    opened, later = v2.state("Open", initial=True), v2.state("Later")
    opened.on(Proceed, to=later)
    (opened.defer(Remark) if still_defers else opened.on(Remark, do=note_remark))
    later.on(Remark, do=note_remark)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        for text in "ab":
            await host.client[ONE].send(Remark(text=text))
        await host.migrate(v2)
        assert host.data(ONE).notes == ([] if still_defers else ["a", "b"])
        await host.client[ONE].send(Proceed())
        assert (host.data(ONE).notes, host.dead_letters()) == (["a", "b"], [])


async def test_a_deferred_event_that_the_new_version_cannot_read_keeps_the_instance_back():
    v1, v2 = simple(), simple(2)
    v1.only.defer(Retreat)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].send(Retreat())
        assert "no longer has the deferred event's type 'Retreat'" in await migrate(host, ONE)


async def test_finalized_and_reset_instances_move_and_one_that_is_kept_for_a_while_keeps_its_date():
    v1, v2 = simple(keep_finalized=3 * HOUR), simple(2, keep_finalized=9 * HOUR)
    done = v1.final("Done")
    v1.only.on(Proceed, to=done)
    v2.migrate(v1, states={done: v2.final("Over")})
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        for name in "123":
            await host.client[v1[name]].initialize()
        await host.client[v1["1"]].send(Proceed())
        await host.client[v1["2"]].finalize()
        await host.client[v1["3"]].reset("KeepVersionAndSubscriptions")
        await host.advance(HOUR)
        assert await host.migrate(v2) == 3
        await host.restart(shop(v2))
        found = [(each.lifecycle, each.version, each.states) for each in (stored(host, v1[name]) for name in "123")]
        assert found == [("Finalized", 2, ("Over",)), ("Finalized", 2, ()), ("NotInitialized", 2, ())]
        await host.advance(2 * HOUR)
        assert [stored(host, v1[name]) for name in "12"] == [None, None]


class Packed(Event): ...


def packer(state="Busy"):
    machine = StateMachine("Packer")
    machine.busy = machine.state(state, initial=True)
    machine.busy.on(Packed, to=machine.final("Done"))
    return machine


def host_of(version, child, name="Packing"):
    machine = order(version)
    machine.packing = machine.state(name, initial=True)
    if child is not None:
        machine.packing.embed(child)
        machine.packing.on(ChildFinalized, to=machine.state("Shipped"))
    else:
        machine.state("Shipped")
    return machine


async def test_a_running_child_moves_with_its_host_by_its_own_migration():
    old, new = packer(), packer("Working")
    new.migrate(old, states={old.busy: new.busy})
    v1, v2 = host_of(1, old), host_of(2, new)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        assert await host.migrate(v2) == 2
        await host.restart(shop(v2))
        assert stored(host, v2.child(v2.packing)["1"]).states == ("Working",)
        await host.client[ONE].send(Packed())
        await host.settle()
        assert (stored(host, ONE).states, host.dead_letters()) == (("Shipped",), [])


async def test_a_renamed_hosting_state_moves_once_it_is_left_and_its_ended_child_is_deleted():
    child = packer()
    v1, v2 = host_of(1, child), host_of(2, child, "Picking")
    v2.migrate(v1, states={v1.packing: v2.packing})
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        assert "cannot move to Picking; migrate the instance once it has left Packing" in await migrate(host, ONE)
        assert "it can go once it has ended" in await migrate(host, v1.child(v1.packing)["1"])
        await host.client[ONE].send(Packed())
        assert await host.migrate(v2) == 2
        await host.restart(shop(v2))
        assert (stored(host, ONE).states, stored(host, v1.child(v1.packing)["1"])) == (("Shipped",), None)


async def test_a_child_that_only_one_version_has_is_started_or_stopped():
    v1, v2, v3 = host_of(1, None), host_of(2, packer()), host_of(3, None)
    v2.migrate(v1)
    v3.migrate(v2)
    child = v2.child(v2.packing)["1"]
    async with hosting(v1, v2, v3, start_on={"Order": 1}) as host:
        await host.client[ONE].initialize()
        await host.migrate(v2)
        assert (stored(host, child).version, stored(host, child).states) == (2, ("Busy",))
        await host.migrate(v3)
        assert (stored(host, child), stored(host, ONE).entries, host.dead_letters()) == (None, (), [])


class StricterRemark(Event, name="strict.Remark"):
    text: str
    author: str


class LooserRemark(Event, name="strict.Remark"):
    text: str = ""


@pytest.mark.parametrize("lost", [Retreat(), LooserRemark()], ids=["its type", "its data"])
async def test_an_event_that_waits_in_a_paused_mailbox_and_would_be_lost_keeps_the_instance_back(lost):
    v1, v2 = simple(), simple(2)
    v1.only.on(type(lost), do=noting("taken"))
    v2.only.on(StricterRemark, do=note_remark)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Order": 1}) as host:
        handle, other = host.client[ONE], host.client[v1["2"]]
        for each, event in (handle, lost), (other, Proceed()):  # No version takes the second.
            await each.initialize()
            await each.pause()
            await each.post(Remark(text="first"))
            await each.post(event)
        assert await migrate(host, v1["2"]) == MIGRATED
        assert "version 2 would not take a " in await migrate(host, ONE) and stored(host, ONE).version == 1
        await handle.resume()
        assert await migrate(host, ONE) == MIGRATED and host.data(v2["1"]).notes == ["first", "taken"]
        assert await differences(host) == []


async def test_an_upcaster_lets_an_instance_move_ahead_of_its_waiting_events():
    v1, v2 = simple(), simple(2)
    v1.only.on(Retreat, do=noting("taken"))
    v2.migrate(v1)
    app = shop(v1, v2, start_on={"Order": 1})
    app.upcaster(Retreat, to=Remark)(lambda old: Remark(text="upcast"))
    async with TestHost(app) as host:
        handle = host.client[ONE]
        await handle.initialize()
        await handle.pause()
        await handle.post(Retreat())
        assert await migrate(host, ONE) == MIGRATED
        await handle.resume()
        await host.settle()
        assert host.data(v2["1"]).notes == ["upcast"]

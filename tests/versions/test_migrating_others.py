"""What a migration carries over for entities, actions and activities."""

import asyncio

import pytest
from pydantic import BaseModel

from stateflows_es import Action, Activity, Context, DefinitionError, Entity, Event, Status
from stateflows_es.model.events import Migrate, Suspend
from tests.support.waiting import until
from tests.versions.support import (
    HOUR,
    Diary,
    Proceed,
    Remark,
    Retreat,
    hosting,
    migrate,
    note_remark,
    noting,
    repair,
    shop,
    simple,
    stored,
)


class Restock(Event):
    count: int


class Shelf(BaseModel):
    count: int = 0
    worth: int = 0


class Worth(BaseModel):
    cents: int


def stock(version, price):
    entity = Entity("Stock", data=Shelf, version=version)
    entity.mutation(Restock, do=lambda data, event: setattr(data, "count", data.count + event.count))
    entity.computed("worth", do=lambda data: price * data.count)
    entity.projection(Worth, publish=True, do=lambda data: Worth(cents=data.worth))
    return entity


async def test_an_entitys_computed_fields_and_projections_follow_a_migration_and_a_repair():
    v1, v2 = stock(1, 10), stock(2, 20)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Stock": 1}) as host:
        await host.client[v1["a"]].send(Restock(count=1))
        await host.migrate(v2)
        await host.client[v1["a"]].send(Restock(count=1))
        assert await repair(host, v1["a"], {"worth": 1}) == "Rejected: worth is computed, and comes to 40"
        assert await repair(host, v1["a"], states=["A"]) == "Rejected: only a state machine has states to set"
        assert await repair(host, v1["a"], {"count": 5}) == "Consumed: "
        assert [each.cents for each in host.published(Worth)] == [10, 20, 40, 100]


async def test_a_related_entity_moves_with_its_owner_and_is_never_dropped_unasked():
    shelf, v1, v2, v3 = stock(1, 10), simple(), simple(2), simple(3)
    own = v1.entity(shelf)["1"]
    v2.entity(shelf)
    v2.migrate(v1)
    v3.migrate(v2)
    async with hosting(v1, v2, v3, start_on={"Order": 1}) as host:
        await host.client[own].send(Restock(count=1))
        assert stored(host, own).version == 1
        with pytest.raises(DefinitionError, match=r"Entity/Order.entity.Stock v1 has 1 instance"):
            await host.restart(shop(v2))
        assert await host.migrate(v2) == 1
        assert (stored(host, own).version, host.data(own)) == (2, Shelf(count=1, worth=10))
        assert "has no Entity/Order.entity.Stock; reset it to drop it" in await migrate(host, own, 3)


async def test_an_action_may_gain_data():
    v1, v2 = Action("Mail"), Action("Mail", data=Diary, version=2)
    v1.run(lambda ctx, event: None)
    v2.run(note_remark)
    v2.migrate(v1)(lambda old: Diary(notes=[repr(old)]))
    async with hosting(v1, v2, start_on={"Mail": 1}) as host:
        await host.client[v1["1"]].send(Remark(text="lost on v1"))
        await host.migrate(v2)
        await host.client[v1["1"]].send(Remark(text="a"))
        assert host.data(v2["1"]).notes == ["None", "a"]


class Box(BaseModel):
    label: str


class Crate(BaseModel):
    label: str
    weight: int = 0


def depot(version, waiter="Gate", token=Box, **options):
    """Its tokens wait at an accept node."""
    activity = Activity("Depot", data=Diary, version=version, **options)
    activity.gate = activity.accept(
        Proceed, name=waiter, do=lambda ctx, _: ctx.data.notes.extend(t.label for t in ctx.tokens(token))
    )
    activity.input(token).flow(token, to=activity.gate)
    return activity


ONE = depot(1)["1"]


async def test_waiting_tokens_and_timers_follow_renamed_nodes():
    v1, v2 = depot(1), depot(2, "Door")
    kept = v1.after(3 * HOUR, name="Kept", do=noting("old")), v2.after(9 * HOUR, name="Renamed", do=noting("kept"))
    v1.after(2 * HOUR, name="Dropped", do=noting("dropped"))
    v2.after(HOUR, name="Added", do=noting("added"))
    v2.accept(Retreat, do=noting("heard"))
    v2.migrate(v1, nodes={v1.gate: v2.gate, kept[0]: kept[1]})
    async with hosting(v1, v2, start_on={"Depot": 1}) as host:
        await host.client[ONE].input([Box(label="box")])
        await host.advance(HOUR)
        await host.migrate(v2)
        await host.restart(shop(v2))
        assert set(stored(host, ONE).states) == {"Door", "Renamed", "Added", "accept Retreat"}
        await host.advance(2 * HOUR)
        for event in Retreat(), Proceed():
            await host.client[ONE].send(event)
        assert (host.data(ONE).notes, host.dead_letters()) == (["added", "kept", "heard", "box"], [])


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ({"waiter": "Door"}, "has work at the flow .* -> Gate, for which version 2 has no place"),
        ({"token": Crate}, "has work at the type of token Box, for which version 2 has no place"),
    ],
)
async def test_a_marking_that_cannot_be_carried_is_refused_until_its_work_is_done(new, cause):
    v1, v2 = depot(1), depot(2, **new)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Depot": 1}) as host:
        await host.client[ONE].input([Box(label="box")])
        with pytest.raises(Exception, match=cause):
            await host.migrate(v2)
        await host.client[ONE].send(Proceed())
        assert (await host.migrate(v2), host.data(ONE).notes) == (1, ["box"])


async def test_a_join_that_would_have_to_fire_is_refused():
    def build(version, *events):
        activity = Activity("Depot", version=version)
        join = activity.action(lambda ctx: None, name="Both")
        for event in events:
            activity.accept(event).then(join)
        return activity

    v1, v2 = build(1, Proceed, Retreat), build(2, Proceed)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Depot": 1}) as host:
        await host.client[ONE].send(Proceed())
        assert "the action Both would have to fire at once" in await migrate(host, ONE)


@pytest.mark.parametrize("paused", [False, True])
async def test_a_live_stream_runs_dry_on_the_old_version_and_goes_on_on_the_new(paused):
    gate, began = asyncio.Event(), []

    def build(version):
        activity = Activity("Depot", data=Diary, version=version)

        @activity.action
        async def unpack(ctx: Context[Diary], boxes: list[Box]) -> None:
            began.append(version)
            await gate.wait()
            ctx.data.notes += [f"{box.label} on v{version}" for box in boxes]

        activity.input(Box).flow(to=unpack)
        return activity

    v1, v2 = build(1), build(2)
    v2.migrate(v1)
    async with hosting(v1, v2, start_on={"Depot": 1}) as host:
        handle = host.client[ONE]
        await handle.feed([Box(label="a")])
        await handle.feed([Box(label="b")])
        if paused:
            await handle.post(Suspend())
        await handle.post(Migrate(to=2))
        await handle.feed([Box(label="c")])
        await until(lambda: began)
        host.crash_before_commit()
        gate.set()
        await host.settle()
        assert (stored(host, ONE).version, await handle.resume()) == (2, paused)
        await host.settle()
        assert (host.data(ONE).notes, host.dead_letters()) == (["a on v1", "b on v1", "c on v2"], [])


async def test_a_stream_whose_batches_wait_for_an_event_is_refused_and_loses_none():
    def build(version):
        activity = Activity("Depot", data=Diary, version=version, max_queued_stream_events=1)
        scope = activity.structured("Scope")
        gate = scope.accept(Proceed, do=lambda ctx, _: ctx.data.notes.extend(box.label for box in ctx.tokens(Box)))
        scope.input(Box).flow(Box, to=gate)
        gate.then(scope.final())
        activity.input(Box).flow(Box, to=scope)
        return activity

    v1, v2 = build(1), build(2)
    v2.migrate(v1)
    labels = [f"{number}{'.' * 100_000}" for number in range(20)]
    async with hosting(v1, v2, start_on={"Depot": 1}) as host:
        for label in labels:
            await host.client[ONE].feed([Box(label=label)])
            await host.settle()
        assert "has batches that wait for an event or a time" in await migrate(host, ONE)
        while len(host.data(ONE).notes) < len(labels):
            assert (await host.client[ONE].send(Proceed())).status is Status.CONSUMED
            await host.settle()
        assert (await host.migrate(v2), host.data(ONE).notes == labels, host.dead_letters()) == (1, True, [])

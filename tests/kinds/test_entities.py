"""An entity's initialization, mutations and projections, on the test host."""

import json
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from stateflows_es import App, Entity, Event, Refused, Request, Status
from stateflows_es.model.events import ContextValuesRequest, EntityInfoRequest, Finalize
from stateflows_es.model.topics import Topic
from tests.hosted.support import Note, Notes, Risk, Unheard, letters, turns
from tests.kinds.support import Bin, Free, GetFree, Hold, Shelf, Stock, errors, host_of, notifications, shelves

NO_START = {"flags": "NoImplicitInitialization"}
INFOS = "EntityInfo", "BehaviorInfo"


async def test_en_1_members_are_inherited_and_the_base_is_left_alone():
    class Tall(Shelf):
        height: int = 2

    base = shelves()
    base.initializer(do=lambda data: data.bins.append(Bin(name="a")))
    tall = Entity("Tall", data=Tall, extends=base)
    tall.initializer(do=lambda data: data.bins.append(Bin(name="b")))
    tall.computed("free", do=lambda data: data.count * data.height - data.held)
    async with host_of(base, tall) as host:
        for entity, free, bins in (base, 3, "a"), (tall, 6, "ab"):
            handle = host.client[entity["1"]]
            await handle.send(Stock(count=3))
            assert await handle.get_field("free", int) == (await handle.projection(Free)).count == free
            assert [found.name for found in host.data(entity["1"]).bins] == list(bins)


async def test_en_2_a_field_starts_as_its_default_or_its_types_zero():
    class Inner(BaseModel):
        size: int

    class Blank(BaseModel):
        number: int
        flag: bool
        money: Decimal
        text: str
        maybe: int | None
        items: list[int]
        inner: Inner
        given: int = 7

    entity = Entity("Blank", data=Blank)
    async with host_of(entity) as host:
        await host.client[entity["1"]].initialize()
        zeros = {"number": 0, "flag": False, "money": 0, "text": "", "maybe": None, "items": [], "inner": {"size": 0}}
        assert host.data(entity["1"]) == Blank(**zeros)


def diary(log):
    entity = Entity("Diary", data=Notes)
    entity.initializer(do=lambda data: data.texts.append("first"))
    entity.initializer(do=lambda data: data.texts.append("second"))
    entity.initializer(Note, do=lambda data, event: data.texts.append(f"typed {event.text}"))
    entity.initializer(Risk, do=lambda data, event: data.texts.append("risky"))
    entity.mutation(Risk, do=lambda data, event: data.texts.append("changed"))
    entity.mutation(Stock, do=lambda data, event: data.texts.append("stocked"))
    entity.projection(int, do=lambda data: log.append(list(data.texts)) or 0)
    return entity


async def test_en_7_en_8_default_initializers_run_in_order_unless_the_event_has_its_own():
    entity = diary(projected := [])
    async with host_of(entity) as host:
        explicit, implicit, typed = (host.client[entity[instance]] for instance in "123")
        results = [await explicit.initialize(), await implicit.send(Stock(count=1)), await typed.send(Note(text="a"))]
        assert [result.status for result in results] == ["Initialized", "Consumed", "Initialized"]
        assert projected == [["first", "second"], ["first", "second"], ["typed a"]]
        results = [await typed.initialize(), await typed.send(Note()), await typed.send(Risk())]
        assert [result.status for result in results] == ["NotConsumed", "NotConsumed", "Consumed"]
        found = [host.data(entity[instance]).texts for instance in "123"]
        assert found == [["first", "second"], ["first", "second", "stocked"], ["typed a", "changed"]]


async def test_an_initializer_that_returns_data_is_told_to_change_it_in_place():
    entity = Entity("Diary", data=Notes)
    entity.initializer(do=lambda data: Notes(texts=["lost"]))
    async with host_of(entity) as host:
        assert "must change the data in place" in errors(await host.client[entity["1"]].initialize())


async def test_en_9_without_implicit_initialization_only_starts_and_commands_are_served():
    entity = diary([])
    async with host_of(entity) as host:
        handle = host.client[entity["1"]]
        events = Stock(count=1), Unheard(), GetFree(), Finalize(), EntityInfoRequest()
        statuses = [(await handle.send(event, headers=NO_START)).status for event in events]
        assert statuses == ["NotInitialized"] * 4 + ["Consumed"]
        assert (await handle.reset()).status is Status.CONSUMED
        assert (await handle.send(Note(), headers=NO_START)).status is Status.INITIALIZED


async def test_en_10_expected_events_and_infos_follow_the_lifecycle():
    entity, plain = diary([]), shelves(publish_info=False)
    async with host_of(entity, plain) as host:
        handle = host.client[entity["1"]]
        assert (await host.client[plain["1"]].status()).expected_events == ["Initialize"]
        await host.client[plain["1"]].initialize()
        assert (await handle.status()).expected_events == ["Note", "Risk"]
        for _ in range(2):
            await handle.send(Stock(count=1))
        assert (await handle.status()).expected_events == ["Risk", "Stock"]
        await handle.reset()
        infos = sorted((name, json.loads(info)["status"]) for _, name, info in notifications(host))
        assert infos == [(name, status) for name in sorted(INFOS) for status in ("Initialized", "NotInitialized")]


async def test_en_11_an_entity_never_finalizes():
    shelf = shelves()
    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        assert (await handle.finalize()).status is Status.NOT_CONSUMED
        assert (await handle.status()).status == "NotInitialized"
        await handle.initialize()
        assert (await handle.finalize("Immediate")).status is Status.NOT_CONSUMED
        assert (await handle.send(Stock(count=1))).status is Status.CONSUMED


async def test_en_12_a_mutation_is_consumed_unless_its_guard_is_false_or_there_is_none():
    shelf = shelves(on_unhandled="dead-letter")
    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        events = Stock(count=5), Stock(count=0), Hold(count=6), Hold(count=2), Unheard()
        statuses = [(await handle.send(event)).status for event in events]
        assert statuses == ["Consumed", "Consumed", "NotConsumed", "Consumed", "NotConsumed"]
        assert host.data(shelf["1"]) == Shelf(count=5, held=2, free=3)
        assert letters(host) == [("Hold", "NotConsumed"), ("Unheard", "NotConsumed")]


async def test_a_mutation_that_returns_a_changed_copy_fails_and_does_not_lose_the_change_in_silence():
    shelf = shelves()
    shelf.mutation(Note, do=lambda data, event: data.model_copy(update={"label": event.text}))
    shelf.mutation(Unheard, do=lambda data, event: data)
    async with host_of(shelf) as host:
        assert "must change the data in place" in errors(await host.client[shelf["1"]].send(Note(text="new")))
        assert (await host.client[shelf["1"]].send(Unheard())).status is Status.CONSUMED


async def test_b_23_an_entitys_values_are_its_data_and_none_of_its_bookkeeping():
    shelf = shelves(publish=True)
    async with host_of(shelf) as host:
        await host.client[shelf["1"]].send(Stock(count=2))
        values = (await host.client[shelf["1"]].send(ContextValuesRequest())).response
        assert (values["data"]["free"], values["state_data"]) == (2, {})


async def test_a_mutation_that_a_crash_undoes_counts_and_publishes_once():
    shelf, runs = shelves(publish=True), []
    shelf.mutation(Note, do=lambda data, event: runs.append(data.count) or setattr(data, "count", data.count + 1))
    async with host_of(shelf) as host:
        await host.client[shelf["1"]].send(Stock(count=1))
        host.crash_before_commit()
        await host.client[shelf["1"]].post(Note())
        await host.settle()
        assert runs == [1, 1] and host.published(Free) == [Free(count=1), Free(count=2)]


async def test_a_mutation_answers_a_request_with_its_result_or_with_the_projection():
    class TakeAll(Request[int]): ...

    class TakeSome(Request[Free]):
        count: int

    class Elsewhere(Request[Free]):
        count: int

    shelf = shelves()
    shelf.mutation(TakeSome, do=lambda data, event: setattr(data, "held", event.count))
    shelf.mutation(TakeAll, do=lambda data, event: setattr(data, "held", data.count) or data.held)
    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        await handle.send(Stock(count=5))
        assert await handle.request(TakeSome(count=1)) == Free(count=4)
        assert await handle.request(TakeAll()) == 5
        assert (await handle.send(Elsewhere(count=1))).status is Status.NOT_CONSUMED


async def test_en_13_a_projection_is_evaluated_afresh_and_reading_it_is_not_journaled():
    class Worth(BaseModel):
        total: Decimal

    shelf, runs = shelves(publish=True), []

    @shelf.projection(Worth)
    def worth(data):
        runs.append(data.count)
        data.bins.append(Bin())
        return Worth(total=data.count * Decimal("0.10000000000000000001"))

    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        await handle.send(Stock(count=3))
        for _ in range(2):
            assert await handle.projection(Worth) == Worth(total=Decimal("0.30000000000000000003"))
            assert await handle.request(GetFree(), id="same") == await handle.projection(Free) == Free(count=3)
            assert await handle.get_field("count", int) == 3
        with pytest.raises(Refused, match="reading Bin ended NotConsumed: there is nothing of that name"):
            await handle.projection(Bin)
        assert runs == [0, 3, 3] and host.data(shelf["1"]).bins == []
        assert [turn["type"] for turn in turns(host)] == ["Stock", "GetFree"]  # the id's receipt is a change


async def test_a_projection_of_the_wrong_type_fails():
    shelf = shelves()
    shelf.projection(Bin, do=lambda data: 3)
    async with host_of(shelf) as host:
        assert "must return a Bin, not 3" in errors(await host.client[shelf["1"]].initialize())


async def test_en_14_a_projection_is_published_when_its_value_changes_with_its_markers():
    class Low(Event, retain=True, ttl=timedelta(seconds=9)):
        is_low: bool

    shelf, runs = shelves(), []
    shelf.projection(Low, publish=True, do=lambda data: runs.append(data.free) or Low(is_low=data.free < 3))
    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        await handle.initialize()
        await handle.send(Stock(count=1))
        await handle.set_field("label", "unread")
        await host.restart()
        await handle.send(Stock(count=1))
        assert host.published(Low) == []
        await handle.set_field("count", 5)
        await handle.projection(Low)
        assert runs == [0, 1, 2, 5, 5] and host.published(Low) == [Low(is_low=False)]
        [retained] = [record for record in host._log.committed(Topic.RETAINED) if record.key.endswith(b"|Low")]
        assert dict(retained.headers)["ce_ttl"] == b"9"


async def test_en_15_nothing_is_published_by_default_or_for_a_parent_that_is_not_there():
    quiet, orphan = shelves("Quiet"), shelves("Orphan", publish=["parent", "root"])
    plain = shelves("Plain")
    plain.projection(int, publish=True, do=lambda data: data.count)
    async with host_of(quiet, orphan, plain) as host:
        for shelf in quiet, orphan, plain:
            assert (await host.client[shelf["1"]].send(Stock(count=1))).status is Status.CONSUMED
        assert notifications(host, *INFOS) == [("host/Entity/Plain/1", "int", "1")]


async def test_what_new_code_computes_and_publishes_catches_up_at_the_next_change():
    before = Entity("Shelf", data=Shelf)
    before.mutation(Stock, do=lambda data, event: setattr(data, "count", event.count))
    async with host_of(before) as host:
        await host.client[before["1"]].send(Stock(count=4))
        await host.restart(App("kinds", [shelves(publish=True)]))
        await host.client[before["1"]].set_field("label", "new")
        assert host.published(Free) == [Free(count=4)]

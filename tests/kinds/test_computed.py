"""Computed fields and what they depend on (EN-3 to EN-6)."""

import copy

import pytest
from pydantic import BaseModel, ConfigDict

from stateflows_es import Entity, Event, Status
from tests.kinds.support import errors, host_of, notifications


class Sums(BaseModel):
    use_a: bool = True
    a: int = 0
    b: int = 0
    items: list[int] = []
    x: int = 0
    y: int = 0
    z: int = 0

    @property
    def chosen(self):
        return self.a if self.use_a else self.b


class Checked(Sums):
    model_config = ConfigDict(validate_assignment=True)


class Put(Event):
    values: dict[str, int | bool]


class Add(Event):
    item: int


def sums(runs, data=Sums, **formulas):
    entity = Entity("Sums", data=data, readable=["x"])
    entity.mutation(Add, do=lambda data, event: data.items.append(event.item))

    @entity.mutation(Put)
    def put(data, event):
        for name, value in event.values.items():
            setattr(data, name, value)

    for name, formula in formulas.items():
        entity.computed(name, do=lambda data, name=name, formula=formula: runs.append(name) or formula(data))
    return entity


async def test_en_3_a_computed_value_is_stored_and_cannot_be_assigned():
    entity = sums(runs := [], x=lambda data: data.a + 1)
    async with host_of(entity) as host:
        handle = host.client[entity["1"]]
        await handle.initialize()
        await host.restart()
        assert await handle.get_field("x", int) == 1 and runs == ["x"]
        for value in 1, 2:
            assert "x is a computed field" in errors(await handle.send(Put(values={"x": value})))


async def test_en_3_a_computed_field_cannot_be_edited_in_place_or_assign_to_another():
    edited = sums([], items=lambda data: [data.a])
    assigning = Entity("Assigning", data=Sums)
    assigning.computed("x", do=lambda data: setattr(data, "a", 1))
    async with host_of(edited, assigning) as host:
        assert "items is a computed field" in errors(await host.client[edited["1"]].send(Add(item=1)))
        assert "cannot assign to a" in errors(await host.client[assigning["1"]].initialize())


@pytest.mark.parametrize("model", [Sums, Checked])
async def test_en_4_dependencies_are_what_the_latest_evaluation_read_and_no_observers_reads(model):
    entity = sums(runs := [], model, x=lambda data: data.chosen)

    @entity.observer
    async def reads_it_all(ctx, step, proceed):
        ctx.data.model_dump()
        await proceed()
        ctx.data.model_dump()

    async with host_of(entity) as host:
        await host.client[entity["1"]].initialize()
        found = []
        for values in {"b": 5}, {"a": 1}, {"use_a": False}, {"a": 2}, {"b": 6}:
            runs.clear()
            await host.restart()
            assert (await host.client[entity["1"]].send(Put(values=values))).status is Status.CONSUMED
            found.append((len(runs), host.data(entity["1"]).x))
        assert found == [(0, 0), (1, 1), (1, 5), (0, 5), (1, 6)]


async def test_en_4_a_projection_too_depends_on_what_its_latest_evaluation_read():
    entity, runs = sums([]), []
    entity.projection(int, publish=True, do=lambda data: runs.append(data.chosen) or data.chosen)
    async with host_of(entity) as host:
        await host.client[entity["1"]].initialize()
        for values in {"b": 5}, {"a": 1}, {"use_a": False}, {"a": 2}, {"b": 6}:
            await host.restart()
            await host.client[entity["1"]].send(Put(values=values))
        assert (runs, host.published(int)) == ([0, 1, 5, 6], [1, 5, 6])


@pytest.mark.parametrize(
    "formula",
    [
        lambda data: data.model_dump()["b"],
        lambda data: dict(data)["b"],
        lambda data: data.model_copy().b,
        lambda data: copy.deepcopy(data).b,
        lambda data: 0 if data == Sums() else data.b,
    ],
)
async def test_en_4_reading_the_data_whole_depends_on_every_field(formula):
    entity = sums([], x=formula)
    async with host_of(entity) as host:
        await host.client[entity["1"]].send(Put(values={"b": 4}))
        assert host.data(entity["1"]).x == 4


@pytest.mark.parametrize("whole", [lambda data: data, lambda data: data.model_copy(deep=True)])
async def test_a_published_projection_may_be_the_data_itself(whole):
    entity = sums([], x=lambda data: data.a)
    entity.projection(Sums, publish=True, do=whole)
    async with host_of(entity) as host:
        assert (await host.client[entity["1"]].send(Put(values={"a": 4}))).status is Status.CONSUMED
        assert await host.client[entity["1"]].projection(Sums) == Sums(a=4, x=4)
        await host.client[entity["1"]].send(Put(values={"b": 1}))
        published = [Sums.model_validate_json(data) for _, name, data in notifications(host) if name == "Sums"]
        assert published == [Sums(a=4, x=4), Sums(a=4, b=1, x=4)]


async def test_a_published_projection_that_holds_the_data_follows_every_field():
    class Changed(Event):
        now: Sums

    entity = sums([])
    entity.projection(Changed, publish=True, do=lambda data: Changed(now=data))
    async with host_of(entity) as host:
        await host.client[entity["1"]].send(Add(item=1))
        assert host.published(Changed) == [Changed(now=Sums(items=[1]))]


async def test_en_5_fields_change_by_value_and_edits_in_place_count():
    entity = sums(runs := [], x=lambda data: data.a + sum(data.items))
    async with host_of(entity) as host:
        await host.client[entity["1"]].send(Put(values={"a": 0}))
        assert runs == ["x"]
        await host.client[entity["1"]].send(Add(item=3))
        assert runs == ["x", "x"] and host.data(entity["1"]).x == 3


async def test_en_6_recalculation_goes_in_rounds_in_declaration_order():
    entity = sums(runs := [], z=lambda data: data.y + data.a, y=lambda data: data.x * 2, x=lambda data: data.a + 1)
    async with host_of(entity) as host:
        await host.client[entity["1"]].initialize()
        assert host.data(entity["1"]) == Sums(x=1, y=2, z=2)
        runs.clear()
        await host.client[entity["1"]].send(Put(values={"a": 1}))
        assert runs == ["z", "x", "y", "z"] and host.data(entity["1"]) == Sums(a=1, x=2, y=4, z=5)


async def test_en_6_one_round_more_than_there_are_computed_fields_is_the_limit():
    entity = sums([], x=lambda data: min(data.x + 1, data.a))
    async with host_of(entity) as host:
        handle = host.client[entity["1"]]
        assert (await handle.send(Put(values={"a": 1}))).status is Status.CONSUMED
        assert "still changing after 2 rounds: x" in errors(await handle.send(Put(values={"a": 3})))
        assert host.data(entity["1"]) == Sums(a=1, x=1)


async def test_an_entity_with_nothing_to_keep_up_to_date_is_not_tracked():
    entity, classes = sums([]), []
    entity.initializer(do=lambda data: classes.append(type(data)))
    entity.projection(int, do=lambda data: classes.append(type(data)) or data.a)
    async with host_of(entity) as host:
        for number in 1, 2:
            await host.client[entity["1"]].send(Put(values={"a": number}))
    assert classes == [Sums, Sums]

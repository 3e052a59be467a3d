"""Outside reads and writes of an entity's fields (EN-1, EN-16 to EN-18)."""

from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, field_validator, model_validator

from stateflows_es import App, Entity, FieldState, Refused, Status
from stateflows_es.model.errors import UsageError
from tests.hosted.support import Note, letters
from tests.kinds.support import Bin, Free, Shelf, Stock, errors, host_of, shelves


async def test_en_1_access_is_off_by_default_and_binds_only_outside_messages():
    shelf = shelves(readable=["count"], writable=["label"])
    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        for name in "secret", "label":
            with pytest.raises(Refused, match=f"Rejected: the field {name} is not listed in readable="):
                await handle.get_field(name, str)
        for name in "secret", "count":
            assert errors(await handle.set_field(name, 1)) == f"the field {name} is not listed in writable="
        assert (await handle.status()).status == "NotInitialized"
        await handle.send(Stock(count=2))
        assert (await handle.set_field("count", 1)).status is Status.REJECTED
        assert await handle.get_field("count", int) == 2


async def test_en_16_a_write_is_followed_by_recalculation_and_reads_are_typed():
    shelf = shelves(publish=True)
    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        assert (await handle.set_field("count", 4)).status is Status.CONSUMED
        assert host.published(Free) == [Free(count=4)]
        await handle.set_field("bins", [Bin(name="a")])
        assert await handle.get_field("bins", list[Bin]) == [Bin(name="a")]
        assert await handle.get_field("label", str | None) is None
        with pytest.raises(UsageError, match="reading bins gave a value that is no int"):
            await handle.get_field("bins", int)
        await host.post_raw(handle.key, '{"type":"FieldState","data":{"name":"price","value":0.10000000000000000001}}')
        assert await handle.get_field("price", Decimal) == Decimal("0.10000000000000000001")


class Early(BaseModel, strict=True, alias_generator=str.upper):
    late: "Late | None" = None
    prices: dict[int, Decimal] = {}
    tags: set[str] = set()


class Late(BaseModel):
    due: date


async def test_en_16_fields_of_any_type_come_back_as_they_were_written():
    values = {"late": Late(due=date(2030, 1, 2)), "prices": {1: Decimal("1.10")}, "tags": {"a", "b"}}
    entity = Entity("Early", data=Early, readable=list(values), writable=list(values))
    async with host_of(entity) as host:
        handle = host.client[entity["1"]]
        for name, value in values.items():
            assert (await handle.set_field(name, value)).status is Status.CONSUMED
            assert await handle.get_field(name, Early.model_fields[name].annotation) == value


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("cuont", 1, "Shelf has no field 'cuont'"),
        ("count", "many", "the value for count is of the wrong type"),
        ("count", 1.5, "the value for count is of the wrong type"),
        ("bins", {"a": 1}, "the value for bins is of the wrong type"),
    ],
)
async def test_en_16_an_unknown_name_or_a_wrong_type_fails(name, value, cause):
    shelf = shelves()
    async with host_of(shelf) as host:
        assert cause in errors(await host.client[shelf["1"]].set_field(name, value))
        assert letters(host) == [("FieldState", "Failed")]


@pytest.mark.parametrize(
    ("name", "value", "member"),
    [
        ("count", -1, "count"),
        ("count", None, "count"),
        ("bins", [{}, {"name": "long"}], "bins.1.name"),
        ("label", "x", "label"),
    ],
)
async def test_en_17_a_write_is_validated_before_anything_starts(name, value, member):
    shelf, started = shelves(), []
    shelf.initializer(do=started.append)
    app = App("kinds", [shelf])
    app.validator(FieldState)(lambda write: {write.name: "is taken"} if write.value == "x" else None)
    async with host_of(app) as host:
        handle = host.client[shelf["1"]]
        result = await handle.set_field(name, value)
        assert (result.status, result.errors[-1].members) == (Status.INVALID, (member,))
        assert started == [] and (await handle.status()).status == "NotInitialized"
        assert (await handle.set_field("label", None)).status is Status.CONSUMED


async def test_en_17_the_models_own_validators_judge_a_write():
    class Strict(Shelf):
        @field_validator("label")
        @classmethod
        def has_no_space(cls, label):
            assert " " not in (label or ""), "no spaces"
            return label

        @model_validator(mode="after")
        def covers_what_is_held(self):
            assert self.count >= self.held, "too few"
            return self

    shelf = Entity("Strict", data=Strict, extends=shelves())
    shelf.mutation(Note, do=lambda data, event: setattr(data, "held", data.count))
    shelf.observer(lambda ctx, step, proceed: proceed())
    async with host_of(shelf) as host:
        handle = host.client[shelf["1"]]
        await handle.set_field("count", 2)
        await handle.send(Note())
        for name, value, cause in ("label", "a b", "no spaces"), ("count", 1, "too few"):
            result = await handle.set_field(name, value)
            assert (result.status, result.errors[-1].members) == (Status.INVALID, (name,)) and cause in errors(result)
        assert host.data(shelf["1"]) == Strict(count=2, held=2)


async def test_en_18_the_entitys_own_assignments_are_not_validated_but_what_is_stored_must_load():
    shelf = shelves()

    @shelf.mutation(Note)
    def dip(data, event):
        data.label, data.count = "x", -1
        data.count = 1

    app = App("kinds", [shelf])
    app.validator(FieldState)(lambda write: "never")
    async with host_of(app) as host:
        handle = host.client[shelf["1"]]
        assert (await handle.send(Note())).status is Status.CONSUMED
        assert "data no longer fits its type: count" in errors(await handle.send(Stock(count=-2)))
        assert host.data(shelf["1"]) == Shelf(label="x", count=1, free=1)

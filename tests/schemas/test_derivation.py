"""From a model to its Avro schema, and from data in that schema back to the model."""

from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, NamedTuple
from uuid import UUID

import pytest
from pydantic import AliasPath, BaseModel, Field, InstanceOf, RootModel, create_model
from typing_extensions import TypeAliasType

from stateflows_es import Event
from stateflows_es.contracts.derivation import Inexpressible, avro_schema
from stateflows_es.model.values import codec_of
from stateflows_es.wire.avro_json import avro_to_json
from stateflows_es.wire.avro_types import EventSchema
from tests.schemas.support import body, schema_of
from tests.schemas.till import SALE_AVRO, SALE_JSON, Charge, Sale


class Size(Enum):
    SMALL = "S"
    LARGE = "X-L"


class Point(NamedTuple):
    x: int
    y: int


class Thread(Event):
    answers: "list[Thread] | None" = None


class Folder(BaseModel):
    entries: "Entries"


class Entries(RootModel[list[Folder]]): ...


Nest = TypeAliasType("Nest", "list[Nest] | int")


def model_of(**fields):
    return create_model("Sample", __base__=Event, **fields)


def through_avro(model, datum):
    schema = avro_schema("Sample", model)
    return codec_of(model).from_wire(avro_to_json(body(schema, datum), EventSchema(schema).root, None, 1 << 20))


def test_an_event_with_every_kind_of_field_is_the_same_in_avro_as_in_json():
    sale = through_avro(Sale, SALE_AVRO)
    assert sale == Sale.model_validate_json(SALE_JSON)
    assert (str(sale.total), sale.returns_by) == (SALE_AVRO["total_due"], date(2031, 1, 1))


def test_fingerprints_stay_as_they_are_since_senders_have_them():
    assert [EventSchema(schema_of(event)).fingerprint for event in (Charge, Sale)] == [
        "5126a6c160c3c160",
        "ffe10049f357b293",
    ]


@pytest.mark.parametrize(
    ("field", "avro"),
    [
        (Decimal, {"type": "string"}),
        ((Decimal, Field(max_digits=9, decimal_places=2)), {"type": "string"}),
        (str | UUID | Decimal, {"type": "string"}),
        (int | datetime, {"type": ["long", "string"]}),
        (Size, {"type": "string"}),
        (Literal[1, "a b", None], {"type": ["null", "long", "string"]}),
        (Point, {"type": {"type": "array", "items": "long"}}),
        (set[float], {"type": {"type": "array", "items": "double"}}),
        (int | None, {"type": ["null", "long"]}),
        ((int | None, None), {"type": ["null", "long"], "default": None}),
        ((int | None, 5), {"type": ["long", "null"], "default": 5}),
        ((Decimal, Decimal("0.10")), {"type": "string", "default": "0.10"}),
        ((list[int], Field(default_factory=list)), {"type": {"type": "array", "items": "long"}, "default": []}),
        ((int, Field(default_factory=int)), {"type": ["null", "long"], "default": None, "nullIsAbsent": True}),
        ((int | None, Field(default_factory=int)), {"type": ["null", "long"]}),
        ((bool, Field(description="Why")), {"type": "boolean", "doc": "Why"}),
    ],
)
def test_a_fields_schema(field, avro):
    assert avro_schema("Sample", model_of(v=field))["fields"] == [{"name": "v"} | avro]


@pytest.mark.parametrize(
    ("name", "avro"), [("Create Fine", "Create_Fine"), ("3D", "_3D"), ("string", "string_2"), ("Zoë", "Zou00EB")]
)
def test_a_name_that_avro_does_not_allow(name, avro):
    schema = avro_schema(name, Charge)
    assert (schema["name"], EventSchema(schema).event) == (avro, name)


def test_aliases_that_avro_would_spell_alike_stay_apart():
    model = model_of(a=(int, Field(alias="a-b")), b=(int, Field(alias="a b")), a_b=int)
    names = [field["name"] for field in avro_schema("Sample", model)["fields"]]
    assert names[2] == "a_b"
    assert dict(through_avro(model, dict(zip(names, (1, 2, 3), strict=True)))) == {"a": 1, "b": 2, "a_b": 3}


def test_models_may_hold_themselves():
    assert through_avro(Thread, {"answers": [{"answers": [{}]}]}) == Thread(answers=[Thread(answers=[Thread()])])
    found = through_avro(model_of(v=Entries), {"v": [{"entries": [{"entries": []}]}]})
    assert found.model_dump() == {"v": [{"entries": [{"entries": []}]}]}


def test_a_number_of_any_type_keeps_its_digits_as_text():
    schema = avro_schema("Sample", model_of(v=dict[str, Any]))
    data = body(schema, {"v": {"a": {"json": "0.10000000000000000001"}}})
    assert avro_to_json(data, EventSchema(schema).root, None, 100) == b'{"v":{"a":0.10000000000000000001}}'


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (list[int] | list[str], "Sample.v cannot be expressed in Avro: a union may have one array, and this has 2"),
        (Nest, "Sample.v[] cannot be expressed in Avro: Nest contains itself"),
        (list[InstanceOf[Exception]], "Sample.v[] cannot be expressed in Avro: pydantic has no schema"),
        ((int, Field(0, validation_alias=AliasPath("a", 0))), "Sample.v cannot be expressed in Avro: its alias is a"),
    ],
)
def test_what_avro_cannot_express_is_named(field, cause):
    with pytest.raises(Inexpressible) as refusal:
        avro_schema("Sample", model_of(v=field))
    assert cause in str(refusal.value)

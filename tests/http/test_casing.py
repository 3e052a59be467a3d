import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from stateflows_es.contracts.json_schemas import for_export
from stateflows_es.http.casing import camel, casing_of, recase


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *(("Pay", "pay"), ("Create Fine", "createFine"), ("ship_by", "shipBy"), ("HTTPCall", "httpCall")),
        *(
            ("SKU", "sku"),
            ("order.placed", "orderPlaced"),
            ("line_2", "line2"),
            ("Überweisung", "überweisung"),
            ("+", "+"),
        ),
    ],
)
def test_names(name, expected):
    assert camel(name) == expected


@dataclass
class Point:
    x_mm: int


class Cat(BaseModel):
    pet_kind: Literal["cat"]
    extra_info: Point


class Dog(BaseModel):
    pet_kind: Literal["dog"]
    extra_info: dict[str, int]


class Tree(BaseModel):
    sub_trees: list["Tree"] = []
    by_name: dict[str, Point] = {}
    a_pair: tuple[int, Point] | None = None
    own_pet: Annotated[Cat | Dog, Field(discriminator="pet_kind")] | None = None
    any_value: Any = None
    first_point: Point = Point(1)
    a_b: int = 0
    aB: int = 0
    odd: int = Field(0, alias="X-Odd")


WIRE = {
    "sub_trees": [{"own_pet": {"pet_kind": "dog", "extra_info": {"x_mm": 1}}}],
    "by_name": {"top_left": {"x_mm": 2}},
    "a_pair": [1, {"x_mm": 3}],
    "own_pet": {"pet_kind": "cat", "extra_info": {"x_mm": 4}},
    "any_value": {"x_mm": 5},
    "a_b": 6,
    "aB": 7,
    "X-Odd": 8,
}
HTTP = {
    "subTrees": [{"ownPet": {"petKind": "dog", "extraInfo": {"x_mm": 1}}}],
    "byName": {"top_left": {"xMm": 2}},
    "aPair": [1, {"xMm": 3}],
    "ownPet": {"petKind": "cat", "extraInfo": {"xMm": 4}},
    "anyValue": {"x_mm": 5},
    "a_b": 6,
    "aB": 7,
    "X-Odd": 8,
}


def test_only_the_keys_of_models_change_and_the_schema_follows():
    assert json.loads(casing_of(Tree, "serialization")(json.dumps(WIRE).encode())) == HTTP
    for given in HTTP, WIRE:
        assert json.loads(casing_of(Tree, "validation")(json.dumps(given, indent=1).encode())) == WIRE
    recase(schema := for_export(Tree, "serialization"))
    whole = TypeAdapter(Tree).dump_json(Tree.model_validate(WIRE), by_alias=True)
    jsonschema.validate(json.loads(casing_of(Tree, "serialization")(whole)), schema)
    assert schema["$defs"]["Tree"]["properties"]["firstPoint"]["default"] == {"xMm": 1}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(whole), schema)


def test_the_deepest_event_is_converted():
    deep = b'{"subTrees":[' * 99 + b"]}" * 99
    assert casing_of(Tree, "validation")(deep) == deep.replace(b"subTrees", b"sub_trees")


class Left(BaseModel):
    left_side: int


class Right(BaseModel):
    right_side: int = 0


@pytest.mark.parametrize(
    ("annotation", "form"),
    [
        (list[Left] | list[Right], b'[{"%b":5}]'),
        (dict[str, Left] | dict[str, Right], b'{"a_b":{"%b":5}}'),
        (tuple[int, Left] | list[int | Right], b'[1,{"%b":5}]'),
    ],
)
def test_each_member_of_a_union_of_containers_is_found(annotation, form):
    assert casing_of(annotation, "validation")(form % b"rightSide") == form % b"right_side"
    assert casing_of(annotation, "serialization")(form % b"right_side") == form % b"rightSide"

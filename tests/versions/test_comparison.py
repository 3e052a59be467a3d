"""Whether one type can read all that another allowed."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import AliasChoices, AnyUrl, AwareDatetime, BaseModel, ConfigDict, Field, Json, JsonValue, create_model

from stateflows_es.versions.comparison import schema_changes
from stateflows_es.versions.json_schemas import schema_of


def model(config=None, /, **fields):
    return create_model("Model", __config__=config, **fields)


def changes(old, new, stored=False):
    return schema_changes(schema_of(old, stored=stored), schema_of(new, stored=stored), "it", stored=stored)


class Tree(BaseModel):
    value: int
    children: list["Tree"] = []


class WideTree(BaseModel):
    value: float
    children: list["WideTree"] = []


Card = model(kind=Literal["card"], number=str)
Cash = model(kind=Literal["cash"])
NumberedCard = model(kind=Literal["card"], number=int)
Red, RedOrBlue = Enum("Colour", {"RED": "red"}), Enum("Colour", {"RED": "red", "BLUE": "blue"})

ODD = [
    *(bool, bytes, UUID, timedelta, JsonValue, AnyUrl, dict, list, tuple[()], tuple[int, ...], type[int]),
    *(Literal[1, "a", None, True], dict[int, Tree], dict[UUID, Decimal | None], frozenset[Red], Json[list[int]]),
    dict[Annotated[str, Field(pattern="^a")], int],
    Annotated[Decimal | None, Field(gt=0, max_digits=5)],
    Annotated[float, Field(multiple_of=0.5, le=float("inf"))],
    model(ConfigDict(extra="allow"), a=int),
    model(ConfigDict(extra="forbid"), a=(int, Field(validation_alias=AliasChoices("b", "c")))),
]
WIDENINGS = [
    (int, float, "it was number and is now integer"),
    (int, Decimal, "it was number and is now integer"),
    (float, Decimal, "it was decimal and is now number"),
    (int, int | None, "it can no longer be null"),
    (int, int | str, "it was string and is now integer"),
    (date, str, 'it has a new limit: format is "date"'),
    (str, Any, "it was anything and is now string"),
    (Red, RedOrBlue, 'it can no longer be "blue"'),
    (Literal["a", "b"], str, 'it can now only be "a", "b"'),
    (Annotated[int, Field(gt=0)], Annotated[int, Field(ge=0)], "it has a new limit: exclusiveMinimum is 0"),
    (Annotated[str, Field(max_length=3)], str, "it has a new limit: maxLength is 3"),
    (Annotated[Decimal, Field(decimal_places=2)], Decimal, "it has a new limit: decimal-places is 2"),
    (list[int], list[float], "it[] was number and is now integer"),
    (set[int], list[int], "it has a new limit: uniqueItems is true"),
    (tuple[int, int], tuple[int, float], "it[1] was number and is now integer"),
    (dict[str, int], dict[str, float], "it[] was number and is now integer"),
    (dict[Red, int], dict[RedOrBlue, int], 'a key of it can no longer be "blue"'),
    (dict[int, int], dict[str, int], 'a key of it has a new limit: format is "int"'),
    (AwareDatetime, datetime, 'it has a new limit: tz-constraint is "aware"'),
    (Annotated[timedelta, Field(gt=timedelta(0))], timedelta, 'it has a new limit: gt is "0:00:00"'),
    (Annotated[Decimal, Field(multiple_of=5)], Decimal, "it has a new limit: multipleOf is 5.0"),
    (Tree, WideTree, "it.value was number and is now integer"),
    (Card, Card | Cash, 'it.kind can no longer be "cash"'),
    (model(a=int), model(a=(int, 0)), "it.a is now required"),
    (model(a=model(b=int)), model(a=model(b=int | None)), "it.a.b can no longer be null"),
]


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("narrow", "wide", "change"), WIDENINGS)
def test_a_type_may_widen_and_not_narrow(narrow, wide, change, stored):
    assert changes(narrow, wide, stored) == []
    assert changes(wide, narrow, stored)[0] == change


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("kind", [*(kind for pair in WIDENINGS for kind in pair[:2]), *ODD])
def test_a_field_that_stays_as_it_is_never_counts_against_its_model(kind, stored):
    assert changes(model(kept=kind), model(kept=kind, added=(int, 0)), stored) == []


def test_a_new_field_needs_a_default():
    assert changes(model(a=int), model(a=int, b=(int, 0)), stored=True) == []
    assert changes(model(a=int), model(a=int, b=int)) == ["it.b is new and has no default"]


def test_a_removed_field_matters_where_it_would_be_lost_or_refused():
    old = model(a=int, b=int)
    assert changes(old, model(a=int)) == changes(old, model(ConfigDict(extra="allow"), a=int), stored=True) == []
    assert changes(old, model(a=int), stored=True) == ["it.b is gone, and its stored values would be lost"]
    assert changes(old, model(ConfigDict(extra="forbid"), a=int)) == ["it.b is gone, and other fields are forbidden"]


def test_a_renamed_field_must_not_silently_get_its_default():
    assert changes(model(euros=int), model(cents=(int, 0))) == [
        "it.euros is gone and cents is new, so a renamed field would get its default"
    ]


def test_aliases_count_on_the_wire_and_names_in_the_store():
    old, renamed = model(a=int), model(b=(int, Field(alias="a")))
    aliased = model(a=(int, Field(alias="A")))
    assert changes(old, renamed) == changes(old, aliased, stored=True) == []
    assert changes(old, aliased) == ["it.A is new and has no default"]
    assert changes(old, renamed, stored=True)[0] == "it.a is gone, and its stored values would be lost"
    assert changes(old, model(b=(int, Field(validation_alias=AliasChoices("b", "a"))))) == []
    assert changes(old, model(ConfigDict(populate_by_name=True), a=(int, Field(alias="A")))) == []


def test_a_tagged_member_is_compared_with_its_namesake():
    def tagged(union):
        return Annotated[union, Field(discriminator="kind")]

    assert changes(tagged(Card | Cash), tagged(Cash | NumberedCard)) == ["it.number was string and is now integer"]


def test_remarks_and_defaults_are_no_part_of_a_schema():
    plain = model(title=(datetime, datetime(2020, 1, 1)))
    remarked = model(title=(datetime, Field(datetime(2021, 1, 1), description="when")))
    assert schema_of(plain, stored=True) == schema_of(remarked, stored=True)
    assert list(schema_of(plain, stored=True)["properties"]) == ["title"]

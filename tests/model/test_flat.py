"""A flat model is written without pydantic, and so must be written just as pydantic would."""

from enum import IntEnum
from functools import cached_property
from typing import Annotated

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    computed_field,
    create_model,
    field_serializer,
    model_serializer,
    model_validator,
)

from stateflows_es.model.errors import Unstorable
from stateflows_es.model.flat import flat_writer
from stateflows_es.model.values import codec_of


class Flat(BaseModel):
    number: int = 0
    text: str = ""
    flag: bool = False

    @cached_property
    def twice(self):
        return 2 * self.number


class Child(Flat):
    more: int = 1


class Level(IntEnum):
    LOW = 1


def writer_of(model):
    return flat_writer(model.__pydantic_core_schema__)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.integers(), st.text(), st.booleans())
@example(-(10**400), "".join(map(chr, range(0x250))) + "\u2028\U0001f600", True)
def test_the_bytes_are_pydantics(number, text, flag):
    value = Flat(number=number, text=text, flag=flag)
    assert writer_of(Flat)(value) == value.model_dump_json().encode()
    assert codec_of(Flat).load(codec_of(Flat).store(value, "data")) == value


@pytest.mark.parametrize(
    ("field", "value"),
    [("number", "1"), ("number", 1.5), ("number", None), ("text", 1), ("text", b"x"), ("text", "\ud800"), ("flag", 2)],
)
def test_a_value_that_would_not_come_back_is_still_refused(field, value):
    flat = Flat()
    setattr(flat, field, value)
    for write in codec_of(Flat).store, codec_of(Flat).to_wire:
        with pytest.raises(Unstorable):
            write(flat, "data")


def test_whatever_is_unusual_about_a_value_is_left_to_pydantic():
    cached, lacking = Flat(), Flat()
    assert cached.twice == 0
    del lacking.text
    odd = [Flat.model_construct(number=number) for number in (True, Level.LOW, 10**4200, 10**5000)]
    assert [writer_of(Flat)(value) for value in (cached, lacking, Child(), {}, *odd)] == [None] * 8


def test_so_is_a_model_with_any_rule():
    class Checked(Flat):
        @model_validator(mode="after")
        def check(self):
            return self

    class Before(Flat):
        @model_validator(mode="before")
        @classmethod
        def check(cls, given):
            return given

    class Computed(Flat):
        @computed_field
        def sum(self) -> int:
            return 1

    class Shown(Flat):
        @field_serializer("number")
        def show(self, number):
            return number

    class Whole(Flat):
        @model_serializer
        def show(self):
            return {}

    class Begun(Flat):
        def model_post_init(self, context): ...

    class Made(Flat):
        def __init__(self, **given):
            super().__init__(**given)

    fields = [
        Annotated[int, Field(gt=0)],
        Annotated[int, Field(ge=0)],
        Annotated[str, Field(max_length=0)],
        Annotated[int, Field(alias="other")],
        Annotated[int, Field(exclude=True)],
        Annotated[int, AfterValidator(abs)],
        Annotated[int, PlainSerializer(str)],
        float,
        int | None,
        list[int],
    ]
    configs = [ConfigDict(str_to_lower=True), ConfigDict(extra="allow"), ConfigDict(alias_generator=str.upper)]
    models = [Checked, Before, Computed, Shown, Whole, Begun, Made]
    models += [create_model("Field", value=(field, ...)) for field in fields]
    models += [create_model("Config", __config__=config, value=(str, ...)) for config in configs]
    assert [model for model in models if writer_of(model)] == []

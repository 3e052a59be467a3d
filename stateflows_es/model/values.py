"""Users' values to and from JSON, with nothing lost on the way."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec
from pydantic import BaseModel, PydanticSchemaGenerationError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, from_json

from stateflows_es.model.errors import Unstorable, UsageError
from stateflows_es.model.events import RAISED_WITHIN, Event
from stateflows_es.model.flat import flat_writer
from stateflows_es.model.outcome import Problem, problem

T = TypeVar("T")

MAX_PROBLEMS = 20
_FRACTION = re.compile(rb"(?:^|[:,\[])\s*+-?\d++[.eE]")


class Codec(Generic[T]):
    """The stored form names fields as Python does; the wire form uses their aliases."""

    def __init__(self, annotation: type[T]) -> None:
        adapter = TypeAdapter(annotation)
        adapter.rebuild()
        self._validator = adapter.validator
        self._serializer = adapter.serializer
        self._has_decimals = _mentions_decimal(adapter.core_schema)
        self._is_plain_model = _is_plain_model(annotation)
        self._write_flat = flat_writer(adapter.core_schema) if self._is_plain_model else None
        self.reader: Callable[[bytes], T] = self.from_wire if self._has_decimals else self._validator.validate_json
        """`from_wire`, with no call in between if it needs none."""

    def load(self, stored: bytes) -> T:
        value: T
        if self._write_flat:
            value = self._validator.validate_json(stored)
        else:
            value = self._validator.validate_json(stored, by_alias=False, by_name=True)
        return value

    def store(self, value: T, what: str) -> bytes:
        """Raises `Unstorable` unless `load` gives the value back."""
        return (self._write_flat and self._write_flat(value)) or self.store_with_copy(value, what)[0]

    def store_with_copy(self, value: T, what: str) -> tuple[bytes, T]:
        try:
            stored = self._serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
            loaded: T = self._validator.validate_json(stored, by_alias=False, by_name=True)
        except PydanticSerializationError as error:
            raise Unstorable(f"{what} cannot be written as JSON: {error}") from None
        except ValidationError as error:
            raise Unstorable(f"{what} no longer fits its type: {problems_of(error)[0]}") from None
        if not (self._is_plain_model and _has_same_fields(loaded, value)) and loaded != value:
            raise Unstorable(_describe_loss(what, value, loaded))
        return stored, loaded

    def from_wire(self, data: bytes) -> T:
        """A `Decimal` at any depth gets every digit of its JSON number."""
        value: T
        if not (self._has_decimals and _FRACTION.search(data)):
            value = self._validator.validate_json(data)
            return value
        # pydantic reads JSON numbers through a float. So it judges all else first, strict fields included,
        # and then the numbers as they were written.
        try:
            self._validator.validate_json(data)
        except ValidationError as error:
            if not _may_be_due_to_rounding(error):
                raise
        value = self._validator.validate_python(json.loads(data, parse_float=_read_fraction), strict=False)
        return value

    def to_wire(self, value: T, what: str) -> bytes:
        if self._write_flat and (data := self._write_flat(value)):
            return data
        self.store_with_copy(value, what)
        return self.write(value, what)

    def write(self, value: T, what: str) -> bytes:
        """The wire form of a value that is known to be storable."""
        data = self._serializer.to_json(value, by_alias=True, warnings=False)
        if b"Infinity" in data:  # A model may be configured to write it bare, which other programs cannot read.
            try:
                from_json(data, allow_inf_nan=False)
            except ValueError:
                raise Unstorable(f"{what} holds an infinite number, which JSON cannot express") from None
        return data


@cache
def codec_of(annotation: Any) -> Codec[Any]:
    return Codec(annotation)


def event_to_wire(event: Event, caller: str) -> tuple[str, bytes]:
    """Its name and its data."""
    if not isinstance(event, Event):
        raise UsageError(f"{caller} takes an instance of an Event class, not {event!r}")
    name = event.__markers__.name
    if type(event) in RAISED_WITHIN:
        raise UsageError(f"{name} is raised by the engine and cannot be sent")
    return name, codec_of(type(event)).to_wire(event, name)


def type_name(kind: type) -> str:
    """The name that a token or a projection travels under."""
    return kind.__markers__.name if issubclass(kind, Event) else kind.__name__


def subclasses_of(base: type[Any]) -> Iterator[type[Any]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from subclasses_of(subclass)


def value_to_wire(value: object) -> tuple[str, bytes]:
    """The name of its type, and its data."""
    kind: Any = type(value)
    name = type_name(kind)
    try:
        codec = codec_of(kind)
    except PydanticSchemaGenerationError:
        raise Unstorable(f"a {name} cannot be written as JSON; use plain values or a model") from None
    return name, codec.to_wire(value, name)


def problems_of(error: ValidationError) -> list[Problem]:
    # One event can have hundreds of thousands, which `errors()` would all turn into objects.
    listed = error.json(include_url=False, include_context=False, include_input=False)
    details = [json.loads(bytes(each)) for each in msgspec.json.decode(listed, type=list[msgspec.Raw])[:MAX_PROBLEMS]]
    if details and details[0]["type"] == "json_invalid" and "recursion limit" in details[0]["msg"]:
        return [problem("the JSON passes the recursion limit: it is nested more than 200 levels deep")]
    return [
        problem(detail["msg"], *([".".join(map(str, detail["loc"]))] if detail["loc"] else [])) for detail in details
    ]


def _is_plain_model(annotation: Any) -> bool:
    """Whether its equality is that of its fields, which is several times faster to check than by `==`."""
    if getattr(annotation, "__eq__", None) is not BaseModel.__eq__ or annotation.__private_attributes__:
        return False
    return bool(annotation.model_config.get("extra") != "allow")


def _has_same_fields(loaded: object, value: object) -> bool:
    return type(loaded) is type(value) and loaded.__dict__ == value.__dict__


class _WrittenFloat(float):
    """A float to every field but a `Decimal`, which pydantic builds from a float's text."""

    digits: str

    def __str__(self) -> str:
        return self.digits


def _read_fraction(text: str) -> float | Decimal:
    number = _WrittenFloat(text)
    if repr(number) == text:
        return float(number)
    with suppress(InvalidOperation):
        # Rounded to a whole number, it would pass for the `int` of `int | Decimal`.
        if number.is_integer() and Decimal(text) != Decimal(repr(number)):
            return Decimal(text)
    number.digits = text
    return number


def _may_be_due_to_rounding(error: ValidationError) -> bool:
    return all(isinstance(detail["input"], float) and not detail["type"].endswith("_type") for detail in error.errors())


def _mentions_decimal(schema: object) -> bool:
    if isinstance(schema, Mapping):
        return schema.get("type") == "decimal" or any(map(_mentions_decimal, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_mentions_decimal, schema))


def _describe_loss(path: str, value: object, loaded: object) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f"{path} is {value}, which JSON cannot express"
    if type(value) is not type(loaded):
        return (
            f"{path} is a {type(value).__name__}, but would come back from JSON as a {type(loaded).__name__}; "
            "declare its exact type, or a union that has it"
        )
    before, after = _parts(value), _parts(loaded)
    for step, part in before.items():
        if step in after and part != after[step]:
            return _describe_loss(path + step, part, after[step])
        if step not in after and isinstance(value, Mapping):
            return f"the key of {path}{step} would not come back from JSON; declare the type of the keys"
    return f"{path} would come back from JSON with another value; is it private, excluded or secret?"


def _parts(value: object) -> dict[str, object]:
    if isinstance(value, BaseModel):
        return {f".{name}": part for name, part in (dict(value) | (value.__pydantic_private__ or {})).items()}
    if dataclasses.is_dataclass(value):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {f"[{key!r}]": part for key, part in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{index}]": part for index, part in enumerate(value)}
    return {}

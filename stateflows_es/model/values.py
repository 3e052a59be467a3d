"""Users' values to and from JSON, with nothing lost on the way."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from stateflows_es.model.errors import Unstorable
from stateflows_es.model.outcome import Problem, problem

T = TypeVar("T")

MAX_PROBLEMS = 20
_FRACTION = re.compile(rb"[:,\[]\s*-?\d+[.eE]")


class Codec(Generic[T]):
    """The stored form names fields as Python does; the wire form uses their aliases."""

    def __init__(self, annotation: type[T]) -> None:
        adapter = TypeAdapter(annotation)
        adapter.rebuild()
        self._validator = adapter.validator
        self._serializer = adapter.serializer
        self._has_decimals = _mentions_decimal(adapter.core_schema)

    def load(self, stored: bytes) -> T:
        value: T = self._validator.validate_json(stored, by_alias=False, by_name=True)
        return value

    def store(self, value: T, what: str) -> bytes:
        """Raises `Unstorable` unless `load` gives the value back."""
        try:
            stored = self._serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
            loaded = self.load(stored)
        except PydanticSerializationError as error:
            raise Unstorable(f"{what} cannot be written as JSON: {error}") from None
        except ValidationError as error:
            raise Unstorable(f"{what} no longer fits its type: {problems_of(error)[0]}") from None
        if loaded != value:
            raise Unstorable(_describe_loss(what, value, loaded))
        return stored

    def from_wire(self, data: bytes) -> T:
        value: T = self._validator.validate_json(data)
        if self._has_decimals and _FRACTION.search(data):
            # pydantic reads JSON numbers through a float. It has judged the payload; now take the digits.
            value = self._validator.validate_python(json.loads(data, parse_float=Decimal), strict=False)
        return value

    def to_wire(self, value: T, what: str) -> bytes:
        self.store(value, what)
        return self._serializer.to_json(value, by_alias=True, warnings=False)


@cache
def codec_of(annotation: Any) -> Codec[Any]:
    return Codec(annotation)


def problems_of(error: ValidationError) -> list[Problem]:
    details = error.errors(include_url=False, include_context=False, include_input=False)[:MAX_PROBLEMS]
    return [
        problem(detail["msg"], *([".".join(map(str, detail["loc"]))] if detail["loc"] else [])) for detail in details
    ]


def _mentions_decimal(schema: object) -> bool:
    if isinstance(schema, Mapping):
        return schema.get("type") == "decimal" or any(map(_mentions_decimal, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_mentions_decimal, schema))


def _describe_loss(path: str, value: object, loaded: object) -> str:
    if type(value) is not type(loaded):
        return (
            f"{path} is a {type(value).__name__}, but would come back from JSON as a {type(loaded).__name__}; "
            "declare its exact type, or a union that has it"
        )
    before, after = _parts(value), _parts(loaded)
    for step, part in before.items():
        if step in after and part != after[step]:
            return _describe_loss(path + step, part, after[step])
    return f"{path} would come back from JSON with another value; is it private, excluded or secret?"


def _parts(value: object) -> dict[str, object]:
    if isinstance(value, BaseModel):
        return {f".{name}": part for name, part in (dict(value) | (value.__pydantic_private__ or {})).items()}
    if isinstance(value, Mapping):
        return {f"[{key!r}]": part for key, part in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{index}]": part for index, part in enumerate(value)}
    return {}

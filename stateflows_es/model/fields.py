"""The messages that read and write an entity's fields and projections."""

from typing import Any, Generic, Self, TypeVar, cast

import msgspec
from pydantic import ValidationError
from pydantic_core import from_json, to_json
from typing_extensions import TypeForm

from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, Request
from stateflows_es.model.results import Refused, Result
from stateflows_es.model.values import codec_of, problems_of, type_name, value_to_wire

T = TypeVar("T")


class FieldState(Event):
    """Writes a field of an entity. `value` is in its JSON form."""

    name: str
    value: Any

    @classmethod
    def of(cls, name: str, value: object) -> Self:
        return cls(name=name, value=from_json(_to_wire(value)))


class FieldStateRequest(Request[FieldState], deduplicate=False):
    name: str


class ProjectionRequest(Request[Any], deduplicate=False):
    type: str


class WrittenField(msgspec.Struct):
    """A `FieldState` whose value is as it was written, so that a `Decimal` keeps its digits."""

    name: str
    value: msgspec.Raw


class Read(Generic[T]):
    """A request, and how to take a value of the type asked for from its result."""

    def __init__(self, kind: TypeForm[T], field: str | None = None) -> None:
        self._kind: Any = kind
        if field is None and not isinstance(self._kind, type):
            raise UsageError(f"a projection is named by its class, not by {kind!r}")
        name = type_name(cast(type, kind)) if field is None else field
        self._what = f"reading {name}"
        self.request = ProjectionRequest(type=name) if field is None else FieldStateRequest(name=field)

    def value_in(self, result: Result) -> T:
        response = result.response
        if response is None:
            raise Refused(self._what, result, "there is nothing of that name")
        data = to_json(response.value if type(response) is FieldState else response)
        try:
            value: T = codec_of(self._kind).from_wire(data)
        except ValidationError as error:
            raise UsageError(f"{self._what} gave a value that is no {error.title}: {problems_of(error)[0]}") from None
        return value


def _to_wire(value: object) -> bytes:
    """A collection has no declared item type to be checked against: the entity does that."""
    if isinstance(value, list | tuple | set | frozenset):
        return b"[%b]" % b",".join(map(_to_wire, value))
    if isinstance(value, dict):
        return to_json({key: from_json(_to_wire(item)) for key, item in value.items()})
    return value_to_wire(value)[1]

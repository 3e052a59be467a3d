"""Outside reads and writes of an entity's fields (EN-16, EN-17)."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import from_json

from stateflows_es.behaviors.entities.blueprint import Blueprint
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.fields import FieldState, FieldStateRequest, WrittenField
from stateflows_es.model.outcome import problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.values import Codec, problems_of


class TurnedAway(Exception):
    def __init__(self, turn: Turn, status: Status, reason: str) -> None:
        self.status = status
        turn.refusal = reason


class Access:
    def __init__(self, entity: Blueprint) -> None:
        self._model = entity.data_type
        self._readable, self._writable = frozenset(entity.readable), frozenset(entity.writable)
        self._codecs = {
            name: Codec(type_of_field(self._model.model_fields[name])) for name in self._readable | self._writable
        }

    def admit_read(self, turn: Turn, request: FieldStateRequest) -> None:
        self._require(turn, request.name, self._readable, "readable")

    def read(self, data: object, name: str) -> FieldState:
        return FieldState(name=name, value=from_json(self._codecs[name].to_wire(getattr(data, name), name)))

    def admit_write(self, turn: Turn, name: str) -> object:
        """The new value, checked as far as that can be done without the instance."""
        self._require(turn, name, self._writable, "writable")
        written = bytes(msgspec.json.decode(turn.envelope.data, type=WrittenField).value)
        try:
            return self._codecs[name].from_wire(written)
        except ValidationError as error:
            first = error.errors()[0]
            if written != b"null" and not first["loc"] and first["type"].endswith(("_type", "_parsing", "_from_float")):
                raise UsageError(f"the value for {name} is of the wrong type: {first['msg']}") from None
            raise _invalid(turn, name, error, [name]) from None

    def write(self, turn: Turn, data: Any, name: str, value: object) -> None:
        """The model's own validators have their say here."""
        try:
            self._model.__pydantic_validator__.validate_assignment(data, name, value)
        except ValidationError as error:
            raise _invalid(turn, name, error, []) from None

    def _require(self, turn: Turn, name: str, allowed: frozenset[str], option: str) -> None:
        if name not in self._model.model_fields:
            raise UsageError(f"{self._model.__name__} has no field {excerpt(name)}")
        if name not in allowed:
            raise TurnedAway(turn, Status.REJECTED, f"the field {name} is not listed in {option}=")


def type_of_field(field: FieldInfo) -> Any:
    """With its constraints."""
    return Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation


def _invalid(turn: Turn, name: str, error: ValidationError, path: Sequence[str]) -> TurnedAway:
    turn.problems = [problem(found.message, ".".join([*path, *found.members]) or name) for found in problems_of(error)]
    return TurnedAway(turn, Status.INVALID, f"the value for {name} is not valid")

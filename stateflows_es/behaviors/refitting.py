"""What a migration or a repair does to an instance's data. Each kind adds what else it stores."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

from pydantic import ValidationError

from stateflows_es.behaviors.functions import name_of, plain_result
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.values import codec_of, problems_of


class Unmovable(StateflowsError):
    """The instance stays as it is, for the reason given."""


@dataclass(eq=False)
class Migration:
    """As declared. Before it is checked, what the user gave may be anything."""

    source: Any
    site: str
    function: Any = None
    parts: Mapping[Any, Any] = field(default_factory=dict)
    """The new state or node, by the old."""
    state_data: Mapping[Any, Any] = field(default_factory=dict)

    @property
    def names(self) -> dict[str, str]:
        return {old.name: new.name for old, new in self.parts.items()}


class Refit:
    """This one is for a kind that stores nothing but data."""

    def __init__(self, data_type: Any) -> None:
        self.data_type = data_type

    async def migrate(self, turn: Turn, old: Any, migration: Migration) -> None:
        """`old` is the same kind's, for the version that the turn's instance is on."""
        turn.stored_data = converted(turn.stored_data, old.data_type, self.data_type, migration.function, "data")

    async def repair(self, turn: Turn, fields: bytes | None, states: Sequence[str]) -> None:
        if states:
            raise Unmovable("only a state machine has states to set")
        if fields is not None:
            turn.data, turn.stored_data = None, self._with_fields(turn.stored_data, fields)

    def _with_fields(self, stored: bytes, fields: bytes) -> bytes:
        given = json.loads(fields, parse_float=Decimal)
        if self.data_type is None:
            raise Unmovable("the behavior has no data")
        if not isinstance(given, dict):
            raise Unmovable('the data is a JSON object with the fields to set, such as {"due": 0}')
        others = json.loads(stored) or {}
        # pydantic reads a number through a float, so a first pass shows which of them it must be given as text.
        rough = json.loads(self._as_stored(others | given))
        if unknown := next(_lost(given, rough, "data"), None):
            raise Unmovable(f"{self.data_type.__name__} has no place for {unknown}")
        return self._as_stored(others | _with_digits(given, rough))

    def _as_stored(self, fields: dict[str, Any]) -> bytes:
        """Read as JSON, as stored data is: from Python values, a union would choose other members."""
        codec = codec_of(self.data_type)
        try:
            value = codec.load(json.dumps(fields, default=float).encode())
        except ValidationError as error:
            raise Unmovable(f"the data does not fit {error.title}: {_reasons(error)}") from None
        return codec.store(value, "data")


def converted(stored: bytes, old: Any, new: Any, function: Callable[[Any], Any] | None, what: str) -> bytes:
    """Stored data of the type `old`, as one of the type `new`. Either is None where there is no data."""
    if function is not None:
        value = plain_result(function(old and _loaded(stored, old, what)), function)
        if not isinstance(value, new or type(None)):
            raise Unmovable(f"{name_of(function)} must return {f'a {new.__name__}' if new else None}, not {value!r}")
        return codec_of(new).store(value, what)
    if new is None:
        return b"null"
    result = codec_of(new).store(_loaded(stored if old else b"{}", new, what), what)
    if old and result != stored:
        before, after = json.loads(stored), json.loads(result)
        if lost := next(_lost(before, after, what), None):
            raise Unmovable(f"{new.__name__} has no place for {lost}, which would be lost")
        if change := _alteration(before, after, what):
            raise Unmovable(f"{new.__name__} would change {change}; if that is meant, convert it in a function")
    return result


def mistakes_in_keeping(old: Any, new: Any) -> Iterator[str]:
    """For data that no function converts."""
    before, after = getattr(old, "model_fields", {}), getattr(new, "model_fields", {})
    if not (new and new.model_config.get("extra") == "allow"):
        yield from (f"{old.__name__}.{name} would be lost" for name in before if name not in after)
    for name, info in after.items():
        if info.is_required() and name not in before:
            yield f"{new.__name__}.{name} would have no value"


def _loaded(stored: bytes, kind: Any, what: str) -> Any:
    try:
        return codec_of(kind).load(stored)
    except ValidationError as error:
        raise Unmovable(f"the stored {what} does not fit {error.title}: {_reasons(error)}") from None


def _reasons(error: ValidationError) -> str:
    return "; ".join(map(str, problems_of(error)))


def _lost(before: object, after: object, path: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name, value in before.items():
            yield from _lost(value, after[name], f"{path}.{name}") if name in after else [f"{path}.{name}"]
    elif isinstance(before, list) and isinstance(after, list):
        for index, pair in enumerate(zip(before, after, strict=False)):
            yield from _lost(*pair, f"{path}[{index}]")


def _alteration(before: Any, after: Any, path: str) -> str:
    """The first value that is no longer what it was, or nothing. New fields do not count."""
    if before == after or _is_same_number(before, after):
        return ""
    if isinstance(before, dict) and isinstance(after, dict):
        changes = (_alteration(value, after.get(name), f"{path}.{name}") for name, value in before.items())
        return next(filter(None, changes), "")
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, item in enumerate(before):
            # A set is written in any order.
            change = _alteration(item, after[index], f"{path}[{index}]")
            if change and item not in after and all(_alteration(item, other, "") for other in after):
                return change
        return ""
    return f"{path} from {json.dumps(before)[:80]} to {json.dumps(after)[:80]}"


def _is_same_number(before: object, after: object) -> bool:
    """A `Decimal` is stored as text. Other text, such as "007", is more than its number."""
    with suppress(InvalidOperation):
        if isinstance(before, str | int | float) and isinstance(after, str | int | float):
            number = Decimal(str(before))
            return number == Decimal(str(after)) and (not isinstance(before, str) or str(number) == before)
    return False


def _with_digits(given: Any, rough: Any) -> Any:
    """With the text of each fraction that has become a `Decimal`, or has been rounded to an `int`."""
    if isinstance(given, dict) and isinstance(rough, dict):
        return {name: _with_digits(value, rough.get(name)) for name, value in given.items()}
    if isinstance(given, list) and isinstance(rough, list) and rough:
        return [_with_digits(item, rough[min(index, len(rough) - 1)]) for index, item in enumerate(given)]
    if isinstance(given, Decimal) and (_is_decimal(rough) or (type(rough) is int and rough != given)):
        return str(given)
    return given


def _is_decimal(stored: object) -> bool:
    """A number may also have become a time, which is text too."""
    with suppress(InvalidOperation):
        return isinstance(stored, str) and Decimal(stored).is_finite()
    return False

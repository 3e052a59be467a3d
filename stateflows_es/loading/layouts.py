"""Which column fills which field of an event, and the checked JSON that results."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import msgspec
import pydantic
from pydantic.fields import FieldInfo

from stateflows_es.loading.cells import CellReaders
from stateflows_es.loading.lines import shown
from stateflows_es.loading.names import find_name
from stateflows_es.loading.records import TOO_DEEP
from stateflows_es.model.envelope import MAX_EVENT_BYTES
from stateflows_es.model.values import codec_of


class Layout:
    """One event type under one set of columns. `readers` is None for JSON Lines."""

    def __init__(
        self,
        name: str,
        model: type[pydantic.BaseModel],
        columns: tuple[str, ...],
        routing: Collection[int],
        readers: CellReaders | None,
    ) -> None:
        self.name = name
        self._codec = codec_of(model)
        self._columns = columns
        self._slots: list[tuple[int, str, Callable[[Any], object]]] = []
        fields = _match_fields(model, columns)
        self._known = [index for index, column in enumerate(columns) if column in fields]
        for index, column in enumerate(columns):
            if column in fields or index not in routing:
                key, annotation = fields.get(column, (column, Any))
                if readers is None:
                    self._slots.append((index, key, _as_it_is))
                else:
                    self._slots.append((index, key, readers.for_field(annotation) if column else _unnamed))

    def encode(self, values: Sequence[Any]) -> bytes:
        fields = {}
        for index, key, read in self._slots:
            if value := values[index]:
                try:
                    fields[key] = read(value)
                except ValueError as error:
                    column = shown(self._columns[index] or index + 1)
                    raise ValueError(f"{shown(value)} in column {column} {error}") from None
        data = msgspec.json.encode(fields)
        if len(data) > MAX_EVENT_BYTES:
            raise ValueError(f"the event has {len(data):,} bytes, and the limit is 1 MiB. Shorten its values.")
        try:
            self._codec.from_wire(data)
        except pydantic.ValidationError as error:
            raise ValueError(self._explain(error)) from None
        except Exception as error:  # The model's own validators may raise anything.
            raise ValueError(f"a validator of {self.name!r} failed on {shown(data)}: {error!r}") from error
        return data

    def _explain(self, error: pydantic.ValidationError) -> str:
        columns = {key: self._columns[index] for index, key, _ in self._slots}
        problems = []
        for problem in error.errors()[:5]:
            if problem["type"] == "json_invalid" and "recursion" in problem["msg"]:
                return TOO_DEEP
            path = [str(part) for part in problem["loc"]]
            place = f"column {shown('.'.join([columns.get(path[0], path[0]), *path[1:]]))}" if path else "the row"
            if problem["type"] == "missing":
                problems.append(f"{place} needs a value")
            else:
                problems.append(f"{shown(problem['input'])} in {place}: {problem['msg']}")
        return f"not a valid {self.name!r}: {'; '.join(problems)}. Correct the row or the event's model."


def encode_by_best(layouts: Sequence[Layout], values: Sequence[Any]) -> bytes:
    """Chooses among a type's models as a worker will: by the fields that they know, and then the first that fits."""
    if len(layouts) == 1:
        return layouts[0].encode(values)
    known = [sum(bool(values[index]) for index in layout._known) for layout in layouts]
    errors = []
    for layout, count in zip(layouts, known, strict=True):
        if count == max(known):
            try:
                return layout.encode(values)
            except ValueError as error:
                errors.append(error)
    raise errors[0]


def _match_fields(model: type[pydantic.BaseModel], columns: tuple[str, ...]) -> dict[str, tuple[str, Any]]:
    """For each column that is a field: the JSON key that the model reads, and the type under it."""
    by_alias = model.model_config.get("validate_by_alias", True)
    spellings: dict[str, tuple[str, Any]] = {}
    for name, field in model.model_fields.items():
        aliases = _aliases(field) or {name: field.annotation}
        if not by_alias:
            spellings |= dict.fromkeys([name, *aliases], (name, field.annotation))
            continue
        keys = [key for key, annotation in aliases.items() if annotation is field.annotation]
        spellings |= {key: (key, annotation) for key, annotation in aliases.items()}
        if keys:
            spellings |= dict.fromkeys(keys, (keys[0], field.annotation))
            spellings.setdefault(name, spellings[keys[0]])
    exact = {spellings[column][0] for column in columns if column in spellings}
    matched: dict[str, tuple[str, Any]] = {}
    taken: dict[str, str] = {}
    for column in columns:
        spelling = find_name(column, spellings, lambda alike: spellings[alike][0])
        if spelling is None or (spelling != column and spellings[spelling][0] in exact):
            continue
        key, _ = matched[column] = spellings[spelling]
        if taken.setdefault(key, column) != column:
            raise ValueError(f"columns {shown(taken[key])} and {shown(column)} both fill {key!r}. Keep one.")
    return matched


def _aliases(field: FieldInfo) -> dict[str, Any]:
    """The keys that a field is read from. An alias that is a path reads from inside a JSON value."""
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias] if alias else []
    paths = [[choice] if isinstance(choice, str) else choice.path for choice in choices]
    return {str(path[0]): field.annotation if len(path) == 1 else Collection for path in paths}


def _as_it_is(value: msgspec.Raw) -> object:
    return value


def _unnamed(cell: str) -> object:
    raise ValueError("has no name above it. Name the column in the header.")

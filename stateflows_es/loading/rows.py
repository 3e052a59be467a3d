"""Reading a CSV or JSON Lines file, gzipped or not, as checked events. See docs/files.md."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain
from typing import BinaryIO, NamedTuple
from unicodedata import category

import msgspec
import pydantic

from stateflows_es.loading.cells import CellReaders
from stateflows_es.loading.layouts import Layout, encode_by_best
from stateflows_es.loading.lines import UnreadableFile, read_lines, shown, unreadable
from stateflows_es.loading.names import find_name
from stateflows_es.loading.records import csv_records, json_records
from stateflows_es.model.errors import UsageError

__all__ = ["Row", "UnreadableFile", "read_rows"]

_JSON_NAME = msgspec.json.Decoder(str | int | None)
_JOINERS = "\u200c\u200d"  # Persian words and emoji are spelt with them.
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")


class Row(NamedTuple):
    """One event: the line where it starts, its type's canonical name, and its fields as a JSON object."""

    line: int
    instance: str
    type: str
    data: bytes


def read_rows(
    file: BinaryIO,
    *,
    instance_column: str,
    type_column: str,
    types: Mapping[str, type[pydantic.BaseModel]],
    earlier: Mapping[str, Sequence[type[pydantic.BaseModel]]] | None = None,
    encoding: str = "utf-8-sig",
    day_first: bool | None = None,
    decimal_mark: str | None = None,
) -> Iterator[Row]:
    """Yield every row before the first bad one, then raise UnreadableFile. The file stays open.

    `earlier` has, for some of the `types`, the other models that an upcaster reads under that name.
    """
    if decimal_mark not in (None, ".", ","):
        raise UsageError(f"--decimal-mark is a point or a comma, not {decimal_mark!r}.")

    @lru_cache(64)
    def routing(columns: tuple[str, ...]) -> tuple[int, int]:
        return _position(instance_column, columns, "instance"), _position(type_column, columns, "type")

    @lru_cache(256)
    def layouts_of(written: str, columns: tuple[str, ...]) -> list[Layout]:
        name = find_name(written, types)
        if name is None:
            problem = f"holds {shown(written)}, which this behavior does not handle" if written else "is empty"
            raise ValueError(
                f"column {type_column!r} {problem}. Remove the row, or write one of: {', '.join(sorted(types))}."
            )
        models = [types[name], *(earlier or {}).get(name, ())]
        return [Layout(name, model, columns, routing(columns), readers) for model in models]

    with closing(read_lines(file, encoding)) as lines:
        first = next(((number, text) for number, text in lines if not text.isspace()), None)
        if first is None:
            raise unreadable(1, "the file is empty. Export it again.")
        if first[1].lstrip().startswith("{"):
            readers, records = None, json_records(chain([first], lines))
        else:
            readers = CellReaders(day_first, decimal_mark)
            records = csv_records(chain([first], lines), (instance_column, type_column))
        for line, columns, values in records:
            try:
                instance_at, type_at = routing(columns)
                instance, written = values[instance_at], values[type_at]
                if readers is None:
                    instance, written = _name(instance, instance_column), _name(written, type_column)
                elif not instance.isalnum():
                    _check_instance(instance, instance_column)
                if not instance.strip():
                    raise ValueError(f"column {instance_column!r} is empty. Name an instance or remove the row.")
                layouts = layouts_of(written, columns)
                data = encode_by_best(layouts, values)
            except ValueError as error:
                raise unreadable(line, error) from error.__cause__
            yield Row(line, instance, layouts[0].name, data)


def _position(name: str, columns: tuple[str, ...], flag: str) -> int:
    column = find_name(name, columns)
    if column is None:
        raise ValueError(f"{name!r} is not among {shown(list(columns))}. Add it, or check --{flag}-column.")
    return columns.index(column)


def _check_instance(cell: str, column: str) -> None:
    """What an export has done to a name would send the event to another instance, and nobody would be told."""
    if not cell.isprintable() and any(category(each) in ("Cc", "Cf") and each not in _JOINERS for each in cell):
        raise ValueError(f"{shown(cell)} in column {column!r} has an invisible character. Remove it.")
    if _ROUNDED.fullmatch(cell):
        raise ValueError(f"{shown(cell)} in column {column!r} was rounded by a spreadsheet. Write all its digits.")


def _name(value: msgspec.Raw, column: str) -> str:
    try:
        name = _JSON_NAME.decode(value)
    except msgspec.DecodeError:
        problem = f"{shown(bytes(value).decode())} in column {column!r} must be a string or an integer."
        raise ValueError(problem) from None
    return "" if name is None else str(name)

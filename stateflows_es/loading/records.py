"""Splitting lines into records: the rows under a CSV header, or the objects of JSON Lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import msgspec

from stateflows_es.loading.lines import MAX_ROW_CHARACTERS, ROW_TOO_LONG, shown, unreadable
from stateflows_es.loading.names import find_name

Lines = Iterator[tuple[int, str]]
Record = tuple[int, tuple[str, ...], Sequence[Any]]
"""The line where it starts, the column names, and the values: text from CSV, msgspec.Raw from JSON."""

TOO_DEEP = "the JSON is nested more than 200 levels deep. Flatten it."
_HEADER_WITHIN_LINES = 100
_HEADER_WITHIN_CHARACTERS = 65_536
_STARTS_JSON = re.compile(r'\s*(\[\s*)?\{\s*("|$)')
_JSON_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_JSON_PAIRS = json.JSONDecoder(object_pairs_hook=list, parse_int=str, parse_float=str)


def json_records(lines: Lines) -> Iterator[Record]:
    for number, line in lines:
        if line.isspace():
            continue
        try:
            record = _JSON_OBJECT.decode(line)
            if line.count(":") > len(record):  # A dict would hide a repeated key.
                _refuse_repeats(number, (key for key, _ in _JSON_PAIRS.decode(line)))
        except (msgspec.DecodeError, json.JSONDecodeError) as error:
            raise unreadable(number, _explain(line, error)) from None
        except RecursionError:
            raise unreadable(number, TOO_DEEP) from None
        yield number, tuple(record), tuple(record.values())


def _explain(line: str, error: Exception) -> str:
    constants: list[str] = []
    with suppress(ValueError, RecursionError):
        json.loads(line, parse_constant=constants.append)
    if constants:  # Python's own writer puts them in.
        return f"{constants[0]} is not a number in JSON. Write null, or leave its key out."
    return f"{shown(line.strip())} is not a JSON object ({error}). Write one object on each line."


def csv_records(lines: Lines, required: tuple[str, str]) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    number, line, separator = _find_header(lines, required)
    rows = _split(chain([(number, line)], lines), number, separator)
    _, header = next(rows)
    # A data frame saves its index as a first column without a name.
    columns = (header[0] or "column_1", *header[1:])
    _refuse_repeats(number, filter(None, columns))
    for number, cells in rows:
        if not any(cells) or cells == header:  # The header repeats where files were joined.
            continue
        if len(cells) != len(columns):
            raise unreadable(
                number,
                f"the header has {len(columns)} cells, but {shown(separator.join(cells))} has {len(cells)}. "
                f"Give each column a cell, and quote values that contain {separator!r}.",
            )
        yield number, columns, cells


def _find_header(lines: Lines, required: tuple[str, str]) -> tuple[int, str, str]:
    """The header is the first line that some separator splits into the required columns."""
    closest = (-1, 1, "")
    for number, line in islice(lines, _HEADER_WITHIN_LINES):
        if _STARTS_JSON.match(line):
            raise unreadable(number, "write JSON as one object on each line, with no array or text around.")
        for separator in ",;\t|":
            cells = next(csv.reader([line[:_HEADER_WITHIN_CHARACTERS]], delimiter=separator, skipinitialspace=True))
            found = len(required)
            with suppress(ValueError):  # Two columns that fit a name are reported with the first row.
                found = sum(find_name(name, cells) is not None for name in required)
            if found == len(required):
                return number, line, separator
            # For the message: the line with most required columns, and then one that looks like a table.
            if (score := found * 10 + min(len(cells), 3)) > closest[0]:
                closest = (score, number, line.strip())
    _, number, line = closest
    raise unreadable(
        number,
        f"expected a header with the columns {required[0]!r} and {required[1]!r}, but found {shown(line)}. "
        f"Check --instance-column, --type-column and --encoding. It must be in the first {_HEADER_WITHIN_LINES} lines, "
        f"with those columns in its first {_HEADER_WITHIN_CHARACTERS:,} characters.",
    )


def _split(lines: Lines, start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    size = 0

    def bounded() -> Iterator[str]:
        nonlocal size
        for _, line in lines:
            size += len(line)
            if size > MAX_ROW_CHARACTERS:
                raise unreadable(start, f"a quote is never closed, or {ROW_TOO_LONG}")
            yield line

    first = start
    reader = csv.reader(bounded(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield start, list(map(str.strip, cells))
            start, size = first + reader.line_num, 0
    except csv.Error as error:
        problem = f'a quoted cell is not closed properly ({error}). Close it, and write "" for a quote in it.'
        raise unreadable(start, problem) from None


def _refuse_repeats(line: int, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise unreadable(line, f"the name {shown(name)} occurs {count} times. Keep one, or rename the others.")

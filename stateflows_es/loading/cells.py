"""Turning a CSV cell into the JSON value that its field's type asks for."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator
from datetime import date, datetime
from decimal import Decimal
from enum import EnumType
from functools import lru_cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
import pydantic
from pydantic import AwareDatetime, FutureDate, FutureDatetime, NaiveDatetime, PastDate, PastDatetime

from stateflows_es.loading.names import plain
from stateflows_es.loading.spellings import Ambiguous, read_moment, read_number

CellReader = Callable[[str], object]
"""Raises a ValueError whose text continues a sentence that starts with the cell."""

_DATES = (date, PastDate, FutureDate)
_DATETIMES = (datetime, AwareDatetime, NaiveDatetime, PastDatetime, FutureDatetime)
_TRUE, _FALSE = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0")


def alternatives(annotation: Any) -> Iterator[Any]:
    """The types that a field may hold, apart from None, with unions and aliases unwrapped."""
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        for member in get_args(annotation):
            yield from alternatives(member)
    elif origin is Annotated:
        yield from alternatives(get_args(annotation)[0])
    elif inner := getattr(annotation, "__supertype__", None) or getattr(annotation, "__value__", None):
        yield from alternatives(inner)
    elif isinstance(annotation, type) and issubclass(annotation, pydantic.RootModel):
        yield from alternatives(annotation.model_fields["root"].annotation)
    elif annotation is not NoneType:
        yield annotation


class CellReaders:
    """The readers for one file."""

    def __init__(self, day_first: bool | None, decimal_mark: str | None) -> None:
        self._day_first = day_first
        self._decimal_mark = decimal_mark
        scalars: dict[tuple[Any, ...], CellReader] = {
            (bool,): _boolean,
            (int,): self._integer,
            (float,): self._float,
            (Decimal,): lambda cell: f"{self._exact(cell):f}",
            _DATES: self._date,
            _DATETIMES: lambda cell: "T".join(read_moment(cell, day_first)),
        }
        # Dates and amounts repeat, and the cells that these accept are short.
        self._scalars = {kind: lru_cache(8192)(read) for kinds, read in scalars.items() for kind in kinds}

    def for_field(self, annotation: Any) -> CellReader:
        kinds = list(alternatives(annotation))
        if str in kinds or not kinds:
            return str
        # Text fits every cell, so it is tried last.
        readers = sorted(map(self._for_type, kinds), key=lambda read: read is str)
        return readers[0] if len(readers) == 1 else partial(_first_that_fits, readers)

    def _for_type(self, annotation: Any) -> CellReader:
        kind: Any = get_origin(annotation) or annotation
        if kind is Literal or isinstance(kind, EnumType):
            choices = get_args(annotation) or annotation
            values = [getattr(choice, "value", choice) for choice in choices]
            return partial(_choice, {str(value): value for value in values})
        if not isinstance(kind, type) or issubclass(kind, str | bytes):
            return str
        if issubclass(kind, Collection | pydantic.BaseModel) or dataclasses.is_dataclass(kind):
            return _json
        return self._scalars.get(kind, str)

    def _exact(self, cell: str) -> Decimal:
        number = read_number(cell, self._decimal_mark)
        # Spreadsheets save numbers of 12 digits or more like 1.23457E+11, and the other digits are gone.
        if number.adjusted() >= 11 and int(number.as_tuple().exponent) > 0:
            raise Ambiguous("may have been rounded by a spreadsheet. Write all its digits.")
        return number

    def _integer(self, cell: str) -> int:
        number = self._exact(cell)
        if number != int(number):
            raise ValueError("is not a whole number. Correct it, or make the field a Decimal.")
        return int(number)

    def _float(self, cell: str) -> float:
        number = float(read_number(cell, self._decimal_mark))
        if math.isinf(number):
            raise ValueError("is too large for a float. Correct it.")
        return number

    def _date(self, cell: str) -> str:
        day, time = read_moment(cell, self._day_first)
        if time.strip("0:.,"):
            raise ValueError("has a time that a date would lose. Remove it, or make the field a datetime.")
        return day


def _boolean(cell: str) -> bool:
    if plain(cell) not in _TRUE + _FALSE:
        raise ValueError("is neither true nor false. Write true, false, yes, no, 1 or 0.")
    return plain(cell) in _TRUE


def _choice(choices: dict[str, object], cell: str) -> object:
    alike = [cell] if cell in choices else [name for name in choices if plain(name) == plain(cell)]
    if len(alike) != 1:
        raise ValueError(f"is not allowed. Write one of: {', '.join(choices)}.")
    return choices[alike[0]]


def _json(cell: str) -> msgspec.Raw:
    try:
        return msgspec.json.decode(cell, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f'is not JSON ({error}). Write it like ["a", "b"] or {{"a": 1}}.') from None


def _first_that_fits(readers: list[CellReader], cell: str) -> object:
    for read in readers[:-1]:
        try:
            return read(cell)
        except Ambiguous:
            raise  # The next type must not settle it by accident.
        except ValueError:
            continue
    return readers[-1](cell)

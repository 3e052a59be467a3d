"""Single CSV cells: the value that a strict model receives."""

import io
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import IntEnum
from typing import Any, Literal, NewType
from uuid import UUID

import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, Field

from stateflows_es.loading.rows import UnreadableFile, read_rows

Cents = NewType("Cents", int)


class Level(IntEnum):
    HIGH = 2


class Address(pydantic.BaseModel):
    city: str


def data_of(model: type[pydantic.BaseModel], header: str, cells: str, **options: Any) -> bytes:
    file = io.BytesIO(f"id|type|{header}\nA|E|{cells}\n".encode())
    (row,) = read_rows(file, instance_column="id", type_column="type", types={"E": model}, **options)
    return row.data


def value_of(kind: Any, cell: str, **options: Any) -> object:
    model = pydantic.create_model("E", __config__=pydantic.ConfigDict(strict=True), value=(kind, ...))
    return dict(model.model_validate_json(data_of(model, "value", cell, **options)))["value"]


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        (str, "007", "007"),
        (int | str, "007", "007"),
        (Any, "NA", "NA"),
        (Cents | None, "12.0", 12),
        (pydantic.PositiveInt | None, "1,234,567", 1234567),
        (int, "123456789012345678901234567890123", 123456789012345678901234567890123),
        (int, "\N{MINUS SIGN}40", -40),
        (int, "40-", -40),
        (int | float, "1.5", 1.5),
        (float, "1.325E+01", 13.25),
        (Decimal, "0.123", Decimal("0.123")),
        (Decimal, "12345678901234567890123456789.10", Decimal("12345678901234567890123456789.10")),
        (Decimal, "(1,234.50)", Decimal("-1234.50")),
        (Decimal, "1.234,50", Decimal("1234.50")),
        (Decimal, "1\xa0234,5", Decimal("1234.5")),
        (bool, "FALSE", False),
        (bool, "Yes", True),
        (date, "31/01/2024", date(2024, 1, 31)),
        (date, "1/31/2024", date(2024, 1, 31)),
        (date, "02.02.2024", date(2024, 2, 2)),
        (date, "2024/1/2 00:00:00", date(2024, 1, 2)),
        (date, "2 Jan 2024", date(2024, 1, 2)),
        (date, "January 2, 2024", date(2024, 1, 2)),
        (datetime, "2024-01-02", datetime(2024, 1, 2)),
        (datetime, "1/31/2024 12:05 AM", datetime(2024, 1, 31, 0, 5)),
        (datetime, "1/31/2024 2:05:09 PM", datetime(2024, 1, 31, 14, 5, 9)),
        (Level, "2", Level.HIGH),
        (int | Literal["all"], "ALL", "all"),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (list[int], "[1, 2]", [1, 2]),
        (dict[str, int] | None, '{"a": 1}', {"a": 1}),
        (Address, '{"city": "Rome"}', Address(city="Rome")),
    ],
)
def test_a_cell_has_its_fields_type(kind: Any, cell: str, expected: object) -> None:
    assert repr(value_of(kind, cell)) == repr(expected)


@pytest.mark.parametrize("zone", ["12:00:00.5Z", "14:00:00.5+02:00", "10:00:00.5-02", "13:30:00.5 +0130"])
def test_time_zones_are_kept(zone: str) -> None:
    expected = datetime(2024, 1, 2, 12, 0, 0, 500_000, UTC)
    assert value_of(pydantic.AwareDatetime, f"2024-01-02T{zone}") == expected


def test_flags_settle_what_is_ambiguous() -> None:
    assert value_of(Decimal, "1.234", decimal_mark=".") == Decimal("1.234")
    assert value_of(Decimal, "1.234", decimal_mark=",") == 1234
    assert value_of(date, "01/02/2024", day_first=True) == date(2024, 2, 1)
    assert value_of(date, "01/02/2024", day_first=False) == date(2024, 1, 2)
    assert value_of(date, "2024-01-02", day_first=True) == date(2024, 1, 2)


@pytest.mark.parametrize(
    ("kind", "cell", "options", "cause"),
    [
        (Decimal, "1.234", {}, "could be 1.234 or 1234. Pass --decimal-mark"),
        (int, "1.000", {}, "--decimal-mark"),
        (Decimal | list[int], "1.234", {}, "--decimal-mark"),
        (Decimal, "12.50", {"decimal_mark": ","}, "not a number with --decimal-mark ,"),
        (Decimal, "1,23,4", {}, "not a number"),
        (Decimal, "NaN", {}, "not a number"),
        (Decimal, "-", {}, "not a number"),
        (Decimal, "$5", {}, "no unit"),
        (int, "1.5", {}, "not a whole number"),
        (int, "1.23457E+11", {}, "rounded by a spreadsheet"),
        (float, "1e999", {}, "too large"),
        (date, "01/02/2024", {}, "could be 2024-01-02 or 2024-02-01. Pass --day-first or --month-first"),
        (date, "01/31/2024", {"day_first": True}, "not a date with --day-first"),
        (date, "31/01/24", {}, "not a date"),
        (date, "2024-02-30", {}, "not a date"),
        (datetime, "45000", {}, "not a date"),
        (date, "2024-01-02 10:00", {}, "has a time"),
        (bool, "maybe", {}, "neither true nor false"),
        (Literal["a", "b"], "c", {}, "one of: a, b"),
        (list[int], "1,2", {}, "not JSON"),
        (pydantic.PositiveInt, "-1", {}, "greater than 0"),
    ],
)
def test_a_doubtful_cell_is_refused(kind: Any, cell: str, options: dict[str, Any], cause: str) -> None:
    with pytest.raises(UnreadableFile, match=f"^Line 2: .*column 'value'.*{re.escape(cause)}"):
        value_of(kind, cell, **options)


@pytest.mark.parametrize("header", ["dueCents|n|place", "due_cents|Number|Place", "Due Cents|count|place"])
def test_columns_find_fields_by_name_or_alias(header: str) -> None:
    class Aliased(pydantic.BaseModel, strict=True, extra="forbid"):
        due_cents: int = Field(alias="dueCents")
        count: int = Field(validation_alias=AliasChoices("n", "number"))
        city: str = Field(validation_alias=AliasPath("place", "city"))

    event = Aliased.model_validate_json(data_of(Aliased, header, '1|2|{"city": "Rome"}'))
    assert dict(event) == {"due_cents": 1, "count": 2, "city": "Rome"}


def test_the_instance_column_is_a_field_if_the_model_has_it() -> None:
    model = pydantic.create_model("E", id=(str, ...), cents=(int, 0))
    assert data_of(model, "cents", "") == b'{"id":"A"}'


def test_a_validator_that_crashes_names_the_line() -> None:
    class Ratio(pydantic.BaseModel):
        parts: int

        def model_post_init(self, context: Any) -> None:
            divmod(1, self.parts)

    with pytest.raises(UnreadableFile, match=r"Line 2: a validator of 'E' failed.*ZeroDivisionError"):
        data_of(Ratio, "parts", "0")

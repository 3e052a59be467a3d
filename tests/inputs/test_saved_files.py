"""Files as people and their programs save them give the events of a clean file, or a message that says why not."""

from datetime import date, datetime
from decimal import Decimal
from typing import Literal

import pytest

from stateflows_es.scxml import load
from tests.loading.test_cells import value_of
from tests.loading.test_rows import CSV, EVENTS, JSONL, read
from tests.scxml.test_loading import states_after

BOM = "\ufeff"
CHART = """<?xml version="1.0" encoding="ENCODING"?>
<scxml xmlns="http://www.w3.org/2005/07/scxml" version="1.0">
  <state id="zu"><transition event="drücken
    ziehen" target="geöffnet"/></state>
  <state id="geöffnet"/>
</scxml>
"""


def full_width(text):
    return "".join(chr(ord(character) + 0xFEE0) for character in text)


@pytest.mark.parametrize("text", [CSV, JSONL], ids=["csv", "json lines"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_joined_files_may_each_have_a_byte_order_mark(text, encoding):
    rows, message = read(BOM + text + BOM + text + BOM, encoding=encoding)
    assert ([row[1:] for row in rows], message) == (EVENTS * 2, "")


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        (Decimal, full_width("-1,234.50"), Decimal("-1234.50")),
        (int, full_width("35"), 35),
        (date, full_width("2024/1/31"), date(2024, 1, 31)),
        (date, "2\xa0Jan\xa02024", date(2024, 1, 2)),
        (datetime, "1/31/2024, 2:05:09\u202fPM", datetime(2024, 1, 31, 14, 5, 9)),
        (str, full_width("35"), full_width("35")),
    ],
)
def test_full_width_forms_and_unbreakable_spaces_are_read_in_numbers_and_dates(kind, cell, expected):
    assert repr(value_of(kind, cell)) == repr(expected)


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        (Literal["cash", "card"], full_width("Cash"), "cash"),
        (Literal["payé", "dû"], "paye\u0301", "payé"),
        (Literal["by card"], "by\xa0card", "by card"),
        (Literal["m2", "m²"], "m²", "m²"),
        (bool, full_width("TRUE"), True),
    ],
)
def test_a_keyword_is_found_however_its_letters_are_encoded(kind, cell, expected):
    assert value_of(kind, cell) == expected


def test_columns_and_event_types_may_be_in_full_width_letters():
    rows, message = read(CSV.replace("case_id", full_width("case_id")).replace("Pay", full_width("Pay")))
    assert ([row[1:] for row in rows], message) == (EVENTS, "")


@pytest.mark.parametrize("constant", ["NaN", "Infinity", "-Infinity"])
def test_a_number_that_json_lacks_is_named(constant):
    rows, message = read(f'{JSONL}{{"case_id": "NaN", "activity": "Pay Fine", "amount": {constant}}}\n')
    assert [row[1:] for row in rows] == EVENTS
    assert message.endswith(f": {constant} is not a number in JSON. Write null, or leave its key out.")


@pytest.mark.parametrize(
    ("instance", "cause"),
    [
        *((f"{mark}42", "has an invisible character") for mark in "\u200e\u202a\xad"),
        *((name, "has an invisible character") for name in ("A\0", "\x1b[32mA\x1b[0m", "A\u200b", '"A\nB"')),
        *((name, "was rounded by a spreadsheet") for name in ("1.23457E+11", '"4,1E+15"', "1E+12")),
    ],
)
def test_a_name_that_an_export_has_damaged_reaches_no_other_instance(instance, cause):
    rows, message = read(f"{CSV}{instance},Pay Fine,1,\n")
    assert [row[1:] for row in rows] == EVENTS
    assert message.startswith("Line 4: ") and f"in column 'case_id' {cause}" in message


@pytest.mark.parametrize("instance", ["A-1/2 b", "1E11", "1.5", "👩\u200d🎨", "Zoë\xa0M"])
def test_any_other_name_is_kept(instance):
    assert read(f"{CSV}{instance},Pay Fine,1,\n")[0][-1].instance == instance


@pytest.mark.parametrize(
    ("declared", "codec"),
    [("UTF-8", "utf-8-sig"), ("UTF-16", "utf-16"), ("windows-1252", "cp1252"), ("ISO-8859-1", "latin-1")],
)
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_scxml_is_read_in_the_encoding_that_it_declares(tmp_path, declared, codec, line_end):
    path = tmp_path / "meine Tür.SCXML"
    path.write_bytes(CHART.replace("ENCODING", declared).replace("\n", line_end).encode(codec))
    assert states_after(load(path), "drücken") == states_after(load(path), "ziehen") == "geöffnet"

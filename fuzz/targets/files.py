"""The files that users give: events to load, and SCXML documents."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal
from xml.etree import ElementTree

from pydantic import BaseModel

from fuzz.target import target
from stateflows_es import App, DefinitionError, scxml
from stateflows_es.loading.rows import Row, UnreadableFile, read_rows
from stateflows_es.loading.spellings import Ambiguous, read_moment, read_number
from stateflows_es.model.values import codec_of


class Payment(BaseModel):
    cents: int | None = None
    rate: Decimal | None = None
    share: float = 0
    day: date | None = None
    at: datetime | None = None
    paid: bool = False
    way: Literal["cash", "card"] = "cash"
    tags: list[str | Decimal] = []
    note: str = ""


CSV = (
    "case,type,cents,rate,share,day,at,paid,way,tags,note\r\n"
    '007,Pay,1200,"1,234.50",1e-3,2024-01-31,31 Jan 2024 2:30 PM,yes,CARD,"[""a"", 1.10]","Zoë\nsaid ""no"""\r\n'
)
JSON_LINES = '{"case":7,"type":"pay","rate":1.10,"tags":["a:b"],"x":{"y":[1]}}\n\n{"case":"ë","type":"Pay"}\n'


def _rows_in(data: bytes) -> list[Row] | None:
    try:
        return list(read_rows(BytesIO(data), instance_column="case", type_column="type", types={"Pay": Payment}))
    except UnreadableFile as error:
        assert str(error).startswith("Line ") and str(error).encode()
        return None


def _check_file(data: bytes) -> bool:
    """Its events are valid, and the same as those of a clean file of JSON Lines."""
    if not (rows := _rows_in(data)):
        return False
    assert [row.line for row in rows] == sorted({row.line for row in rows})
    for row in rows:
        event = codec_of(Payment).from_wire(row.data)
        names = json.dumps({"case": row.instance, "type": row.type}).encode()
        clean = names[:-1] + b"," * (row.data != b"{}") + row.data[1:].replace(b"\n", b" ").replace(b"\r", b" ")
        [again] = _rows_in(clean) or []
        assert (again.instance, repr(codec_of(Payment).from_wire(again.data))) == (row.instance, repr(event))
    return True


@target([CSV, "\ufeffFines\n\n;Case;Type;Rate\n0;a;pay;(1 234,5)\n;;;\n", gzip.compress(CSV.encode(), mtime=0)])
def csv_files(data: bytes) -> bool:
    return _check_file(data)


@target([JSON_LINES, gzip.compress(JSON_LINES.encode(), mtime=0)])
def json_lines(data: bytes) -> bool:
    return _check_file(data)


@target(["1234.5", "1.234,5", "(40)", "1 234-", "-1.2e3", "2024/1/31", "January 31, 2024 2:30:05.5 PM +02"])
def cells(data: bytes) -> bool:
    """A cell with one reading has it whatever flag allows it, and a plain one reads as Python reads it."""
    cell = data.decode(errors="replace").strip()
    numbers, moments = [], []
    for mark, day_first in (None, None), (".", True), (",", False):
        for found, read in (numbers, lambda: read_number(cell, mark)), (moments, lambda: read_moment(cell, day_first)):  # noqa: B023
            try:
                found.append(read())
            except Ambiguous:
                assert mark is None
                return False
            except ValueError:
                found.append(None)
    for unflagged, *flagged in numbers, moments:
        assert {unflagged} - {None} == set(flagged) - {None}
    if numbers[0] is not None and set(cell) <= set("0123456789eE+") | {"-"} and not cell.endswith("-"):
        assert numbers[0] == Decimal(cell)
    return numbers[0] is not None or moments[0] is not None


CHART = """<?xml version="1.0" encoding="UTF-8"?>
<scxml xmlns="http://www.w3.org/2005/07/scxml" version="1.0" name="Door" initial="a">
<state id="a"><transition event="go.* x" target="c e"><raise event="x"/></transition></state>
<parallel id="p"><history id="h" type="deep"><transition target="c"/></history>
<state id="b"><initial><transition target="c"/></initial><state id="c"/><final id="f"/></state>
<state id="d"><onentry><send event="t" delay="1.5s"/></onentry><state id="e"/>
<transition event="t" type="internal" target="e"/></state><transition target="z"/></parallel>
<final id="z"><onexit><send event="y" target="#_internal"/></onexit></final></scxml>"""


@target([CHART, '<scxml><state id="a"><history id="h"/><state id="b"/></state></scxml>'])
def scxml_documents(data: bytes) -> bool:
    with NamedTemporaryFile(suffix=".scxml") as file:
        Path(file.name).write_bytes(data)
        try:
            machine = scxml.load(file.name)
            App("house", [machine])
        except DefinitionError:
            return False
    named = (each for each in ElementTree.fromstring(data).iter() if not each.tag.endswith("send"))
    loaded, regions = [], [machine._root]
    for region in regions:
        loaded += [vertex.name for vertex in region._vertices]
        regions += [inner for vertex in region._vertices for inner in getattr(vertex, "_regions", ())]
    assert sorted(loaded) == sorted(each.attrib["id"] for each in named if "id" in each.attrib)
    return True

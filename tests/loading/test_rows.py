"""Whole files: their forms, and where reading stops."""

import gzip
import io
import zlib
from decimal import Decimal
from typing import Any

import pydantic
import pytest

from stateflows_es.loading.rows import Row, UnreadableFile, read_rows
from stateflows_es.model.values import codec_of
from stateflows_es.wire.incoming import decode_event, encode_event
from tests.wire.support import arrival


class Payment(pydantic.BaseModel):
    cents: int
    note: str = "none"
    rate: Decimal | None = None


CSV = "case_id,activity,cents,note\n007,Pay Fine,3600,Zoë\nNA,Pay Fine,5,\n"
JSONL = (
    '{"case_id":"007","activity":"Pay Fine","cents":3600,"note":"Zoë"}\n'
    '{"case_id":"NA","activity":"Pay Fine","cents":5}\n'
)
EVENTS = [("007", "Pay Fine", '{"cents":3600,"note":"Zoë"}'.encode()), ("NA", "Pay Fine", b'{"cents":5}')]
JSON_START = '{"case_id":"A","activity":"Pay Fine",'


def read(content: str | bytes, **options: Any) -> tuple[list[Row], str]:
    file = io.BytesIO(content.encode() if isinstance(content, str) else content)
    rows: list[Row] = []
    message = ""
    try:
        rows.extend(
            read_rows(
                file,
                instance_column="case_id",
                type_column="activity",
                types={"Pay Fine": Payment},
                **options,
            )
        )
    except UnreadableFile as error:
        message = str(error)
    assert not file.closed
    return rows, message


FORMS: dict[str, str | bytes] = {
    "csv": CSV,
    "json lines": JSONL,
    "gzipped csv": gzip.compress(CSV.encode()),
    "gzipped json lines": gzip.compress(JSONL.encode()),
    "byte order mark": "\ufeff" + CSV,
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "bars": CSV.replace(",", "|"),
    "spaces": CSV.replace(",", " , "),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "title": 'Fines, "2024\n\nsep=,\n' + CSV,
    "empty rows": CSV.replace("\n", "\n\n,,,\n  \n"),
    "trailing separator": CSV.replace("\n", ",\n"),
    "repeated header": CSV.replace("NA,", "case_id,activity,cents,note\nNA,"),
    "names as words": CSV.replace("case_id", "Case ID").replace("cents", "CENTS"),
    "event spelling": CSV.replace("Pay Fine", "pay_fine"),
    "json key spelling": "\n" + JSONL.replace("cents", "Cents").replace("\n", "\n \n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_events(form: str) -> None:
    rows, message = read(FORMS[form])
    assert ([row[1:] for row in rows], message) == (EVENTS, "")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_flag(encoding: str) -> None:
    assert "--encoding" in read(CSV.encode(encoding))[1]
    assert [row[1:] for row in read(CSV.encode(encoding), encoding=encoding)[0]] == EVENTS


def test_lines_count_titles_blanks_and_breaks_in_cells() -> None:
    rows, _ = read('Title\ncase_id,activity,cents,note\nA,Pay Fine,1,"a\nb"\n\nB,Pay Fine,2,\n')
    assert [row.line for row in rows] == [3, 6]
    assert rows[0].data == rb'{"cents":1,"note":"a\nb"}'


def test_other_columns_are_kept_as_text() -> None:
    rows, _ = read(",case_id,activity,cents,desk\n0,A,Pay Fine,1,012\n")
    assert rows[0].data == b'{"column_1":"0","cents":1,"desk":"012"}'


def test_json_values_pass_through() -> None:
    fields = '"cents":1,"rate":1.10,"other":[1e400, 0.1234567890123456789012, null]}'
    rows, _ = read('{"case_id":12,"activity":"Pay Fine",' + fields)
    assert rows == [Row(1, "12", "Pay Fine", b"{" + fields.encode())]


class Instalment(pydantic.BaseModel):
    amount: Decimal = pydantic.Field(lt=10**17)


class Plan(pydantic.BaseModel):
    total: Decimal
    rates: list[Decimal]
    first: Instalment


@pytest.mark.parametrize(
    "content",
    [
        '{"case_id":"A","activity":"Plan","total":N,"rates":[1,N],"first":{"amount":N}}',
        'case_id,activity,total,rates,first\nA,Plan,N,"[1,N]","{""amount"":N}"',
    ],
    ids=["json lines", "csv"],
)
@pytest.mark.parametrize("number", ["99999999999999999.99", "0.10", "0.1234567890123456789012"])
def test_a_decimal_reaches_the_worker_whole_at_any_depth(content: str, number: str) -> None:
    file = io.BytesIO(content.replace("N", number).encode())
    [row] = read_rows(file, instance_column="case_id", type_column="activity", types={"Plan": Plan})
    event = decode_event(arrival(encode_event(row.type, row.data, {})))
    plan = codec_of(Plan).from_wire(event.data)
    assert [str(plan.total), str(plan.rates[1]), str(plan.first.amount)] == [number] * 3


BAD_ENDS = {
    "column 'activity' holds 'Refund'": CSV + "A,Refund,1,\n",
    "column 'activity' is empty": CSV + "Total,,3605,\n",
    "column 'case_id' is empty": CSV + " ,Pay Fine,1,\n",
    "column 'cents' needs a value": CSV + "A,Pay Fine,,\n",
    "'ten' in column 'cents' is not a number": CSV + "A,Pay Fine,ten,\n",
    "'A,Pay Fine,1,200,' has 5": CSV + "A,Pay Fine,1,200,\n",
    "'A,Pay Fine,36' has 3": CSV + "A,Pay Fine,36",
    "not closed": CSV + 'A,Pay Fine,1,"open\nB,Pay Fine,2,\n',
    "never closed": CSV + 'A,Pay Fine,1,"open\n' + ("x" * 1000 + "\n") * 5000,
    "has no name above it": CSV.replace("\n", ",\n") + "A,Pay Fine,1,,lost\n",
    "the limit is 1 MiB": CSV + "A,Pay Fine,1," + "x" * 2**20,
    "more than 4,194,304 characters": CSV + "x" * 2**23,
    "is not utf-8-sig text": CSV + "A,Pay Fine,1,\udce9\n",
    "is not a JSON object": "\n" + JSONL + JSON_START,
    "'cents' occurs 2 times": "\n" + JSONL + JSON_START + '"cents":1,"cents":2}',
    "'x' in column 'cents'": "\n" + JSONL + JSON_START + '"cents":"x"}',
    "check --instance-column": "\n" + JSONL + '{"activity":"Pay Fine"}',
    "must be a string or an integer": "\n" + JSONL + '{"case_id":1.5,"activity":"Pay Fine"}',
    "nested more": "\n" + JSONL + JSON_START + '"cents":1,"x":' + "[" * 210 + "]" * 210 + "}",
    "levels deep": "\n" + JSONL + JSON_START + '"x":' + "[" * 100_000,
}


@pytest.mark.parametrize("cause", BAD_ENDS)
def test_good_rows_come_before_the_error(cause: str) -> None:
    rows, message = read(BAD_ENDS[cause].encode(errors="surrogateescape"))
    assert [row[1:] for row in rows] == EVENTS
    assert message.startswith("Line 4: ")
    assert cause in message
    assert len(message) < 400


def test_a_cut_gzip_yields_its_whole_rows_and_no_part_of_the_next() -> None:
    content = CSV + "".join(f"A{n},Pay Fine,{n},text\n" for n in range(5000))
    cut = gzip.compress(content.encode())[:9000]
    whole_lines = zlib.decompressobj(31).decompress(cut).count(b"\n")
    rows, message = read(cut)
    assert rows == read(content)[0][: whole_lines - 1]
    assert message.startswith(f"Line {whole_lines + 1}: the gzip file is cut short")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "Line 1: the file is empty"),
        ("Title\nid,activity\nA,Pay Fine\n", "Line 2: expected a header with the columns 'case_id' and"),
        ("case_id,activity,cents,cents\n", "'cents' occurs 2 times"),
        ("case_id,activity,Cents,CENTS\nA,Pay Fine,1,2\n", "'Cents' and 'CENTS' both fill 'cents'"),
        ('[\n  {\n    "case_id": "A"\n  }\n]', "no array"),
    ],
)
def test_a_bad_start_is_explained(content: str, cause: str) -> None:
    assert cause in read(content)[1]


def test_reading_streams() -> None:
    file = io.BytesIO((CSV + "A,Pay Fine,1,\n" * 100_000).encode())
    next(read_rows(file, instance_column="case_id", type_column="activity", types={"Pay Fine": Payment}))
    assert 0 < file.tell() < 100_000

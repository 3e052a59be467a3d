"""Whatever a sender writes, PostgreSQL takes what is made of it."""

import asyncio
import json

import asyncpg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stateflows_es.readmodel.columns import LONGEST_KEY, as_jsonb, short_key
from stateflows_es.readmodel.database import schema_of

DEEP = "[" * 100_000 + "]" * 100_000
SHOWN = {
    rb'{"a":12.50,"b":0.1000000000000000000000001}': '{"a": 12.50, "b": 0.1000000000000000000000001}',
    rb'{"a\u0000":"b\u0000"}': '{"a\ufffd": "b\ufffd"}',
    rb'"\\u0000"': r'"\\u0000"',
    rb'["\ud800","\ud83d\ude00","\udc00\ud800x"]': '["\ufffd", "\U0001f600", "\ufffd\ufffdx"]',
    rb'[1e999999,-1E-99999,1e2,"1e999999"]': '["1e999999", "-1E-99999", 100, "1e999999"]',
    b"[" + b"9" * 200_000 + b"]": f'["{"9" * 200_000}"]',
    b"0." + b"1" * 20_000: f'"0.{"1" * 20_000}"',
    rb'{"a":NaN,"b":-Infinity,"c":"NaN"}': '{"a": "NaN", "b": "-Infinity", "c": "NaN"}',
    DEEP.encode(): f'"{DEEP}"',
    DEEP[99_499:-99_499].encode(): f'"{DEEP[99_499:-99_499]}"',
    DEEP[99_500:-99_500].encode(): DEEP[99_500:-99_500],
    f'["{DEEP}"]'.encode(): f'["{DEEP}"]',
    b'not "JSON\0\xff': '"not \\"JSON\ufffd\\\\xff"',
    b"": '""',
}
PIECES = *'{}[]:,"\\ \n\t\0é-+.', '"a"', "\\u0000", "\\ud800", "\\udc00", "\\u", "1", "0", "e", "9999", "NaN", "null"


@pytest.fixture
def cast(database):
    with asyncio.Runner() as runner:
        connection = runner.run(asyncpg.connect(database))
        yield lambda data: runner.run(connection.fetchval("SELECT $1::jsonb", as_jsonb(data)))
        runner.run(connection.close())


def test_what_jsonb_cannot_hold_is_shown_as_the_manual_says(cast):
    assert {data: cast(data) for data in SHOWN} == SHOWN


def test_any_bytes_are_taken(cast):
    @settings(max_examples=500)
    @given(st.lists(st.sampled_from(PIECES), max_size=8), st.sampled_from(["%s", '"%s"', "[%s]", '{"%s":1}']))
    def check(pieces, frame):
        json.loads(cast((frame % "".join(pieces)).encode()), parse_int=str)

    check()


def test_long_keys_and_prefixes_stay_apart_when_they_are_shortened():
    keys = [short_key("k" * 4000 + end) for end in "ab"]
    schemas = [schema_of("a.b-" * 49 + end) for end in "ab"]
    assert [*map(len, {*keys}), *map(len, {*schemas})] == [LONGEST_KEY, LONGEST_KEY, 63, 63]

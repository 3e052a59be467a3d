"""From Avro's bytes to JSON."""

import json
import subprocess
import sys
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stateflows_es.wire.avro_json import BadAvro, avro_to_json
from stateflows_es.wire.avro_types import BadSchema, EventSchema
from stateflows_es.wire.primitives import long, sized
from tests.schemas.support import body, decimal, record

CHAIN = record("Link", v=["null", "Link"])
ENUM = {"type": "enum", "name": "E", "symbols": ["A", "B"]}
MIXED = record(
    a="int",
    b="long",
    c="double",
    d=["null", "boolean", "string", record("Inner", e=ENUM)],
    f={"type": "map", "values": {"type": "array", "items": ["null", "long"]}},
)
longs = st.integers(-(2**63), 2**63 - 1)
mixed = st.fixed_dictionaries(
    {
        "a": st.integers(-(2**31), 2**31 - 1),
        "b": longs,
        "c": st.floats(allow_nan=False, allow_infinity=False),
        "d": st.none() | st.booleans() | st.text() | st.fixed_dictionaries({"e": st.sampled_from("AB")}),
        "f": st.dictionaries(st.text(), st.lists(st.none() | longs, max_size=3), max_size=3),
    }
)


def read(schema, data, room=1 << 20):
    return json.loads(avro_to_json(data, EventSchema(schema).root, None, room))


def logical(kind, name):
    return {"type": kind, "logicalType": name}


def array(items):
    return {"type": "array", "items": items}


@given(mixed)
def test_it_reads_what_fastavro_writes(datum):
    assert read(MIXED, body(MIXED, datum)) == datum


@given(mixed, st.integers(0, 40), st.integers(0, 2), st.binary(max_size=2))
def test_damaged_data_is_refused_or_read_as_fastavro_reads_it(datum, at, cut, insert):
    data = body(MIXED, datum)
    data = data[:at] + insert + data[at + cut :]
    try:
        found = read(MIXED, data)
    except BadAvro as error:
        assert str(error)
    else:
        assert found == fastavro.schemaless_reader(BytesIO(data), MIXED)


@given(st.integers(-(10**60), 10**60), st.integers(0, 40))
def test_a_decimal_keeps_every_digit_and_its_scale_whatever_precision_is_declared(unscaled, scale):
    found = Decimal(read(record(v=decimal(40, scale)), sized(unscaled.to_bytes(32, signed=True)))["v"])
    assert found.as_tuple() == (unscaled < 0, tuple(map(int, str(abs(unscaled)))), -scale)


@pytest.mark.parametrize(
    ("kind", "data", "value"),
    [
        (logical("int", "date"), long(-1), "1969-12-31"),
        (logical("int", "time-millis"), long(1), "00:00:00.001"),
        (logical("long", "time-micros"), long(86_399_999_999), "23:59:59.999999"),
        (logical("long", "timestamp-millis"), long(-1), "1969-12-31T23:59:59.999Z"),
        (logical("long", "timestamp-micros"), long(253_402_300_799_999_999), "9999-12-31T23:59:59.999999Z"),
        (logical("long", "timestamp-nanos"), long(1), "1970-01-01T00:00:00.000000001Z"),
        (logical("long", "local-timestamp-millis"), long(1000), "1970-01-01T00:00:01"),
        (logical("long", "of-the-future"), long(5), 5),
        (logical("bytes", "big-decimal"), sized(sized(b"\x04\xd2") + long(3)), "1.234"),
        (decimal(4, 2) | {"type": "fixed", "name": "F", "size": 2}, b"\xff\x9c", "-1.00"),
        (logical("fixed", "uuid") | {"name": "F", "size": 16}, b"\xff" * 16, "ffffffff-ffff-ffff-ffff-ffffffffffff"),
        ("float", b"\xcd\xcc\xcc\x3d", 0.10000000149011612),
        (array("int"), long(-2) + long(2) + long(1) + long(2) + long(1) + long(3) + long(0), [1, 2, 3]),
    ],
)
def test_a_value_in_json(kind, data, value):
    assert read(record(v=kind), data) == {"v": value}


JSON_TEXT = record("stateflows.Json", json="string")
BAD = {
    "nothing": ("long", b"", "at 'v', the data ends too soon"),
    "trailing bytes": ("long", b"\x02\x00\x00", "bytes follow its last field (2)"),
    "endless number": ("long", b"\xff" * 1_000_000, "more than 64 bits"),
    "wide int": ("int", long(2**31), "more than 32 bits"),
    "huge string": ("string", long(2**62) + b"x", "claims 4,611,686,018,427,387,904 bytes, and 1 are left"),
    "negative size": ("bytes", long(-1), "claims -1 bytes"),
    "huge array of nothing": (array("null"), long(2**62) + b"\x00", "too large"),
    "many blocks of nothing": (array(record("Empty")), long(1000) * 1000 + b"\x00", "too large"),
    "wrong block size": (array("int"), long(-1) + long(7) + long(1) + long(0), "claims 7 bytes"),
    "deep": (CHAIN, b"\x02" * 1_000_000, "nested more than 100 deep"),
    "endless record": (record("Loop", v="Loop"), b"", "nested more than 100 deep"),
    "negative branch": (["null", "long"], long(-1) + long(1), "-1 is outside its union"),
    "unknown symbol": (ENUM, long(2), "2 is outside its enum"),
    "boolean": ("boolean", b"\x02", "2 is no boolean"),
    "latin-1": ("string", sized(b"Zo\xeb"), "not UTF-8"),
    "binary": ("bytes", sized(b"\xff"), "Base64Bytes"),
    "key twice": ({"type": "map", "values": "null"}, long(2) + sized(b"a") * 2 + long(0), "the key 'a' twice"),
    "nan": ("double", b"\xff" * 8, "cannot express nan"),
    "far future": (logical("long", "timestamp-millis"), long(2**62), "outside the years 1 to 9999"),
    "no time of day": (logical("int", "time-millis"), long(86_400_000), "no time of day"),
    "huge decimal": (decimal(4, 2), sized(b"\x7f" * 500_000), "out of range"),
    "text that adds a field": (JSON_TEXT, sized(b'1, "cents": 5'), "is not JSON"),
    "deep text": (JSON_TEXT, sized(b"[" * 500_000), "is not JSON"),
}


@pytest.mark.timeout(10)
@pytest.mark.parametrize("kind", BAD)
def test_bad_data_is_refused_with_its_cause(kind):
    schema, data, cause = BAD[kind]
    with pytest.raises(BadAvro) as refusal:
        read(record(v=schema), data, room=50_000)
    assert cause in str(refusal.value)


@pytest.mark.timeout(10)
def test_a_schema_that_doubles_at_each_level_is_stopped_by_the_size_of_its_json():
    schema = record("L0")
    for level in range(1, 60):
        schema = record(f"L{level}", a=schema, b=f"L{level - 1}")
    with pytest.raises(BadAvro, match="too large"):
        read(schema, b"", room=50_000)


@pytest.mark.parametrize("schema", [7, {}, "long", {"type": "record"}, record(v="Missing"), record(v=decimal(1, 2))])
def test_what_is_no_schema_of_an_event_is_refused(schema):
    with pytest.raises(BadSchema):
        EventSchema(schema)


def test_a_default_of_the_wrong_type_is_no_obstacle():
    assert read(record() | {"fields": [{"name": "v", "type": "long", "default": None}]}, long(3)) == {"v": 3}


def test_fastavros_reader_would_round_guess_and_crash():
    """Why senders' data has a reader of its own."""
    assert fastavro.schemaless_reader(BytesIO(sized(b"\x04\xd2")), decimal(2, 1)) == 120 != Decimal("123.4")
    assert fastavro.schemaless_reader(BytesIO(long(-1) + long(1)), ["null", "long"]) == 1
    script = (
        "import fastavro, io, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"fastavro.schemaless_reader(io.BytesIO(b'\\2' * 1_000_000), {CHAIN})"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode < 0

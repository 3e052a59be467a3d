"""Records to test with, and an independent reading of the schemas."""

import json
from functools import cache
from io import BytesIO
from pathlib import Path

import fastavro
from fastavro.schema import load_schema, to_parsing_canonical_form
from hypothesis import strategies as st

from stateflows_es.model.entries import Entry
from stateflows_es.model.envelope import Arrival, Origin
from stateflows_es.model.outcome import Instance, Timer
from stateflows_es.model.statuses import Lifecycle

ROOT = Path(__file__).parents[2]
KEY = "host/StateMachine/Order/42"
ORIGIN = Origin("events", "q1Sh-9_ISia_zwGINzRvyQ", 3)
NOW = 1_896_091_200_000
"""2030-01-31T12:00:00Z"""


ints = st.integers(-(2**31), 2**31 - 1)
longs = st.integers(-(2**63), 2**63 - 1)
blobs = st.binary() | st.sampled_from([b"x" * size for size in (63, 64, 8191, 8192)])
header_lists = st.lists(st.tuples(st.text(), st.none() | st.binary()), max_size=4)
instances = st.builds(
    Instance,
    longs,
    st.sampled_from(Lifecycle),
    ints,
    st.lists(st.text(), max_size=3).map(tuple),
    blobs,
    st.dictionaries(st.text(), blobs, max_size=3),
    st.dictionaries(st.text(), st.lists(st.text(), max_size=3).map(tuple), max_size=2),
    st.just(()),
    st.lists(st.builds(Timer, st.text(), st.text(), longs, st.text()), max_size=2).map(tuple),
    st.lists(st.builds(Entry, st.text(), st.text(), st.text(), st.booleans()), max_size=2).map(tuple),
)


def arrival(value, headers=(), key=KEY, timestamp=NOW):
    """The value may be a JSON object. Text stands for its UTF-8."""
    value = json.dumps(value) if isinstance(value, dict) else value
    pairs = headers.items() if isinstance(headers, dict) else headers
    return Arrival(ORIGIN, 17, timestamp, _bytes(key), _bytes(value), [(name, _bytes(text)) for name, text in pairs])


def _bytes(text):
    return text.encode() if isinstance(text, str) else text


def headers_of(record):
    headers = {name: text.decode() for name, text in record[2]}
    assert len(headers) == len(record[2])
    return headers


def schema_names():
    return sorted(path.name.split(".")[2] for path in (ROOT / "schemas").glob("*.avsc"))


@cache
def schema(name):
    return fastavro.parse_schema(load_schema(str(ROOT / "schemas" / f"stateflows.v1.{name}.avsc")))


def crc_64_avro(data):
    """The Avro specification's fingerprint, in the byte order of a single-object header."""
    digest = empty = 0xC15D213AA4D7A795
    for byte in data:
        digest ^= byte
        for _ in range(8):
            digest = (digest >> 1) ^ (empty if digest & 1 else 0)
    return digest.to_bytes(8, "little")


@cache
def fingerprint(name):
    return crc_64_avro(to_parsing_canonical_form(schema(name)).encode())


def write_avro(name, record):
    body = BytesIO()
    fastavro.schemaless_writer(body, schema(name), record, strict=True)
    return b"\xc3\x01" + fingerprint(name) + body.getvalue()


def read_avro(name, value):
    assert value[:10] == b"\xc3\x01" + fingerprint(name)
    return fastavro.schemaless_reader(BytesIO(value[10:]), schema(name))

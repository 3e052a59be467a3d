"""Whatever a record holds, it is an event or `Undecodable`, and all that follows from it can be written.

Any other exception, or a record too large for its topic, would stop a whole partition.
"""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stateflows_es.model.outcome import Instance, Outcome, Publication, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import to_datetime
from stateflows_es.model.topics import WRAPPING_BYTES
from stateflows_es.wire.delta import change_between
from stateflows_es.wire.incoming import Undecodable, decode_event
from stateflows_es.wire.journal import encode_refusal, encode_turn
from stateflows_es.wire.outgoing import dead_letter, decode_reply, notification, reply
from stateflows_es.wire.records import size_of
from stateflows_es.wire.stored import decode_arrival, encode_arrival
from tests.wire.support import KEY, NOW, arrival, header_lists, longs, read_avro

NAMES = ["type", "id", "source", "subject", "time", "ttl", "replyto", "traceparent", "flags", "data", "data_base64"]
TEXTS = ["Pay", KEY, "", "\x00", "1", "1e308", "-0", "e30=", "0001-01-01T00:00:00Z", "9999-12-31T23:59:60.9999Z"]
SOUND = json.dumps(
    {"type": "Pay", "id": "ë\U0001f600", "replyto": "r", "time": "2030-01-31T12:00:00Z", "ttl": 1.5, "data": {"a": [1]}}
).encode()

texts = st.sampled_from(TEXTS) | st.text()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
keys = st.just(KEY) | st.text().map(KEY.__add__) | st.none() | st.binary()
attribute_headers = st.lists(
    st.tuples(st.sampled_from(["content-type", *(f"ce_{name}" for name in NAMES)]), texts | st.binary() | st.none()),
    max_size=4,
)
edits = st.lists(
    st.tuples(
        st.integers(0, len(SOUND)),
        st.integers(0, 3),
        st.binary(max_size=2) | st.sampled_from([b'"', b"\\", b"\\ud800", b"{", b"]", b",", b"e999", b"\xed\xa0\x80"]),
    ),
    max_size=2,
)
thoroughly = settings(max_examples=200)


def see_through(record):
    """Builds all that a worker may write for the record. Returns whether it is an event."""
    assert decode_arrival(encode_arrival(record)) == record
    room = size_of(record.key, record.value, record.headers) + WRAPPING_BYTES
    try:
        event = decode_event(record)
    except Undecodable as error:
        event, key, attributes, cause = None, None, error.attributes, str(error)
    else:
        key, attributes, cause = event.key, event.attributes, f"unknown event type {event.type!r}"
    outcome = Outcome(Status.INVALID, 1, errors=[problem(cause)])
    assert outcome.errors[0].message

    assert read_avro("Refusal", encode_refusal(record, outcome.status, outcome.errors[0].message, NOW, []))["error"]
    assert size_of(*dead_letter(record, "shop", outcome, NOW)) <= room
    assert size_of(*dead_letter(record, "shop", outcome, NOW, whole=False)) <= WRAPPING_BYTES
    if "replyto" in attributes:
        answer = reply(record, key, attributes, outcome)
        assert decode_reply(answer[1]).errors == tuple(outcome.errors)
        assert size_of(*answer) <= WRAPPING_BYTES
    if event is not None:
        assert event.identity.startswith(key.encode())
        assert to_datetime(event.time).tzinfo
        assert size_of(*notification(Publication("Paid", b"{}"), event, 1, 0, NOW)) <= WRAPPING_BYTES
        turn = encode_turn(event, outcome, Instance(1), NOW, [change_between(f"instance/{key}", None, b"")])
        assert read_avro("Turn", turn)["attributes"] == attributes
        assert size_of(key.encode(), turn, ()) <= room
    return event is not None


@thoroughly
@given(st.none() | st.binary(), header_lists, keys, longs)
def test_arbitrary_bytes(value, headers, key, timestamp):
    assert not see_through(arrival(value, headers, key, timestamp)) or b"type" in value


@thoroughly
@given(st.dictionaries(st.sampled_from(NAMES) | st.text(), values, max_size=3), keys, longs)
def test_any_json_in_any_attribute(members, key, timestamp):
    is_event = see_through(arrival({"type": "Pay", "replyto": "r"} | members, (), key, timestamp))
    assert is_event or members or key != KEY


@thoroughly
@given(st.none() | st.binary(), attribute_headers, keys, longs)
def test_odd_headers(value, headers, key, timestamp):
    is_event = see_through(arrival(value, [("ce_type", "Pay"), ("ce_replyto", "r"), *headers], key, timestamp))
    assert is_event or headers or key != KEY


@thoroughly
@given(edits)
def test_mutated_json(edits):
    value = SOUND
    for at, removed, inserted in edits:
        value = value[:at] + inserted + value[at + removed :]
    assert see_through(arrival(value)) or value != SOUND


def test_json_cut_short_anywhere():
    assert not any(see_through(arrival(SOUND[:end])) for end in range(len(SOUND)))


@pytest.mark.parametrize("member", ["data", "id", "other"])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deep_nesting(member, opening, closing):
    def is_event(depth):
        return see_through(arrival(f'{{"type": "Pay", "{member}": {opening * depth}1{closing * depth}}}'))

    found = [is_event(depth) for depth in (200, sys.getrecursionlimit(), 150_000)]
    assert (found[0], found[-1]) == (True, False)


@pytest.mark.parametrize(("length", "is_event"), [(4096, True), (4097, False), (20_000, False)])
def test_the_longest_attributes(length, is_event):
    names = ("type", "id", "source", "replyto", "traceparent", "tracestate")
    headers = {f"ce_{name}": "\U0001f600" * length for name in names}
    assert see_through(arrival(b"{}", headers, KEY.ljust(4096, "x"))) is is_event


def test_a_multitude_of_attributes():
    assert see_through(arrival({"type": "Pay"} | {f"{number:x}": 0 for number in range(50_000)}))

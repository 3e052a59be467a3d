"""The journal's records are what a general Avro library writes and reads with the published schemas."""

from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.outcome import Answer, Outcome, Problem, Publication, Send
from stateflows_es.model.statuses import Status
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.journal import changes_in, encode_refusal, encode_turn
from tests.wire.support import NOW, ORIGIN, arrival, blobs, instances, ints, longs, read_avro, write_avro

CHANGES = [{"record": "parked/a/0", "operation": "Delete", "value": b"", "was": 70}]
PLACE = {"topic": "events", "topic_id": ORIGIN.topic_id, "partition": 3}

text = st.text()
arrivals = st.builds(Arrival, st.builds(Origin, text, text, ints), longs, longs, st.none(), st.none(), st.just(()))
envelopes = st.builds(Envelope, arrivals, text, text, blobs, longs, st.dictionaries(text, text, max_size=3))
outcomes = st.builds(
    Outcome,
    st.sampled_from(Status),
    longs,
    version=ints,
    transitions=st.lists(text, max_size=3),
    publications=st.lists(st.builds(Publication, text, blobs), max_size=3),
    sends=st.lists(st.builds(Send, text, text, blobs, st.just({})), max_size=2),
    answers=st.lists(st.builds(Answer, text, blobs, text), max_size=2),
    response=st.none() | blobs,
    errors=st.lists(st.builds(Problem, text, st.just(()) | st.tuples(text)), max_size=3),
)
operations = st.sampled_from(["Put", "Patch", "Delete"])
change = st.fixed_dictionaries({"record": text, "operation": operations, "value": blobs, "was": ints})


@given(envelopes, outcomes, instances, longs, st.lists(change, min_size=1, max_size=3))
def test_a_turn_is_byte_for_byte_what_fastavro_writes(envelope, outcome, after, now, changes):
    origin = envelope.arrival.origin
    turn = {
        "time": now,
        "revision": after.revision,
        "version": outcome.version,
        "status": outcome.status.value,
        "type": envelope.type,
        "data": envelope.data,
        "event_time": envelope.time,
        "attributes": envelope.attributes,
        "topic": origin.topic,
        "topic_id": origin.topic_id,
        "partition": origin.partition,
        "offset": envelope.arrival.offset,
        "transitions": outcome.transitions,
        "states": list(after.states),
        "published": [{"type": item.type, "data": item.data} for item in outcome.publications],
        "sent": [
            {"key": item.key, "type": item.type, "data": item.data, "app": item.app or ""} for item in outcome.sends
        ],
        "answers": [{"function": item.function, "value": item.value, "error": item.error} for item in outcome.answers],
        "response": outcome.response or b"",
        "errors": [str(error) for error in outcome.errors],
        "changes": changes,
    }
    encoded = encode_turn(envelope, outcome, after, now, changes)
    assert encoded == write_avro("Turn", turn)
    assert changes_in(encoded) == changes


def test_a_refusal_keeps_the_position_hash_and_start_of_its_record():
    value = bytes(range(256)) * 100
    encoded = encode_refusal(arrival(value), Status.INVALID, "no type", NOW, CHANGES)
    refusal = read_avro("Refusal", encoded)
    assert refusal.pop("size") > len(value)
    assert refusal == PLACE | {
        "time": NOW,
        "status": "Invalid",
        "error": "no type",
        "offset": 17,
        "sha256": sha256(value).hexdigest(),
        "prefix": value[:1024],
        "changes": CHANGES,
    }
    assert changes_in(encoded) == CHANGES


def test_upkeep_has_changes_and_a_gap_has_none():
    gap = PLACE | {"time": NOW, "lost_from": 1, "resumed_at": 5, "description": "retention"}
    assert changes_in(write_avro("Upkeep", {"changes": CHANGES})) == CHANGES
    assert changes_in(write_avro("Gap", gap)) == []


@pytest.mark.parametrize("value", [None, b'{"type": "Pay"}', write_avro("Marker", {"covered": 1})])
def test_no_other_record_passes_for_one_without_changes(value):
    with pytest.raises(UnknownFormat):
        changes_in(value)

"""The journal's records are what a general Avro library writes and reads with the published schemas."""

from hashlib import sha256
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.outcome import Answer, Instance, Outcome, Problem, Publication, Send
from stateflows_es.model.statuses import Status
from stateflows_es.model.tape import Tape
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.journal import TURN, changes_in, decode_tape, encode_refusal, encode_turn, with_changes
from stateflows_es.wire.turn_reader import decode_turn
from tests.wire.support import NOW, ORIGIN, arrival, blobs, instances, ints, longs, read_avro, write_avro

CHANGES = [{"record": "parked/a/0", "operation": "Delete", "value": b"", "was": 70}]
PLACE = {"topic": "events", "topic_id": ORIGIN.topic_id, "partition": 3}

text = st.text()
arrivals = st.builds(Arrival, st.builds(Origin, text, text, ints), longs, longs, st.none(), st.none(), st.just(()))
texts = st.dictionaries(text, text, max_size=3)
envelopes = st.builds(Envelope, arrivals, text, text, blobs, longs, texts, marks=texts)
times = st.integers(0, 2**48)
pairs = st.lists(st.tuples(times, ints), max_size=3).map(lambda pairs: [part for pair in pairs for part in pair])
outcomes = st.builds(
    Outcome,
    st.sampled_from(Status),
    longs,
    version=ints,
    transitions=st.lists(text, max_size=3),
    publications=st.lists(st.builds(Publication, text, blobs), max_size=3),
    sends=st.lists(st.builds(Send, text, text, blobs, st.fixed_dictionaries({"id": text, "source": text})), max_size=2),
    answers=st.lists(st.builds(Answer, text, blobs, text, blobs, text, text, longs), max_size=2),
    tape=st.none() | st.builds(Tape, pairs, pairs, times),
    imposed=st.booleans(),
    response=st.none() | blobs,
    errors=st.lists(st.builds(Problem, text, st.just(()) | st.tuples(text)), max_size=3),
)
operations = st.sampled_from(["Put", "Patch", "Delete"])
change = st.fixed_dictionaries({"record": text, "operation": operations, "value": blobs, "was": ints})


@given(envelopes, outcomes, instances, times, st.lists(change, max_size=3))
def test_a_turn_is_byte_for_byte_what_fastavro_writes(envelope, outcome, after, now, changes):
    origin, tape = envelope.arrival.origin, outcome.tape
    turn = {
        "time": now,
        "revision": after.revision,
        "version": outcome.version,
        "status": outcome.status.value,
        "type": envelope.type,
        "data": envelope.data,
        "event_time": envelope.time,
        "attributes": envelope.attributes,
        "marks": envelope.marks,
        "topic": origin.topic,
        "topic_id": origin.topic_id,
        "partition": origin.partition,
        "offset": envelope.arrival.offset,
        "transitions": outcome.transitions,
        "states": list(after.states),
        "published": [{"type": item.type, "data": item.data} for item in outcome.publications],
        "sent": [
            {
                "key": item.key,
                "type": item.type,
                "data": item.data,
                "app": item.app or "",
                "attributes": {"id": item.attributes["id"]},
            }
            for item in outcome.sends
        ],
        "answers": [asdict(item) for item in outcome.answers],
        "response": outcome.response or b"",
        "errors": [str(error) for error in outcome.errors],
        "tape": tape
        and {
            "cues": tape.cues,
            "readings": [part - now * (n % 2 == 0) for n, part in enumerate(tape.readings)],
            "ended": tape.ended - now if tape.ended else None,
        },
        "imposed": outcome.imposed,
        "changes": changes,
    }
    encoded = encode_turn(envelope, outcome, after, now, changes)
    assert encoded == write_avro("Turn", turn)
    assert changes_in(encoded) == changes
    assert with_changes(encoded, changes, CHANGES) == write_avro("Turn", turn | {"changes": CHANGES})
    assert tape is None or asdict(decode_tape(turn)) == asdict(tape)


@given(envelopes, outcomes, instances, times, st.lists(change, max_size=3))
def test_a_turn_is_read_as_fastavro_reads_it_but_without_it(envelope, outcome, after, now, changes):
    encoded = encode_turn(envelope, outcome, after, now, changes)
    with patch.object(TURN, "decode", side_effect=AssertionError):
        assert decode_turn(encoded) == read_avro("Turn", encoded)


@pytest.mark.parametrize("states", [("A", "B"), ("A", ""), ("A\0B", "C"), ("A" * 2000,)])
def test_a_list_of_names_that_comes_again_is_read_alike_and_is_not_shared(states):
    envelope = Envelope(arrival(b"{}"), "key", "Pay", b"{}", NOW, {})
    for each in states, states, states[:1], states:
        encoded = encode_turn(envelope, Outcome(Status.CONSUMED, 1), Instance(states=each), NOW, [])
        turn = decode_turn(encoded)
        assert turn == read_avro("Turn", encoded)
        turn["states"].append("changed")
        turn["transitions"].append("changed")


def test_a_damaged_turn_is_read_or_refused_as_by_fastavro():
    def result(decode, value):
        try:
            return decode(value)
        except UnknownFormat as error:
            return str(error)

    outcome = Outcome(
        Status.CONSUMED,
        1,
        transitions=["A -> B"],
        publications=[Publication("Paid", b"{}")],
        sends=[Send("to", "Pay", b"{}", {"id": "1"})],
        answers=[Answer("f", b"1", "", b"", "", "", -1)],
        tape=Tape([1, 2], [NOW, 1], NOW + 1),
    )
    envelope = Envelope(arrival(b"{}"), "key", "Pay", b"{}", NOW, {"id": "é"})
    whole = encode_turn(envelope, outcome, Instance(), NOW, CHANGES)
    cut = [whole[:at] for at in range(len(whole))]
    for value in *cut, whole + b"\x00":
        with pytest.raises(UnknownFormat):
            decode_turn(value)
    for at in range(len(whole)):
        for wrong in b"\x00", b"\x01", b"\x02", b"\x03", b"\x7e", b"\x80", b"\xff", b"\xff" * 20:
            value = whole[:at] + wrong + whole[at + 1 :]
            assert result(decode_turn, value) == result(TURN.decode, value), (at, wrong)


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

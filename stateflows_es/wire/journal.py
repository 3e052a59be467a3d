"""The records of the journal."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.errors import Imposed
from stateflows_es.model.outcome import Answer, Instance, Outcome, Publication, Send
from stateflows_es.model.scheduling import RULES
from stateflows_es.model.tape import Tape
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.delta import Change
from stateflows_es.wire.primitives import EMPTY, array, common_long, common_string, common_strings, long, sized, string
from stateflows_es.wire.records import size_of

TURN = Schema("Turn")
UPKEEP = Schema("Upkeep")
REFUSAL = Schema("Refusal")
RELEASE = Schema("Release")
GAP = Schema("Gap")

_PREFIX_BYTES = 1024
_LONGEST_TAPE = 300_000
PUT = long(0)
_OPERATIONS = {"Put": PUT, "Patch": long(1), "Delete": long(2)}


def encode_turn(envelope: Envelope, outcome: Outcome, after: Instance, now: int, changes: list[Change]) -> bytes:
    attributes, published, errors = envelope.attributes, outcome.publications, outcome.errors
    sends, answers, tape = outcome.sends, outcome.answers, outcome.tape
    imposed = outcome.imposed or isinstance(outcome.error, Imposed)
    if tape is not None and len(tape.cues) + len(tape.readings) > _LONGEST_TAPE:
        tape, imposed = tape.outline(), True
    return b"".join(
        (
            TURN.header,
            common_long(now),
            common_long(after.revision),
            common_long(outcome.version),
            common_string(outcome.status),
            common_string(envelope.type),
            sized(envelope.data),
            common_long(envelope.time),
            _encode_texts(attributes) if attributes else EMPTY,
            _encode_texts(envelope.marks) if envelope.marks else EMPTY,
            encode_origin(envelope.arrival.origin),
            long(envelope.arrival.offset),
            common_strings(*outcome.transitions),
            common_strings(*after.states),
            encode_publications(published) if published else EMPTY,
            array([_encode_send(send) for send in sends]) if sends else EMPTY,
            array([_encode_answer(answer) for answer in answers]) if answers else EMPTY,
            sized(outcome.response) if outcome.response else EMPTY,
            array([string(str(error)) for error in errors]) if errors else EMPTY,
            EMPTY if tape is None else _encode_tape(tape, now),
            b"\x01" if imposed else EMPTY,
            common_long(len(changes)),
            *map(_encode_change, changes),
            EMPTY if changes else b"",
        )
    )


def with_changes(turn: bytes, old: list[Change], new: list[Change]) -> bytes:
    """The same turn with other changes, which are its last field."""
    before, after = (array([*map(_encode_change, changes)]) for changes in (old, new))
    return turn.removesuffix(before) + after


def journaled_attributes(send: Send) -> dict[str, str]:
    """Its id, and when it is to run if it is scheduled."""
    return {name: text for name, text in send.attributes.items() if name == "id" or name in RULES}


def encode_publications(published: Sequence[Publication]) -> bytes:
    return array([common_string(item.type) + sized(item.data) for item in published])


def _encode_texts(texts: Mapping[str, str]) -> bytes:
    return array([string(name) + string(text) for name, text in texts.items()])


def _encode_send(send: Send) -> bytes:
    what = string(send.key) + string(send.type) + sized(send.data)
    return what + common_string(send.app or "") + _encode_texts(journaled_attributes(send))


def _encode_answer(answer: Answer) -> bytes:
    what = string(answer.function) + sized(answer.value) + string(answer.error)
    return what + sized(answer.asked) + string(answer.id) + string(answer.shape) + common_long(answer.place)


def _encode_tape(tape: Tape, now: int) -> bytes:
    """Its times count from the turn's, which keeps them short."""
    readings = [*tape.readings]
    readings[::2] = [time - now for time in readings[::2]]
    ended = long(1) + common_long(tape.ended - now) if tape.ended else EMPTY
    return long(1) + array([*map(common_long, tape.cues)]) + array([*map(common_long, readings)]) + ended


def decode_tape(turn: Mapping[str, Any]) -> Tape | None:
    if (fields := turn["tape"]) is None:
        return None
    readings, now = [*fields["readings"]], turn["time"]
    readings[::2] = [time + now for time in readings[::2]]
    return Tape(fields["cues"], readings, 0 if fields["ended"] is None else fields["ended"] + now)


def _encode_change(change: Change) -> bytes:
    record, value = change["record"].encode(), change["value"]
    operation = _OPERATIONS[change["operation"]]
    return b"".join(
        (common_long(len(record)), record, operation, common_long(len(value)), value, common_long(change["was"]))
    )


@lru_cache(maxsize=1024)
def encode_origin(origin: Origin) -> bytes:
    return string(origin.topic) + string(origin.topic_id) + long(origin.partition)


def encode_refusal(arrival: Arrival, status: str, error: str, now: int, changes: list[Change]) -> bytes:
    position = origin_fields(arrival.origin) | {"offset": arrival.offset}
    return REFUSAL.encode(
        {"time": now, "status": status, "error": error, "changes": changes} | position | digest_of(arrival)
    )


def digest_of(arrival: Arrival) -> dict[str, Any]:
    """What is kept of a record that is too large, or too broken, to keep whole."""
    value = arrival.value or b""
    size = size_of(arrival.key, value, arrival.headers)
    return {"size": size, "sha256": sha256(value).hexdigest(), "prefix": value[:_PREFIX_BYTES]}


def origin_fields(origin: Origin) -> dict[str, Any]:
    return {"topic": origin.topic, "topic_id": origin.topic_id, "partition": origin.partition}


def changes_in(value: bytes | None) -> list[Change]:
    if GAP.wrote(value):
        return []
    schema = next((schema for schema in (TURN, UPKEEP, REFUSAL, RELEASE) if schema.wrote(value)), TURN)
    changes: list[Change] = schema.decode(value)["changes"]
    return changes

"""The records of the journal."""

from functools import lru_cache
from hashlib import sha256
from typing import Any

from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.outcome import Instance, Outcome, Send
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
_OPERATIONS = {"Put": long(0), "Patch": long(1), "Delete": long(2)}


def encode_turn(envelope: Envelope, outcome: Outcome, after: Instance, now: int, changes: list[Change]) -> bytes:
    """`changes` is never empty, since a turn at least changes the revision."""
    attributes, published, errors = envelope.attributes, outcome.publications, outcome.errors
    sends, answers = outcome.sends, outcome.answers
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
            array([string(name) + string(text) for name, text in attributes.items()]) if attributes else EMPTY,
            _encode_origin(envelope.arrival.origin),
            long(envelope.arrival.offset),
            common_strings(*outcome.transitions),
            common_strings(*after.states),
            array([common_string(item.type) + sized(item.data) for item in published]) if published else EMPTY,
            array([_encode_send(send) for send in sends]) if sends else EMPTY,
            array([string(a.function) + sized(a.value) + string(a.error) for a in answers]) if answers else EMPTY,
            sized(outcome.response) if outcome.response else EMPTY,
            array([string(str(error)) for error in errors]) if errors else EMPTY,
            common_long(len(changes)),
            *map(_encode_change, changes),
            EMPTY,
        )
    )


def _encode_send(send: Send) -> bytes:
    return string(send.key) + string(send.type) + sized(send.data) + common_string(send.app or "")


def _encode_change(change: Change) -> bytes:
    record, value = change["record"].encode(), change["value"]
    operation = _OPERATIONS[change["operation"]]
    return b"".join(
        (common_long(len(record)), record, operation, common_long(len(value)), value, common_long(change["was"]))
    )


@lru_cache(maxsize=1024)
def _encode_origin(origin: Origin) -> bytes:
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

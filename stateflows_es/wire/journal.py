"""The records of the journal."""

from hashlib import sha256
from typing import Any

from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.delta import Change
from stateflows_es.wire.records import size_of

TURN = Schema("Turn")
UPKEEP = Schema("Upkeep")
REFUSAL = Schema("Refusal")
GAP = Schema("Gap")

_PREFIX_BYTES = 1024


def encode_turn(envelope: Envelope, outcome: Outcome, after: Instance, now: int, changes: list[Change]) -> bytes:
    origin = envelope.arrival.origin
    return TURN.encode(
        {
            "time": now,
            "revision": after.revision,
            "version": outcome.version,
            "status": outcome.status,
            "type": envelope.type,
            "data": envelope.data,
            "event_time": envelope.time,
            "attributes": envelope.attributes,
            "topic": origin.topic,
            "topic_id": origin.topic_id,
            "partition": origin.partition,
            "offset": envelope.arrival.offset,
            "transitions": outcome.transitions,
            "states": after.states,
            "published": outcome.publications and [{"type": p.type, "data": p.data} for p in outcome.publications],
            "response": outcome.response or b"",
            "errors": outcome.errors and [str(error) for error in outcome.errors],
            "changes": changes,
        }
    )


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
    schema = UPKEEP if UPKEEP.wrote(value) else REFUSAL if REFUSAL.wrote(value) else TURN
    changes: list[Change] = schema.decode(value)["changes"]
    return changes

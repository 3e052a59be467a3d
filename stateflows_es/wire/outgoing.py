"""What the outside world reads: notifications, replies and dead letters."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

from stateflows_es.model.envelope import TRACE_ATTRIBUTES, TRACEPARENT, Arrival, Envelope
from stateflows_es.model.keys import MAX_KEY_BYTES
from stateflows_es.model.outcome import Outcome, Publication
from stateflows_es.model.results import Reply, reply_of
from stateflows_es.model.times import to_seconds_text, to_text
from stateflows_es.model.topics import Topic, source_in
from stateflows_es.wire.incoming import JSON_HEADER
from stateflows_es.wire.journal import digest_of
from stateflows_es.wire.records import Outgoing

_SPEC_VERSION = ("ce_specversion", b"1.0")
_JSON = ("content-type", b"application/json")
_ID_PLACE = 2
_OPTIONAL_HEADERS = ("dl_size", "dl_sha256", "dl_held", "dl_letter", JSON_HEADER)


def notification(publication: Publication, cause: Envelope, revision: int, number: int | str, now: int) -> Outgoing:
    """`number` tells it from the others with the same revision."""
    key = (publication.publisher or cause.key).encode()
    headers = [
        _SPEC_VERSION,
        _JSON,
        _id_header(cause, revision, number, now),
        ("ce_source", key),
        ("ce_type", publication.type.encode()),
        _time_header(publication.time or now),
        ("ce_revision", b"%d" % revision),
        ("ce_causationid", (publication.cause or cause.event_id).encode()),
    ]
    if publication.ttl_ms:
        headers.append(("ce_ttl", to_seconds_text(publication.ttl_ms).encode()))
    if publication.headers:
        headers += [(f"ce_{name}", text.encode()) for name, text in publication.headers.items()]
    if cause.attributes and TRACEPARENT not in publication.headers:
        headers += _trace_headers(cause.attributes)
    return key, publication.data, headers


def notification_like(other: Outgoing, data: bytes, cause: Envelope, revision: int, number: int, now: int) -> Outgoing:
    """For one that differs from another of its turn in nothing but its data."""
    headers = [*other[2]]
    headers[_ID_PLACE] = _id_header(cause, revision, number, now)
    return other[0], data, headers


def untraced(record: Outgoing) -> Outgoing:
    key, value, headers = record
    return key, value, [header for header in headers if header[0].removeprefix("ce_") not in TRACE_ATTRIBUTES]


def _id_header(cause: Envelope, revision: int, number: int | str, now: int) -> tuple[str, bytes]:
    """The time tells apart the lives of an instance that was deleted and began again."""
    return "ce_id", f"{cause.key}@{revision}.{number}.{now}".encode()


@lru_cache(maxsize=8)
def _time_header(time: int) -> tuple[str, bytes]:
    return "ce_time", to_text(time).encode()


def relayed(envelope: Envelope) -> Outgoing:
    """The record of a notification that has come to its publisher's partition as an event."""
    attributes = [header for header in envelope.arrival.headers if header[0].startswith("ce_")]
    return envelope.arrival.key, envelope.arrival.value, [_SPEC_VERSION, _JSON, *attributes]


def retained_key(key: str, type_name: str) -> bytes:
    return f"{key}|{type_name}".encode()


def reply(arrival: Arrival, key: str | None, attributes: Mapping[str, str], outcome: Outcome) -> Outgoing:
    position = f"{arrival.origin.topic_id}:{arrival.origin.partition}:{arrival.offset}"
    headers = [
        _SPEC_VERSION,
        _JSON,
        ("ce_id", position.encode()),
        ("ce_source", (key or "stateflows").encode()),
        ("ce_type", b"Result"),
        ("ce_causationid", (attributes.get("id") or position).encode()),
        *([] if key is None else [("ce_subject", key.encode())]),
        *_trace_headers(outcome.trace or attributes),
    ]
    return attributes["replyto"].encode(), msgspec.json.encode(reply_of(outcome)), headers


def decode_reply(value: bytes) -> Reply:
    return msgspec.json.decode(value, type=Reply)


def dead_letter(
    arrival: Arrival,
    prefix: str,
    outcome: Outcome,
    now: int,
    *,
    whole: bool = True,
    held: bool = False,
    number: int | None = None,
) -> Outgoing:
    """Unless `whole`, the original's size, hash and first bytes stand in for it."""
    cause = {
        "dl_status": outcome.status,
        "dl_error": "; ".join(map(str, outcome.errors)),
        "dl_topic": (source_in(arrival.origin.topic) or Topic(arrival.origin.topic)).under(prefix),
        "dl_partition": arrival.origin.partition,
        "dl_offset": arrival.offset,
        "dl_version": outcome.version,
        "dl_time": to_text(now),
    }
    if held:
        cause["dl_held"] = "true"
    if number is not None:
        cause["dl_letter"] = number
    if whole:
        key, value = arrival.key, arrival.value
        headers = [
            (name, text) for name, text in arrival.headers if name not in cause and name not in _OPTIONAL_HEADERS
        ]
    else:
        digest = digest_of(arrival)
        key, value, headers = arrival.key and arrival.key[:MAX_KEY_BYTES], digest["prefix"], []
        cause |= {"dl_size": digest["size"], "dl_sha256": digest["sha256"]}
    return key, value, [*headers, *((name, str(text).encode()) for name, text in cause.items())]


def _trace_headers(attributes: Mapping[str, str]) -> list[tuple[str, bytes]]:
    return [(f"ce_{name}", attributes[name].encode()) for name in TRACE_ATTRIBUTES if name in attributes]

"""An incoming event: first as the record that carried it, then decoded."""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from stateflows_es.model.errors import UsageError

Headers = Sequence[tuple[str, bytes | None]]

AVRO_FRAMES = b"\xc3\x01", b"\x00"
"""How single-object encoding and Confluent's framing begin. No JSON does."""
MAX_EVENT_BYTES = 1 << 20

NO_IMPLICIT_INITIALIZATION = "NoImplicitInitialization"
NO_DEDUPLICATION = "NoDeduplication"
NO_TRACING = "NoTracing"
FORCED_RESET = "ForcedReset"
JOIN_TRANSACTION = "JoinTransaction"
STREAM = "Stream"
CHECKPOINT = "Checkpoint"

TRACE_ATTRIBUTES = TRACEPARENT, TRACESTATE = "traceparent", "tracestate"
STANDARD_ATTRIBUTES = frozenset(
    {"id", "source", "time", "subject", "ttl", "replyto", "replytimeout", "flags", *TRACE_ATTRIBUTES}
    | {"type", "data", "specversion", "datacontenttype"}
)

SCHEDULE_ATTRIBUTES = tuple(f"schedule{part}" for part in ("id", "after", "at", "every", "cron", "zone"))
_OTHERS_RESERVED = ("data_base64", *SCHEDULE_ATTRIBUTES)

# The origin of what a turn has made: a send, an occurrence or an exception event. No outside record can claim it.
OWN_TOPIC = "journal"
# The marks of an awaited call, and of the news that its caller no longer needs its receipt.
CALL, CALLS_ENDED = "call", "callsended"


class Origin(Struct, frozen=True, gc=False):
    """A partition that events are read from."""

    topic: str
    topic_id: str
    partition: int


class Arrival(Struct, frozen=True, gc=False):
    """A record as its sender wrote it. Forwarding and parking keep all of it."""

    origin: Origin
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


class Envelope(Struct, frozen=True, gc=False):
    """A decoded event. Times are milliseconds since the epoch."""

    arrival: Arrival
    key: str
    type: str
    data: bytes
    time: int
    attributes: Mapping[str, str]
    """Every CloudEvents attribute but `type`, as received."""
    id: str | None = None
    ttl_ms: int = 0
    flags: frozenset[str] = frozenset()
    reply_timeout_ms: int | None = None
    """How long its sender waits, if it says."""
    marks: Mapping[str, str] = {}
    """What gives one of our own events its powers. No outside record has any, and they are never passed on."""

    @property
    def source(self) -> str:
        return self.attributes.get("source", "")

    @property
    def is_own(self) -> bool:
        return self.arrival.origin.topic == OWN_TOPIC

    @property
    def asks_for_receipt(self) -> bool:
        """Our own events have ids too, but are sent exactly once."""
        return self.id is not None and not self.is_own and NO_DEDUPLICATION not in self.flags

    def is_awaited(self, now: int) -> bool:
        patience = self.reply_timeout_ms
        return ("replyto" in self.attributes or CALL in self.marks) and (patience is None or now < self.time + patience)

    @property
    def event_id(self) -> str:
        """The sender's id or, failing that, the event's first position in Kafka."""
        if self.id is not None:
            return self.id
        origin = self.arrival.origin
        return f"{origin.topic_id}:{origin.partition}:{self.arrival.offset}"

    @property
    def identity(self) -> bytes:
        """The same for every attempt at this event, and for no other event."""
        source = "" if self.id is None else f"{len(self.source)}:{self.source}"
        return f"{self.key}|{source}|{self.event_id}".encode()

    def derive(self, purpose: str) -> str:
        """32 hex digits that follow from the identity, and so survive a crash and a retry."""
        return sha256(b"%d:%b|%b" % (len(self.identity), self.identity, purpose.encode())).hexdigest()[:32]

    def carrying(self, type_name: str, data: bytes) -> "Envelope":
        """One of our own events, which are in binary mode, with another type and data."""
        headers = [(name, type_name.encode() if name == "ce_type" else text) for name, text in self.arrival.headers]
        return replace(self, arrival=replace(self.arrival, value=data, headers=headers), type=type_name, data=data)

    def attributes_to_pass_on(self, *also: str) -> dict[str, str]:
        """The sender, the trace and the application's headers, for an event that stands in for this one."""
        kept = ("source", *TRACE_ATTRIBUTES, *also)
        return {name: text for name, text in self.attributes.items() if name in kept or name not in STANDARD_ATTRIBUTES}


def check_headers(headers: Mapping[str, str], *reserved: str) -> Mapping[str, str]:
    """The application's own attributes, which must not pass for ours."""
    for name, text in headers.items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w.-]{1,200}", name, re.ASCII) and isinstance(text, str)):
            rule = "a header is text, named with up to 200 letters, digits, dots, dashes or underscores"
            raise UsageError(f"{rule}: {name!r:.80}")
        if name in STANDARD_ATTRIBUTES or name in reserved or name in _OTHERS_RESERVED:
            raise UsageError(f"the header name {name} is reserved")
        if re.search(r"[\ud800-\udfff]", text):
            raise UsageError(f"the header {name} is not UTF-8")
    return headers


def trace_of(attributes: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in attributes.items() if name in TRACE_ATTRIBUTES}


def without_trace(attributes: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in attributes.items() if name not in TRACE_ATTRIBUTES}


def media_type(attributes: Mapping[str, str]) -> str:
    return attributes.get("datacontenttype", "").partition(";")[0].lower()


def is_avro(attributes: Mapping[str, str]) -> bool:
    """Whether the data is still in Avro. Its media type has many spellings, and nothing else has that word."""
    return "avro" in media_type(attributes)

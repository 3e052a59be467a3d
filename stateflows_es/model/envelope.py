"""An incoming event: first as the record that carried it, then decoded."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

Headers = Sequence[tuple[str, bytes | None]]

MAX_EVENT_BYTES = 1 << 20

NO_IMPLICIT_INITIALIZATION = "NoImplicitInitialization"
NO_DEDUPLICATION = "NoDeduplication"
FORCED_RESET = "ForcedReset"
JOIN_TRANSACTION = "JoinTransaction"
STREAM = "Stream"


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

    @property
    def source(self) -> str:
        return self.attributes.get("source", "")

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

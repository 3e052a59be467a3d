"""What an app has written for the outside world, read back from its wire format."""

import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stateflows_es.model.envelope import Arrival, Origin
from stateflows_es.model.statuses import Status
from stateflows_es.model.topics import Topic
from stateflows_es.model.values import codec_of, type_name
from stateflows_es.testing.log import MemoryLog, MemoryRecord
from stateflows_es.wire.incoming import Undecodable, decode_event

E = TypeVar("E")


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """An event that could not be run."""

    key: str | None
    status: Status
    error: str
    type: str | None
    """None if the record does not say."""
    data: Any
    """The event's data, parsed from JSON. What cannot be parsed is left as bytes."""
    held: bool = False
    """Whether it paused its instance's mailbox."""
    number: int | None = field(default=None, compare=False)
    """Among its instance's, for a redrive. A held event has none."""


def read_published(log: MemoryLog, event_type: type[E], key: str | None) -> list[E]:
    header, source = ("ce_type", type_name(event_type).encode()), key and key.encode()
    kind: type = event_type
    return [
        codec_of(kind).from_wire(record.value or b"")
        for record in log.committed(Topic.NOTIFICATIONS)
        if header in record.headers and source in (None, record.key)
    ]


def read_dead_letters(log: MemoryLog) -> list[DeadLetter]:
    return [_dead_letter(record) for record in log.committed(Topic.DEAD_LETTERS)]


def _dead_letter(record: MemoryRecord) -> DeadLetter:
    cause = {name: (value or b"").decode(errors="replace") for name, value in record.headers}
    status, error = Status(cause["dl_status"]), cause["dl_error"]
    origin = Origin(Topic.DEAD_LETTERS, "", 0)
    try:
        event = decode_event(Arrival(origin, record.offset, record.timestamp, record.key, record.value, record.headers))
    except Undecodable as broken:
        key = record.key.decode(errors="replace") if record.key else None
        return DeadLetter(key, status, error, broken.attributes.get("type"), record.value)
    number = int(cause["dl_letter"]) if "dl_letter" in cause else None
    return DeadLetter(event.key, status, error, event.type, _parse(event.data), "dl_held" in cause, number)


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data

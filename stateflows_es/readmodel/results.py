"""What the read model answers. Times are RFC 3339 text, and `msgspec.json.encode` writes each of these."""

from typing import Any

from msgspec import Raw, Struct

from stateflows_es.model.outcome import Held, Paused, Waiting
from stateflows_es.replay.letters import OpenEvent


class Listed(Struct, kw_only=True, omit_defaults=True):
    key: str
    status: str
    version: int
    revision: int
    states: tuple[str, ...]
    data: Raw
    """Byte for byte as it is stored."""
    created: str | None
    """Of its first turn. Like `updated`, None if it has had none or retention has removed it."""
    updated: str | None
    held: Held | None = None
    waiting: Waiting | None = None
    paused: Paused | None = None

    @property
    def halts(self) -> list[str]:
        return [name for name in ("held", "waiting", "paused") if getattr(self, name)]


class Page(Struct):
    instances: list[Listed]
    next: str | None
    """The key to give as `after`, or None on the last page."""


class PendingTimer(Struct):
    name: str
    state: str
    due: str


class PendingSchedule(Struct):
    id: str
    type: str
    due: str
    data: Raw | str
    every: int
    """Milliseconds, or 0."""
    cron: str
    zone: str


class PendingRetry(Struct):
    type: str
    attempts: int
    """Those that have failed."""
    due: str


class Detail(Listed, kw_only=True):
    state_data: dict[str, Raw]
    """By state, for a state machine."""
    timers: list[PendingTimer]
    """The earliest first, as are the schedules."""
    schedules: list[PendingSchedule]
    """Up to 1,000."""
    retry: PendingRetry | None = None


class ClassCounts(Struct):
    statuses: dict[str, int]
    """Instances by lifecycle status."""
    states: dict[str, int]
    """Instances by active state, finalized ones included."""
    letters: int = 0
    """Open dead letters, and held and waiting events."""


class PastTurn(Struct, kw_only=True):
    revision: int
    time: str
    type: str
    data: Raw | str
    """The event's. Here and below, what is no JSON is given as text."""
    status: str
    errors: list[str]
    transitions: list[str]
    states: list[str]
    lifecycle: str | None
    """None, like `after`, if no instance is left, or retention has removed what the turn's change rests on."""
    version: int
    published: list[dict[str, Any]]
    """Each has `type` and `data`."""
    sent: list[dict[str, Any]]
    """Each has `key`, `type`, `data`, `attributes` and, for another app's instance, `app`."""
    after: Raw | str | None
    """The instance's data."""
    changed: list[dict[str, Any]]
    """Each has `what`, a path such as `data.lines[0].count`, and `before` and `after` where that side has it."""
    position: int
    """Its offset in the journal, which tells it from a turn of another life with the same revision."""


class History(Struct):
    turns: list[PastTurn]
    """The newest first. There may be fewer than asked for, if they are large."""
    next: int | None
    """What to give as `before`, or None if there are no older ones."""


class OpenLetter(OpenEvent, kw_only=True):
    data: Raw | str | None = None
    """The event's, unless it was too large, too broken or not to be run again."""


class Letters(Struct):
    letters: list[OpenLetter]
    """By address, and an instance's in the order that they would run."""
    next: str | None
    """What to give as `after`, or None on the last page."""


class PartitionLag(Struct):
    partition: int
    position: int
    end: int
    behind: int
    """Offsets of the journal. A commit takes one or two beyond its turns."""
    age: int | None
    """Milliseconds since the newest projected record was written, or None before the first."""
    error: str | None
    """Why its projection has stopped."""


class ProjectionLag(Struct):
    name: str
    behind: int
    error: str | None


class Lag(Struct):
    partitions: list[PartitionLag]
    behind: int
    """The total."""
    projections: list[ProjectionLag]
    """The app's own."""
    projectors: int
    """How many are running."""

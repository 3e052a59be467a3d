"""What is stored for an instance, and what a turn makes of it."""

from collections.abc import Mapping, Sequence
from traceback import format_tb

from msgspec import Struct

from stateflows_es.model.entries import Entry
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.tape import Tape
from stateflows_es.model.times import to_text

MAX_MESSAGE_BYTES = 1000
MAX_MEMBER_BYTES = 200
HELD, WAITS = -1, -2


class Timer(Struct, frozen=True, gc=False):
    """The next occurrence of a time trigger."""

    name: str
    """Unique in its definition."""
    state: str
    due: int
    id: str


class Deferred(Struct, gc=False):
    envelope: Envelope
    expires: int
    """0 for never."""
    stored: bytes = b""
    """Its stored form, kept so that a long queue is not encoded again in every turn."""


class Instance(Struct, frozen=True, gc=False):
    """Instance state. The data is kept as JSON, so a turn rolls back by dropping what it parsed."""

    revision: int = 0
    lifecycle: Lifecycle = Lifecycle.NOT_INITIALIZED
    version: int = 0
    """The version of the definition that it is pinned to, or 0."""
    states: tuple[str, ...] = ()
    data: bytes = b"null"
    state_data: Mapping[str, bytes] = {}
    """By state. For an entity, the last value of each published projection."""
    history: Mapping[str, tuple[str, ...]] = {}
    """By region, the states that were active when it was last left. For an entity, what each function last read."""
    deferred: tuple[Deferred, ...] = ()
    timers: tuple[Timer, ...] = ()
    entries: tuple[Entry, ...] = ()


class Publication(Struct, frozen=True, gc=False):
    type: str
    data: bytes
    retain: bool = False
    ttl_ms: int = 0
    headers: Mapping[str, str] = {}
    publisher: str | None = None
    """The key that it goes out under, if that is not its turn's."""
    time: int = 0
    """When its ttl began, if later than its turn."""
    immediate: bool = False
    """It has gone out already, and is only journaled."""
    cause: str | None = None
    """The id of the event that led to it, if that is not its turn's."""


class Send(Struct, frozen=True, gc=False):
    key: str
    type: str
    data: bytes
    attributes: Mapping[str, str]
    marks: Mapping[str, str] = {}
    app: str | None = None
    """None for the sender's own."""


class Answer(Struct, gc=False):
    """What a `ctx.run` or a call gave: JSON, or the text of an exception."""

    function: str
    value: bytes = b""
    error: str = ""
    asked: bytes = b""
    """A call's data, or a digest of a function's arguments."""
    id: str = ""
    """Of a call."""
    shape: str = ""
    """What JSON does not tell of the value or the exception, for a replay to make it again."""
    place: int = -1
    """Where on its tape it came back, if it did."""


class Problem(Struct, frozen=True):
    """Why an event was not run. `members` names the fields at fault."""

    message: str
    members: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{', '.join(self.members)}: {self.message}" if self.members else self.message


def problem(message: str, *members: str) -> Problem:
    """A `Problem` that fits in any record, whatever text an exception or a sender put in it."""
    return Problem(_cut(message, MAX_MESSAGE_BYTES), tuple(_cut(member, MAX_MEMBER_BYTES) for member in members))


def _cut(text: str, size: int) -> str:
    return text[:size].encode(errors="backslashreplace")[:size].decode(errors="ignore")


class Dropped(Struct, frozen=True):
    """A deferred event that left the queue without being consumed."""

    envelope: Envelope
    status: Status
    reason: Problem


class Pause(Struct, frozen=True):
    """Why a mailbox's head does not run: it waits for a retry, for an operator, or for what this worker lacks."""

    attempts: int
    until: int
    """When the head runs again, or `HELD`, or `WAITS`."""
    since: int
    version: int
    event_id: str
    type: str
    status: Status
    error: str

    @property
    def held(self) -> "Held | None":
        if self.until != HELD:
            return None
        return Held(self.event_id, self.type, self.status, self.error, to_text(self.since))

    @property
    def waiting(self) -> "Waiting | None":
        return Waiting(self.event_id, self.type, self.error, to_text(self.since)) if self.until == WAITS else None


class Held(Struct, frozen=True):
    """The dead-lettered event that keeps a mailbox paused."""

    event_id: str
    type: str
    status: Status
    error: str
    since: str


class Waiting(Struct, frozen=True):
    """An event that has not failed, and waits with all behind it for a definition or a schema."""

    event_id: str
    type: str
    reason: str
    since: str


class Paused(Struct, frozen=True):
    """An operator's pause."""

    since: str
    by: str
    reason: str


class Receipt(Struct, frozen=True):
    expires: int
    status: Status
    revision: int
    response: bytes | None

    def covers(self, envelope: Envelope, now: int) -> bool:
        """What counts is when the event was sent, however long it has waited since."""
        return min(now, envelope.arrival.timestamp) < self.expires


class Outcome(Struct):
    """One event's result. Commit all of it with the event's position, or none."""

    status: Status
    revision: int
    instance: Instance | None = None
    """The state after the turn. None if this was a read, which is not journaled."""
    version: int = 0
    transitions: Sequence[str] = ()
    publications: Sequence[Publication] = ()
    info: Publication | None = None
    response: bytes | None = None
    errors: Sequence[Problem] = ()
    receipt: Receipt | None = None
    original_status: Status | None = None
    error: BaseException | None = None
    """Its traceback leads back to this outcome, which the garbage collector must therefore see."""
    sends: Sequence[Send] = ()
    answers: Sequence[Answer] = ()
    schedules: Mapping[str, Scheduled | None] | None = None
    """By id. None ends a schedule."""
    dropped: Sequence[Dropped] = ()
    deletes: bool = False
    """Nothing is kept of the instance, not even its revision."""
    stateless: bool = False
    """The turn is journaled and has its effects, but no instance is stored."""
    admits: bool = False
    """The event is a batch that joins its instance's stream."""
    tape: Tape | None = None
    imposed: bool = False
    """The runtime decided it and not the definition, so a replay takes it as it is."""
    seconds: float = 0.0
    """How long the turn took, if the worker keeps metrics."""
    trace: Mapping[str, str] | None = None
    """The context of the turn's span, if it had one."""

    @property
    def traceback(self) -> str:
        return "".join(format_tb(self.error.__traceback__, limit=-8)) if self.error else ""


class SimpleOutcome(Outcome):
    """A consumed event's, of an instance that has nothing but states and data. It may publish, and does no more."""

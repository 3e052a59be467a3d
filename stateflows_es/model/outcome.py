"""What is stored for an instance, and what a turn makes of it."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from stateflows_es.model.statuses import Lifecycle, Status

MAX_MESSAGE_BYTES = 1000
MAX_MEMBER_BYTES = 200


class Instance(Struct, frozen=True, gc=False):
    """Instance state. The data is kept as JSON, so a turn rolls back by dropping what it parsed."""

    revision: int = 0
    lifecycle: Lifecycle = Lifecycle.NOT_INITIALIZED
    version: int = 0
    """The version of the definition that it is pinned to, or 0."""
    states: tuple[str, ...] = ()
    data: bytes = b"null"
    state_data: Mapping[str, bytes] = {}


class Publication(Struct, frozen=True, gc=False):
    type: str
    data: bytes
    retain: bool = False
    ttl_ms: int = 0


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


class Receipt(Struct, frozen=True):
    expires: int
    status: Status
    revision: int
    response: bytes | None


class Outcome(Struct, gc=False):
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
    traceback: str | None = None

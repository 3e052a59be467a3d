"""What ties an embedded behavior, and every message about it, to one entry of its host's state."""

from typing import Literal

import msgspec
from msgspec import Struct

from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import Finalize, wire_name

MARK = "embed"
NO_FORWARDING = "NoForwarding"
NO_BUBBLING = "NoBubbling"

_FINALIZE = wire_name(Finalize)


class Entry(Struct, frozen=True, gc=False):
    """One stay in a state. The host keeps it until it leaves, and the child keeps a copy while it runs."""

    state: str
    id: str
    child: str = ""
    """The class of the behavior that the state hosts, if it hosts one."""
    reports: bool = False
    """Whether the state has a transition for the child's end."""


class Question(Struct, frozen=True):
    """Which guard an action is asked to be."""

    transition: str
    guard: int
    covered: frozenset[str]
    """The states in which the event has fired something already, with their ancestors."""


class Errand(Struct, frozen=True, omit_defaults=True):
    """What a message between a host and its child is for. It travels as a mark, so no outside record has one."""

    kind: Literal["start", "forward", "stop", "run", "ask", "own", "bubble", "ended", "approved", "declined"]
    """The first five go to a child, the last four come from one, and `own` is what a child sends itself."""
    entry: Entry | None = None
    version: int = 0
    """The host's, if the child is to start afresh."""
    question: Question | None = None
    id: str = ""
    """An event keeps its id when it comes back, so this is what tells its two turns apart."""

    @property
    def is_from_child(self) -> bool:
        return self.kind in ("bubble", "ended", "approved", "declined")

    @property
    def marks(self) -> dict[str, str]:
        return {MARK: msgspec.json.encode(self, order="deterministic").decode()}


_read_errand = msgspec.json.Decoder(Errand).decode


def errand_of(envelope: Envelope) -> Errand | None:
    return _read_errand(envelope.marks[MARK]) if MARK in envelope.marks else None


def is_stop(envelope: Envelope) -> bool:
    """Whether it tells a child that its host has left the state."""
    return envelope.type == _FINALIZE and (errand := errand_of(envelope)) is not None and errand.kind == "stop"


def was_taken(envelope: Envelope) -> bool:
    """Whether it is a guard's answer about an event that has fired another transition."""
    return bool((errand := errand_of(envelope)) and errand.question and errand.question.covered)

"""The event that a piece of work is for, which decides whether it is transactional or streamed (AC-46)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from stateflows_es.behaviors.activities.graph import Node
from stateflows_es.behaviors.activities.kinds import Token
from stateflows_es.behaviors.tasks import Signal
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.envelope import Envelope, trace_of
from stateflows_es.model.events import Event
from stateflows_es.model.statuses import Status

_NO_EVENT = Event()


class Source(NamedTuple):
    """What streamed work remembers of its event."""

    id: str
    type: str
    trace: Mapping[str, str]
    size: int = 0
    """Of a batch, which holds a slot while any of its work is left."""

    @classmethod
    def of(cls, envelope: Envelope, size: int = 0) -> Source:
        return cls(envelope.event_id, envelope.type, trace_of(envelope.attributes), size)


class Loss(NamedTuple):
    """Streamed tokens that will not go on, for a dead letter."""

    source: Source
    node: str
    tokens: Sequence[Token]
    status: Status
    error: BaseException


@dataclass(slots=True, eq=False)
class Cause:
    turn: Turn
    """What its firings' turns are copies of."""
    source: Source
    is_streamed: bool
    firings: int = 0
    arrivals: int = 0
    errors: list[BaseException] = field(default_factory=list)
    output: list[Token] = field(default_factory=list)
    """What has reached the root's output pins."""
    on_offer: Event | None = None
    """The event, once nodes that are armed may fire on it (AC-21)."""
    fired: set[Node] = field(default_factory=set)
    done: Signal | None = None
    is_given_up: bool = False
    """Its event has missed its deadline on a live stream, so its own firings end without running."""
    _twin: Cause | None = None

    @classmethod
    def streamed(cls, stream: Turn, source: Source) -> Cause:
        return cls(_stand_in(stream, source), source, True)

    @property
    def twin(self) -> Cause:
        """For the work that a regular event hands to the stream."""
        if self.is_streamed:
            return self
        self._twin = self._twin or Cause.streamed(self.turn.whole or self.turn, self.source)
        return self._twin

    def hand_over(self) -> None:
        """For a regular event that has ended on a live stream: whatever it has left is streamed."""
        self.turn, self.is_streamed, self.on_offer = self.twin.turn, True, None


def _stand_in(stream: Turn, source: Source) -> Turn:
    envelope = replace(stream.envelope, id=source.id, attributes=source.trace)
    return replace(
        stream, envelope=envelope, trigger=_NO_EVENT, event=_NO_EVENT, whole=stream, hooks_made={}, span=None
    )

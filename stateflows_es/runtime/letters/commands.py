"""The events that act on an open dead letter. The runtime obeys them itself, so they need no definition."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import NonNegativeInt

from stateflows_es.model.events import Event, wire_name
from stateflows_es.model.outcome import Outcome


class DiscardLetter(Event, name="stateflows.DiscardLetter"):
    letter: NonNegativeInt
    """Its number among the instance's."""


class Redrive(Event, name="stateflows.Redrive"):
    letter: NonNegativeInt | None = None
    """None for the event that is held, which is then resumed."""
    event_id: str | None = None
    """If given, only if it is that event."""
    force: bool = False
    """Even if the instance has moved on."""
    out_of_order: bool = False
    """Even if an earlier letter is open."""


@dataclass(slots=True)
class Redriving:
    """A letter's event, while it runs in its command's place in the mailbox."""

    number: int
    identity: bytes
    end: Callable[[Outcome | None], None]
    command_id: str
    failure: Outcome | None = None


REDRIVE = wire_name(Redrive)
LETTER_COMMANDS = frozenset({REDRIVE, wire_name(DiscardLetter)})

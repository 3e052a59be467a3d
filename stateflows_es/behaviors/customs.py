"""Where the kinds of behavior differ on the one pipeline. The defaults are a state machine's."""

from dataclasses import dataclass

from stateflows_es.model.events import Event
from stateflows_es.model.statuses import Status


@dataclass(frozen=True, slots=True)
class Customs:
    ordinary: frozenset[type[Event]] = frozenset()
    """The built-in events that the engine is given like any other."""
    early_reset: Status = Status.REJECTED
    """The answer before initialization."""
    early_finalize: Status = Status.REJECTED
    late_finalize: Status = Status.NOT_CONSUMED
    """The answer after finalization."""
    ends_when_interrupted: bool = True
    """Whether a turn that an immediate `Finalize` signals does the finalizing, and is `Cancelled`."""
    second_info: str = ""
    """Another name under which the info notification goes out."""
    tells_app_first: bool = False
    """Whether the app's exception handlers come before the behavior's."""
    streams: bool = False
    """Whether it takes stream input and checkpoints."""

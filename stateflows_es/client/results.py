"""What a sender gets back."""

from dataclasses import dataclass
from typing import Any

from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.outcome import Held, Problem
from stateflows_es.model.statuses import Lifecycle, Status


@dataclass(frozen=True, slots=True)
class Result:
    """How an event ended. It is committed by the time that its sender sees it."""

    status: Status
    revision: int
    response: Any = None
    """For a `Request`, a value of its response type."""
    errors: tuple[Problem, ...] = ()
    original_status: Status | None = None
    """For a duplicate, how the first event ended. The revision and response are that event's too."""


@dataclass(frozen=True, slots=True)
class Info:
    key: str
    status: Lifecycle
    version: int
    states: list[str]
    """Every active state, in document order."""
    expected_events: list[str]
    held: Held | None = None
    """The event that keeps the others waiting until `resume()` or `discard()`."""


class Refused(StateflowsError):
    """A request ended without a response, or a client's interceptor kept an event from being sent."""

    def __init__(self, what: str, result: Result) -> None:
        reasons = "; ".join(map(str, result.errors)) or "no handler responded"
        super().__init__(f"{what} ended {result.original_status or result.status}: {reasons}")
        self.result = result

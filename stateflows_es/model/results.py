"""What a sender gets back."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.events import Event, Request, response_type
from stateflows_es.model.outcome import Held, Outcome, Paused, Problem, Waiting
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.values import codec_of

R = TypeVar("R")

NO_RESPONSE = msgspec.Raw(b"null")


class Reply(msgspec.Struct):
    """A result as it travels."""

    status: Status
    revision: int
    response: msgspec.Raw
    errors: tuple[Problem, ...]
    original_status: Status | None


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
class ActiveNode:
    name: str
    nodes: list["ActiveNode"]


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
    active_nodes: list[ActiveNode] = field(default_factory=list)
    """An activity's `states`, as a tree."""
    waiting: Waiting | None = None
    """The event that keeps the others waiting until a worker has its code, or can read its data."""
    paused: Paused | None = None
    """Who has paused it, until `resume()`."""


class Refused(StateflowsError):
    """A request ended without a response, a call could not be made or joined, or an interceptor vetoed an event."""

    def __init__(self, what: str, result: Result, otherwise: str = "no handler responded") -> None:
        reasons = "; ".join(map(str, result.errors)) or otherwise
        super().__init__(f"{what} ended {result.original_status or result.status}: {reasons}")
        self.result = result


class Unanswerable(Exception):
    """Its arguments are a status and why a call could not be made. The caller's handler sees a `Refused`."""


def reply_of(outcome: Outcome) -> Reply:
    response = NO_RESPONSE if outcome.response is None else msgspec.Raw(outcome.response)
    return Reply(outcome.status, outcome.revision, response, tuple(outcome.errors), outcome.original_status)


def result_of(event: Event, reply: Reply) -> Result:
    response, data = None, bytes(reply.response)
    if data != b"null":
        response = codec_of(response_type(type(event)) if isinstance(event, Request) else Any).from_wire(data)
    return Result(reply.status, reply.revision, response, reply.errors, reply.original_status)


def response_in(request: Request[R], result: Result) -> R:
    if result.response is None and not _may_respond_none(request, result):
        raise Refused(request.__markers__.name, result)
    response: R = result.response
    return response


def _may_respond_none(request: Request[Any], result: Result) -> bool:
    """On the wire a response of None looks like no response, so the declared type decides."""
    if (result.original_status or result.status) is not Status.CONSUMED:
        return False
    try:
        codec_of(response_type(type(request))).from_wire(b"null")
    except ValueError:
        return False
    return True

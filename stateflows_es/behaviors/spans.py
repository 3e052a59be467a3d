"""The part of a turn's port that traces. Without a tracer, a trace context is only passed on."""

from __future__ import annotations

from collections.abc import Awaitable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from stateflows_es.model.envelope import TRACEPARENT, Envelope, without_trace
from stateflows_es.model.statuses import Status

if TYPE_CHECKING:
    from stateflows_es.behaviors.hooks import Step
    from stateflows_es.behaviors.turn import Turn

T = TypeVar("T")


class Span(Protocol):
    """One run of one event. It raises nothing of its own, and waits for nothing."""

    @property
    def is_recording(self) -> bool: ...

    @property
    def context(self) -> Mapping[str, str]:
        """As attributes. Empty if the event is not traced."""

    def current_context(self) -> Mapping[str, str]:
        """Like `context`, of the innermost span around the caller."""

    def run(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """All of the event's work. If the runtime gives that up, the span ends although the work may not."""

    def around(self, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """A part of the event's work that another task runs."""

    def step(self, step: Step, work: Coroutine[Any, Any, T]) -> Awaitable[T]: ...

    def end(self, status: Status, error: BaseException | None) -> None: ...


class Tracer(Protocol):
    def begin(self, event: Envelope, parent: Mapping[str, str], link: Mapping[str, str]) -> Span:
        """Both are attributes, which may have no trace context or a malformed one."""

    def silence(self) -> Span:
        """For an event that must have no spans."""

    def within(self, parent: Mapping[str, str], work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """For work that has no span, but whose user's code may make some."""


def with_trace(turn: Turn, attributes: Mapping[str, str], data: bytes, *, is_own: bool = False) -> Mapping[str, str]:
    """The attributes of something that a traced turn sends or publishes. `is_own` names the turn's own span.

    What is near its size limit gets no context, so that tracing is never why it does not fit.
    """
    assert turn.span is not None
    context = turn.span.context if is_own else turn.span.current_context()
    size = len(data) + sum(len(name) + len(text.encode(errors="replace")) for name, text in attributes.items())
    if size > turn.port.largest_traced:
        return without_trace(attributes)
    return {**without_trace(attributes), **context} if TRACEPARENT in context else attributes

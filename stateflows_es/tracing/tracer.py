"""A worker's tracer, on OpenTelemetry's global provider."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine, Mapping, Sequence
from secrets import randbits
from traceback import format_list, walk_tb
from typing import Any, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, StatusCode

from stateflows_es.behaviors.hooks import Step
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.statuses import FAULTS, Status
from stateflows_es.tracing.contexts import Within, read_context, write_context
from stateflows_es.tracing.names import Label, Names

T = TypeVar("T")

logger = logging.getLogger("stateflows")

# One turn may fire a million nodes, and the SDK's queue holds 2,048 spans.
MAX_STEPS = 500

_FRAMES = 16
_GIVEN_UP = "the turn missed its deadline, or was dropped to run again"


class OpenTracer:
    """It outlives whatever the provider, its sampler or its processors raise."""

    def __init__(self, turn_timeout: float) -> None:
        self.turn_timeout = turn_timeout
        self._tracer = trace.get_tracer("stateflows")
        self._has_complained = False

    def begin(self, event: Envelope, parent: Mapping[str, str], link: Mapping[str, str]) -> "EventSpan":
        names, context = Names(event), read_context(parent)
        linked = trace.get_current_span(read_context(link)).get_span_context()
        span = self.start(names.of_event, context, [Link(linked)] if linked.is_valid else ())
        return EventSpan(self, span, names)

    def silence(self) -> "EventSpan":
        """Under a parent that is not sampled, the spans of the user's own code are not either."""
        unsampled = SpanContext(randbits(128) | 1, randbits(64) | 1, is_remote=False)
        return EventSpan(self, NonRecordingSpan(unsampled), None)

    def within(self, parent: Mapping[str, str], work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        return Within(read_context(parent), work)

    def start(self, label: Label, parent: Context, links: Sequence[Link] = ()) -> Span:
        try:
            return self._tracer.start_span(label.name, parent, attributes=label.tags, links=links)
        except Exception:
            self._complain()
            return NonRecordingSpan(trace.get_current_span(parent).get_span_context())

    def end(self, span: Span, tags: Mapping[str, str | int], fault: str, error: BaseException | None) -> None:
        try:
            if tags:
                span.set_attributes(tags)
            if error is not None and span.is_recording():
                span.add_event("exception", _facts_of(error))
            if fault:
                span.set_status(StatusCode.ERROR, fault)
            span.end()
        except Exception:
            self._complain()

    def _complain(self) -> None:
        if not self._has_complained:
            self._has_complained = True
            logger.warning("spans are lost, since the tracer provider has raised. This is said once", exc_info=True)


class EventSpan:
    def __init__(self, tracer: OpenTracer, span: Span, names: Names | None) -> None:
        self._tracer = tracer
        self._span = span
        self._names = names
        self._own = trace.set_span_in_context(span, Context())
        self._open_steps: list[Span] = []
        self._steps = 0
        self._task: asyncio.Task[Any] | None = None
        self._watch: asyncio.TimerHandle | None = None
        self._has_ended = False
        self.is_recording = span.is_recording()
        self.context = {} if names is None else write_context(self._own)

    def current_context(self) -> Mapping[str, str]:
        return self.context and (write_context() or self.context)

    def run(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return Within(self._own, work, self._note_task if self.is_recording else None)

    def around(self, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        return Within(self._own, work)

    def step(self, step: Step, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        label = self._names.of_step(step) if self.is_recording and self._names else None
        if label is None:
            return work
        self._steps += 1
        return work if self._steps > MAX_STEPS else self._run_step(label, work)

    def end(self, status: Status, error: BaseException | None) -> None:
        if self._has_ended:
            return
        self._has_ended, self.is_recording = True, False
        if self._watch is not None:
            self._watch.cancel()
        fault = (status if error is None else type(error).__name__) if status in FAULTS else ""
        if self._is_given_up():  # Whatever its handler has made of that is discarded.
            status, fault, error = Status.FAILED, _GIVEN_UP, None
        while self._open_steps:
            self._tracer.end(self._open_steps.pop(), {"Cancelled": True}, "", None)
        left_out = {"StepsLeftOut": self._steps - MAX_STEPS} if self._steps > MAX_STEPS else {}
        self._tracer.end(self._span, {"EventStatus": status.value, **left_out}, str(fault), error)

    async def _run_step(self, label: Label, work: Coroutine[Any, Any, T]) -> T:
        span = self._tracer.start(label, get_current())
        self._open_steps.append(span)
        try:
            result = await Within(trace.set_span_in_context(span), work)
        except (Exception, SystemExit) as error:
            self._end_step(span, {}, error)
            raise
        except BaseException:
            self._end_step(span, {"Cancelled": True}, None)
            raise
        self._end_step(span, {}, None)
        return result

    def _end_step(self, span: Span, tags: Mapping[str, bool], error: BaseException | None) -> None:
        if not self._has_ended:
            self._open_steps.remove(span)
            self._tracer.end(span, tags, "" if error is None else type(error).__name__, error)

    def _note_task(self) -> None:
        self._task = asyncio.current_task()
        self._look_again()

    def _look_again(self) -> None:
        self._watch = asyncio.get_running_loop().call_later(self._tracer.turn_timeout, self._end_if_given_up)

    def _end_if_given_up(self) -> None:
        """A handler may ignore its cancellation for ever. The runtime's own deadline comes just before this."""
        if self._is_given_up():
            self.end(Status.FAILED, None)
        else:
            self._look_again()

    def _is_given_up(self) -> bool:
        return self._task is not None and self._task.cancelling() > 0


def _facts_of(error: BaseException) -> dict[str, str]:
    """Without its message, which often quotes the event's data."""
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    frames = [(frame.f_code, line) for frame, line in walk_tb(error.__traceback__)][-_FRAMES:]
    places = format_list([(code.co_filename, line, code.co_name, "") for code, line in frames])
    return {"exception.type": name, "exception.stacktrace": "".join(places)}

"""Runs events and their steps inside spans (B-56). Nothing here is reached without a tracer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, cast

from msgspec.structs import replace

from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.occurrences import is_occurrence
from stateflows_es.behaviors.spans import Span, Tracer, with_trace
from stateflows_es.behaviors.turn import Inline, Turn
from stateflows_es.model.envelope import NO_TRACING, TRACEPARENT, Envelope
from stateflows_es.model.events import Event
from stateflows_es.model.outcome import Outcome, Publication
from stateflows_es.model.statuses import Status


def begin(tracer: Tracer, envelope: Envelope, event_type: type[Event] | None) -> Span:
    if not _is_wanted(envelope, event_type):
        return tracer.silence()
    # An occurrence may come months later, or recur for ever, so it has a trace of its own.
    if envelope.is_own and is_occurrence(envelope):
        return tracer.begin(envelope, {}, envelope.attributes)
    return tracer.begin(envelope, envelope.attributes, {})


async def run_turn(span: Span, turn: Coroutine[Any, Any, Outcome]) -> Outcome:
    try:
        outcome = await span.run(turn)
    except BaseException as error:
        span.end(Status.FAILED, error)
        raise
    span.end(outcome.status, outcome.error)
    outcome.trace = span.context
    return outcome


def watch_steps(turn: Turn, span: Span) -> None:
    turn.span = span
    # A deferred event may be sampled although the one that releases it is not.
    if span.is_recording or turn.deferred:
        turn.observers = (_observe, *turn.observers)


def mark_publications(turn: Turn, outcome: Outcome) -> None:
    """Those that the engine has made by itself."""

    def marked(publication: Publication) -> Publication:
        if TRACEPARENT in publication.headers:
            return publication
        return replace(publication, headers=with_trace(turn, publication.headers, publication.data, is_own=True))

    outcome.publications = list(map(marked, outcome.publications))
    outcome.info = outcome.info and marked(outcome.info)


async def run_released(turn: Turn, work: Coroutine[Any, Any, Status]) -> Status:
    """A deferred event goes on in its own trace, with a link to the turn that has released it."""
    tracer, outer, envelope = turn.port.tracer, turn.span, turn.envelope
    assert tracer is not None and outer is not None
    if not _is_wanted(envelope, type(turn.trigger)):
        span = tracer.silence()
    elif TRACEPARENT in envelope.attributes:
        span = tracer.begin(envelope, envelope.attributes, outer.context)
    else:
        span = tracer.begin(envelope, outer.context, {})
    turn.span = span
    try:
        status = await span.run(work)
    except BaseException as error:
        span.end(Status.FAILED, error)
        raise
    finally:
        turn.span = outer
    span.end(status, None)
    return status


def around_firing(tracer: Tracer, event_turn: Turn, work: Coroutine[Any, Any, None]) -> Coroutine[Any, Any, None]:
    """One task runs a live stream's firings, whichever event each is for."""
    if event_turn.span is not None:
        return event_turn.span.around(work)
    return tracer.within(event_turn.envelope.attributes, work)


def begin_reaction(
    tracer: Tracer, exception_event: Envelope, failed: Envelope, failed_type: type[Event] | None, failure: Outcome
) -> Span:
    if not _is_wanted(failed, failed_type):
        return tracer.silence()
    return tracer.begin(exception_event, _context_after(failed, failure), {})


def around_handlers(
    tracer: Tracer, failed: Envelope, failed_type: type[Event] | None, failure: Outcome, work: Coroutine[Any, Any, bool]
) -> Coroutine[Any, Any, bool]:
    if not _is_wanted(failed, failed_type):
        return tracer.silence().around(work)
    return tracer.within(_context_after(failed, failure), work)


def _is_wanted(envelope: Envelope, event_type: type[Event] | None) -> bool:
    return (event_type or Event).__markers__.tracing and NO_TRACING not in envelope.flags


def _context_after(failed: Envelope, failure: Outcome) -> Mapping[str, str]:
    """A turn that has missed its deadline gave no outcome of its own."""
    return failure.trace or failed.attributes


def _observe(ctx: Context[Any], step: Step, proceed: Callable[[], Awaitable[Any]]) -> Awaitable[object]:
    work, span = cast("Coroutine[Any, Any, object]", proceed()), ctx._turn.span
    return Inline(work if span is None else span.step(step, work))

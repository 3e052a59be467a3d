"""What a turn does to publish and to subscribe."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, cast

import msgspec

from stateflows_es.behaviors.functions import plain_result
from stateflows_es.behaviors.sending import resolve, stage
from stateflows_es.behaviors.spans import with_trace
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.envelope import check_headers, trace_of
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import BUILT_INS, Event, Listen, wire_name
from stateflows_es.model.keys import Target, class_of
from stateflows_es.model.notifications import ROLE, SUBSCRIBE, TO_SUBSCRIBER, UNSUBSCRIBE, Interest
from stateflows_es.model.outcome import Publication
from stateflows_es.model.times import from_text, ttl_in_ms
from stateflows_es.model.values import event_to_wire

if TYPE_CHECKING:
    from stateflows_es.behaviors.context import Context

_NO_HEADERS: Mapping[str, str] = {}
_NO_MARKERS = Event.__markers__
_SURELY_FITS = 1024


def publish(
    turn: Turn,
    ctx: Context[Any],
    event: Event,
    *,
    retain: bool = False,
    ttl: timedelta | None = None,
    immediate: bool = False,
    publisher: str | None = None,
) -> None:
    """`publisher` is the key of the parent or the root behavior, to publish under that."""
    publish_written(turn, ctx, [(event, *event_to_wire(event, "publish()"))], retain, ttl, immediate, publisher)


def publish_written(
    turn: Turn,
    ctx: Context[Any],
    written: Iterable[tuple[object, str, bytes]],
    retain: bool,
    ttl: timedelta | None,
    immediate: bool,
    publisher: str | None,
) -> None:
    """For values with their names and wire forms: all, or none. Only an event has markers, and is shown to hooks."""
    envelope, hooks = turn.envelope, turn.app_hooks.on_publish
    # Streamed work is recorded by a checkpoint, which knows nothing of the event that it came from.
    cause, trace = (envelope.event_id, envelope.attributes) if turn.is_streamed else (None, _NO_HEADERS)
    if turn.is_releasing:
        trace = trace_of(envelope.attributes)
    publisher = None if publisher == envelope.key else publisher
    checked: list[Publication] = []
    for value, name, data in written:
        # isinstance() with a model's class takes longer than all the rest.
        headers, is_event = trace, Event in type(value).__mro__
        markers = cast(Event, value).__markers__ if is_event else _NO_MARKERS
        for hook in hooks if is_event else ():
            if added := plain_result(hook(ctx, cast(Event, value)), hook):
                headers = {**headers, **check_headers(added, "revision", "causationid")}
        if turn.span is not None:
            headers = with_trace(turn, headers, data)
        ttl_ms = markers.ttl_ms or (0 if ttl is None else ttl_in_ms(ttl))
        time, is_immediate = turn.clock() if ttl_ms else 0, markers.immediate or immediate
        made = Publication(name, data, markers.retain or retain, ttl_ms, headers, publisher, time, is_immediate, cause)
        if cause is not None and (headers or len(data) > _SURELY_FITS):
            turn.port.check_fit(turn, made)
        if is_immediate:
            turn.port.notices.publish_now(turn, made)
        checked.append(made)
    turn.publications += checked


def subscribe(turn: Turn, target: Target, types: Sequence[type[Event]], subscriber: str | None = None) -> None:
    """`subscriber` is the key of the parent or the root behavior, to subscribe that."""
    _stage_interest(turn, SUBSCRIBE, _publisher(turn, target), names_of(types, "subscribe()"), subscriber)


def unsubscribe(turn: Turn, target: Target, types: Sequence[type[Event]], subscriber: str | None = None) -> None:
    _stage_interest(turn, UNSUBSCRIBE, resolve(turn, target), names_of(types, "unsubscribe()"), subscriber)


def listen(turn: Turn, command: Listen) -> None:
    target, names = Target(command.publisher, command.app), tuple(dict.fromkeys(command.types))
    if built_in := BUILT_INS.keys() & names:
        raise UsageError(f"{min(built_in)} is a built-in event, and no notification")
    if command.stop:
        _stage_interest(turn, UNSUBSCRIBE, resolve(turn, target), names, None)
    else:
        _stage_interest(turn, SUBSCRIBE, _publisher(turn, target), names, None)


def names_of(types: Sequence[type[Event]], caller: str) -> tuple[str, ...]:
    """The wire names of the notifications that a user asks for."""
    if not types:
        raise UsageError(f"{caller} takes at least one Event class")
    for event_type in types:
        if not (isinstance(event_type, type) and issubclass(event_type, Event) and wire_name(event_type)):
            raise UsageError(f"{caller} takes Event classes, not {event_type!r}")
        if wire_name(event_type) in BUILT_INS:
            raise UsageError(f"{caller} takes notifications, and {wire_name(event_type)} is a built-in event")
    return tuple(dict.fromkeys(map(wire_name, types)))


def answer_query(turn: Turn, names: Sequence[str], since: datetime | None, after: int) -> bytes:
    # Rounded down, as the time of a notification is.
    start = None if since is None else from_text(since.isoformat())
    return msgspec.json.encode(turn.port.notices.query(turn.envelope.key, names, start, after, turn.now))


def _publisher(turn: Turn, target: Target) -> Target:
    target = resolve(turn, target)
    if target.app is None and not turn.port.notices.has_class(class_of(target.key)):
        raise UsageError(f"cannot subscribe to {target}: this app has no behavior {class_of(target.key)}")
    return target


def _stage_interest(turn: Turn, command: str, target: Target, names: tuple[str, ...], subscriber: str | None) -> None:
    interest = Interest(subscriber or turn.envelope.key, target.key, names, target.app or "")
    stage(turn, target, command, msgspec.json.encode(interest), marks={ROLE: TO_SUBSCRIBER})

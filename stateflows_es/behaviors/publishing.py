"""What a turn does to publish and to subscribe."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from stateflows_es.behaviors.hooks import plain_result
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.envelope import check_headers
from stateflows_es.model.events import Event
from stateflows_es.model.keys import Target
from stateflows_es.model.outcome import Publication
from stateflows_es.model.times import ttl_in_ms
from stateflows_es.model.values import event_to_wire

if TYPE_CHECKING:
    from stateflows_es.behaviors.context import Context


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
    name, data = event_to_wire(event, "publish()")
    headers: dict[str, str] = {}
    for hook in turn.app_hooks.on_publish:
        if added := plain_result(hook(ctx, event), hook):
            headers |= check_headers(added, "revision", "causationid")
    markers = event.__markers__
    ttl_ms = markers.ttl_ms or (0 if ttl is None else ttl_in_ms(ttl))
    turn.publications.append(Publication(name, data, markers.retain or retain, ttl_ms, headers))


def subscribe(turn: Turn, target: Target, types: Sequence[type[Event]], subscriber: str | None = None) -> None:
    """`subscriber` is the key of the parent or the root behavior, to subscribe that."""
    raise NotImplementedError


def unsubscribe(turn: Turn, target: Target, types: Sequence[type[Event]], subscriber: str | None = None) -> None:
    raise NotImplementedError

"""How an embedded behavior acts in the name of its parent or its root behavior (B-37)."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from stateflows_es.behaviors import publishing
from stateflows_es.behaviors.sending import resolve, stage
from stateflows_es.model.events import Event
from stateflows_es.model.keys import Target, relative_of
from stateflows_es.model.values import event_to_wire

if TYPE_CHECKING:
    from stateflows_es.behaviors.context import Context


class Relative(Target):
    """A target like any other. Its methods are those of `Context`, done in its name."""

    _ctx: Context[Any]

    def __init__(self, ctx: Context[Any], class_key: str) -> None:
        super().__init__(relative_of(ctx.key, class_key))
        object.__setattr__(self, "_ctx", ctx)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and (other.key, other.app) == (self.key, self.app)

    __hash__ = Target.__hash__

    def send(self, target: Target, event: Event) -> None:
        turn = self._ctx._running_turn()
        stage(turn, resolve(turn, target), *event_to_wire(event, "send()"), {"source": self.key})

    def publish(
        self, event: Event, *, retain: bool = False, ttl: timedelta | None = None, immediate: bool = False
    ) -> None:
        turn = self._ctx._running_turn()
        publishing.publish(turn, self._ctx, event, retain=retain, ttl=ttl, immediate=immediate, publisher=self._other)

    def subscribe(self, target: Target, *types: type[Event]) -> None:
        publishing.subscribe(self._ctx._running_turn(), target, types, self._other)

    def unsubscribe(self, target: Target, *types: type[Event]) -> None:
        publishing.unsubscribe(self._ctx._running_turn(), target, types, self._other)

    @property
    def _other(self) -> str | None:
        """A root behavior is its own root."""
        return None if self.key == self._ctx.key else self.key

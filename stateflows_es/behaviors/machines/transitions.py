"""What a vertex does about events: its transitions and deferrals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from stateflows_es.behaviors.behavior import calling_site
from stateflows_es.behaviors.machines.handlers import Handlers
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.model.events import Completion, Event

if TYPE_CHECKING:
    from stateflows_es.behaviors.machines.vertices import Vertex

T = TypeVar("T")

Trigger: TypeAlias = type[Event] | type[Exception] | TimeTrigger


class Transition:
    def __init__(
        self,
        source: Vertex[Any],
        trigger: Trigger,
        *,
        to: Vertex[Any] | None = None,
        when: Any = (),
        do: Any = (),
        otherwise: bool = False,
        external: bool = False,
    ) -> None:
        self._source = source
        self._trigger = trigger
        self._targets: tuple[Vertex[Any], ...] = () if to is None else (source._draft.own(to),)
        """Empty for an internal transition. Only an SCXML document gives several."""
        self._guards = Handlers(listed(when))
        self._effects = Handlers(listed(do))
        self._is_else = otherwise
        self._is_external = external
        self._pattern: Pattern | None = None
        self._site = calling_site()

    def __call__(self, effect: T) -> T:
        return self._source._draft.append(self._effects, effect)

    def _amend(self, when: Any, do: Any) -> Transition:
        self._source._draft.check()
        self._guards.add(listed(when))
        self._effects.add(listed(do))
        return self

    @property
    def _guard_site(self) -> str:
        """Where it got its first guard, which may be in an extension."""
        return self._guards.sites[0] if self._guards else self._site

    @property
    def _label(self) -> str:
        """The trigger, for people. Empty for a default transition."""
        trigger = self._trigger
        if self._pattern is not None:
            return self._pattern.label
        if isinstance(trigger, TimeTrigger):
            return trigger.label
        if issubclass(trigger, Event):
            return "" if trigger is Completion else trigger.__markers__.name
        return trigger.__name__

    @property
    def _catches(self) -> bool:
        return isinstance(self._trigger, type) and issubclass(self._trigger, Exception)

    @property
    def _takes_event(self) -> bool:
        """Whether its guards and effects get the event or exception after `ctx`."""
        return self._trigger is not Completion and not isinstance(self._trigger, TimeTrigger)


@dataclass(frozen=True)
class Pattern:
    """Narrows a trigger to some events of its type, as SCXML's `event` attribute does."""

    label: str
    matches: Callable[[Any], bool]


@dataclass(frozen=True)
class InitialTransition:
    """As in SCXML: it may lead deep into its region, and have effects."""

    targets: tuple[Vertex[Any], ...]
    effects: tuple[Any, ...]


@dataclass(frozen=True)
class Deferral:
    event: type[Event]
    guards: tuple[Any, ...]
    site: str


def listed(handlers: Any) -> list[Any]:
    return list(handlers) if isinstance(handlers, list | tuple) else [handlers]

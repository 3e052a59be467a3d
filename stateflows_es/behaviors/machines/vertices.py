"""The parts that a state machine is written with: regions, states and transitions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

from pydantic import BaseModel

from stateflows_es.behaviors.behavior import calling_site
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.machines.handlers import Action, Condition, Effect, Guard, TakesAction, TakesEffect
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import Completion, Event

D = TypeVar("D")
S = TypeVar("S")
E = TypeVar("E", bound=Event)
M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")
R = TypeVar("R")


class Seal:
    """Shared by the parts of one machine, which stop accepting changes once an `App` has it."""

    closed = False

    def check(self) -> None:
        if self.closed:
            raise DefinitionError(f"{calling_site()}: the machine is already part of an App; define it first")

    def append(self, parts: list[Any], part: T) -> T:
        self.check()
        parts.append(part)
        return part


class HoldsStates(ABC, Generic[D]):
    """The machine, a state or a region."""

    @abstractmethod
    def _own_region(self) -> Region[D]: ...

    @overload
    def state(self, name: str, *, initial: bool = False) -> State[D, None]: ...

    @overload
    def state(self, name: str, *, initial: bool = False, data: type[M]) -> State[D, M]: ...

    def state(self, name: str, *, initial: bool = False, data: type[BaseModel] | None = None) -> State[D, Any]:
        region = self._own_region()
        return region._seal.append(region._states, State(name, region, initial, False, data))

    def final(self, name: str) -> State[D, None]:
        region = self._own_region()
        return region._seal.append(region._states, State(name, region, False, True, None))


class Region(HoldsStates[D]):
    """Holds states, of which at most one is active."""

    def __init__(self, name: str | None, owner: State[D, Any] | None, seal: Seal) -> None:
        self.name = name
        self._owner = owner
        self._seal = seal
        self._site = calling_site()
        self._states: list[State[D, Any]] = []

    def _own_region(self) -> Region[D]:
        return self

    @property
    def _initial(self) -> State[D, Any] | None:
        return next((state for state in self._states if state._is_initial), None)

    def _walk(self) -> Iterator[State[D, Any]]:
        """Every state inside, in document order."""
        for state in self._states:
            yield state
            for region in state._regions:
                yield from region._walk()


class State(HoldsStates[D], Generic[D, S]):
    """Nesting states in it makes it composite; several `region()`s make it orthogonal."""

    def __init__(self, name: str, region: Region[D], initial: bool, final: bool, data: type[S] | None) -> None:
        self.name = name
        self._region = region
        self._seal = region._seal
        self._site = calling_site()
        self._is_initial = initial
        self._is_final = final
        self._data_type = data
        self._ancestors: tuple[State[D, Any], ...] = (
            () if region._owner is None else (*region._owner._ancestors, region._owner)
        )
        self._regions: list[Region[D]] = []
        self._transitions: list[Transition] = []
        self._entry_actions: list[Action[D]] = []
        self._exit_actions: list[Action[D]] = []
        self._init_hooks: list[Action[D]] = []
        self._finalize_hooks: list[Action[D]] = []

    def __repr__(self) -> str:
        return f"<State {self.name}>"

    def _own_region(self) -> Region[D]:
        unnamed = next((region for region in self._regions if region.name is None), None)
        return unnamed or self._seal.append(self._regions, Region(None, self, self._seal))

    def region(self, name: str) -> Region[D]:
        return self._seal.append(self._regions, Region(name, self, self._seal))

    def on(
        self,
        event: type[E],
        *,
        to: State[D, Any] | None = None,
        when: Guard[D, E] | Sequence[Guard[D, E]] = (),
        do: Effect[D, E] | Sequence[Effect[D, E]] = (),
        otherwise: bool = False,
        external: bool = False,
    ) -> TakesEffect[D, E]:
        """Adds a transition, which is internal without `to=`. As a decorator it takes one more effect."""
        return self._add(Transition(self, event, to, when, do, otherwise, external))

    def default(
        self,
        *,
        to: State[D, Any] | None = None,
        when: Condition[D] | Sequence[Condition[D]] = (),
        do: Action[D] | Sequence[Action[D]] = (),
        otherwise: bool = False,
        external: bool = False,
    ) -> TakesAction[D]:
        """Adds a transition that needs no event: it is tried after the start, and after any other fires."""
        return self._add(Transition(self, Completion, to, when, do, otherwise, external))

    def _add(self, transition: Transition) -> Transition:
        return self._seal.append(self._transitions, transition)

    def on_entry(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        return self._seal.append(self._entry_actions, do)

    def on_exit(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        return self._seal.append(self._exit_actions, do)

    def on_init(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs after the entry actions, before the regions are entered."""
        return self._seal.append(self._init_hooks, do)

    def on_finalize(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs when the last of the regions reaches a final state."""
        return self._seal.append(self._finalize_hooks, do)

    def completed(self, ctx: Context[D]) -> bool:
        """A guard for `default()`: every region of this state is in a final state."""
        return self._is_complete_in(ctx.states)

    def _is_complete_in(self, active: Sequence[str]) -> bool:
        return all(
            any(state._is_final and state.name in active for state in region._states) for region in self._regions
        )


class Transition:
    def __init__(
        self,
        source: State[Any, Any],
        trigger: type[Event],
        target: State[Any, Any] | None,
        guards: Any,
        effects: Any,
        otherwise: bool,
        external: bool,
    ) -> None:
        self._source = source
        self._trigger = trigger
        self._target = target
        self._guards = _listed(guards)
        self._effects = _listed(effects)
        self._is_else = otherwise
        self._is_external = external
        self._site = calling_site()

    def __call__(self, effect: T) -> T:
        self._source._seal.append(self._effects, effect)
        return effect


def _listed(handlers: Any) -> list[Any]:
    return list(handlers) if isinstance(handlers, list | tuple) else [handlers]

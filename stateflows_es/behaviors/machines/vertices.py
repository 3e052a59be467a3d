"""The parts that a state machine is written with: regions, states and pseudostates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeVar, Unpack, cast, overload

from pydantic import BaseModel

from stateflows_es.behaviors.behavior import Behavior, calling_site
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.machines.children import Child
from stateflows_es.behaviors.machines.draft import Draft
from stateflows_es.behaviors.machines.handlers import (
    Actions,
    Computed,
    Conditions,
    Effects,
    Guards,
    Handlers,
    TakesAction,
    TakesEffect,
)
from stateflows_es.behaviors.machines.timer_names import by_name, find_timer
from stateflows_es.behaviors.machines.transitions import Deferral, InitialTransition, Transition, listed
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.model.cron import CalendarName
from stateflows_es.model.events import Completion, Event

D = TypeVar("D")
S = TypeVar("S")
E = TypeVar("E", bound=Event)
X = TypeVar("X", bound=Event | Exception)
M = TypeVar("M", bound=BaseModel)
R = TypeVar("R")
B = TypeVar("B", bound=Behavior)

Kind: TypeAlias = Literal["state", "final", "choice", "junction", "fork", "join", "history"]


class Eventless(TypedDict, Generic[D], total=False):
    """The keywords of a transition whose handlers take `ctx` alone."""

    to: Vertex[D] | None
    when: Conditions[D]
    do: Actions[D]
    otherwise: bool
    external: bool


class ChartContext(Context[Any]):
    """Knows the running machine's own vertices, since an inherited handler refers to those of its base."""

    __slots__ = ("_vertices",)
    _vertices: Mapping[str, AnyVertex]


class HoldsStates(ABC, Generic[D]):
    """The machine, a state or a region."""

    @abstractmethod
    def _own_region(self) -> Region[D]: ...

    @overload
    def state(self, name: str, *, initial: bool = False) -> State[D, None]: ...

    @overload
    def state(self, name: str, *, initial: bool = False, data: type[M]) -> State[D, M]: ...

    def state(self, name: str, *, initial: bool = False, data: type[BaseModel] | None = None) -> State[D, Any]:
        return State(name, self._own_region(), "state", initial, data)

    def final(self, name: str) -> State[D, None]:
        return State(name, self._own_region(), "final")

    def choice(self, name: str) -> Pseudostate[D]:
        """A branching whose guards run after the effects that led to it. It needs a branch with `otherwise=True`."""
        return Pseudostate(name, self._own_region(), "choice")

    def junction(self, name: str) -> Pseudostate[D]:
        """A branching whose guards run before anything fires. With no way through, nothing does."""
        return Pseudostate(name, self._own_region(), "junction")

    def fork(self, name: str) -> Pseudostate[D]:
        """Enters several regions, each at a state of your choice."""
        return Pseudostate(name, self._own_region(), "fork")

    def join(self, name: str) -> Pseudostate[D]:
        """Is entered once all the states that have a `default(to=)` it are active."""
        return Pseudostate(name, self._own_region(), "join")

    def history(self, name: str, *, shallow: bool = False) -> Pseudostate[D]:
        """Leads back to the states that were last active here; if `shallow`, to the outermost alone."""
        return Pseudostate(name, self._own_region(), "history", shallow)


class Region(HoldsStates[D]):
    """Holds vertices, of which at most one is active."""

    def __init__(self, name: str | None, owner: State[D, Any] | None, draft: Draft) -> None:
        self.name = name
        self._owner = owner
        self._draft = draft
        self._origin = draft
        """That of the machine which declared it, even in an extension's copy."""
        self._site = calling_site()
        self._vertices: list[Vertex[D]] = []
        self._initial_transition: InitialTransition | None = None
        self._is_wrapper = False
        """It only wraps one child of an SCXML `<parallel>`, so it is never exited without its siblings."""

    def _own_region(self) -> Region[D]:
        return self

    @property
    def _initial(self) -> Vertex[D] | None:
        return next((vertex for vertex in self._vertices if vertex._is_initial), None)

    @property
    def _has_history(self) -> bool:
        return any(vertex._kind == "history" for vertex in self._vertices)

    @property
    def _remembered_regions(self) -> list[Region[D]]:
        """What a history in this region stands for."""
        return self._owner._regions if self._is_wrapper and self._owner else [self]

    def _holds(self, vertex: AnyVertex) -> bool:
        return any(step._region is self for step in vertex._path)

    def _walk(self) -> Iterator[Vertex[D]]:
        """Every vertex inside, in document order."""
        for vertex in self._vertices:
            yield vertex
            for region in vertex._regions:
                yield from region._walk()


class Vertex(Generic[D]):
    """Anything that a transition can lead to."""

    def __init__(self, name: str, region: Region[D], kind: Kind) -> None:
        self.name = name
        self._region = region
        self._kind = kind
        self._draft = region._draft
        self._site = calling_site()
        self._is_initial = False
        self._is_shallow = False
        self._ancestors: tuple[State[D, Any], ...] = (
            () if region._owner is None else (*region._owner._ancestors, region._owner)
        )
        self._regions: list[Region[D]] = []
        self._transitions: list[Transition] = []
        self._draft.append(region._vertices, self)

    def __repr__(self) -> str:
        return f"<{self._kind.capitalize()} {self.name}>"

    @property
    def _path(self) -> tuple[Vertex[D], ...]:
        return (*self._ancestors, self)

    def _is_complete_in(self, active: Sequence[str]) -> bool:
        return all(
            any(vertex._kind == "final" and vertex.name in active for vertex in region._vertices)
            for region in self._regions
        )

    def _find(self, trigger: Any, to: AnyVertex | None, index: int) -> Transition:
        """A missing one is a mistake, reported with the others; until then a loose transition stands in for it."""
        targets = () if to is None else (self._draft.own(to),)
        wanted = find_timer(self._transitions, trigger) if isinstance(trigger, str) else trigger or Completion
        found = [t for t in self._transitions if t._trigger == wanted and t._targets == targets]
        if type(index) is int and 0 <= index < len(found):
            return found[index]
        what = f"transition on {getattr(trigger, '__name__', trigger)}" if trigger else "default transition"
        where = "without a target" if to is None else f"to {getattr(to, 'name', to)}"
        self._draft.report(f"{self.name} has no {what} {where}{f' at index {index!r}' if index else ''}")
        return StandIn(self.name)._add(Completion)

    @property
    def _timers(self) -> dict[str, TimeTrigger]:
        return {f"{self.name}.{name}": trigger for name, trigger in by_name(self._transitions)}

    def _add(self, trigger: Any, /, **options: Any) -> Transition:
        if unknown := [keyword for keyword in options if keyword not in Eventless.__optional_keys__]:
            self._draft.report(f"a transition takes to=, when=, do=, otherwise= and external=, not {unknown[0]}=")
            return StandIn(self.name)._add(Completion)
        return self._draft.append(self._transitions, Transition(self, trigger, **options))


class Pseudostate(Vertex[D]):
    """A choice, junction, fork, join or history. An instance never rests in one."""

    def __init__(self, name: str, region: Region[D], kind: Kind, shallow: bool = False) -> None:
        super().__init__(name, region, kind)
        self._is_shallow = shallow

    def then(self, **options: Unpack[Eventless[D]]) -> TakesAction[D]:
        """Adds a way out. As a decorator it takes one more effect."""
        return self._add(Completion, **options)

    def amend(self, *, to: AnyVertex, when: Conditions[D] = (), do: Actions[D] = ()) -> TakesAction[D]:
        """Appends guards and effects to an inherited way out."""
        return self._find(None, to, 0)._amend(when, do)


class State(Vertex[D], HoldsStates[D], Generic[D, S]):
    """Nesting states in it makes it composite; several `region()`s make it orthogonal."""

    def __init__(
        self, name: str, region: Region[D], kind: Kind, initial: bool = False, data: type[S] | None = None
    ) -> None:
        super().__init__(name, region, kind)
        self._is_initial = initial
        self._data_type = data
        self._deferrals: list[Deferral] = []
        self._children: list[Child] = []
        self._entry_actions = Handlers()
        self._exit_actions = Handlers()
        self._init_hooks = Handlers()
        self._finalize_hooks = Handlers()

    def _own_region(self) -> Region[D]:
        unnamed = next((region for region in self._regions if region.name is None), None)
        return unnamed or self._draft.append(self._regions, Region(None, self, self._draft))

    def region(self, name: str) -> Region[D]:
        return self._draft.append(self._regions, Region(name, self, self._draft))

    def region_at(self, index: int) -> Region[D]:
        """An inherited region, counted from 0."""
        if type(index) is int and 0 <= index < len(self._regions):
            return self._regions[index]
        self._draft.report(f"{self.name} has no region at index {index!r}")
        return Region(None, self, self._draft)

    def on(
        self,
        event: type[X],
        *,
        to: Vertex[D] | None = None,
        when: Guards[D, X] = (),
        do: Effects[D, X] = (),
        otherwise: bool = False,
        external: bool = False,
    ) -> TakesEffect[D, X]:
        """Adds a transition, which is internal without `to=`. As a decorator it takes one more effect.

        Given an exception class, it fires in a turn of its own, after an event has failed with such an exception.
        """
        return self._add(event, to=to, when=when, do=do, otherwise=otherwise, external=external)

    def default(self, **options: Unpack[Eventless[D]]) -> TakesAction[D]:
        """Adds a transition that needs no event: it is tried after the start, and after any other fires."""
        return self._add(Completion, **options)

    def after(self, delay: timedelta | Computed[D, timedelta], **options: Unpack[Eventless[D]]) -> TakesAction[D]:
        """Adds a transition that is tried once, when the state has been active for this long."""
        return self._add(TimeTrigger("after", delay), **options)

    def at(self, moment: datetime | Computed[D, datetime], **options: Unpack[Eventless[D]]) -> TakesAction[D]:
        """Adds a transition that is tried once, at this moment. Without a zone, the moment is in UTC."""
        return self._add(TimeTrigger("at", moment), **options)

    def every(self, interval: timedelta, **options: Unpack[Eventless[D]]) -> TakesAction[D]:
        """Adds a transition that is tried at this interval, while the state is active."""
        return self._add(TimeTrigger("every", interval), **options)

    def cron(self, expression: str, *, zone: str = "UTC", **options: Unpack[Eventless[D]]) -> TakesAction[D]:
        """Adds a transition that is tried whenever the clocks of `zone` match a five-field cron expression."""
        return self._add(TimeTrigger("cron", expression, zone), **options)

    def calendar(self, name: CalendarName, *, zone: str = "UTC", **options: Unpack[Eventless[D]]) -> TakesAction[D]:
        """Adds a transition that is tried at the next boundary of the calendar, or at each one."""
        return self._add(TimeTrigger("calendar", name, zone), **options)

    def defer(self, event: type[E], *, when: Guards[D, E] = ()) -> None:
        """Keeps such events for later, while this state is active and the guards pass."""
        self._draft.append(self._deferrals, Deferral(event, tuple(listed(when)), calling_site()))

    @overload
    def amend(
        self,
        trigger: type[X],
        *,
        to: AnyVertex | None = None,
        when: Guards[D, X] = (),
        do: Effects[D, X] = (),
        index: int = 0,
    ) -> TakesEffect[D, X]: ...

    @overload
    def amend(
        self,
        trigger: str | None = None,
        *,
        to: AnyVertex | None = None,
        when: Conditions[D] = (),
        do: Actions[D] = (),
        index: int = 0,
    ) -> TakesAction[D]: ...

    def amend(self, trigger: Any = None, *, to: Any = None, when: Any = (), do: Any = (), index: int = 0) -> Any:
        """Appends guards and effects to the inherited transition with this trigger and target.

        The trigger is a class, a timer's name such as "after", or None for a default transition. `index` picks
        one of several internal transitions.
        """
        return self._find(trigger, to, index)._amend(when, do)

    def narrow(self, trigger: type[X], subclass: type[X], *, to: AnyVertex | None = None, index: int = 0) -> None:
        """Makes the inherited transition with this trigger and target fire on a subclass instead."""
        self._draft.check()
        if isinstance(trigger, type) and isinstance(subclass, type) and issubclass(subclass, trigger):
            self._find(trigger, to, index)._trigger = cast(Any, subclass)
        else:
            self._draft.report(f"narrow() takes a class and one of its subclasses, not {trigger!r} and {subclass!r}")

    def embed(
        self, behavior: Behavior, *, start: Event | Callable[[Context[D]], Event | Awaitable[Event]] | None = None
    ) -> None:
        """Runs a state machine or an action, as an instance of its own, for each stay in this state.

        Its first event is `start`, or `Initialize`. A transition on `ChildFinalized` fires when it ends by itself.
        """
        self._draft.append(self._children, Child(behavior, start, calling_site()))

    @overload
    def on_entry(self, do: B) -> B: ...

    @overload
    def on_entry(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]: ...

    def on_entry(self, do: Any) -> Any:
        return self._draft.append(self._entry_actions, do)

    @overload
    def on_exit(self, do: B) -> B: ...

    @overload
    def on_exit(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]: ...

    def on_exit(self, do: Any) -> Any:
        return self._draft.append(self._exit_actions, do)

    def on_init(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs after the entry actions, before the regions are entered."""
        return self._draft.append(self._init_hooks, do)

    def on_finalize(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs when the last of the regions reaches a final state."""
        return self._draft.append(self._finalize_hooks, do)

    def completed(self, ctx: Context[D]) -> bool:
        """A guard for `default()`: every region of this state is in a final state."""
        state = ctx._vertices.get(self.name, self) if isinstance(ctx, ChartContext) else self
        return state._is_complete_in(ctx.states)


class StandIn(State[Any, Any]):
    """Takes the place of a vertex once a mistake about it is reported, so that the definition can go on."""

    def __init__(self, name: str) -> None:
        super().__init__(name, Region(None, None, Draft()), "state")

    then = State.default


AnyVertex: TypeAlias = Vertex[Any]
AnyState: TypeAlias = State[Any, Any]
AnyRegion: TypeAlias = Region[Any]

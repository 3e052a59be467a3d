"""The definition of a state machine."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from pydantic import BaseModel

from stateflows_es.behaviors.behavior import Behavior, Engine, calling_site
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.machines.blueprint import Blueprint, Initializer
from stateflows_es.behaviors.machines.children import CHILD_KINDS, Child, delegates_of, place_child, place_delegate
from stateflows_es.behaviors.machines.draft import Draft
from stateflows_es.behaviors.machines.engine import MachineEngine
from stateflows_es.behaviors.machines.extension import copy_of
from stateflows_es.behaviors.machines.handlers import Start, TakesInitializer
from stateflows_es.behaviors.machines.refit import MachineRefit
from stateflows_es.behaviors.machines.validation import find_mistakes
from stateflows_es.behaviors.machines.validation_migration import mistakes_in_migration
from stateflows_es.behaviors.machines.vertices import HoldsStates, Pseudostate, Region, StandIn, State, Vertex
from stateflows_es.behaviors.outline import Outline, Placement
from stateflows_es.behaviors.policy import PolicyOptions
from stateflows_es.behaviors.refitting import Migration, Refit
from stateflows_es.model.errors import DefinitionError, UsageError
from stateflows_es.model.events import Event

D = TypeVar("D")
E = TypeVar("E", bound=Event)
M = TypeVar("M", bound=BaseModel)
R = TypeVar("R")
S = TypeVar("S")


class MachineOptions(PolicyOptions, total=False):
    version: int
    publish_info: bool
    max_default_rounds: int
    semantics: Literal["uml", "scxml"]


class StateMachine(Behavior[D], HoldsStates[D]):
    """A UML state machine. `machine["42"]` names one of its instances.

    With `extends=`, it starts as a copy of that machine, and has its options but for the version.
    """

    kind = "StateMachine"

    @overload
    def __init__(self: "StateMachine[None]", name: str, **options: Unpack[MachineOptions]) -> None: ...

    @overload
    def __init__(
        self: "StateMachine[M]",
        name: str,
        *,
        data: type[M],
        extends: "StateMachine[Any] | None" = None,
        **options: Unpack[MachineOptions],
    ) -> None: ...

    @overload
    def __init__(self, name: str, *, extends: "StateMachine[D]", **options: Unpack[MachineOptions]) -> None: ...

    def __init__(self, name: str, *, data: Any = None, extends: Any = None, **options: Any) -> None:
        own = {key: options.pop(key) for key in ("publish_info", "max_default_rounds", "semantics") if key in options}
        super().__init__(name, options.pop("version", 1), **options)
        self._draft = Draft()
        if isinstance(extends, StateMachine):
            self._inherit(extends)
            blueprint = copy_of(extends._blueprint, self._draft)
            blueprint.root._site = self._site
            if isinstance(data, type) and blueprint.data_type and not issubclass(data, blueprint.data_type):
                self._draft.report(f"data= takes a subclass of the inherited {blueprint.data_type.__name__}")
        else:
            blueprint = Blueprint(name, self.version, data, Region(None, None, self._draft))
            if extends is not None:
                self._draft.report(f"extends= takes a StateMachine, not {extends!r}")
        data_type = blueprint.data_type if data is None else data
        self._blueprint: Blueprint = replace(blueprint, name=name, version=self.version, data_type=data_type, **own)
        self._root: Region[D] = self._blueprint.root

    @overload
    def inherited(self, vertex: State[Any, S]) -> State[D, S]: ...

    @overload
    def inherited(self, vertex: Pseudostate[Any]) -> Pseudostate[D]: ...

    @overload
    def inherited(self, vertex: str) -> State[D, Any]: ...

    def inherited(self, vertex: Vertex[Any] | str) -> Vertex[D]:
        """This machine's own copy of a vertex of the machine that it extends. A state may be given by its name."""
        for original, copy in self._draft.copies.values():
            if original is vertex or (isinstance(copy, State) and copy.name == vertex):
                found: Vertex[D] = copy
                return found
        if named := next((copy for _, copy in self._draft.copies.values() if copy.name == vertex), None):
            self._draft.report(f"inherited() takes the {named._kind} {vertex} itself; only a state goes by its name")
        else:
            self._draft.report(f"{self.name} does not inherit {vertex!r}")
        return StandIn(vertex.name if isinstance(vertex, Vertex) else str(vertex))

    def _own_region(self) -> Region[D]:
        return self._root

    @overload
    def initializer(self, event: type[E], *, do: Callable[[E], Start[D]] | None = None) -> TakesInitializer[D, E]: ...

    @overload
    def initializer(
        self, *, do: Callable[[], Start[D]] | None = None
    ) -> Callable[[Callable[[], Start[D]]], Callable[[], Start[D]]]: ...

    def initializer(self, event: type[Event] | None = None, *, do: Any = None) -> Callable[[Any], Any]:
        """Starts instances on `event` or, without one, on any event that has no initializer of its own.

        The function returns the first data, True for the default data, or None or False to decline. It replaces
        an inherited initializer of the same event.
        """
        initializers = self._blueprint.initializers
        initializer = self._draft.append(initializers, Initializer(event, do, calling_site()))
        initializers[:] = [other for other in initializers if not (other.is_inherited and other.event is event)]

        def decorate(function: Any) -> Any:
            self._draft.check()
            if initializer.function is not None:
                raise DefinitionError(f"{initializer.site}: this initializer already has a function")
            initializer.function = function
            return function

        return decorate

    def on_finalize(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs when an instance reaches a final state of the machine itself, or is sent `Finalize`."""
        return self._draft.append(self._blueprint.finalizers, do)

    def migrate(
        self,
        old: Behavior[S],
        *,
        states: Mapping[State[Any, Any], State[Any, Any]] | None = None,
        state_data: Mapping[State[Any, Any], Callable[[Any], BaseModel] | None] | None = None,
    ) -> Callable[[Callable[[S], D]], Callable[[S], D]]:
        """Lets `stateflows migrate` move the instances of another version to this one.

        As a decorator it takes the function that makes this version's data of the other's. A state becomes its
        namesake, unless `states` names another. By old state, `state_data` converts its data, or drops it with None.
        """
        own = {one: self._draft.own(other) for one, other in states.items()} if isinstance(states, Mapping) else states
        return self._declare(Migration(old, calling_site(), None, own or {}, state_data or {}))

    def child(self, state: State[Any, Any], *deeper: State[Any, Any]) -> Behavior:
        """What the state hosts, as it runs there: `order.child(packing)["42"]` is the child of `order["42"]`.

        Each of `deeper` is a state of the child before it.
        """
        own = self._draft.own(state)
        child = next((child for host, child in self._children() if host is own), None)
        if child is None:
            raise UsageError(f"{state!r} is not a state of {self.name} that hosts a behavior")
        placed = place_child(self, own.name, child.behavior)
        if not deeper:
            return placed
        if not isinstance(placed, StateMachine):
            raise UsageError(f"{own.name} hosts {child.behavior!r}, which has no states")
        return placed.child(*deeper)

    def _children(self) -> Iterator[tuple[State[Any, Any], Child]]:
        for state in self._blueprint.states():
            for child in state._children[:1]:
                if isinstance(child.behavior, Behavior) and child.behavior.kind in CHILD_KINDS:
                    yield state, child

    def _descendants(self) -> list["StateMachine[Any]"]:
        """The machines inside it at any depth, each once."""
        found: list[StateMachine[Any]] = [self]
        for machine in found:
            for _, child in machine._children():
                if isinstance(child.behavior, StateMachine) and child.behavior not in found[1:]:
                    found.append(child.behavior)
        return found[1:]

    def _leads_back(self, child: Behavior) -> bool:
        return isinstance(child, StateMachine) and any(m._root is self._root for m in (child, *child._descendants()))

    def _within(self, parent: Behavior, name: str) -> Self:
        placed = super()._within(parent, name)
        placed._blueprint = replace(self._blueprint, name=name, version=placed.version)
        return placed

    def _dependents(self) -> Iterator[Behavior]:
        yield from super()._dependents()
        for state, child in self._children():
            if not self._leads_back(child.behavior):
                yield place_child(self, state.name, child.behavior)
        for delegate in delegates_of(self._blueprint):
            yield place_delegate(self, delegate)

    def _triggers(self) -> Iterator[type[Event]]:
        for machine in (self, *self._descendants()):
            yield from (event for _, event in replace(machine._blueprint, initializers=[]).event_uses())
            for _, child in machine._children():
                if not isinstance(child.behavior, StateMachine):
                    yield from child.behavior._triggers()

    def _starts_on(self, event: type[Event]) -> bool:
        initializers = self._blueprint.initializers
        return not initializers or any(initializer.event in (None, event) for initializer in initializers)

    def _mistakes(self) -> list[str]:
        circles = (child for _, child in self._children() if self._leads_back(child.behavior))
        mistakes = [f"{child.site}: {child.behavior.name} would be embedded in itself" for child in circles]
        return find_mistakes(self._blueprint) + mistakes

    def _mistakes_in_migration(self, old: Self, migration: Migration) -> Iterator[str]:
        return mistakes_in_migration(old._blueprint, self._blueprint, migration)

    def _refit(self, engine: MachineEngine) -> Refit:
        return MachineRefit(engine._chart)

    def _outline(self) -> Outline:
        states = list(self._blueprint.states())
        return Outline(
            self._blueprint.data_type,
            [event for _, event in self._blueprint.event_uses()],
            {state.name: _placement_of(state) for state in states},
            {state.name: state._data_type for state in states if state._data_type is not None},
            [name for state in states for name in state._timers],
        )

    def _compile(self) -> Engine:
        self._draft.closed = True
        return MachineEngine(self._blueprint)


def _placement_of(state: State[Any, Any]) -> Placement:
    owner = state._region._owner
    parent, region = ("", 0) if owner is None else (owner.name, owner._regions.index(state._region))
    return Placement(parent, region, state._is_initial, state._kind == "final")

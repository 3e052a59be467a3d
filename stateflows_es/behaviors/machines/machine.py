"""The definition of a state machine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, TypeVar, Unpack, overload

from pydantic import BaseModel

from stateflows_es.behaviors.behavior import Behavior, Engine, calling_site
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.machines.blueprint import Blueprint, Initializer
from stateflows_es.behaviors.machines.draft import Draft
from stateflows_es.behaviors.machines.engine import MachineEngine
from stateflows_es.behaviors.machines.extension import copy_of
from stateflows_es.behaviors.machines.handlers import Start, TakesInitializer
from stateflows_es.behaviors.machines.validation import find_mistakes
from stateflows_es.behaviors.machines.vertices import HoldsStates, Pseudostate, Region, StandIn, State, Vertex
from stateflows_es.behaviors.policy import PolicyOptions
from stateflows_es.model.errors import DefinitionError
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

    def _mistakes(self) -> list[str]:
        return find_mistakes(self._blueprint)

    def _compile(self) -> Engine:
        self._draft.closed = True
        return MachineEngine(self._blueprint)

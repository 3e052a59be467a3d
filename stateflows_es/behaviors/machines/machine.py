"""The definition of a state machine."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from pydantic import BaseModel

from stateflows_es.behaviors.behavior import Behavior, Engine, calling_site
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.machines.blueprint import Blueprint, Initializer
from stateflows_es.behaviors.machines.engine import MachineEngine
from stateflows_es.behaviors.machines.handlers import Start, TakesInitializer
from stateflows_es.behaviors.machines.validation import find_mistakes
from stateflows_es.behaviors.machines.vertices import HoldsStates, Region, Seal
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import Event

D = TypeVar("D")
E = TypeVar("E", bound=Event)
M = TypeVar("M", bound=BaseModel)
R = TypeVar("R")


class StateMachine(Behavior, HoldsStates[D]):
    """A UML state machine. `machine["42"]` names one of its instances."""

    kind = "StateMachine"

    @overload
    def __init__(
        self: "StateMachine[None]",
        name: str,
        *,
        version: int = 1,
        publish_info: bool = True,
        max_default_rounds: int = 1000,
    ) -> None: ...

    @overload
    def __init__(
        self: "StateMachine[M]",
        name: str,
        *,
        data: type[M],
        version: int = 1,
        publish_info: bool = True,
        max_default_rounds: int = 1000,
    ) -> None: ...

    def __init__(
        self,
        name: str,
        *,
        data: type[BaseModel] | None = None,
        version: int = 1,
        publish_info: bool = True,
        max_default_rounds: int = 1000,
    ) -> None:
        super().__init__(name, version)
        self._seal = Seal()
        self._root: Region[D] = Region(None, None, self._seal)
        self._blueprint = Blueprint(version, data, self._root, publish_info, max_default_rounds)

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

        The function returns the first data, True for the default data, or None or False to decline.
        """
        initializer = self._seal.append(self._blueprint.initializers, Initializer(event, do, calling_site()))

        def decorate(function: Any) -> Any:
            self._seal.check()
            if initializer.function is not None:
                raise DefinitionError(f"{initializer.site}: this initializer already has a function")
            initializer.function = function
            return function

        return decorate

    def on_finalize(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs when an instance reaches a final state of the machine itself, or is sent `Finalize`."""
        return self._seal.append(self._blueprint.finalizers, do)

    def _mistakes(self) -> list[str]:
        return find_mistakes(self._blueprint)

    def _compile(self) -> Engine:
        self._seal.closed = True
        return MachineEngine(self._blueprint)

"""What the four kinds of behavior have in common."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from types import FrameType
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, Unpack

from stateflows_es.behaviors.customs import Customs
from stateflows_es.behaviors.hooks import Hooked
from stateflows_es.behaviors.outline import Outline
from stateflows_es.behaviors.policy import Policy, PolicyOptions
from stateflows_es.behaviors.refitting import Migration, Refit
from stateflows_es.behaviors.related import related_name
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import DefinitionError, UsageError
from stateflows_es.model.events import Event
from stateflows_es.model.keys import D_co, Target, class_key, instance_key
from stateflows_es.model.outcome import Instance, Publication
from stateflows_es.model.statuses import Status
from stateflows_es.model.values import Codec

EntityT = TypeVar("EntityT", bound="Behavior")
Old = TypeVar("Old")


class Engine(Protocol):
    """A checked definition, ready to run. The pipeline decides which of these steps an event takes."""

    version: int
    customs: Customs
    event_types: Mapping[str, type[Event]]
    state_names: tuple[str, ...]
    data_codec: Codec[Any] | None

    async def initialize(self, turn: Turn, implicit: bool) -> Status:
        """Also handles an event that starts the instance implicitly."""

    async def handle(self, turn: Turn) -> Status: ...

    async def finalize(self, turn: Turn) -> None: ...

    def catches(self, error: BaseException) -> bool:
        """Whether any transition is triggered by this exception, so that it is worth a turn."""

    def next_occurrence(self, timer: str, now: int) -> int | None:
        """When a recurring timer is next due. None for any other. It runs no user code."""

    def describe(self, key: str, instance: Instance) -> bytes:
        """The answer to a status request, as JSON."""

    def announce(self, key: str, instance: Instance) -> Publication | None:
        """The notification that the instance has moved, unless the definition turns that off."""


class Seal:
    """Shared by a definition and its placed copies. Once an `App` has one of them, they take no more changes."""

    is_closed = False

    def check(self, kind: str) -> None:
        if self.is_closed:
            raise DefinitionError(f"{calling_site()}: the {kind.lower()} is already part of an App; define it first")


class Behavior(Hooked, ABC, Generic[D_co]):
    kind: ClassVar[str]

    def __init__(self, name: str, version: int, **policy: Unpack[PolicyOptions]) -> None:
        super().__init__()
        self.name = name
        self.version = version
        self._site = calling_site()
        self._options = policy
        self._own_name = name
        self._seal = Seal()
        self._entities: list[Behavior] = []
        self._lineage: tuple[str, ...] = ()
        self._bases: tuple[str, ...] = ()
        """The class keys of what it extends."""
        self._migrations: list[Migration] = []
        if unknown := policy.keys() - PolicyOptions.__optional_keys__:
            raise DefinitionError(f"{self._site}: {self.kind} has no option {min(unknown)}=")
        self._policy = Policy(**policy)

    def __getitem__(self, instance: str) -> Target[D_co]:
        if not isinstance(instance, str):
            raise UsageError(f"an instance is named by text: write {self.name}[{str(instance)!r}]")
        return Target(instance_key(self._class_key, instance))

    def __repr__(self) -> str:
        return f"<{self._class_key} v{self.version}>"

    def entity(self, definition: EntityT) -> EntityT:
        """Gives each instance an entity of its own, which its handlers reach by `ctx.entity(definition)`.

        The result names those entities from outside: `order.entity(lines)["42"]` belongs to `order["42"]`.
        """
        self._seal.check(self.kind)
        if not (isinstance(definition, Behavior) and definition.kind == "Entity"):
            raise DefinitionError(f"{calling_site()}: entity() takes an Entity, not {definition!r}")
        if definition._holds(self):
            raise DefinitionError(f"{calling_site()}: {definition._own_name} would be an entity of itself")
        self._entities.append(definition)
        return self._relate(definition)

    def migrate(self, old: "Behavior[Old]") -> Callable[[Callable[[Old], D_co]], Callable[[Old], D_co]]:
        """Lets `stateflows migrate` move the instances of another version to this one.

        As a decorator it takes the function that makes this version's data of the other's. Without one, the data stays.
        """
        return self._declare(Migration(old, calling_site()))

    def _declare(self, migration: Migration) -> Callable[[Any], Any]:
        self._seal.check(self.kind)
        self._migrations.append(migration)

        def decorate(function: Any) -> Any:
            self._seal.check(self.kind)
            if migration.function is not None:
                raise DefinitionError(f"{migration.site}: this migration already has a function")
            migration.function = function
            return function

        return decorate

    def _mistakes_in_migration(self, old: Self, migration: Migration) -> Iterable[str]:
        """In what the kind stores besides its data."""
        return ()

    def _refit(self, engine: Any) -> Refit:
        """For the engine that `_compile` gave."""
        return Refit(self._outline().data_type)

    def _holds(self, other: "Behavior") -> bool:
        return self._seal is other._seal or any(entity._holds(other) for entity in self._entities)

    def _relate(self, entity: EntityT) -> EntityT:
        return entity._within(self, related_name(self.name, entity._own_name))

    @property
    def _class_key(self) -> str:
        return class_key(self.kind, self.name)

    def _inherit(self, base: "Behavior") -> None:
        """Takes the base's hooks and entities as they are now, and its options where this one gives none."""
        self._policy = replace(base._policy, **self._options)
        self._bases = (base._class_key, *base._bases)
        self._entities[:0] = base._entities
        self._hooks.interceptors[:0] = base._hooks.interceptors
        self._hooks.observers[:0] = base._hooks.observers
        self._hooks.exception_handlers[:0] = base._hooks.exception_handlers

    def _within(self, parent: "Behavior", name: str) -> Self:
        """This definition as a class of its own, whose instances belong to the parent's of the same name."""
        placed = copy(self)
        placed.name, placed.version = name, parent.version
        placed._lineage = (parent._class_key, *parent._lineage)
        return placed

    def _dependents(self) -> Iterable["Behavior"]:
        """Its related entities and embedded behaviors, each made by `_within`. An app runs them too.

        No more can be added once they have been asked for.
        """
        self._seal.is_closed = True
        return map(self._relate, self._entities)

    def _triggers(self) -> Iterable[type[Event]]:
        """The events that a state which hosts it is to forward."""
        return ()

    def _can_approve(self) -> bool:
        """Whether it could pass as a guard."""
        return True

    def _starts_on(self, event: type[Event]) -> bool:
        """Whether an instance can do its work with this as its first event."""
        return True

    @abstractmethod
    def _mistakes(self) -> list[str]:
        """Everything wrong with the definition, each with the user's file and line."""

    @abstractmethod
    def _outline(self) -> Outline:
        """Only for a definition without mistakes."""

    @abstractmethod
    def _compile(self) -> Engine:
        """Only for a definition without mistakes. It can no longer be changed afterwards."""


def calling_frame() -> FrameType:
    """The user's frame that led here."""
    frame = sys._getframe(1)
    while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith((f"{__package__}.", "typing.")):
        frame = frame.f_back
    return frame


def calling_site() -> str:
    return _site_of(calling_frame())


def callers_site() -> str:
    """Where the function that calls this was called, for a user's entry points outside this package."""
    return _site_of(sys._getframe(2))


def _site_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"

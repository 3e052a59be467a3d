"""All that the user has said about an entity."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from stateflows_es.behaviors.chartless import Function
from stateflows_es.model.events import Event

Scope: TypeAlias = Literal["self", "parent", "root"]


class Mutation(NamedTuple):
    event: type[Event]
    guard: Any
    function: Function


class Initializer(NamedTuple):
    event: type[Event] | None
    function: Function


class Computed(NamedTuple):
    field: str
    function: Function


class Projection(NamedTuple):
    type: Any
    scopes: Any
    """A tuple of `Scope`, once it has been checked."""
    function: Function


@dataclass(slots=True)
class Blueprint:
    data_type: Any
    readable: Collection[str] = ()
    writable: Collection[str] = ()
    publish_info: bool = True
    initializers: list[Initializer] = field(default_factory=list)
    mutations: list[Mutation] = field(default_factory=list)
    computed: list[Computed] = field(default_factory=list)
    projections: list[Projection] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)
    """Those that leave no other trace here."""

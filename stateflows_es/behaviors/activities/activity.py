"""The definition of an activity."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any, Self, TypeAlias, TypeVar, Unpack, overload

from pydantic import BaseModel

from stateflows_es.behaviors.actions.annotations import is_event
from stateflows_es.behaviors.activities import stored_names
from stateflows_es.behaviors.activities.building import HoldsNodes
from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.activities.graph import Graph, Initializer, Node
from stateflows_es.behaviors.activities.refit import ActivityRefit, mistakes_in_migration
from stateflows_es.behaviors.activities.validation import find_mistakes
from stateflows_es.behaviors.behavior import Behavior, Engine, calling_site
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.outline import Outline
from stateflows_es.behaviors.policy import PolicyOptions
from stateflows_es.behaviors.refitting import Migration, Refit
from stateflows_es.model.events import Event

D = TypeVar("D")
E = TypeVar("E", bound=Event)
M = TypeVar("M", bound=BaseModel)
R = TypeVar("R")
Old = TypeVar("Old")

Consent: TypeAlias = bool | Awaitable[bool | None] | None

_OWN_OPTIONS = ("publish_info", "max_queued_stream_events", "checkpoint_every", "barrier_timeout")


class ActivityOptions(PolicyOptions, total=False):
    version: int
    publish_info: bool
    max_queued_stream_events: int
    checkpoint_every: timedelta
    barrier_timeout: timedelta


class Activity(Behavior[D], HoldsNodes[D]):
    """A UML activity: nodes, and flows that carry tokens between them. `activity["42"]` names one of its instances."""

    kind = "Activity"

    @overload
    def __init__(self: "Activity[None]", name: str, **options: Unpack[ActivityOptions]) -> None: ...

    @overload
    def __init__(self: "Activity[M]", name: str, *, data: type[M], **options: Unpack[ActivityOptions]) -> None: ...

    def __init__(self, name: str, *, data: Any = None, **options: Any) -> None:
        own = {key: options.pop(key) for key in _OWN_OPTIONS if key in options}
        super().__init__(name, options.pop("version", 1), **options)
        self._node = Node("root", name, None, self._site)
        self._graph = Graph(self._node, data, self._seal, **own)

    @overload
    def initializer(
        self, event: type[E]
    ) -> Callable[[Callable[[Context[D], E], Consent]], Callable[[Context[D], E], Consent]]: ...

    @overload
    def initializer(self) -> Callable[[Callable[[Context[D]], Consent]], Callable[[Context[D]], Consent]]: ...

    def initializer(self, event: Any = None) -> Callable[[Any], Any]:
        """Starts instances on `event`, as `f(ctx, event)`; without one, as `f(ctx)`, on any other event.

        It may change the data, give input tokens by `ctx.output`, and return False to decline.
        """
        if callable(event) and not isinstance(event, type):
            self._report("initializer takes parentheses: write @activity.initializer()")
            event = None

        def register(function: Any) -> Any:
            self._graph.initializers.append(Initializer(event, self._function(function)))
            return function

        return register

    def on_finalize(self, do: Callable[[Context[D]], R]) -> Callable[[Context[D]], R]:
        """Runs once, when an instance completes or is sent `Finalize`."""
        self._node.on_finalize.append(self._function(do))
        return do

    def migrate(
        self, old: Behavior[Old], *, nodes: Mapping[Any, Any] | None = None
    ) -> Callable[[Callable[[Old], D]], Callable[[Old], D]]:
        """Lets `stateflows migrate` move the instances of another version to this one.

        As a decorator it takes the function that makes this version's data of the other's. A node's work goes to its
        namesake, unless `nodes` names another.
        """
        pairs = {_record(one): _record(other) for one, other in nodes.items()} if isinstance(nodes, Mapping) else nodes
        return self._declare(Migration(old, calling_site(), None, pairs or {}))

    def _mistakes_in_migration(self, old: Self, migration: Migration) -> Iterator[str]:
        return mistakes_in_migration(migration.source._graph, self._graph, migration.parts)

    def _refit(self, engine: ActivityEngine) -> Refit:
        return ActivityRefit(engine)

    def _triggers(self) -> Iterator[type[Event]]:
        for node in self._node.walk():
            if node.kind == "accept":
                yield from filter(is_event, node.types)

    def _can_approve(self) -> bool:
        return any(bool in pin.types for pin in self._node.inner("output"))

    def _starts_on(self, event: type[Event]) -> bool:
        initializers = self._graph.initializers
        return not initializers or any(initializer.event in (None, event) for initializer in initializers)

    def _mistakes(self) -> list[str]:
        return find_mistakes(self._graph)

    def _outline(self) -> Outline:
        graph = self._graph
        nodes = stored_names.of_nodes(graph)
        return Outline(
            graph.data_type,
            [event for _, event in graph.event_uses()],
            nodes=filter(None, nodes.values()),
            flows=stored_names.of_flows(graph, nodes).values(),
            tokens=dict.fromkeys(graph.token_types()),
        )

    def _compile(self) -> Engine:
        return ActivityEngine(self.name, self.version, self._graph)


def _record(node: object) -> object:
    return getattr(node, "_node", node)

"""All that the user has said about an activity, as plain records. `wiring` fills in what follows from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypeAlias

from stateflows_es.behaviors.activities.annotations import Nearby
from stateflows_es.behaviors.activities.kinds import Types, names_in
from stateflows_es.behaviors.activities.signatures import Signature
from stateflows_es.behaviors.behavior import Seal
from stateflows_es.behaviors.chartless import Function
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.model.values import type_name

Kind: TypeAlias = (
    Literal["root", "structured", "iterative", "parallel", "initial", "final", "input", "output", "action"]
    | Literal["decision", "merge", "fork", "join", "store", "send", "publish", "accept", "time"]
)

CHUNKED = frozenset({"iterative", "parallel"})
SCOPES = frozenset({"root", "structured", *CHUNKED})
EVENT_NODES = frozenset({"accept", "time"})
PASS_ON = frozenset({"decision", "merge", "fork", "join", "store"})
SILENT = frozenset({"initial", "send", "publish"})
"""They emit control, and never a token."""

_TITLES = {"root": "activity", "input": "input pin", "output": "output pin", "store": "data store"} | {
    kind: kind for kind in ("action", "decision", "merge", "fork", "join")
}


class Notice(NamedTuple):
    """How a node publishes."""

    retain: bool = False
    ttl: timedelta | None = None
    immediate: bool = False
    audience: str = "self"


class Catch(NamedTuple):
    error: type[Exception]
    function: Function


@dataclass(eq=False, slots=True)
class Node:
    """Before validation, what the user gave may be anything."""

    kind: Kind
    name: str
    scope: Node | None
    site: str
    types: Types = ()
    """Of a pin's, a decision's or a chunk's tokens, or of the events that it accepts. None in a control decision."""
    body: Function | None = None
    signature: Signature = field(default_factory=Signature)
    produces: Types = ()
    """Besides those in the body's annotation."""
    fires_on_any: bool = False
    is_exclusive: bool = False
    is_reentrant: bool = False
    interleaves: bool = False
    chunk_size: int = 1
    max_concurrency: int = -1
    trigger: TimeTrigger | None = None
    has_own_name: bool = True
    """Otherwise it is a time node that is named after its time."""
    recipient: Any = None
    notice: Notice = field(default_factory=Notice)
    catches: list[Catch] = field(default_factory=list)
    on_init: list[Function] = field(default_factory=list)
    on_finalize: list[Function] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    incoming: list[Flow] = field(default_factory=list)
    outgoing: list[Flow] = field(default_factory=list)
    """In declared order, and once wired with the else flows last."""
    stays: bool = False
    """For a scope: whether it is never completed by running out of work (AC-23)."""
    recovers: Types | None = ()
    """What its handlers give. None if one does not say."""
    is_flawed: bool = False
    """A mistake hides its types, so nothing is concluded from them."""

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    @property
    def title(self) -> str:
        """As messages call it."""
        return f"the {_TITLES.get(self.kind, f'{self.kind} node')} {self.name}"

    def walk(self) -> Iterator[Node]:
        """The nodes inside it at any depth, in document order."""
        ahead = self.nodes[::-1]
        while ahead:
            yield (node := ahead.pop())
            ahead += reversed(node.nodes)

    def scopes(self) -> Iterator[Node]:
        """Those around it, innermost first."""
        scope = self.scope
        while scope is not None:
            yield scope
            scope = scope.scope

    def inner(self, kind: Kind) -> list[Node]:
        return [node for node in self.nodes if node.kind == kind]


@dataclass(slots=True)
class Stage:
    """A guard or a transformation."""

    kind: Literal["guard", "transform"]
    function: Function
    gives: Types = ()
    declared: Types = ()
    """As named by `into=`."""


@dataclass(eq=False, slots=True)
class Flow:
    source: Node
    target: Node
    site: str
    is_control: bool
    takes: Types = ()
    weight: int = 1
    is_else: bool = False
    stages: list[Stage] = field(default_factory=list)
    declared: Types = ()
    """As named by the user. If there are none, `takes` is inferred."""
    is_flawed: bool = False
    """A mistake hides its types, so nothing is concluded from them."""

    @property
    def transformations(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind == "transform"]

    @property
    def gives(self) -> Types:
        """The types that reach its target."""
        return next((stage.gives for stage in reversed(self.stages) if stage.kind == "transform"), self.takes)

    @property
    def label(self) -> str:
        return f"{self.source.name} -> {self.target.name}"

    @property
    def types(self) -> str:
        """The same in whatever order they are named or inferred."""
        takes, gives = (names_in(tuple(sorted(types, key=type_name))) for types in (self.takes, self.gives))
        return f"[{takes}>{gives}]"

    @property
    def name(self) -> str:
        """Unique in its activity."""
        return f"{self.label} {self.types}{' else' * self.is_else}"


class Stray(NamedTuple):
    """A flow to something that is no node of the activity."""

    flow: Flow
    to: Any


class Initializer(NamedTuple):
    event: Any
    """None for the default one."""
    function: Function


@dataclass(slots=True)
class Graph:
    root: Node
    data_type: Any
    seal: Seal
    publish_info: bool = True
    max_queued_stream_events: int = 128
    checkpoint_every: timedelta = timedelta(seconds=5)
    barrier_timeout: timedelta = timedelta(seconds=30)
    initializers: list[Initializer] = field(default_factory=list)
    nearby: Nearby = field(default_factory=Nearby)
    strays: list[Stray] = field(default_factory=list)
    mistakes: list[tuple[str, str]] = field(default_factory=list)
    """Those seen as it was being built, each with its file and line."""

    def flows(self) -> Iterator[Flow]:
        for node in self.root.walk():
            yield from node.outgoing

    def token_types(self) -> Iterator[type]:
        for flow in self.flows():
            yield from (*flow.takes, *(kind for stage in flow.stages for kind in stage.gives))
        for node in self.root.walk():
            if node.kind != "accept":
                yield from node.types

    def event_uses(self) -> Iterator[tuple[str, Any]]:
        yield from ((each.function.site, each.event) for each in self.initializers if each.event is not None)
        for node in self.root.walk():
            if node.kind == "accept":
                yield from ((node.site, event) for event in node.types)

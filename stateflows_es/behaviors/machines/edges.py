"""Transitions as the engine selects them: a route through junctions is one edge, and so is a whole fork or join."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.children import is_delegate
from stateflows_es.behaviors.machines.geometry import scxml_scope, selection_order, uml_scope
from stateflows_es.behaviors.machines.steps import Handler, Wrap
from stateflows_es.behaviors.machines.transitions import Transition
from stateflows_es.behaviors.machines.vertices import AnyRegion, AnyVertex
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.model.events import ChildFinalized, Completion, Event, ExceptionEvent

Cue: TypeAlias = type[Event] | str
"""What edges are looked up by: the event's type, or the name of a timer."""


class Leg(NamedTuple):
    label: str
    source: AnyVertex
    effects: tuple[Handler, ...]
    targets: tuple[AnyVertex, ...]


@dataclass(slots=True, eq=False)
class Edge:
    cue: Cue
    source: str
    covers: frozenset[str]
    """The source and its ancestors, which are not asked once this is selected."""
    ends: frozenset[str]
    guards: tuple[Handler, ...]
    legs: tuple[Leg, ...]
    """One, except for a fork's branches and a join's inputs."""
    scope: AnyRegion | None
    """None for an internal transition."""
    join: Edge | None = None
    """For a join's input: the whole join, which fires once all its inputs are selected."""
    delegates: tuple[Behavior, ...] = ()
    """The guards that are behaviors. They are asked once the others have passed."""
    transition: str = ""
    """If there are any: a name by which their answers find the transition."""

    @property
    def sources(self) -> frozenset[str]:
        return frozenset(leg.source.name for leg in self.legs)


def edges_of(machine: Blueprint, wrap: Wrap) -> dict[AnyVertex, list[Edge]]:
    """Each vertex's edges, in the order in which they are tried."""
    builder, vertices = _Builder(machine, wrap), list(machine.root._walk())
    edges = {vertex: builder.leaving(vertex) for vertex in vertices}
    inputs: dict[AnyVertex, list[Edge]] = {}
    for vertex in sorted(vertices, key=selection_order):
        for edge in edges[vertex]:
            for target in edge.legs[0].targets:
                if target._kind == "join":
                    inputs.setdefault(target, []).append(edge)
    for parts in inputs.values():
        whole = builder.merge(parts)
        for part in parts:
            part.join = whole
    return edges


class _Builder:
    def __init__(self, machine: Blueprint, wrap: Wrap) -> None:
        self._is_scxml = machine.semantics == "scxml"
        self._wrap = wrap

    def leaving(self, vertex: AnyVertex) -> list[Edge]:
        if vertex._kind == "junction":
            return []
        timers = {trigger: name for name, trigger in vertex._timers.items()}
        edges = [self._edge(route, timers) for route in _routes(vertex)]
        return [self.merge(edges)] if vertex._kind == "fork" else edges

    def merge(self, parts: Sequence[Edge]) -> Edge:
        legs, first = tuple(leg for part in parts for leg in part.legs), parts[0]
        source = legs[0].source
        others = [vertex for leg in legs for vertex in (leg.source, *leg.targets)]
        scope = scxml_scope(source, others, is_external=True) if self._is_scxml else first.scope
        guards = tuple(guard for part in parts for guard in part.guards)
        ends = frozenset(name for part in parts for name in part.ends)
        return Edge(Completion, first.source, first.covers, ends, guards, legs, scope)

    def _edge(self, route: Sequence[Transition], timers: Mapping[TimeTrigger, str]) -> Edge:
        first, targets = route[0], route[-1]._targets
        source = first._source
        label = " -> ".join([*(transition._source.name for transition in route[:-1]), _label(route[-1])])
        is_external = any(transition._is_external for transition in route)
        if not targets:
            scope = None
        elif self._is_scxml:
            scope = scxml_scope(source, targets, is_external)
        else:
            scope = uml_scope(source, targets[0], is_external)
        delegates = tuple(filter(is_delegate, first._guards))
        return Edge(
            _cue(first, timers),
            source.name,
            covers=frozenset(vertex.name for vertex in source._path),
            ends=frozenset(vertex.name for vertex in (source, *targets)),
            guards=(*_filter(first), *self._handlers("guard", route)),
            legs=(Leg(label, source, tuple(self._handlers("effect", route)), targets),),
            scope=scope,
            delegates=delegates,
            transition=_name(first) if delegates else "",
        )

    def _handlers(self, kind: Literal["guard", "effect"], route: Sequence[Transition]) -> Iterator[Handler]:
        for transition in route:
            guards = [guard for guard in transition._guards if not is_delegate(guard)]
            handlers = self._wrap(Step(kind, _label(transition)), guards if kind == "guard" else transition._effects)
            yield from handlers if transition is route[0] else map(_without_event, handlers)


def _routes(source: AnyVertex) -> Iterator[tuple[Transition, ...]]:
    """Depth first, with each vertex's else transitions last (SM-20)."""

    def last_first(vertex: AnyVertex) -> list[Transition]:
        return sorted(vertex._transitions, key=lambda transition: transition._is_else)[::-1]

    unfinished: list[tuple[Transition, ...]] = [(transition,) for transition in last_first(source)]
    while unfinished:
        route = unfinished.pop()
        targets = route[-1]._targets
        if targets and targets[0]._kind == "junction":
            unfinished += [(*route, onward) for onward in last_first(targets[0])]
        else:
            yield route


def _label(transition: Transition) -> str:
    source, targets = transition._source.name, " ".join(target.name for target in transition._targets)
    return f"{source} -> {targets}" if targets else source


def _name(transition: Transition) -> str:
    """It survives the addition of other transitions."""
    ends = transition._trigger, transition._targets
    alike = [t for t in transition._source._transitions if (t._trigger, t._targets) == ends]
    return f"{_label(transition)} #{alike.index(transition)}"


def _cue(transition: Transition, timers: Mapping[TimeTrigger, str]) -> Cue:
    trigger = transition._trigger
    if isinstance(trigger, TimeTrigger):
        return timers[trigger]
    return trigger if issubclass(trigger, Event) else ExceptionEvent


def _filter(transition: Transition) -> Iterator[Handler]:
    """The part of a trigger that its cue does not tell. It works as a first guard, which observers do not see."""
    trigger: Any = transition._trigger
    if transition._catches:
        yield lambda ctx, error: isinstance(error, trigger)
    elif trigger is ChildFinalized:
        yield lambda ctx, event: event.state == transition._source.name
    elif pattern := transition._pattern:
        yield lambda ctx, event: pattern.matches(event)


def _without_event(handler: Handler) -> Handler:
    return lambda ctx, *_: handler(ctx)

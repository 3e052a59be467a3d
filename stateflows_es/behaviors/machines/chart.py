"""A statechart, compiled: which edges to try, and what firing them runs.

Both depend only on the active states, so they are worked out once per configuration and kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.edges import Cue, Edge, edges_of
from stateflows_es.behaviors.machines.geometry import selection_order
from stateflows_es.behaviors.machines.hosting import Hosting
from stateflows_es.behaviors.machines.moves import Answer, Move, Question, Unanswered, Walk
from stateflows_es.behaviors.machines.steps import Handler, Wrap
from stateflows_es.behaviors.machines.transitions import Deferral
from stateflows_es.behaviors.machines.vertices import AnyVertex, State
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import RAISED_WITHIN, Event, wire_name

# Orthogonal regions multiply configurations, so the tables are emptied rather than left to grow.
MAX_PLANS = 50_000


class Deferrer(NamedTuple):
    state: str
    event: type[Event]
    guards: tuple[Handler, ...]
    is_unconditional: bool


class Configuration:
    """A set of active vertices."""

    def __init__(self, vertices: tuple[AnyVertex, ...], chart: Chart) -> None:
        self.vertices = vertices
        self.names = tuple(vertex.name for vertex in vertices)
        self.pseudostate = next((vertex for vertex in vertices if not isinstance(vertex, State)), None)
        self.candidates: dict[Cue, list[Edge]] = {}
        self.deferrers: dict[type[Event], list[Deferrer]] = {}
        for vertex in sorted(vertices, key=selection_order):
            for edge in chart.edges[vertex]:
                if edge.join is None or edge.join.sources.issubset(self.names):
                    self.candidates.setdefault(edge.cue, []).append(edge)
            for deferrer in chart.deferrers.get(vertex, ()):
                self.deferrers.setdefault(deferrer.event, []).append(deferrer)
        self.always_deferred = frozenset(
            wire_name(event) for event, found in self.deferrers.items() if any(one.is_unconditional for one in found)
        )
        self.certain = {
            cue: edges[0]
            for cue, edges in self.candidates.items()
            if len(edges) == 1 and not edges[0].guards and not chart.is_scxml
            if cue not in self.deferrers and cue not in chart.mediated
        }
        """The cues for which there is nothing to select or defer."""
        cues = dict.fromkeys(edge.cue for vertex in vertices for edge in chart.edges[vertex])
        self.expected_events = [wire_name(cue) for cue in cues if not isinstance(cue, str) and cue not in RAISED_WITHIN]
        self.moves: dict[Edge | tuple[Edge, ...], Move] = {}
        self._chains: dict[Cue, list[list[Edge]]] = {}

    def chains(self, cue: Cue) -> list[list[Edge]]:
        """For each leaf in document order, the candidates of it and then of its ancestors."""
        if cue not in self._chains:
            by_source: dict[str, list[Edge]] = {}
            for edge in self.candidates[cue]:
                by_source.setdefault(edge.source, []).append(edge)
            parents = {vertex._region._owner for vertex in self.vertices}
            self._chains[cue] = [
                [edge for step in reversed(leaf._path) for edge in by_source.get(step.name, ())]
                for leaf in self.vertices
                if leaf not in parents
            ]
        return self._chains[cue]


class Chart:
    def __init__(self, machine: Blueprint, wrap: Wrap) -> None:
        self.machine = machine
        self.hosting = Hosting(machine, wrap)
        self.wrap: Wrap = self.hosting.wrap
        self.mediated = frozenset(self.hosting.event_types.values())
        """The event types in whose selection a child may have a part."""
        self.is_scxml = machine.semantics == "scxml"
        self.vertices = {vertex.name: vertex for vertex in machine.root._walk()}
        self.states = {name: vertex for name, vertex in self.vertices.items() if isinstance(vertex, State)}
        self.event_types = self.hosting.event_types | {wire_name(event): event for _, event in machine.event_uses()}
        self.edges = edges_of(machine, self.wrap)
        self.timers = {name: timers for name, state in self.states.items() if (timers := state._timers)}
        self.deferrers: dict[AnyVertex, list[Deferrer]] = {
            state: [self._deferrer(name, deferral) for deferral in state._deferrals]
            for name, state in self.states.items()
        }
        histories = (vertex for vertex in self.vertices.values() if vertex._kind == "history")
        self.remembered = frozenset(
            inner.name
            for history in histories
            for part in history._region._remembered_regions
            for inner in part._walk()
        )
        """The states that keep their data when they are exited (SM-27)."""
        self._order = {vertex: index for index, vertex in enumerate(self.vertices.values())}
        self.configurations: dict[tuple[str, ...], Configuration] = {}
        self._plans = 0
        self.start = self._plan(self.configuration(()), Walk.start)

    def configuration(self, names: tuple[str, ...]) -> Configuration:
        if (known := self.configurations.get(names)) is not None:
            return known
        if missing := [name for name in names if name not in self.vertices]:
            raise DefinitionError(
                f"the instance is in the state {missing[0]}, which version {self.machine.version} no longer has"
            )
        self._count_plan()
        created = Configuration(self.in_document_order(self.vertices[name] for name in names), self)
        self.configurations[names] = created
        return created

    def plan(self, before: Configuration, edge: Edge) -> Move:
        before.moves[edge] = move = self._plan(before, lambda walk: walk.follow(edge))
        return move

    def plan_together(self, before: Configuration, edges: tuple[Edge, ...]) -> Move:
        before.moves[edges] = move = self._plan(before, lambda walk: walk.follow_together(edges))
        return move

    def plan_finalization(self, before: Configuration) -> Move:
        if () not in before.moves:
            before.moves[()] = self._plan(before, Walk.stop)
        return before.moves[()]

    def in_document_order(self, vertices: Iterable[AnyVertex]) -> tuple[AnyVertex, ...]:
        return tuple(sorted(vertices, key=self._order.__getitem__))

    def _deferrer(self, state: str, deferral: Deferral) -> Deferrer:
        guards = self.wrap(Step("guard", f"{state} defers {wire_name(deferral.event)}"), deferral.guards)
        return Deferrer(state, deferral.event, guards, is_unconditional=not deferral.guards)

    def _plan(
        self,
        before: Configuration,
        route: Callable[[Walk], None],
        answers: tuple[Answer, ...] = (),
        done: tuple[int, int] = (0, 0),
    ) -> Move:
        self._count_plan()
        walk = Walk(self, before, answers)
        try:
            route(walk)
        except Unanswered as stop:
            so_far = len(walk.labels), len(walk.calls)
            question = Question(stop.args[0], lambda answer: self._plan(before, route, (*answers, answer), so_far))
            return walk.finish(done, question)
        return walk.finish(done, None)

    def _count_plan(self) -> None:
        self._plans += 1
        if self._plans > MAX_PLANS:
            for old in self.configurations.values():
                old.moves.clear()
            self.configurations.clear()
            self._plans = 0

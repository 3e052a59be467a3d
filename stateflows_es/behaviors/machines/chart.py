"""The geometry of a statechart: which transitions to try, and what firing one exits and enters.

Both depend only on the active states, so they are worked out once per configuration and kept.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.handlers import Action
from stateflows_es.behaviors.machines.vertices import Region, State, Transition
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import Completion, Event

AnyState = State[Any, Any]
Calls = tuple[tuple[Action[Any], tuple[str, ...]], ...]
"""Actions to run in order, each with the states that are active while it does."""

# Orthogonal regions multiply configurations, so the table is emptied rather than left to grow.
MAX_CONFIGURATIONS = 20_000


@dataclass(frozen=True, slots=True)
class Edge:
    """A transition, as selection needs it."""

    transition: Transition
    label: str
    source: str
    source_ancestors: frozenset[str]
    ends: frozenset[str]
    guards: tuple[Any, ...]
    effects: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Move:
    """What happens around a transition's effects, from one configuration."""

    exits: Calls
    between: tuple[str, ...]
    entries: Calls
    after: Configuration
    exited: frozenset[str]
    reachable: frozenset[str]
    forgotten_data: frozenset[str]
    moved: bool
    finalizes: bool


class Configuration:
    """A set of active states."""

    def __init__(self, states: tuple[AnyState, ...], edges: dict[AnyState, list[Edge]]) -> None:
        self.states = states
        self.names = tuple(state.name for state in states)
        self.candidates: dict[type[Event], list[Edge]] = {}
        for state in sorted(states, key=lambda state: -len(state._ancestors)):
            for edge in edges[state]:
                self.candidates.setdefault(edge.transition._trigger, []).append(edge)
        triggers = (edge.transition._trigger for state in states for edge in edges[state])
        self.expected_events = list(dict.fromkeys(t.__markers__.name for t in triggers if t is not Completion))
        self.moves: dict[Transition, Move] = {}


class Chart:
    def __init__(self, machine: Blueprint) -> None:
        self._machine = machine
        self.states = {state.name: state for state in machine.root._walk()}
        self._order = {state: index for index, state in enumerate(self.states.values())}
        self._edges = {
            state: [_edge(t) for t in sorted(state._transitions, key=lambda t: t._is_else)]
            for state in self.states.values()
        }
        self._configurations: dict[tuple[str, ...], Configuration] = {}
        walk = _Walk(self, ())
        walk.enter_region(machine.root, ())
        self.start = walk.finish(None)

    def configuration(self, names: tuple[str, ...]) -> Configuration:
        if (known := self._configurations.get(names)) is not None:
            return known
        if missing := [name for name in names if name not in self.states]:
            raise DefinitionError(
                f"the instance is in the state {missing[0]}, which version {self._machine.version} no longer has"
            )
        if len(self._configurations) >= MAX_CONFIGURATIONS:
            for old in self._configurations.values():
                old.moves.clear()
            self._configurations.clear()
        states = self.in_document_order(self.states[name] for name in names)
        self._configurations[names] = created = Configuration(states, self._edges)
        return created

    def plan(self, before: Configuration, transition: Transition) -> Move:
        walk, target = _Walk(self, before.states), transition._target
        if target is not None:
            scope = scope_of(transition)
            assert scope is not None
            walk.exit_region(scope)
            walk.enter_region(scope, (*target._ancestors, target))
        before.moves[transition] = move = walk.finish(target)
        return move

    def plan_finalization(self, before: Configuration) -> Move:
        walk = _Walk(self, before.states)
        walk.exit_region(self._machine.root)
        walk.finalize()
        return walk.finish(None)

    def in_document_order(self, states: Iterable[AnyState]) -> tuple[AnyState, ...]:
        return tuple(sorted(states, key=self._order.__getitem__))


def scope_of(transition: Transition) -> Region[Any] | None:
    """The region whose active state a transition exits. None if its ends are in sibling regions."""
    assert transition._target is not None
    source_path = (*transition._source._ancestors, transition._source)
    target_path = (*transition._target._ancestors, transition._target)
    for from_side, to_side in zip(source_path, target_path, strict=False):
        if from_side is not to_side:
            return from_side._region if from_side._region is to_side._region else None
    outer, inner = sorted((source_path, target_path), key=len)
    if transition._is_external or len(outer) == len(inner):
        return outer[-1]._region
    return inner[len(outer)]._region


def _edge(transition: Transition) -> Edge:
    source, target = transition._source, transition._target
    return Edge(
        transition,
        label=source.name if target is None else f"{source.name} -> {target.name}",
        source=source.name,
        source_ancestors=frozenset(state.name for state in source._ancestors),
        ends=frozenset({source.name, (target or source).name}),
        guards=tuple(transition._guards),
        effects=tuple(transition._effects),
    )


class _Walk:
    """Goes through exits and entries on paper, noting the actions that they would run."""

    def __init__(self, chart: Chart, active: tuple[AnyState, ...]) -> None:
        self._chart = chart
        self._active = set(active)
        self._between = self._names()
        self._exited: list[AnyState] = []
        self._exits: list[tuple[Action[Any], tuple[str, ...]]] = []
        self._entries: list[tuple[Action[Any], tuple[str, ...]]] = []
        self._moved = self._finalizes = False

    def exit_region(self, region: Region[Any]) -> None:
        for state in reversed([state for state in region._walk() if state in self._active]):
            self._exits += self._calls(state._exit_actions)
            self._active.remove(state)
            self._exited.append(state)
            self._moved = True
        self._between = self._names()

    def enter_region(self, region: Region[Any], path: tuple[AnyState, ...]) -> None:
        state = next((step for step in path if step._region is region), region._initial)
        if state is None:
            return
        self._active.add(state)
        self._moved = True
        self._entries += self._calls(state._entry_actions + state._init_hooks)
        for inner in state._regions:
            self.enter_region(inner, path)
        if state._is_final:
            owner = region._owner
            if owner is None:
                self.finalize()
            elif owner._is_complete_in(self._names()):
                self._entries += self._calls(owner._finalize_hooks)

    def finalize(self) -> None:
        self._entries += self._calls(self._chart._machine.finalizers)
        self._moved = self._finalizes = True

    def finish(self, target: AnyState | None) -> Move:
        exited = frozenset(state.name for state in self._exited)
        with_data = (state for state in self._exited if state._data_type is not None and state is not target)
        return Move(
            exits=tuple(self._exits),
            between=self._between,
            entries=tuple(self._entries),
            after=self._chart.configuration(self._names()),
            exited=exited,
            reachable=exited if target is None else exited | {target.name},
            forgotten_data=frozenset(state.name for state in with_data),
            moved=self._moved,
            finalizes=self._finalizes,
        )

    def _calls(self, actions: list[Action[Any]]) -> list[tuple[Action[Any], tuple[str, ...]]]:
        return [(action, self._names()) for action in actions]

    def _names(self) -> tuple[str, ...]:
        return tuple(state.name for state in self._chart.in_document_order(self._active))

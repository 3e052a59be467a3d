"""Goes through a step's exits, effects and entries on paper, and notes what is to run.

Nothing here depends on the instance but its active states and, on entering a history, what that history leads to.
A walk stops at a history for which it has no answer, and is made again once the engine has one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.hooks import Step
from stateflows_es.behaviors.machines.edges import Edge, Leg
from stateflows_es.behaviors.machines.steps import Handler
from stateflows_es.behaviors.machines.vertices import AnyRegion, AnyVertex, State

if TYPE_CHECKING:
    from stateflows_es.behaviors.machines.chart import Chart, Configuration

NO_STATES: frozenset[str] = frozenset()

Answer: TypeAlias = tuple[str, ...] | Edge | None
"""What a history leads to: its record, else its first enabled transition, else nothing."""
Call: TypeAlias = tuple[Handler, tuple[str, ...], frozenset[str], bool]
"""A handler, the active states and the reachable ones while it runs, and whether it is given the event."""


@dataclass(slots=True, eq=False)
class Move:
    labels: tuple[str, ...]
    calls: tuple[Call, ...]
    after: Configuration
    moved: bool
    finalizes: bool
    exited: frozenset[str]
    records: Mapping[str, tuple[str, ...]]
    disarmed: frozenset[str]
    """The exited states that have timers."""
    armed: frozenset[str]
    """The entered states that have timers."""
    question: Question | None
    """If there is one, this is only the move's beginning."""
    is_plain: bool = field(init=False)
    """It changes the active states, and has nothing to do with history, timers or finalization."""

    def __post_init__(self) -> None:
        self.is_plain = self.moved and not (
            self.records or self.question or self.disarmed or self.armed or self.finalizes
        )


@dataclass(slots=True, eq=False)
class Question:
    history: AnyVertex
    plan: Callable[[Answer], Move]
    sequels: dict[Answer, Move] = field(default_factory=dict)


class Unanswered(Exception):
    """Its argument is the history."""


def record_key(region: AnyRegion) -> str:
    assert region._owner is not None
    return f"{region._owner.name}.{region._owner._regions.index(region)}"


class Walk:
    def __init__(self, chart: Chart, before: Configuration, answers: Sequence[Answer]) -> None:
        self._chart = chart
        self._before = frozenset(before.vertices)
        self._answers = list(answers)
        self._active = set(before.vertices)
        self._wanted: dict[AnyRegion, AnyVertex] = {}
        self._resumed: set[AnyVertex] = set()
        self._exited: list[AnyVertex] = []
        self._entered: list[AnyVertex] = []
        self._records: dict[str, tuple[str, ...]] = {}
        self._reachable = NO_STATES
        self._finalizes = False
        self.labels: list[str] = []
        self.calls: list[Call] = []

    def start(self) -> None:
        self._enter_region(self._chart.machine.root, set())

    def stop(self) -> None:
        self._exit(self._chart.machine.root._walk())
        self._finalize()
        self._forget(())

    def follow(self, edge: Edge) -> None:
        """SM-14, SM-21 and SM-22."""
        scope, last = edge.scope, edge.legs[-1]
        targets = [target for leg in edge.legs for target in leg.targets]
        if scope is None:
            self._reachable = edge.ends
            self._run_effects(last)
            return
        self._reachable = edge.ends | {vertex.name for vertex in self._active if scope._holds(vertex)}
        self._skip_init_hooks_around(targets)
        if targets[0]._kind == "join":
            for leg in edge.legs:
                self._exit_branch(leg.source, scope)
                if leg is not last:
                    self._run_effects(leg)
            branches: Sequence[Leg] = [last]
        else:
            branches = edge.legs
        self._exit(scope._walk())
        reachable = self._reachable
        for index, leg in enumerate(branches):
            self._reachable = reachable
            self._run_effects(leg)
            if leg is last:
                self._forget(targets)
            later = {step._region for other in branches[index + 1 :] for step in other.targets[0]._path}
            self._enter(scope, leg.targets, later)

    def follow_together(self, edges: Sequence[Edge]) -> None:
        """The W3C's microstep: all exits, then all effects, then all entries."""
        edges = self._without_conflicts(edges)
        exits = {vertex for edge in edges for vertex in self._exit_set(edge)}
        targets = [target for edge in edges for leg in edge.legs for target in leg.targets]
        self._reachable = frozenset(vertex.name for vertex in (*exits, *targets))
        self._skip_init_hooks_around(targets)
        self._exit(self._chart.in_document_order(exits))
        for edge in edges:
            for leg in edge.legs:
                self._run_effects(leg)
        self._forget(targets)
        # The scopes are disjoint, so their first vertices put them in document order.
        scopes = {edge.scope._vertices[0]: edge for edge in edges if edge.scope is not None}
        for first in self._chart.in_document_order(scopes):
            self._enter(first._region, [target for leg in scopes[first].legs for target in leg.targets], set())

    def finish(self, done: tuple[int, int], question: Question | None) -> Move:
        """`done` counts the labels and calls that the move's earlier parts have."""
        return Move(
            labels=tuple(self.labels[done[0] :]),
            calls=tuple(self.calls[done[1] :]),
            after=self._chart.configuration(self._names(self._active)),
            moved=bool(self._exited or self._entered or self._finalizes),
            finalizes=self._finalizes,
            exited=frozenset(vertex.name for vertex in self._exited),
            records=self._records,
            disarmed=frozenset(vertex.name for vertex in self._exited if vertex.name in self._chart.timers),
            armed=frozenset(vertex.name for vertex in self._entered if vertex.name in self._chart.timers),
            question=question,
        )

    def _without_conflicts(self, edges: Sequence[Edge]) -> list[Edge]:
        """Of two that would exit one state, the earlier wins, unless the later one's source is inside its source."""
        kept: dict[Edge, set[AnyVertex]] = {}
        for edge in edges:
            exits = self._exit_set(edge)
            rivals = [other for other, its_exits in kept.items() if not exits.isdisjoint(its_exits)]
            if all(rival.source in edge.covers for rival in rivals):
                for rival in rivals:
                    del kept[rival]
                kept[edge] = exits
        return list(kept)

    def _exit_set(self, edge: Edge) -> set[AnyVertex]:
        return set() if edge.scope is None else self._active.intersection(edge.scope._walk())

    def _exit_branch(self, source: AnyVertex, scope: AnyRegion) -> None:
        self._exit([source, *(inner for region in source._regions for inner in region._walk())])
        for ancestor in reversed(source._ancestors):
            if not scope._holds(ancestor) or any(ancestor in vertex._ancestors for vertex in self._active):
                return
            self._exit([ancestor])

    def _exit(self, vertices: Iterable[AnyVertex]) -> None:
        for vertex in reversed([vertex for vertex in vertices if vertex in self._active]):
            self._note(self._chart.hosting.before_exit.get(vertex, ()))
            self._step(Step("exit", vertex.name), vertex._exit_actions if isinstance(vertex, State) else ())
            self._active.remove(vertex)
            self._exited.append(vertex)
            if isinstance(vertex, State):
                # SCXML records a region when its owner exits, and SM-23 whenever its own active state does.
                for region in vertex._regions if self._chart.is_scxml else [vertex._region]:
                    self._record(region)

    def _record(self, region: AnyRegion) -> None:
        if region._has_history:
            inside = (vertex for part in region._remembered_regions for vertex in part._walk())
            if names := self._names(v for v in inside if v in self._before and isinstance(v, State)):
                self._records[record_key(region)] = names

    def _run_effects(self, leg: Leg) -> None:
        self.labels.append(leg.label)
        self._note(leg.effects, takes_event=True)

    def _forget(self, targets: Sequence[AnyVertex]) -> None:
        with_data = (v for v in self._exited if isinstance(v, State) and v._data_type is not None and v not in targets)
        if names := frozenset(state.name for state in with_data) - self._chart.remembered:

            def forget(ctx: Context[Any]) -> None:
                ctx._turn.forget_state_data(names)

            self._note([forget])

    def _skip_init_hooks_around(self, targets: Iterable[AnyVertex]) -> None:
        self._resumed.update(state for target in targets if target._kind == "history" for state in target._ancestors)

    def _enter(self, scope: AnyRegion, targets: Sequence[AnyVertex], reserved: Set[AnyRegion]) -> None:
        self._reachable, self._wanted = NO_STATES, {}
        self._aim(targets)
        self._enter_region(scope, reserved)

    def _aim(self, targets: Iterable[AnyVertex]) -> None:
        self._wanted.update((step._region, step) for target in targets for step in target._path)

    def _enter_region(self, region: AnyRegion, reserved: Set[AnyRegion]) -> None:
        """`reserved` regions are left to a fork's later branches."""
        vertex = self._wanted_in(region)
        if vertex is None and (initial := region._initial_transition):
            if initial.effects:
                label = f"initial -> {' '.join(target.name for target in initial.targets)}"
                self._step(Step("effect", label), initial.effects)
            self._aim(initial.targets)
            vertex = self._wanted_in(region)
        if (vertex := vertex or region._initial) is None:
            return
        is_new = vertex not in self._active
        if is_new:
            self._enter_vertex(vertex)
        for inner in vertex._regions:
            if inner in self._wanted or (is_new and inner not in reserved):
                self._enter_region(inner, reserved)

    def _enter_vertex(self, vertex: AnyVertex) -> None:
        self._active.add(vertex)
        self._entered.append(vertex)
        self._step(Step("entry", vertex.name), vertex._entry_actions if isinstance(vertex, State) else ())
        self._note(self._chart.hosting.after_entry.get(vertex, ()))
        if isinstance(vertex, State) and vertex._regions and vertex not in self._resumed:
            self._step(Step("init", vertex.name), vertex._init_hooks)
        if vertex._kind == "final":
            owner = vertex._region._owner
            if owner is None:
                self._finalize()
                return
            self._announce_done(owner)
            if owner._is_complete_in(self._names(self._active)):
                self._step(Step("finalize", owner.name), owner._finalize_hooks)

    def _announce_done(self, state: AnyVertex) -> None:
        """As in SCXML: for a final state's parent, and for a `<parallel>` that this completes."""
        if (done_event := self._chart.machine.done_event) is None:
            return
        parallel = state._region._owner if state._region._is_wrapper else None
        for each in (state, parallel):
            if each is not None and self._is_done(each):
                self._note([partial(Context.raise_event, event=done_event(each.name))])

    def _is_done(self, state: AnyVertex) -> bool:
        return bool(state._regions) and all(
            any(
                vertex._kind == "final" or (region._is_wrapper and self._is_done(vertex))
                for vertex in self._active.intersection(region._vertices)
            )
            for region in state._regions
        )

    def _wanted_in(self, region: AnyRegion) -> AnyVertex | None:
        vertex = self._wanted.pop(region, None)
        if vertex is None or vertex._kind != "history":
            return vertex
        if not self._answers:
            raise Unanswered(vertex)
        answer = self._answers.pop(0)
        if isinstance(answer, Edge):
            self.labels.append(answer.legs[0].label)
            self._reachable = answer.ends
            self._note(answer.legs[0].effects)
            self._reachable = NO_STATES
            self._aim(answer.legs[0].targets)
        elif answer:
            self._restore(vertex, answer)
        return self._wanted.pop(region, None)

    def _restore(self, history: AnyVertex, record: tuple[str, ...]) -> None:
        for region in history._region._remembered_regions:
            for vertex in region._vertices if history._is_shallow else region._walk():
                if vertex.name in record and isinstance(vertex, State):
                    self._wanted[vertex._region] = vertex
                    self._resumed.add(vertex)

    def _finalize(self) -> None:
        machine = self._chart.machine
        self._step(Step("finalizer", machine.name), machine.finalizers)
        self._finalizes = True

    def _step(self, step: Step, handlers: Sequence[Handler]) -> None:
        self._note(self._chart.wrap(step, handlers))

    def _note(self, handlers: Sequence[Handler], takes_event: bool = False) -> None:
        if handlers:
            states = self._names(self._active)
            self.calls += [(handler, states, self._reachable, takes_event) for handler in handlers]

    def _names(self, vertices: Iterable[AnyVertex]) -> tuple[str, ...]:
        return tuple(vertex.name for vertex in self._chart.in_document_order(vertices))

"""What a diagram of a state machine shows.

Neither format lets an arrow cross the border of its own concurrent regions, so a region is a box like any other.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.transitions import Transition
from stateflows_es.behaviors.machines.vertices import AnyRegion, AnyState, AnyVertex, State
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.diagrams.names import name_of, timer_name
from stateflows_es.diagrams.parts import Arrow, Box, Picture
from stateflows_es.model.events import ChildFinalized


def paint_machine(title: str, machine: Blueprint, active: Collection[str]) -> Picture:
    painter = _Painter(machine.root, active)
    root = painter.fill(Box("machine", "region", ""), machine.root)
    if events := [each.event.__markers__.name for each in machine.initializers if each.event]:
        root.starts = [Arrow(start.source, start.target, [*events, *start.label]) for start in root.starts]
    return Picture(title, root, list(painter.arrows()))


class _Painter:
    def __init__(self, root: AnyRegion, active: Collection[str]) -> None:
        self._active = active
        # Names may be anything, keywords included, so they are never identifiers.
        self._ids = {vertex: f"s{number}" for number, vertex in enumerate(root._walk(), 1)}
        self._named: set[AnyVertex] = set()

    def fill(self, box: Box, region: AnyRegion) -> Box:
        box.boxes = [self._box(vertex) for vertex in region._vertices]
        if region._initial_transition is not None:
            label = _words("", (), region._initial_transition.effects)
            box.starts = [self._arrow("[*]", target, label) for target in region._initial_transition.targets]
        elif region._initial is not None:
            box.starts = [self._arrow("[*]", region._initial, [])]
        return box

    def arrows(self) -> Iterator[Arrow]:
        ends = [
            (transition, target)
            for vertex in self._ids
            for transition in vertex._transitions
            if not _is_written_out(transition)
            for target in transition._targets
        ]
        targets = {target for _, target in ends}
        for transition, target in ends:
            source = transition._source
            caption = [] if source in targets else self._caption(source)
            yield self._arrow(self._ids[source], target, [*caption, *_label(transition)])

    def _arrow(self, source: str, target: AnyVertex, label: list[str]) -> Arrow:
        return Arrow(source, self._ids[target], [*label, *self._caption(target)])

    def _caption(self, vertex: AnyVertex) -> list[str]:
        """The symbol of a pseudostate has no room for its name, so one of its arrows carries that."""
        if isinstance(vertex, State) or vertex in self._named:
            return []
        self._named.add(vertex)
        return [_title(vertex)]

    def _box(self, vertex: AnyVertex) -> Box:
        is_deep = vertex._kind == "history" and not vertex._is_shallow
        box = Box(self._ids[vertex], "deep history" if is_deep else vertex._kind, vertex.name)
        if isinstance(vertex, State):
            box.lines, box.is_active, box.subject = list(_lines(vertex)), vertex.name in self._active, vertex.name
        for number, region in enumerate(vertex._regions, 1):
            if region._is_wrapper:
                box.boxes += self._concurrent(region)
            elif region.name is None and len(vertex._regions) == 1:
                self.fill(box, region)
            else:
                name = f"region {number - 1}" if region.name is None else region.name
                box.boxes.append(self.fill(Box(f"{box.id}r{number}", "region", name), region))
        return box

    def _concurrent(self, wrapper: AnyRegion) -> list[Box]:
        """A child of an SCXML `<parallel>` is a state and a region in one."""
        boxes = [self._box(vertex) for vertex in wrapper._vertices]
        for box in boxes:
            box.kind = "region" if box.kind == "state" else box.kind
        return boxes


def _lines(state: AnyState) -> Iterator[str]:
    actions: dict[str, list[Any]] = {
        "entry": state._entry_actions,
        "do": [child.behavior for child in state._children],
        "init": state._init_hooks,
        "finalize": state._finalize_hooks,
        "exit": state._exit_actions,
    }
    yield from (" ".join(_words(word, (), handlers)) for word, handlers in actions.items() if handlers)
    for transition in filter(_is_written_out, state._transitions):
        way = ["→", ", ".join(map(_title, transition._targets))] if transition._targets else []
        yield " ".join([*_label(transition), *way, *["«external»"] * transition._is_external]) or "/"
    for deferral in state._deferrals:
        yield " ".join([*_words(deferral.event.__markers__.name, deferral.guards, ()), "/ defer"])


def _is_written_out(transition: Transition) -> bool:
    """Whether it is a line of text in its state.

    Both tools lose or misplace an arrow between a state and what it holds, and all but one of a state's loops.
    """
    source, targets = transition._source, transition._targets
    if not isinstance(source, State):
        return False
    if source in targets:
        return bool(source._regions) or sum(source in other._targets for other in source._transitions) > 1
    return not targets or any(source in target._ancestors or target in source._ancestors for target in targets)


def _title(vertex: AnyVertex) -> str:
    return vertex.name if isinstance(vertex, State) else f"«{vertex._kind}» {vertex.name}"


def _label(transition: Transition) -> list[str]:
    trigger = f"«exception» {transition._label}" if transition._catches else transition._label
    if isinstance(timer := transition._trigger, TimeTrigger) and timer.is_computed:
        trigger = timer_name(timer)
    elif transition._trigger is ChildFinalized:
        trigger = "ChildFinalized"
    return _words(trigger, transition._guards, transition._effects, is_else=transition._is_else)


def _words(trigger: str, guards: Iterable[Any], effects: Iterable[Any], *, is_else: bool = False) -> list[str]:
    guard = "else" if is_else else " and ".join(map(name_of, guards))
    effect = ", ".join(map(name_of, effects))
    return [part for part in (trigger, guard and f"[{guard}]", effect and f"/ {effect}") if part]

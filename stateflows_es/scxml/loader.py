"""Builds a state machine from an SCXML document.

A `<state>` with children has one region. A `<parallel>` has one for each child, which only wraps it.
"""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from stateflows_es.behaviors.machines.machine import StateMachine
from stateflows_es.behaviors.machines.transitions import InitialTransition
from stateflows_es.behaviors.machines.vertices import AnyRegion, AnyState, AnyVertex, State
from stateflows_es.model.errors import DefinitionError, excerpt
from stateflows_es.model.events import MAX_NAME_LENGTH, Completion
from stateflows_es.scxml.actions import actions_in
from stateflows_es.scxml.document import Element, Problems, read
from stateflows_es.scxml.signals import Signal, done_signal, pattern_of, sent_signal

MAX_REPORTED = 100

_STATES = ("state", "parallel", "final")


def load(path: str | PathLike[str]) -> StateMachine[None]:
    """The machine is named by the document's `name`, or else after the file. Its events are `Signal`s.

    Raises one `DefinitionError` that lists, by element and line, everything that is wrong or not supported.
    """
    path, problems = Path(path), Problems()
    root = read(path, problems)
    machine = None if root is None else _Builder(path, root, problems).machine
    if machine is not None and not problems:
        return machine
    lines = [f"{path}:{line}: {text}" if line else text for line, text in sorted(problems, key=lambda found: found[0])]
    if len(lines) > MAX_REPORTED:
        lines[MAX_REPORTED:] = [f"and {len(lines) - MAX_REPORTED:,} more"]
    raise DefinitionError("\n  ".join([f"{path} cannot be loaded:", *lines]))


class _Builder:
    def __init__(self, path: Path, root: Element, problems: Problems) -> None:
        self._path = path
        self._problems = problems
        self._vertices: dict[Element, AnyVertex] = {}
        self._by_id: dict[str, AnyVertex] = {}
        self.machine = StateMachine(root.attributes.get("name") or path.stem, semantics="scxml")
        self.machine._blueprint.accepted.append(Signal)
        self.machine._blueprint.done_event, self.machine._blueprint.sent_event = done_signal, sent_signal
        self.machine._site = self.machine._root._site = self._site(root)
        if root.attributes.get("version", "1.0") != "1.0":
            self._refuse(root, "version must be 1.0")
        if not root.all(*_STATES):
            self._refuse(root, "there are no states")
        for child in root.all(*_STATES):
            self._add(child, self.machine._root)
        self._set_initial(root, self.machine._root)
        for element, vertex in self._vertices.items():
            if isinstance(vertex, State):
                self._connect_state(element, vertex)
            else:
                self._connect_history(element, vertex)

    def _add(self, element: Element, region: AnyRegion) -> None:
        name = element.attributes.get("id", "")
        vertex: AnyVertex
        if element.tag == "history":
            vertex = region.history(name, shallow=self._choose(element, "shallow", "deep") == "shallow")
        else:
            vertex = region.final(name) if element.tag == "final" else region.state(name)
        vertex._site = self._site(element)
        self._vertices[element] = vertex
        if name.split() != [name] or len(name) > MAX_NAME_LENGTH:
            self._refuse(element, f"it needs an id, which is one word of up to {MAX_NAME_LENGTH} characters")
        elif (first := self._by_id.setdefault(name, vertex)) is not vertex:
            self._refuse(element, f"the id {name} is already used on line {first._site.rpartition(':')[2]}")
        if isinstance(vertex, State):
            self._add_children(element, vertex)

    def _add_children(self, element: Element, state: AnyState) -> None:
        for child in element.all(*_STATES):
            if element.tag == "parallel":
                region = state.region(child.attributes.get("id", ""))
                region._is_wrapper = True
            else:
                region = state._own_region()
            self._add(child, region)
            region._site, region._vertices[0]._is_initial = state._site, True
        for history in element.all("history"):
            if state._regions:
                # Entry begins in the first region, from where a <parallel>'s history steers the others.
                self._add(history, state._regions[0])
            else:
                self._refuse(history, "its parent has no states to remember")

    def _connect_state(self, element: Element, state: AnyState) -> None:
        for block in element.all("onentry", "onexit"):
            actions = state._entry_actions if block.tag == "onentry" else state._exit_actions
            actions.add(actions_in(block, self._problems), self._site(block))
        if element.tag == "state":
            self._set_initial(element, state._regions[0] if state._regions else None)
        for transition in element.all("transition"):
            if "event" not in transition.attributes and not transition.words("target"):
                self._refuse(transition, "it needs an event or a target")
            self._add_transition(transition, state, self._targets(transition, "target"))

    def _connect_history(self, element: Element, history: AnyVertex) -> None:
        if element.children and (transition := self._sole_transition(element)):
            targets = self._targets(transition, "target", within=history._region._remembered_regions)
            if any(target._kind == "history" and target._region is history._region for target in targets):
                self._refuse(transition, "a history cannot lead to a history of the same state")
            self._add_transition(transition, history, targets)

    def _add_transition(self, element: Element, source: AnyVertex, targets: tuple[AnyVertex, ...]) -> None:
        descriptors = element.words("event")
        if "event" in element.attributes and not descriptors:
            self._refuse(element, "event is empty; leave it out for an eventless transition")
        is_external = self._choose(element, "external", "internal") == "external" and bool(targets)
        effects = list(actions_in(element, self._problems))
        transition = source._add(Signal if descriptors else Completion, do=effects, external=is_external)
        transition._targets, transition._site = targets, self._site(element)
        transition._pattern = pattern_of(descriptors) if descriptors else None

    def _set_initial(self, element: Element, region: AnyRegion | None) -> None:
        inside, initials = [region] if region else [], element.all("initial")
        for extra in initials[0 if "initial" in element.attributes else 1 :]:
            self._refuse(extra, f"<{element.tag}> already has its initial state")
        if initials and (transition := self._sole_transition(initials[0])):
            targets = self._targets(transition, "target", within=inside)
            effects = tuple(actions_in(transition, self._problems))
        else:
            targets, effects = self._targets(element, "initial", within=inside), ()
        if region is None or not region._vertices:
            return
        # The mark is what diagrams show, and where a history without a transition leads.
        marked = (step for target in targets for step in target._path if step._region is region)
        initial = next((step for step in marked if isinstance(step, State)), region._vertices[0])
        region._vertices[0]._is_initial, initial._is_initial = False, True
        if targets:
            region._initial_transition = InitialTransition(targets, effects)

    def _sole_transition(self, parent: Element) -> Element | None:
        if len(parent.children) != 1:
            self._refuse(parent, "it takes one <transition>")
            return None
        (transition,) = parent.children
        if "event" in transition.attributes or not transition.words("target"):
            self._refuse(transition, f"inside <{parent.tag}> it needs a target, and cannot have an event")
        return transition

    def _targets(
        self, element: Element, attribute: str, within: Sequence[AnyRegion] | None = None
    ) -> tuple[AnyVertex, ...]:
        targets = []
        for name in element.words(attribute):
            if (target := self._by_id.get(name)) is None:
                self._refuse(element, f"{attribute} names {excerpt(name)}, and nothing has that id")
            elif within is not None and not any(region._holds(target) for region in within):
                self._refuse(element, f"{attribute} names {name}, which is not inside the state")
            else:
                targets.append(target)
        if clash := _clash_in(targets):
            self._refuse(element, f"{attribute} names {clash[0].name} and {clash[1].name}, which are not parallel")
        return tuple(targets)

    def _choose(self, element: Element, default: str, other: str) -> str:
        if (kind := element.attributes.get("type", default)) not in (default, other):
            self._refuse(element, f"type must be {default} or {other}, not {excerpt(kind)}")
        return kind

    def _refuse(self, element: Element, problem: str) -> None:
        self._problems.append((element.line, f"<{element.tag}>: {problem}"))

    def _site(self, element: Element) -> str:
        return f"{self._path}:{element.line}"


def _clash_in(targets: Sequence[AnyVertex]) -> tuple[AnyVertex, AnyVertex] | None:
    """Two targets that cannot be entered together: one holds the other, or they need one region in two states."""
    claims: dict[AnyRegion, tuple[AnyVertex, AnyVertex]] = {}
    for target in targets:
        regions = target._region._remembered_regions if target._kind == "history" else [target._region]
        steps: list[tuple[AnyRegion, AnyVertex]] = [(ancestor._region, ancestor) for ancestor in target._ancestors]
        for region, step in (*steps, *((region, target) for region in regions)):
            earlier_step, earlier = claims.setdefault(region, (step, target))
            if earlier is not target and (earlier_step is not step or step in (earlier, target)):
                return earlier, target
    return None

"""The rules for embedded behaviors (SM-30, SM-33, SM-36 a and e)."""

from collections.abc import Iterable
from typing import Any

from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.functions import accepts
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.children import CHILD_KINDS, Child, is_delegate
from stateflows_es.behaviors.machines.handlers import Handlers
from stateflows_es.behaviors.machines.hosting import can_start
from stateflows_es.behaviors.machines.transitions import Transition
from stateflows_es.behaviors.machines.validation_pseudostates import Mistakes
from stateflows_es.behaviors.machines.vertices import AnyVertex, State
from stateflows_es.model.events import RAISED_WITHIN, ChildFinalized, Event, Initialize, wire_name


def in_children(machine: Blueprint) -> Mistakes:
    is_scxml = machine.semantics == "scxml"
    known = {wire_name(event): event for _, event in machine.event_uses() if _is_event_type(event)}
    for state in machine.states():
        for child in state._children[1:]:
            yield child.site, f"{state.name} already hosts a behavior, at {state._children[0].site}"
        for child in state._children[:1]:
            if state._kind == "final":
                yield child.site, f"the final state {state.name} cannot host a behavior"
            if is_scxml:
                yield child.site, 'with semantics="scxml" a state cannot host a behavior'
            yield from _in_child(child, known)
        for handlers in (state._entry_actions, state._exit_actions):
            yield from _in_delegates(handlers, Initialize)
    for vertex in machine.root._walk():
        for transition in vertex._transitions:
            yield from _in_transition(vertex, transition, is_scxml)


def _in_child(child: Child, known: dict[str, type[Event]]) -> Mistakes:
    site, behavior, start = child.site, child.behavior, child.start
    if not isinstance(behavior, Behavior) or behavior.kind not in CHILD_KINDS:
        yield site, f"embed() takes a state machine, an activity or an action, not {behavior!r}"
        return
    if not (start is None or can_start(start) or (accepts(start, ("ctx",)) and not isinstance(start, type))):
        yield site, f"start= takes an event of your own, or a function of (ctx) that gives one, not {start!r}"
    elif not callable(start) and not behavior._starts_on(first := type(start or Initialize())):
        yield site, f"{behavior.name} does not start on {wire_name(first)}; give start= an event that it takes"
    triggers: Iterable[type[Event]] = filter(_is_event_type, behavior._triggers())
    for event in dict.fromkeys(triggers):
        if known.setdefault(name := wire_name(event), event) is not event:
            yield site, f"{behavior.name} and its host have different event classes named {name}; rename one with name="


def _in_transition(source: AnyVertex, transition: Transition, is_scxml: bool) -> Mistakes:
    trigger: Any = transition._trigger
    has_event = _is_event_type(trigger) and trigger not in RAISED_WITHIN
    yield from _in_delegates(transition._effects, trigger if has_event else Initialize)
    if has_event:
        yield from _in_delegates(transition._guards, trigger)
    if trigger is ChildFinalized and not (isinstance(source, State) and source._children):
        yield transition._site, f"{source.name} hosts no behavior, so ChildFinalized would never come to it"
    for site, guard in transition._guards.with_sites():
        if not is_delegate(guard):
            continue
        if is_scxml:
            yield site, f'with semantics="scxml" a guard must be a function, which {guard.name} is not'
        elif not has_event:
            yield site, f"{guard.name} can guard only a transition on an event of your own, since it sends that back"
        elif not guard._can_approve():
            yield site, f"{guard.name} could never pass as a guard; lead its verdict to output(bool)"
        for other in source._transitions:
            if other._is_else and other._trigger == trigger:
                yield other._site, f"otherwise=True would fire before the guard {guard.name} has answered"


def _in_delegates(handlers: Handlers, event: type[Event]) -> Mistakes:
    for site, handler in handlers.with_sites():
        if is_delegate(handler) and not handler._starts_on(event):
            yield site, f"{handler.name} would be given {wire_name(event)} here, which it does not take"


def _is_event_type(event: object) -> bool:
    return isinstance(event, type) and issubclass(event, Event)

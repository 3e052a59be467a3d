"""Finds everything that is wrong with a state machine, so that it can be reported at once."""

import inspect
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from stateflows_es.behaviors.checks import in_data_type, in_event_types
from stateflows_es.behaviors.functions import accepts
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.children import is_delegate
from stateflows_es.behaviors.machines.geometry import are_orthogonal
from stateflows_es.behaviors.machines.handlers import Handlers
from stateflows_es.behaviors.machines.transitions import Transition
from stateflows_es.behaviors.machines.validation_children import in_children
from stateflows_es.behaviors.machines.validation_pseudostates import Mistakes, in_pseudostates
from stateflows_es.behaviors.machines.vertices import AnyRegion, AnyState, AnyVertex, State
from stateflows_es.behaviors.timers import TimeTrigger
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import MAX_NAME_LENGTH, Completion, Initialize


def find_mistakes(machine: Blueprint) -> list[str]:
    vertices = list(machine.root._walk())
    own, is_scxml = {id(vertex) for vertex in vertices}, machine.semantics == "scxml"
    mistakes = [*_in_machine(machine), *machine.root._draft.mistakes, *_in_names(vertices)]
    mistakes += in_event_types(machine.event_uses(), "a machine cannot handle or defer")
    sound = []
    for vertex in vertices:
        if isinstance(vertex, State):
            mistakes += [*_in_state(vertex, is_scxml), *_in_deferrals(vertex)]
        for index, transition in enumerate(vertex._transitions):
            if strangers := [target for target in transition._targets if id(target) not in own]:
                mistakes.append((transition._site, f"to= takes a state of this machine, not {strangers[0]!r}"))
            else:
                sound.append(transition)
                if not is_scxml:
                    mistakes += _in_uml_transition(transition, vertex._transitions[:index])
            mistakes += _in_transition(transition, index)
    mistakes += in_pseudostates(vertices, sound, is_scxml)
    mistakes += in_children(machine)
    return [f"{site}: {message}" for site, message in mistakes]


def _in_machine(machine: Blueprint) -> Mistakes:
    site = machine.root._site
    if machine.root._initial is None:
        yield site, "the machine needs one state with initial=True"
    yield from _in_region(machine.root)
    yield from _in_each("a finalizer", machine.finalizers, "ctx")
    if type(machine.max_default_rounds) is not int or machine.max_default_rounds < 1:
        yield site, "max_default_rounds= takes a whole number from 1 up"
    if machine.semantics not in ("uml", "scxml"):
        yield site, f'semantics= takes "uml" or "scxml", not {machine.semantics!r}'
    functions = [initializer.function for initializer in machine.initializers]
    yield from in_data_type(site, machine.data_type, needs_defaults=not functions or None in functions)
    seen = []
    for initializer in machine.initializers:
        if (initializer.event or Initialize) in seen:
            yield initializer.site, "this event already has an initializer"
        seen.append(initializer.event or Initialize)
        if initializer.function is not None:
            parameters = () if initializer.event is None else ("event",)
            yield from _in_handlers(initializer.site, "an initializer", [initializer.function], *parameters)


def _in_names(states: list[AnyVertex]) -> Mistakes:
    first: dict[str, str] = {}
    for state in states:
        if not isinstance(state.name, str) or not state.name.strip() or len(state.name) > MAX_NAME_LENGTH:
            yield state._site, f"a state's name is text of 1 to {MAX_NAME_LENGTH} characters"
        elif state.name in first:
            yield state._site, f"the state name {state.name} is already used at {first[state.name]}"
        else:
            first[state.name] = state._site


def _in_region(region: AnyRegion) -> Mistakes:
    initials = [state for state in region._vertices if state._is_initial]
    for state in initials[1:]:
        yield state._site, f"{state.name} and {initials[0].name} are both initial in one region"
    if not initials and region._owner is not None and not region._has_history:
        path, _, line = region._site.rpartition(":")
        message = f"a region of {region._owner.name} has no initial state, so default entry leaves it empty"
        warnings.warn_explicit(message, UserWarning, path, int(line))


def _in_state(state: AnyState, is_scxml: bool) -> Mistakes:
    name = state.name
    actions, hooks = (state._entry_actions, state._exit_actions), (state._init_hooks, state._finalize_hooks)
    if state._kind == "final":
        sites = [transition._site for transition in state._transitions] + [region._site for region in state._regions]
        sites += [deferral.site for deferral in state._deferrals]
        sites += [site for handlers in actions for site in handlers.sites if not is_scxml]
        for site in sites[:1]:
            yield site, f"the final state {name} cannot have transitions, actions, deferrals or states inside it"
    if not state._regions:
        for site in [site for handlers in hooks for site in handlers.sites][:1]:
            yield site, f"{name} has no regions, so its init and finalize hooks would never run"
    yield from _in_region_names(state)
    for region in state._regions:
        yield from _in_region(region)
    yield from in_data_type(state._site, state._data_type, needs_defaults=True)
    for handlers in (*actions, *hooks):
        yield from _in_each(f"an action of {name}", handlers, "ctx", may_delegate=any(handlers is a for a in actions))


def _in_region_names(state: AnyState) -> Mistakes:
    """Only an extension may put regions beside a composite state's own, unnamed one (SM-35)."""
    names = [region.name for region in state._regions]
    for index, region in enumerate(state._regions[1:], 1):
        if region.name is None or (names[0] is None and region._origin is state._regions[0]._origin):
            yield region._site, f"{state.name} has regions, so its states belong in one of them"
            return
        if region.name in names[:index]:
            yield region._site, f"two regions of {state.name} have the same name"


def _in_deferrals(state: AnyState) -> Mistakes:
    for deferral in state._deferrals:
        if not deferral.guards and any(transition._trigger is deferral.event for transition in state._transitions):
            yield deferral.site, f"{state.name} always defers this event, so its own transition on it would never fire"
        yield from _in_handlers(deferral.site, "a guard", deferral.guards, "ctx", "event")


def _in_uml_transition(transition: Transition, earlier: Sequence[Transition]) -> Mistakes:
    """SM-36 c, all of which SCXML allows."""
    site, source, targets = transition._site, transition._source, transition._targets
    if not targets and transition._trigger is Completion and not transition._guards and isinstance(source, State):
        yield site, "a default transition with no to= and no when= would fire for ever"
    for target in targets:
        if are_orthogonal(source, target):
            yield site, f"{source.name} and {target.name} are in sibling regions, and no transition crosses those"
    twins = (other for other in earlier if other._trigger == transition._trigger and other._targets == targets)
    if any(targets or _always_fires(twin) for twin in twins):
        yield site, f"{source.name} already has a transition with this trigger and target"


def _in_transition(transition: Transition, index: int) -> Mistakes:
    site, source, trigger = transition._site, transition._source, transition._trigger
    if not transition._targets:
        if not isinstance(source, State):
            yield site, f"a way out of the {source._kind} {source.name} needs to="
        elif transition._is_external:
            yield site, "external=True needs to="
    if transition._is_else:
        if transition._guards:
            yield transition._guard_site, "otherwise=True cannot have when="
        if not any(other._guards and _covers(other, transition) for other in source._transitions):
            yield site, f"otherwise=True needs a guarded transition of {source.name} with the same trigger"
        if any(other._is_else and other._trigger == trigger for other in source._transitions[:index]):
            yield site, f"{source.name} already has otherwise=True for this trigger"
    if isinstance(trigger, TimeTrigger):
        yield from _in_timer(site, trigger)
    parameters = ("ctx", "event") if transition._takes_event else ("ctx",)
    yield from _in_each("a guard", transition._guards, *parameters, may_delegate=True)
    yield from _in_each("an effect", transition._effects, *parameters, may_delegate=True)


def _covers(sibling: Transition, transition: Transition) -> bool:
    mine: Any = transition._trigger
    theirs: Any = sibling._trigger
    if sibling is transition:
        return False
    return issubclass(mine, theirs) if sibling._catches and transition._catches else bool(mine == theirs)


def _in_timer(site: str, trigger: TimeTrigger) -> Mistakes:
    if trigger.is_computed:
        yield from _in_handlers(site, f"given to {trigger.kind}()", [trigger.value], "ctx")
    try:
        trigger.check()
    except UsageError as error:
        yield site, str(error)


def _always_fires(transition: Transition) -> bool:
    return not transition._guards and not transition._is_else


def _in_each(role: str, handlers: Handlers, *parameters: str, may_delegate: bool = False) -> Mistakes:
    for site, handler in handlers.with_sites():
        if not (may_delegate and is_delegate(handler)):
            yield from _in_handlers(site, role, [handler], *parameters)


def _in_handlers(site: str, role: str, handlers: Iterable[Any], *parameters: str) -> Mistakes:
    for handler in handlers:
        name = getattr(handler, "__name__", repr(handler))
        if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
            yield site, f"{name} is {role} and cannot yield"
        elif not accepts(handler, parameters):
            yield site, f"{name} is {role}, so it must be a function of ({', '.join(parameters)})"

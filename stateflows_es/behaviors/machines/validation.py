"""Finds everything that is wrong with a state machine, so that it can be reported at once."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.chart import scope_of
from stateflows_es.behaviors.machines.vertices import Region, State, Transition
from stateflows_es.model.events import BUILT_INS, MAX_NAME_LENGTH, Completion, Event, Initialize

Mistakes = Iterator[tuple[str, str]]


def find_mistakes(machine: Blueprint) -> list[str]:
    states = list(machine.root._walk())
    mistakes = [*_in_machine(machine), *_in_names(states), *_in_event_types(machine, states)]
    for state in states:
        mistakes += _in_state(state)
        for transition in state._transitions:
            mistakes += _in_transition(transition, states)
    return [f"{site}: {message}" for site, message in mistakes]


def _in_machine(machine: Blueprint) -> Mistakes:
    site = machine.root._site
    if machine.root._initial is None:
        yield site, "the machine needs one state with initial=True"
    yield from _in_region(machine.root)
    yield from _in_handlers(site, "a finalizer", machine.finalizers, "ctx")
    if type(machine.max_default_rounds) is not int or machine.max_default_rounds < 1:
        yield site, "max_default_rounds= takes a whole number from 1 up"
    functions = [initializer.function for initializer in machine.initializers]
    yield from _in_data_type(site, machine.data_type, needs_defaults=not functions or None in functions)
    seen = []
    for initializer in machine.initializers:
        if (initializer.event or Initialize) in seen:
            yield initializer.site, "this event already has an initializer"
        seen.append(initializer.event or Initialize)
        if initializer.function is not None:
            parameters = () if initializer.event is None else ("event",)
            yield from _in_handlers(initializer.site, "an initializer", [initializer.function], *parameters)


def _in_data_type(site: str, data_type: Any, *, needs_defaults: bool) -> Mistakes:
    if data_type is None:
        return
    if not (isinstance(data_type, type) and issubclass(data_type, BaseModel)):
        yield site, f"data= takes a pydantic model class, not {data_type!r}"
    elif needs_defaults:
        for name, field in data_type.model_fields.items():
            if field.is_required():
                yield site, f"{data_type.__name__}.{name} has no default, and no initializer gives it a value"


def _in_names(states: list[State[Any, Any]]) -> Mistakes:
    first: dict[str, str] = {}
    for state in states:
        if not isinstance(state.name, str) or not state.name.strip() or len(state.name) > MAX_NAME_LENGTH:
            yield state._site, f"a state's name is text of 1 to {MAX_NAME_LENGTH} characters"
        elif state.name in first:
            yield state._site, f"the state name {state.name} is already used at {first[state.name]}"
        else:
            first[state.name] = state._site


def _in_event_types(machine: Blueprint, states: list[State[Any, Any]]) -> Mistakes:
    uses: list[tuple[str, Any]] = [
        (initializer.site, initializer.event) for initializer in machine.initializers if initializer.event
    ]
    uses += [(t._site, t._trigger) for state in states for t in state._transitions if t._trigger is not Completion]
    by_name: dict[str, type[Event]] = {}
    for site, event in uses:
        if not (isinstance(event, type) and issubclass(event, Event)) or event is Event:
            yield site, f"{event!r} is not a subclass of Event"
        elif (name := event.__markers__.name) in BUILT_INS:
            yield site, f"{name} is a built-in event; give yours another wire name with name="
        elif by_name.setdefault(name, event) is not event:
            yield site, f"two event classes have the wire name {name}; rename one with name="


def _in_region(region: Region[Any]) -> Mistakes:
    initials = [state for state in region._states if state._is_initial]
    for state in initials[1:]:
        yield state._site, f"{state.name} and {initials[0].name} are both initial in one region"
    if not initials and region._owner is not None:
        path, _, line = region._site.rpartition(":")
        message = f"a region of {region._owner.name} has no initial state, so default entry leaves it empty"
        warnings.warn_explicit(message, UserWarning, path, int(line))


def _in_state(state: State[Any, Any]) -> Mistakes:
    site, name = state._site, state.name
    actions = state._entry_actions + state._exit_actions
    hooks = state._init_hooks + state._finalize_hooks
    if state._is_final and (state._transitions or state._regions or actions):
        yield site, f"the final state {name} cannot have transitions, actions or states inside it"
    if hooks and not state._regions:
        yield site, f"{name} has no regions, so its init and finalize hooks would never run"
    names = [region.name for region in state._regions]
    if None in names and len(names) > 1:
        yield site, f"{name} has regions, so its states belong in one of them"
    elif len(set(names)) < len(names):
        yield site, f"two regions of {name} have the same name"
    for region in state._regions:
        yield from _in_region(region)
    yield from _in_data_type(site, state._data_type, needs_defaults=True)
    yield from _in_handlers(site, f"an action of {name}", actions + hooks, "ctx")


def _in_transition(transition: Transition, states: list[State[Any, Any]]) -> Mistakes:
    site, source, target = transition._site, transition._source, transition._target
    is_default = transition._trigger is Completion
    if target is None:
        if is_default and not transition._guards:
            yield site, "a default transition with no to= and no when= would fire for ever"
        if transition._is_external:
            yield site, "external=True needs to="
    elif not any(target is state for state in states):
        yield site, f"to= takes a state of this machine, not {target!r}"
    elif scope_of(transition) is None:
        yield site, f"{source.name} and {target.name} are in sibling regions, and no transition crosses those"

    siblings = [other for other in source._transitions if other._trigger is transition._trigger]
    earlier = siblings[: siblings.index(transition)]
    if any(other._target is target and (target is not None or _always_fires(other)) for other in earlier):
        yield site, f"{source.name} already has a transition with this trigger and target"
    if transition._is_else:
        if transition._guards:
            yield site, "otherwise=True cannot have when="
        if not any(other._guards for other in siblings if other is not transition):
            yield site, f"otherwise=True needs a guarded transition of {source.name} with the same trigger"
        if any(other._is_else for other in earlier):
            yield site, f"{source.name} already has otherwise=True for this trigger"

    parameters = ("ctx",) if is_default else ("ctx", "event")
    yield from _in_handlers(site, "a guard", transition._guards, *parameters)
    yield from _in_handlers(site, "an effect", transition._effects, *parameters)


def _always_fires(transition: Transition) -> bool:
    return not transition._guards and not transition._is_else


def _in_handlers(site: str, role: str, handlers: Iterable[Any], *parameters: str) -> Mistakes:
    for handler in handlers:
        name = getattr(handler, "__name__", repr(handler))
        if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
            yield site, f"{name} is {role} and cannot yield"
        elif not _accepts(handler, parameters):
            yield site, f"{name} is {role}, so it must be a function of ({', '.join(parameters)})"


def _accepts(handler: Any, arguments: tuple[str, ...]) -> bool:
    try:
        inspect.signature(handler, follow_wrapped=False).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # a built-in function that does not tell its signature
        pass
    return True

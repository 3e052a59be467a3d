"""Which events an action's function expects, as its annotation says."""

import inspect
from collections.abc import Mapping
from functools import partial
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.events import BUILT_INS, Event

_OURS = "stateflows_es.model."


def events_taken(function: Any, nearby: Mapping[str, Any]) -> tuple[type[Event], ...]:
    """The classes in its second parameter's annotation. `Event`, `Any` or no annotation stands for every event."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return (Event,)
    names = {**globals_of(function), **nearby}
    return tuple(_classes_in(parameters[1].annotation, names)) if parameters[1:] else (Event,)


def events_in_sight(function: Any, nearby: Mapping[str, Any]) -> list[type[Event]]:
    """Those that its module names. They settle which class is meant where several have one wire name."""
    return [
        value
        for value in (*globals_of(function).values(), *nearby.values())
        if is_event(value) and value.__markers__.name not in BUILT_INS and not value.__module__.startswith(_OURS)
    ]


def is_event(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Event)


def globals_of(function: Any) -> dict[str, Any]:
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    found: dict[str, Any] = getattr(function if inspect.isroutine(function) else function.__call__, "__globals__", {})
    return found


def _classes_in(annotation: Any, names: dict[str, Any]) -> list[type[Event]]:
    annotation = getattr(annotation, "__forward_arg__", getattr(annotation, "__value__", annotation))
    if isinstance(annotation, str):
        # Only this annotation is evaluated: the others may name what is imported for type checkers alone.
        try:
            return _classes_in(eval(annotation, names), names)
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise DefinitionError(f"cannot be resolved ({error}); define its classes at module level") from None
    if annotation in (inspect.Parameter.empty, Any, object):
        return [Event]
    if isinstance(annotation, TypeVar):
        return _classes_in(annotation.__bound__ or Event, names)
    if get_origin(annotation) is Annotated:
        return _classes_in(get_args(annotation)[0], names)
    if get_origin(annotation) in (Union, UnionType):
        return [event for member in get_args(annotation) for event in _classes_in(member, names)]
    if not is_event(annotation):
        raise DefinitionError(f"must be an Event class or a union of them, not {annotation!r}")
    return [annotation]

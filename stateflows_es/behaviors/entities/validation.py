"""Finds everything that is wrong with an entity, so that it can be reported at once."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from pydantic import PydanticUserError

from stateflows_es.behaviors.chartless import Function
from stateflows_es.behaviors.checks import in_data_type, in_event_types
from stateflows_es.behaviors.entities.blueprint import Blueprint, Projection, Scope
from stateflows_es.behaviors.entities.zeros import fields_without_zero
from stateflows_es.model.events import Event
from stateflows_es.model.fields import FieldState, FieldStateRequest, ProjectionRequest
from stateflows_es.model.values import codec_of, type_name

_COLLECTIONS = (list, tuple, set, frozenset)
_MESSAGES = {event.__name__ for event in (FieldState, FieldStateRequest, ProjectionRequest)}


def find_mistakes(entity: Blueprint, site: str) -> Iterator[str]:
    yield from entity.mistakes
    if entity.data_type is None:
        yield f"{site}: an entity needs data=, a pydantic model class"
    elif wrong := list(in_data_type(site, entity.data_type, needs_defaults=False)):
        yield ": ".join(wrong[0])
    elif entity.data_type.model_rebuild(raise_errors=False) is False:
        yield f"{site}: {entity.data_type.__name__} names a type that is not defined yet"
    else:
        yield from (f"{site}: {mistake}" for mistake in _in_fields(entity))
        for name, function in entity.computed:
            if not isinstance(name, str) or name not in entity.data_type.model_fields:
                yield f"{function.site}: computed() takes the name of a field of {entity.data_type.__name__}"
    yield from _in_events(entity)
    yield from _in_functions(entity)
    for projection in entity.projections:
        yield from (f"{projection.function.site}: {mistake}" for mistake in _in_projection(projection))
    names = [type_name(kind) if isinstance(kind, type) else None for kind, _, _ in entity.projections]
    yield from _in_repeats(entity.projections, names, "a projection of this name")
    yield from _in_repeats(entity.computed, [part.field for part in entity.computed], "a function for this field")
    yield from _in_repeats(entity.mutations, [part.event for part in entity.mutations], "a mutation for this event")
    events = [part.event for part in entity.initializers]
    yield from _in_repeats(entity.initializers, events, "an initializer for this event")


def _in_fields(entity: Blueprint) -> Iterator[str]:
    model = entity.data_type
    for name in fields_without_zero(model):
        yield f"{model.__name__}.{name} has no default and its type has no zero; give it one, or allow None"
    for name, field in model.model_fields.items():
        if field.frozen or model.model_config.get("frozen"):
            yield f"{model.__name__}.{name} is frozen, but an entity's data is changed in place"
    computed = [part.field for part in entity.computed]
    for option, names in (("readable", entity.readable), ("writable", entity.writable)):
        if not (isinstance(names, _COLLECTIONS) and all(isinstance(name, str) for name in names)):
            yield f"{option}= takes a list of field names, not {names!r}"
            continue
        for name in sorted(names):
            if name not in model.model_fields:
                yield f"{option}= names {name}, which is no field of {model.__name__}"
            elif option == "writable" and name in computed:
                yield f"{name} is computed, so it cannot be writable"


def _in_events(entity: Blueprint) -> Iterator[str]:
    uses: list[tuple[str, Any]] = [(part.function.site, part.event) for part in entity.mutations]
    uses += [(part.function.site, part.event) for part in entity.initializers if part.event is not None]
    yield from map(": ".join, in_event_types(uses, "an entity cannot handle"))
    for site, event in uses:
        if isinstance(event, type) and (name := type_name(event)) in _MESSAGES:
            yield f"{site}: every entity handles {name} itself; give yours another wire name with name="


def _in_functions(entity: Blueprint) -> Iterator[str]:
    roles: list[tuple[Function, str, tuple[str, ...]]] = []
    for _, guard, function in entity.mutations:
        roles.append((function, "a mutation", ("data", "event")))
        if guard is not None:
            roles.append((Function(guard, function.site), "a guard", ("data", "event")))
    for event, function in entity.initializers:
        roles.append((function, "an initializer", ("data",) if event is None else ("data", "event")))
    roles += [(part.function, "a computed field", ("data",)) for part in entity.computed]
    roles += [(part.function, "a projection", ("data",)) for part in entity.projections]
    for function, role, parameters in roles:
        if function.call is None:
            yield f"{function.site}: {role} needs a function: use it as a decorator, or give do="
        else:
            yield from function.mistakes(role, *parameters, may_await=False)


def _in_projection(projection: Projection) -> Iterator[str]:
    kind, scopes, _ = projection
    if not isinstance(kind, type):
        yield f"projection() takes the class of its result, not {kind!r}"
        return
    try:
        codec_of(kind)
    except PydanticUserError:
        yield f"a {kind.__name__} cannot be written as JSON; use a pydantic model"
    if not (isinstance(scopes, _COLLECTIONS) and all(scope in get_args(Scope) for scope in scopes)):
        yield f'publish= takes True, or a list of "self", "parent" and "root"; not {scopes!r}'
    elif set(scopes) - {"self"} and not issubclass(kind, Event):
        yield f"to be published under another behavior's key, {kind.__name__} must be an Event"


def _in_repeats(parts: Sequence[Any], keys: Sequence[object], what: str) -> Iterator[str]:
    for index, key in enumerate(keys):
        if key is not None and (first := keys.index(key)) < index:
            yield f"{parts[index].function.site}: there is already {what}, at {parts[first].function.site}"

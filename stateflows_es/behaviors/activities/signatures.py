"""The tokens that a node's function takes and gives, as its annotations say."""

import inspect
from collections import abc
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

from stateflows_es.behaviors.activities.annotations import Names, Nearby, classes_in, members_of
from stateflows_es.behaviors.activities.kinds import Types
from stateflows_es.model.errors import DefinitionError

_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection)
_SEVERAL = (*_LISTS, tuple, abc.Iterator, abc.Generator)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Parameter(NamedTuple):
    name: str
    types: Types
    takes_several: bool
    is_required: bool


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...] = ()
    gives: Types | None = None
    """None if it does not say."""


def parameters_of(function: Any, fixed: tuple[str, ...], nearby: Nearby) -> tuple[Parameter, ...]:
    """`fixed` names the parameters that come before the tokens. Raises `DefinitionError`."""
    form = f"must be a function of ({', '.join(fixed)}, and then its tokens)"
    try:
        signature = _signature_of(function)
        bound = signature.bind_partial(*fixed).arguments
    except (TypeError, ValueError):
        raise DefinitionError(form if callable(function) else f"{form}, not {function!r}") from None
    if _yields(function):
        raise DefinitionError("cannot yield; return a list, or call ctx.output()")
    given = {*bound, *(function.keywords if isinstance(function, partial) else ())}
    names, parameters = nearby.names_for(function), []
    for name, parameter in signature.parameters.items():
        try:
            parameters += [] if name in given else _read_parameter(parameter, names)
        except DefinitionError as error:
            raise DefinitionError(f"cannot get tokens as {name}: {error}") from None
    return tuple(parameters)


def output_types(function: Any, nearby: Nearby) -> Types | None:
    """For a body or a handler, whose result is any number of tokens. None if it does not say."""
    names = nearby.names_for(function)
    try:
        members = [each for each in members_of(_result_of(function), names) if each is not NoneType]
        kinds = [kind for member in members for kind in _elements_of(member, names)]
        return None if Any in kinds else classes_in(*kinds)
    except DefinitionError as error:
        raise DefinitionError(f"has a result of no known type: {error}") from None


def result_types(function: Any, nearby: Nearby) -> Types:
    """For a transformation, whose result is always one token. Nothing if it does not say."""
    try:
        members = list(members_of(_result_of(function), nearby.names_for(function)))
        return () if Any in members else classes_in(*members)
    except DefinitionError as error:
        raise DefinitionError(f"has a result of no known type: {error}") from None


def token_hint(function: Any, nearby: Nearby) -> Types:
    """What a guard or a transformation expects. It is only a hint, so one that cannot be read is no mistake."""
    with suppress(TypeError, ValueError, IndexError, DefinitionError):
        token = list(_signature_of(function).parameters.values())[1]
        return classes_in(*members_of(token.annotation, nearby.names_for(function)))
    return ()


def _read_parameter(parameter: inspect.Parameter, names: Names) -> list[Parameter]:
    """Nothing for one that needs no value, and whose annotation is not that of a token."""
    name, is_variadic = parameter.name, parameter.kind in _VARIADIC
    is_required = parameter.default is parameter.empty and not is_variadic
    members = list(members_of(parameter.annotation, names))
    several = [_class_of(member) for member in members if _class_of(member) in _SEVERAL]
    if several or not is_required:
        members = [member for member in members if member is not NoneType]
    kinds = [kind for member in members for kind in _elements_of(member, names)]
    try:
        if Any in kinds or not kinds:
            raise DefinitionError(f"annotate it with their type, as in {name}: list[Reading], or give it a default")
        types = classes_in(*kinds)
    except DefinitionError:
        if is_required:
            raise
        return []
    if is_variadic or parameter.kind is parameter.POSITIONAL_ONLY:
        raise DefinitionError("they are passed by name, so it cannot have a * or come before a /")
    if several and (len(several) < len(members) or not {*several} <= {*_LISTS}):
        raise DefinitionError("several come as a list, so annotate it as list[T] or Sequence[T], and nothing else")
    return [Parameter(name, types, bool(several), is_required)]


def _elements_of(member: Any, names: Names) -> list[Any]:
    """What a list or the like holds, and otherwise the member itself."""
    if (kind := _class_of(member)) not in _SEVERAL:
        return [member]
    inner = get_args(member)[: None if kind is tuple else 1] or (Any,)
    return [kind for each in inner if each is not ... for kind in members_of(each, names)]


def _class_of(member: Any) -> Any:
    return get_origin(member) or member


def _result_of(function: Any) -> Any:
    if isinstance(function, type):
        return function
    try:
        return _signature_of(function).return_annotation
    except (TypeError, ValueError):
        return Any


def _signature_of(function: Any) -> inspect.Signature:
    """A decorator's wrapper speaks for itself, unless it passes on whatever it is given."""
    with suppress(ValueError):
        own = inspect.signature(function, follow_wrapped=False)
        if not any(parameter.kind in _VARIADIC for parameter in own.parameters.values()):
            return own
    return inspect.signature(function)


def _yields(function: Any) -> bool:
    calls = (function, type(function).__call__)
    return any(inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call) for call in calls)

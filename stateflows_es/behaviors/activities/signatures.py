"""The tokens that a node's function takes and gives, as its annotations say."""

import inspect
from collections import abc
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, ForwardRef, NamedTuple, Union, get_args, get_origin

from stateflows_es.behaviors.actions.annotations import globals_of
from stateflows_es.behaviors.activities.kinds import Types, types_in
from stateflows_es.model.errors import DefinitionError

_EMPTY = inspect.Parameter.empty
_SEVERAL = (list, tuple, abc.Sequence, abc.Iterable, abc.Iterator, abc.Collection)
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Parameter(NamedTuple):
    name: str
    types: Types
    takes_several: bool
    is_required: bool


class Signature(NamedTuple):
    parameters: tuple[Parameter, ...] = ()
    gives: Types | None = None
    """None if it does not say."""


def signature_of(function: Any, fixed: tuple[str, ...], nearby: Mapping[str, type]) -> Signature:
    """`fixed` names the parameters that come before the tokens. Raises `DefinitionError`."""
    form = f"must be a function of ({', '.join(fixed)}, and then its tokens)"
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DefinitionError("cannot yield; return a list, or call ctx.output()")
    try:
        signature = inspect.signature(function)
        bound = signature.bind_partial(*fixed).arguments
    except (TypeError, ValueError):
        raise DefinitionError(form) from None
    names = {**globals_of(function), **nearby}
    parameters = []
    for name, parameter in signature.parameters.items():
        has_default = parameter.default is not _EMPTY
        if name in bound or (has_default and parameter.annotation is _EMPTY):
            continue
        if parameter.kind not in _BY_NAME or parameter.annotation is _EMPTY:
            raise DefinitionError(f"{form}; annotate {name} with a type of token, as in {name}: list[Reading]")
        annotation = _evaluate(parameter.annotation, names)
        members = [member for member in _members(annotation) if not (has_default and member is NoneType)]
        takes_several = any(get_origin(member) in _SEVERAL for member in members)
        parameters.append(Parameter(name, _token_types(members, names), takes_several, not has_default))
    return Signature(tuple(parameters), _output_types(signature.return_annotation, names))


def result_types(function: Any, nearby: Mapping[str, type]) -> Types:
    """For a transformation, whose result is always one token. Nothing if it does not say."""
    try:
        annotation = inspect.signature(function).return_annotation
    except (TypeError, ValueError):
        return ()
    return () if annotation is _EMPTY else types_in(_evaluate(annotation, {**globals_of(function), **nearby}))


def _output_types(annotation: Any, names: dict[str, Any]) -> Types | None:
    members = _members(_evaluate(annotation, names))
    if any(member in (_EMPTY, Any, object, list) or {Any, object} & {*get_args(member)} for member in members):
        return None
    return _token_types([member for member in members if member is not NoneType], names)


def _token_types(members: list[Any], names: dict[str, Any]) -> Types:
    found: list[type] = []
    for member in members:
        inner = get_args(member) if get_origin(member) in _SEVERAL else [member]
        found += [kind for each in inner if each is not ... for kind in types_in(_evaluate(each, names))]
    return tuple(dict.fromkeys(found))


def _members(annotation: Any) -> list[Any]:
    if get_origin(annotation) in (Union, UnionType):
        return list(get_args(annotation))
    return [NoneType if annotation is None else annotation]


def _evaluate(annotation: Any, names: dict[str, Any]) -> Any:
    """One at a time: the annotation of `ctx` may name what is imported for type checkers alone."""
    text = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
    try:
        return _evaluate(eval(text, names), names) if isinstance(text, str) else annotation
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise DefinitionError(f"has an annotation that cannot be resolved ({error})") from None

"""Annotations as the classes that they stand for at run time, however they are written."""

import inspect
from collections import abc
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import FrameType, ModuleType, NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    Never,
    NewType,
    NoReturn,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from stateflows_es.behaviors.activities.kinds import Types, types_in
from stateflows_es.model.errors import DefinitionError

Names: TypeAlias = dict[str, Any]

_ABSTRACT_MODULES = ("collections.abc", "numbers")


class Nearby:
    """The local names that annotations may use. Postponed annotations are text, and outlive those names."""

    def __init__(self) -> None:
        self._own: dict[int, Names] = {}
        self._shared: Names = {}

    def note(self, function: object, caller: FrameType) -> None:
        """Each function keeps its own, since a helper may make several with other types under one name."""
        if caller.f_locals is not caller.f_globals:
            self._shared |= _annotations_in(caller.f_locals)
        inner, owner = _innermost(function)
        if not inspect.isfunction(inner):
            return
        own = self._own[id(function)] = {}
        for base in reversed(owner.__mro__ if owner else ()):
            own |= _annotations_in(vars(base))
        own |= {each.__name__: each for holder in (owner, inner) for each in getattr(holder, "__type_params__", ())}
        for name, cell in zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                own |= _annotations_in({name: cell.cell_contents})
        frame: FrameType | None = caller
        while frame is not None:
            is_around = inner.__code__.co_qualname.startswith(f"{frame.f_code.co_qualname}.")
            if is_around and frame.f_globals is inner.__globals__:
                own |= _annotations_in(frame.f_locals) | own
            frame = frame.f_back

    def names_for(self, function: object) -> Names:
        module = getattr(_innermost(function)[0], "__globals__", {})
        return {**self._shared, **module, **self._own.get(id(function), {})}


def classes_in(*annotations: Any) -> Types:
    """Raises `DefinitionError` unless a token could be of each."""
    kinds = tuple(dict.fromkeys(kind for annotation in annotations for kind in types_in(annotation)))
    for kind in kinds:
        if kind is type or kind.__module__ in _ABSTRACT_MODULES or not _has_instances(kind):
            advice = "use a model, a dataclass, or a plain type such as int or dict"
            raise DefinitionError(f"a token is stored by its class, so its type cannot be {kind.__name__}; {advice}")
    return kinds


def members_of(annotation: Any, names: Names, around: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Its alternatives. `Any` stands for each way of saying nothing. Raises `DefinitionError`."""
    if any(annotation is each or (isinstance(each, str) and annotation == each) for each in around):
        raise DefinitionError(f"{annotation} is defined as itself")
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, str):
        inner: tuple[Any, ...] = (_evaluate(annotation, names),)
    elif isinstance(annotation, ForwardRef):
        inner = (annotation.__forward_arg__,)
    elif origin in (Union, UnionType):
        inner = arguments
    elif origin is Annotated:
        inner = arguments[:1]
    elif (origin or annotation) in (abc.Awaitable, abc.Coroutine):
        inner = arguments[-1:] or (Any,)
    elif origin is Literal:
        inner = tuple(map(type, arguments))
    elif isinstance(annotation, NewType):
        inner = (annotation.__supertype__,)
    elif isinstance(annotation, TypeVar):
        inner = annotation.__constraints__ or (annotation.__bound__ or Any,)
    elif type(origin or annotation).__name__ == "TypeAliasType":
        inner = (_meaning_of(origin or annotation, arguments),)
    else:
        if annotation not in (Never, NoReturn):
            yield (
                Any
                if annotation in (inspect.Parameter.empty, object)
                else NoneType
                if annotation is None
                else annotation
            )
        return
    for each in inner:
        yield from members_of(each, names, (*around, annotation))


def _evaluate(text: str, names: Names) -> Any:
    """One at a time: the annotation of `ctx` may name what is imported for type checkers alone."""
    try:
        return eval(text, names)
    except Exception as error:
        advice = "define or import its classes at module level, and not only for type checkers"
        raise DefinitionError(f"{text} cannot be resolved ({error}); {advice}") from None


def _meaning_of(alias: Any, arguments: tuple[Any, ...]) -> Any:
    """Of a `type` statement, whose value is worked out only now."""
    try:
        value, given = alias.__value__, dict(zip(alias.__type_params__, arguments, strict=False))
        if isinstance(value, TypeVar):
            return given.get(value, value)
        parameters = getattr(value, "__parameters__", ())
        return value[tuple(given.get(each, each) for each in parameters)] if given and parameters else value
    except Exception as error:
        raise DefinitionError(f"{alias} cannot be resolved ({error})") from None


def _has_instances(kind: type) -> bool:
    """A TypedDict and a protocol only describe values of other classes."""
    try:
        issubclass(NoneType, kind)
    except TypeError:
        return False
    return not getattr(kind, "_is_protocol", False)


def _innermost(function: Any) -> tuple[Any, type | None]:
    """The function that has the annotations, and its class if it is a method."""
    owner = None
    while True:
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            holder, function = function.__self__, function.__func__
            owner = holder if isinstance(holder, type) else type(holder)
        elif callable(function) and (wrapped := inspect.unwrap(function)) is not function:
            function = wrapped
        elif callable(function) and not inspect.isroutine(function) and owner is None:
            owner = function if isinstance(function, type) else type(function)
            function = getattr(owner, "__init__" if function is owner else "__call__")
        else:
            return function, owner


def _annotations_in(names: Mapping[str, Any]) -> Names:
    """Nothing else is kept alive."""
    return {
        name: value
        for name, value in names.items()
        if isinstance(value, type | ModuleType)
        or type(value).__module__ in ("typing", "typing_extensions")
        or get_origin(value)
    }

"""Watches what an entity's function does to its data.

For the length of the call the data's class is a subclass that watches, so methods and properties are seen too, and
nothing else pays for it.
"""

from abc import ABCMeta
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any

from stateflows_es.model.errors import UsageError

_read: ContextVar[set[str]] = ContextVar("fields read")
_set_class = vars(object)["__class__"].__set__


class Tracker:
    def __init__(self, model: Any, computed: Collection[str]) -> None:
        fields = frozenset(model.model_fields)

        def get(data: Any, name: str) -> Any:
            if name in fields:
                _read.get(set()).add(name)
            elif name == "__dict__":  # dumping, copying and comparing read it all
                _read.get(set()).update(fields)
            return model if name == "__class__" else model.__getattribute__(data, name)

        def refuse(data: Any, name: str, value: object) -> None:
            raise UsageError(f"a computed field or a projection only reads the data, and cannot assign to {name}")

        def assign(data: Any, name: str, value: object) -> None:
            if name in computed:
                raise not_assignable(name)
            model.__setattr__(data, name, value)

        self._reading = _subclass(model, __getattribute__=get, __setattr__=refuse)
        self._writing = _subclass(model, __setattr__=assign, __class__=property(lambda data: model))

    def read(self, function: Callable[[Any], Any], data: Any) -> tuple[Any, tuple[str, ...]]:
        """The function's value, and the fields that it read."""
        fields: set[str] = set()
        token = _read.set(fields)
        try:
            return _call_as(self._reading, function, data), tuple(sorted(fields))
        finally:
            _read.reset(token)

    def write(self, function: Callable[..., Any], data: Any, *arguments: object) -> Any:
        """The function may assign to any field that is not computed."""
        return _call_as(self._writing, function, data, *arguments)


def not_assignable(field: str) -> UsageError:
    return UsageError(f"{field} is a computed field, and cannot be changed")


def _call_as(watching: type, function: Callable[..., Any], data: Any, *arguments: object) -> Any:
    model = type(data)
    _set_class(data, watching)
    try:
        return function(data, *arguments)
    finally:
        _set_class(data, model)


def _subclass(model: Any, **members: Any) -> type:
    def plain(copier: str) -> Callable[..., Any]:
        def copy(data: Any, *memo: Any) -> Any:
            twin = getattr(model, copier)(data, *memo)
            _set_class(twin, model)
            return twin

        return copy

    members |= {copier: plain(copier) for copier in ("__copy__", "__deepcopy__")}
    # Not by pydantic's metaclass: this is the same model, and inherits its validator.
    watching: type = ABCMeta.__new__(type(model), f"Watched{model.__name__}", (model,), members | {"__slots__": ()})
    return watching

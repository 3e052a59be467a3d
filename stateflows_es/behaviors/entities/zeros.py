"""An entity's first data: each field has its default or, failing that, its type's zero (EN-2)."""

from collections import abc
from datetime import timedelta
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

_MAKERS: dict[Any, Any] = {
    **{kind: kind for kind in (bool, int, float, Decimal, str, bytes, timedelta, list, dict, set, frozenset)},
    abc.Sequence: list,
    abc.Mapping: dict,
    Any: NoneType,
    NoneType: NoneType,
}


def first_data(model: type[BaseModel]) -> Any:
    zeros = {name: _maker(annotation, (model,))() for name, annotation in _required(model)}
    return model.model_construct(**zeros) if zeros else model()


def fields_without_zero(model: type[BaseModel], outer: tuple[type, ...] = ()) -> list[str]:
    return [name for name, annotation in _required(model) if _maker(annotation, (*outer, model)) is None]


def _required(model: type[BaseModel]) -> list[tuple[str, Any]]:
    return [(name, field.annotation) for name, field in model.model_fields.items() if field.is_required()]


def _maker(annotation: Any, outer: tuple[type, ...]) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _maker(arguments[0], outer)
    if origin in (Union, UnionType):
        return NoneType if NoneType in arguments else None
    if origin is tuple:
        return tuple if ... in arguments else None
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        lacks_zero = annotation in outer or fields_without_zero(annotation, outer)
        return None if lacks_zero else lambda: first_data(annotation)
    return _MAKERS.get(origin or annotation)

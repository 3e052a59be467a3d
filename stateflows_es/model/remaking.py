"""Makes a value of its JSON and its shape. No validator or constructor of a model runs: they have run once."""

import dataclasses
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timezone
from decimal import Decimal
from functools import lru_cache
from itertools import cycle
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from pydantic import BaseModel, ConfigDict, PydanticUserError, RootModel, TypeAdapter

CONTAINERS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
PLAIN = (type(None), bool, int, str)

ClassFinder = Callable[[str], Any]


def remake(plain: Any, shape: Any, find: ClassFinder) -> Any:
    """It may raise anything if the three do not fit."""
    if shape is None:
        return plain
    if isinstance(shape, str):
        return _adapter_of(find(shape)).validate_json(msgspec.json.encode(plain), strict=False)
    match shape:
        case "dict", keys, values:
            return dict(zip(_items(plain, keys, find), _items(plain.values(), values, find), strict=True))
        case "mapping", name, content, factory:
            return _mapping(find(name), remake(plain, content, find), factory and find(factory))
        case "named", name, fields, items:
            return tuple.__new__(_named(name, tuple(fields), find), _items(plain, items, find))
        case "zoned", name, zone, fold:
            moment = remake(plain, name, find)
            return moment.replace(tzinfo=ZoneInfo(zone) if zone else timezone(moment.utcoffset()), fold=fold)
        case ("utf8",):
            return plain.encode()
        case "model", name, fields, unset:
            plain = {"root": plain} if issubclass(kind := find(name), RootModel) else plain
            return _model(kind, {field: remake(plain[key], part, find) for field, key, part in fields}, unset)
        case "dataclass", name, fields:
            return _dataclass(find(name), {field: remake(plain[field], part, find) for field, part in fields})
    return CONTAINERS[shape[0]](_items(plain, shape[1], find))


def is_same(one: Any, other: Any) -> bool:
    """Stricter than `==`: types, digits, zones and private state count."""
    if (kind := type(one)) is not type(other):
        return False
    if kind in PLAIN:
        return bool(one == other)
    if isinstance(one, dict | list | tuple):
        parts = (one.items(), other.items()) if isinstance(one, dict) else (one, other)
        if len(one) != len(other) or not all(map(is_same, *parts)):
            return False
        if kind in (dict, list, tuple):
            return True
    elif isinstance(one, set | frozenset):
        return bool(one == other)
    elif not (isinstance(one, BaseModel) or dataclasses.is_dataclass(one)):
        return repr(one) == repr(other) and (kind in (float, Decimal) or bool(one == other))  # NaN equals nothing.
    return is_same(object.__getstate__(one), object.__getstate__(other))


def _items(plain: Any, shapes: Any, find: ClassFinder) -> Iterator[Any]:
    each = map(shapes["of"].__getitem__, shapes["at"]) if isinstance(shapes, dict) else cycle(shapes)
    return (remake(item, shape, find) for item, shape in zip(plain, each, strict=False))


def _mapping(kind: Any, content: dict[Any, Any], factory: Any) -> Any:
    value = dict.__new__(kind)
    base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
    for key, item in content.items():
        base.__setitem__(value, key, item)
    if isinstance(value, defaultdict):
        value.default_factory = factory
    return value


def _named(name: str, fields: tuple[str, ...], find: ClassFinder) -> Any:
    """A database's driver makes such a class for each query, all of one name."""
    with suppress(LookupError):
        if getattr(kind := find(name), "_fields", None) == fields:
            return kind
    return _new_named(name, fields)


@lru_cache(256)
def _new_named(name: str, fields: tuple[str, ...]) -> Any:
    module, _, short = name.partition(":")
    return namedtuple(short.rpartition(".")[2], fields, rename=True, module=module)


def _model(kind: type[BaseModel], parts: dict[str, Any], unset: list[str]) -> BaseModel:
    """A field that the class has gained since gets its default."""
    value, known = object.__new__(kind), kind.__pydantic_fields__
    fields = vars(value)
    for name, field in known.items():
        if name in parts:
            fields[name] = parts[name]
        elif not field.is_required():
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    object.__setattr__(value, "__pydantic_fields_set__", parts.keys() - unset)
    if not isinstance(value, RootModel):
        extra = {name: part for name, part in parts.items() if name not in known}
        object.__setattr__(value, "__pydantic_extra__", extra if kind.model_config.get("extra") == "allow" else None)
        object.__setattr__(value, "__pydantic_private__", None)
    return value


def _dataclass(kind: Any, parts: dict[str, Any]) -> Any:
    value = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in parts:
            object.__setattr__(value, field.name, parts[field.name])
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(value, field.name, field.default_factory())
    return value


@lru_cache(1024)
def _adapter_of(kind: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(kind, config=ConfigDict(val_json_bytes="base64"))
    except PydanticUserError:  # A model has its own.
        return TypeAdapter(kind)

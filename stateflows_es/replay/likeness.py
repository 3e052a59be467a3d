"""Whether two decoded JSON values differ in nothing but the order of sets, and perhaps in added fields."""

import dataclasses
from collections import deque
from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any

import msgspec
from pydantic import BaseModel, RootModel

_encode = msgspec.json.Encoder(decimal_format="number").encode


def is_alike(old: Any, new: Any, value: Any, may_grow: bool) -> bool:
    """`value` is what `new` stands for. Where it does not show a sequence, a list may be a set."""
    while isinstance(value, RootModel):
        value = value.root
    if isinstance(old, dict) and isinstance(new, dict):
        parts = _parts(value, new)
        has_fields = old.keys() <= new.keys() if may_grow else old.keys() == new.keys()
        return has_fields and all(is_alike(old[name], new[name], parts.get(name), may_grow) for name in old)
    if isinstance(old, list) and isinstance(new, list):
        if isinstance(value, list | tuple | deque) and len(old) == len(new) == len(value):
            return all(is_alike(*each, may_grow) for each in zip(old, new, value, strict=True))
        return unordered(old) == unordered(new, _names_in(old) if may_grow else None)
    if isinstance(value, Decimal) and isinstance(old, str):
        return Decimal(old) == value
    return bool(old == new and isinstance(old, bool) == isinstance(new, bool))


def unordered(value: Any, names: Set[str] | None = None) -> bytes:
    """With `names`, all other fields are left out."""

    def arrange(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: arrange(part[name]) for name in sorted(part) if names is None or name in names}
        return sorted(map(arrange, part), key=_encode) if isinstance(part, list) else part

    return _encode(arrange(value))


def _parts(value: Any, plain: Mapping[str, Any]) -> Mapping[str, Any]:
    """By their names in JSON."""
    if isinstance(value, BaseModel):
        fields, parts = value.__pydantic_fields__.items(), dict(value)
        return {alias: parts[name] for name, field in fields if (alias := field.serialization_alias)} | parts
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping) and len(value) == len(plain):
        return value if value.keys() == plain.keys() else dict(zip(plain, value.values(), strict=True))
    return {}


def _names_in(plain: Any) -> set[str]:
    if isinstance(plain, dict):
        return set(plain).union(*map(_names_in, plain.values()))
    return set().union(*map(_names_in, plain)) if isinstance(plain, list) else set()

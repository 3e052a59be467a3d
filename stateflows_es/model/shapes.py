"""What the journal keeps beside the JSON of an outside answer, so that a replay can tell it and make it again.

A shape is None for what JSON gives back as it was, a class's name, or a list that `remake` reads: a kind of container
with the shapes of its parts.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import partial
from hashlib import sha256
from math import isfinite
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from pydantic import BaseModel
from pydantic_core import to_json

from stateflows_es.model.remaking import CONTAINERS, PLAIN, is_same, remake

INEXACT = '"inexact"'
"""In place of the shape of an answer that would not come back as it was."""
LOST = "__lost__"
"""The class of a revived exception has the names of the attributes that it lacks there."""

_SCALARS = (*PLAIN, float, bytes, Decimal, date, time, timedelta, UUID, Enum)
_MOST_PARTS = 10_000
_MOST_TYPED_PARTS = 20_000
_DEEPEST = 50
_LONGEST_SHAPE = 32_000
_LONGEST_ERROR = 4000

_encode = msgspec.json.encode


def name_of_class(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def json_of(value: object) -> bytes:
    return to_json(value, bytes_mode="base64", inf_nan_mode="strings")


def shape_of(value: object, data: bytes) -> str:
    """`data` is its JSON. All but plain values are made again on trial, since a serializer may drop or change parts."""
    with suppress(Exception):  # The work is done, and its turn must not fail for the sake of a replay.
        shaper = _Shaper()
        if (shape := shaper.shape(value)) is None:
            return ""
        text = _encode(shape)
        if len(text) <= _LONGEST_SHAPE and is_same(
            value, remake(msgspec.json.decode(data), shape, shaper.classes.__getitem__)
        ):
            return text.decode()
    return INEXACT


class _Shaper:
    def __init__(self) -> None:
        self.classes: dict[str, type] = {}
        self._typed_parts = 0
        self._has_text_bytes = False

    def shape(self, value: Any) -> object:
        kind = type(value)
        if kind in PLAIN or (kind is float and isfinite(value)):
            return None
        if kind is dict:
            return self._dict(value)
        if kind in CONTAINERS.values():
            items = _shapes(map(self.shape, value))
            return None if kind is list and items == [None] else [kind.__name__, items]
        return self._typed(value)

    def _typed(self, value: Any) -> object:
        self._typed_parts += 1
        if self._typed_parts > _MOST_TYPED_PARTS:
            raise ValueError("the trial would hold up other turns")
        name = self._name(type(value))
        if isinstance(value, BaseModel):
            return ["model", name, self._fields(value), sorted(vars(value).keys() - value.model_fields_set)]
        if dataclasses.is_dataclass(value):
            names = (field.name for field in dataclasses.fields(value))
            return ["dataclass", name, [[field, self.shape(getattr(value, field))] for field in names]]
        if isinstance(value, dict):
            factory: Any = value.default_factory if isinstance(value, defaultdict) else None
            return ["mapping", name, self._dict(value), factory and self._name(factory)]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["named", name, value._fields, _shapes(map(self.shape, value))]
        if isinstance(value, datetime | time) and isinstance(zone := value.tzinfo, ZoneInfo | timezone):
            return ["zoned", name, zone.key if isinstance(zone, ZoneInfo) else None, value.fold]
        return ["utf8"] if self._has_text_bytes and type(value) is bytes else name

    def _dict(self, value: dict[Any, Any]) -> object:
        keys = _shapes(None if type(key) is str else self._name(type(key)) for key in value)
        values = _shapes(map(self.shape, value.values()))
        return None if keys == values == [None] else ["dict", keys, values]

    def _fields(self, model: BaseModel) -> list[object]:
        """Each with its name in JSON."""
        outer, self._has_text_bytes = self._has_text_bytes, model.model_config.get("ser_json_bytes", "utf8") == "utf8"
        fields: list[object] = [
            [name, field.serialization_alias or name, self.shape(vars(model)[name])]
            for name, field in model.__pydantic_fields__.items()
        ]
        fields += ([name, name, self.shape(part)] for name, part in (model.model_extra or {}).items())
        self._has_text_bytes = outer
        return fields

    def _name(self, kind: object) -> str:
        if not isinstance(kind, type) or self.classes.setdefault(name := name_of_class(kind), kind) is not kind:
            raise ValueError("a replay could not find it by its name")
        return name


def _shapes(of_items: Iterable[object]) -> object:
    """One stands for all, if they are alike. Of many that are not, each is spelt once."""
    shapes = list(of_items) or [None]
    if shapes.count(shapes[0]) == len(shapes):
        return shapes[:1]
    if len(shapes) < 8:
        return shapes
    numbers: dict[bytes, int] = {}
    at = [numbers.setdefault(_encode(shape), len(numbers)) for shape in shapes]
    return {"of": [*map(msgspec.json.decode, numbers)], "at": at}


def shape_of_error(error: BaseException) -> str:
    """Its classes, its text, those of its arguments and attributes that are small and plain, and the others' names."""
    with suppress(Exception):  # It may be anything, and is being raised already.
        if not isinstance(error, BaseExceptionGroup) and not any(map(_is_opaque, type(error).__mro__)):
            return _encode(_facts_of(error)).decode()
    return INEXACT


def _is_opaque(kind: type) -> bool:
    """Such as pydantic's `ValidationError`, whose state is not in attributes."""
    return kind.__module__ != "builtins" and isinstance(vars(kind).get("__new__"), BuiltinFunctionType)


def _facts_of(error: BaseException) -> dict[str, object]:
    classes = [name_of_class(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)]
    if len(json_of(text := str(error))) > _LONGEST_ERROR:
        raise ValueError("its text is too long")
    lost, room, kept = [*getattr(type(error), LOST, ())], _LONGEST_ERROR, {}
    for name, part in _attributes_of(error):
        if (size := _size_of(part)) is not None and size <= room:
            kept[name], room = part, room - size
        else:
            lost.append(name)
    details = {"text": text, "arguments": kept.pop("args", ()), "attributes": kept}
    shapes = {name: _Shaper().shape(part) for name, part in details.items()}
    facts = {"classes": [*dict.fromkeys(classes)], "details": msgspec.Raw(json_of(details)), "shapes": shapes}
    return {**facts, **({"lost": lost} if lost else {})}


def _size_of(part: object) -> int | None:
    """None unless it is plain and would come back as it is."""
    with suppress(ValueError):
        if _is_inert(part, iter(range(_LONGEST_ERROR))) and (shape := shape_of(part, data := json_of(part))) != INEXACT:
            return len(data) + len(shape)
    return None


def _attributes_of(error: BaseException) -> Iterator[tuple[str, object]]:
    if "args" not in getattr(type(error), LOST, ()):
        yield "args", error.args
    yield from vars(error).items()
    for kind in type(error).__mro__:
        for name, member in vars(kind).items():
            # Such as an OSError's filename. Python's own are None until set, and tracebacks read the others.
            if isinstance(member, MemberDescriptorType) and not name.startswith("__"):
                with suppress(AttributeError):
                    part = member.__get__(error)
                    if kind.__module__ != "builtins" or (part is not None and name != "obj"):
                        yield name, part


def _is_inert(part: Any, budget: Iterator[int], depth: int = 0) -> bool:
    if next(budget, None) is None or depth > _DEEPEST:
        return False
    if type(part) is dict or type(part) in CONTAINERS.values():
        return all(_is_inert(item, budget, depth + 1) for item in (part.items() if type(part) is dict else part))
    return isinstance(part, _SCALARS)


def digest_of(arguments: tuple[object, ...], function: object = None) -> bytes:
    """Of their first parts, and the same under any hash seed. Objects that are no values count for nothing."""
    keywords: dict[str, object] = {}
    while isinstance(function, partial):
        arguments, keywords, function = (*function.args, *arguments), function.keywords | keywords, function.func
    try:
        text = _Speller().spell((keywords, *arguments) if keywords else arguments, 0)
    except Exception:  # An argument may be anything.
        return b""
    return b"#" + sha256(text.encode(errors="replace")).hexdigest()[:16].encode()


class _Speller:
    def __init__(self) -> None:
        self._left = _MOST_PARTS

    def spell(self, value: Any, depth: int) -> str:
        self._left -= 1
        if isinstance(value, _SCALARS):
            return repr(value if type(value) in PLAIN else f"={value!s}")
        if isinstance(value, BaseModel):
            value = vars(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        if depth > _DEEPEST or not isinstance(value, dict | set | frozenset | list | tuple):
            return "?"
        if isinstance(value, list | tuple):
            return f"[{','.join(self._parts(value, value, depth + 1))}]"
        is_sortable = set(map(type, value)) in ({str}, {int})
        parts = self._parts(value, sorted(value) if is_sortable else value, depth + 1)
        # Which parts came first would otherwise depend on the hash seed.
        return f"{{{','.join(sorted(parts)) if is_sortable or self._left >= 0 else len(value)}}}"

    def _parts(self, whole: Collection[Any], items: Iterable[Any], depth: int) -> list[str]:
        parts: list[str] = []
        for item in items:
            if self._left <= 0:
                self._left = -1
                return [*parts, f"of {len(whole)}"]
            text = self.spell(item, depth)
            parts.append(f"{text}:{self.spell(whole[item], depth)}" if isinstance(whole, dict) else text)
        return parts

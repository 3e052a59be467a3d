"""Models whose fields are all whole numbers, text or flags, with no rules. Such values always come back from JSON."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

_TYPES = {"int": int, "str": str, "bool": bool}
# pydantic refuses to read a number of more than 4,300 digits.
_MAX_BYTES = 4096
_HARMLESS_CONFIG = frozenset({"title", "extra_fields_behavior", "strict"})

_encode = msgspec.json.Encoder().encode


def flat_writer(schema: Mapping[str, Any]) -> Callable[[Any], bytes | None] | None:
    """A function that gives pydantic's own JSON, or None for a value that needs pydantic to write and check it."""
    if not _is_unadorned(schema, "model", "cls", "schema", "config", "ref"):
        return None
    config, body = schema.get("config", {}), schema["schema"]
    if not _HARMLESS_CONFIG.issuperset(config) or config.get("extra_fields_behavior") == "allow":
        return None
    if not _is_unadorned(body, "model-fields", "fields", "model_name"):
        return None
    model, expected = schema["cls"], [(name, _type_of(field)) for name, field in body["fields"].items()]
    if any(kind is None for _, kind in expected):
        return None
    names = [name for name, _ in expected]

    def write(value: Any) -> bytes | None:
        if type(value) is not model or [*(fields := value.__dict__)] != names:
            return None
        for name, kind in expected:
            if type(fields[name]) is not kind:
                return None
        try:
            data = _encode(fields)
        except ValueError:  # a lone surrogate, or too many digits
            return None
        return data if len(data) <= _MAX_BYTES else None

    return write


def _type_of(field: Mapping[str, Any]) -> type | None:
    if not _is_unadorned(field, "model-field", "schema"):
        return None
    inner = field["schema"]
    if _is_unadorned(inner, "default", "schema", "default"):
        inner = inner["schema"]
    return _TYPES.get(inner["type"]) if _is_unadorned(inner, inner["type"]) else None


def _is_unadorned(schema: Mapping[str, Any], kind: str, *expected: str) -> bool:
    """Any other key that is set, today's or a later pydantic's, may change what is written or read."""
    others = (value for name, value in schema.items() if name not in ("type", "metadata", *expected))
    return schema["type"] == kind and all(value is None or value is False or value == [] for value in others)

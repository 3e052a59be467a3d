"""A sender's Avro schema as a graph, with its names resolved."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fastavro import parse_schema
from fastavro.schema import fingerprint, to_parsing_canonical_form

# Attributes of our own, which other programs ignore.
EVENT = "stateflowsEvent"
"""On the outermost record: the event's type."""
JSON_NAME = "jsonName"
"""On a field whose name in JSON is none that Avro allows."""
NULL_IS_ABSENT = "nullIsAbsent"
"""On a field whose default only the model can give."""
SPELLING = "jsonEncoding"
"""On bytes that JSON carries as `base64`, `base64url` or `hex`."""

JSON_TEXT = "stateflows.Json"
"""A record of one string, which is any value as JSON."""

_PRIMITIVES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
_TIMESTAMPS = [f"{zone}timestamp-{unit}" for zone in ("", "local-") for unit in ("millis", "micros", "nanos")]
# The logical types that change what a value means. Avro says to ignore any other.
_LOGICAL = {
    "int": ("date", "time-millis"),
    "long": ("time-micros", *_TIMESTAMPS),
    "bytes": ("decimal", "big-decimal"),
    "fixed": ("decimal", "uuid"),
}


class BadSchema(Exception):
    """It is not an Avro schema, or not of an event."""


@dataclass(eq=False, slots=True)
class Field:
    name: str
    type: Type
    json_name: str | None
    null_is_absent: bool
    has_default: bool


@dataclass(eq=False, slots=True)
class Type:
    kind: str
    name: str = ""
    logical: str = ""
    scale: int = 0
    size: int = 0
    spelling: str = ""
    symbols: Sequence[str] = ()
    fields: dict[str, Field] = field(default_factory=dict)
    inner: Sequence[Type] = ()
    """A union's branches, or the one type of an array's items or a map's values."""

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def branches(self) -> Sequence[Type]:
        return self.inner if self.kind == "union" else (self,)


class EventSchema:
    """`references` are the schemas whose names it uses, each after those that it needs itself."""

    def __init__(self, schema: Any, references: Sequence[Any] = ()) -> None:
        named: dict[str, Any] = {}
        try:
            for each in (*references, schema):
                parsed = parse_schema(_with_no_defaults(each), named)
            self.root = _Graph(named).type_of(parsed)
            self.fingerprint = fingerprint(to_parsing_canonical_form(parsed), "CRC-64-AVRO")
        except RecursionError:
            raise BadSchema("it is nested too deeply") from None
        except Exception as error:  # fastavro takes a schema's shape on trust, and so raises anything
            raise BadSchema(f"it is no valid Avro schema ({type(error).__name__}: {str(error)[:200]})") from None
        if not all(branch.kind in ("record", "map", "null") for branch in self.root.branches):
            raise BadSchema("it describes no record, which an event's data is")
        self.event: str | None = schema.get(EVENT) if isinstance(schema, dict) else None

    @property
    def meaning(self) -> list[tuple[str, int]]:
        """What a fingerprint leaves out, although the same bytes are another value if it differs."""
        return [(each.logical, each.scale) for each in _walk(self.root, set())]


class _Graph:
    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._types: dict[str, Type] = {}

    def type_of(self, schema: Any) -> Type:
        if isinstance(schema, list):
            return Type("union", inner=[self.type_of(branch) for branch in schema])
        if isinstance(schema, str):
            return Type(schema) if schema in _PRIMITIVES else self.type_of(self._named[schema])
        kind = schema["type"]
        if kind in ("array", "map"):
            return Type(kind, inner=[self.type_of(schema["items" if kind == "array" else "values"])])
        name = "" if kind in _PRIMITIVES else schema["name"]
        if name in self._types:
            return self._types[name]
        result = Type("record" if kind == "error" else kind, name, spelling=str(schema.get(SPELLING, "")))
        if name:
            self._types[name] = result
        if schema.get("logicalType") in _LOGICAL.get(kind, ()):
            result.logical, result.scale = schema["logicalType"], int(schema.get("scale", 0))
        result.size, result.symbols = int(schema.get("size", 0)), schema.get("symbols", ())
        for each in schema.get("fields", ()):
            if each["name"] in result.fields:
                raise ValueError(f"{name} has two fields named {each['name']}")
            json_name = str(each[JSON_NAME]) if JSON_NAME in each else None
            traits = json_name, bool(each.get(NULL_IS_ABSENT)), "hasDefault" in each
            result.fields[each["name"]] = Field(str(each["name"]), self.type_of(each["type"]), *traits)
        return result


def _with_no_defaults(schema: Any) -> Any:
    """Registries hold schemas whose defaults are of the wrong type, and reading needs none."""
    if isinstance(schema, list):
        return [_with_no_defaults(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    return {"hasDefault" if key == "default" else key: _with_no_defaults(value) for key, value in schema.items()}


def _walk(start: Type, seen: set[Type]) -> Iterator[Type]:
    if start not in seen:
        seen.add(start)
        yield start
        for inner in (*start.inner, *(each.type for each in start.fields.values())):
            yield from _walk(inner, seen)

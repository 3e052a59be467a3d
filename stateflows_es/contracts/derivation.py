"""The Avro schema of an event's model."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any, TypeAlias

from stateflows_es.contracts.json_schemas import UNKNOWN, JsonSchema, for_avro
from stateflows_es.contracts.names import field_names, plain_name
from stateflows_es.model.errors import StateflowsError
from stateflows_es.wire.avro_types import EVENT, JSON_NAME, JSON_TEXT, NULL_IS_ABSENT, SPELLING

Avro: TypeAlias = dict[str, Any]
"""One type. Until it is written out, it holds the named types that it uses, and so may hold itself."""

_NAMESPACE = "stateflows.events"
_NULL, _STRING = {"type": "null"}, {"type": "string"}
_SCALARS = {"null": "null", "boolean": "boolean", "integer": "long", "number": "double"}
_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_RESERVED = (*_SCALARS.values(), "int", "float", "bytes", "string", "record", "enum", "array", "map", "fixed", "union")
# A decimal is text. A fingerprint ignores the scale, so after a change of it 1.00 would be read as 0.0100.
_FORMATS: dict[str, Avro] = {
    "date": {"type": "int", "logicalType": "date"},
    "time": {"type": "long", "logicalType": "time-micros"},
    "date-time": {"type": "long", "logicalType": "timestamp-micros"},
    "local-date-time": {"type": "long", "logicalType": "local-timestamp-micros"},
    "binary": {"type": "bytes"},
    **{spelling: {"type": "bytes", SPELLING: spelling} for spelling in ("base64", "base64url", "hex")},
    **{f"uuid{version}": {"type": "string", "logicalType": "uuid"} for version in ("", *"12345678")},
}
_ANY = {
    "type": "record",
    "name": JSON_TEXT,
    "doc": "Any value, as JSON.",
    "fields": [{"name": "json", "type": [_STRING]}],
}


class Inexpressible(StateflowsError):
    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path} cannot be expressed in Avro: {reason}")


@cache
def avro_schema(name: str, model: type) -> Avro:
    """`name` is the event's on the wire. Raises `Inexpressible`."""
    document = for_avro(model)
    deriver = _Deriver(document)
    root = deriver.resolve(document)
    if "properties" not in root:
        raise Inexpressible(name, root.get(UNKNOWN, "its JSON Schema has no fields"))
    schema: Avro = _written([deriver.record(root, name, name)], set())
    return {key: value for key, value in schema.items() if key != "fields"} | {EVENT: name, "fields": schema["fields"]}


class _Deriver:
    def __init__(self, document: JsonSchema) -> None:
        self._definitions = document.get("$defs", {})
        self._named: dict[int, Avro] = {}
        self._names = set(_RESERVED)
        self._open: set[str] = set()

    def resolve(self, schema: JsonSchema) -> JsonSchema:
        target: JsonSchema = self._definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
        return target

    def record(self, schema: JsonSchema, path: str, name: str) -> Avro:
        record: Avro = self._declare(schema, "record", name) | {"fields": []}
        self._named[id(schema)] = record
        for json_name, avro_name in field_names(schema["properties"]).items():
            given = schema["properties"][json_name]
            branches = self._union([given], f"{path}.{json_name}", f"{name}_{avro_name}")
            field = {"name": avro_name, "type": branches} | _doc_of(given)
            if json_name not in schema.get("required", ()):
                field |= _default_of(given, branches)
            record["fields"].append(field | ({} if avro_name == json_name else {JSON_NAME: json_name}))
        return record

    def _declare(self, schema: JsonSchema, kind: str, name: str) -> Avro:
        plain = plain_name(name)
        free = next(each for n in count(1) if (each := plain if n == 1 else f"{plain}_{n}") not in self._names)
        self._names.add(free)
        return {"type": kind, "name": f"{_NAMESPACE}.{free}"} | _doc_of(schema)

    def _union(self, members: list[Any], path: str, name: str) -> list[Avro]:
        """Avro allows each type once in a union, unless it has a name."""
        found = [branch for member in members for branch in self._branches(member, path, name)]
        branches = _distinct([branch for branch in found if branch is _NULL] + found)
        if any(branch is _ANY for branch in branches):
            return [_ANY]
        uses = Counter(branch["type"] for branch in branches)
        branches = _distinct(
            [_STRING if "logicalType" in each and uses[each["type"]] > 1 else each for each in branches]
        )
        if sum(branch["type"] == "string" for branch in branches) > 1:
            branches = _distinct([_STRING if branch["type"] == "string" else branch for branch in branches])
        for kind, times in Counter(branch["type"] for branch in branches if "name" not in branch).items():
            if times > 1:
                raise Inexpressible(path, f"a union may have one {kind}, and this has {times}; wrap them in models")
        return branches

    def _branches(self, schema: Any, path: str, name: str) -> Iterator[Avro]:
        schema = schema if isinstance(schema, dict) else {}
        kind = schema.get("type")
        if id(schema) in self._named:
            yield self._named[id(schema)]
        elif UNKNOWN in schema:
            raise Inexpressible(path, schema[UNKNOWN])
        elif "$ref" in schema:
            yield from self._referred(schema, path)
        elif members := schema.get("anyOf") or schema.get("oneOf"):
            yield from self._union(members, path, name)
        elif "const" in schema or schema.get("enum"):
            yield from self._choices(schema, path, name)
        elif isinstance(kind, list):
            yield from self._union([schema | {"type": each} for each in kind], path, name)
        elif "properties" in schema:
            yield self.record(schema, path, name)
        elif kind == "object":
            values = [*schema.get("patternProperties", {}).values()] or [schema.get("additionalProperties")]
            yield {"type": "map", "values": self._union(values, f"{path}[]", name)}
        elif kind == "array":
            items = [*schema.get("prefixItems", ()), *([schema["items"]] if "items" in schema else ())]
            yield {"type": "array", "items": self._union(items or [{}], f"{path}[]", name)}
        elif kind == "string":
            yield _FORMATS.get(schema.get("format", ""), _STRING)
        else:
            yield _NULL if kind == "null" else {"type": _SCALARS[kind]} if kind in _SCALARS else _ANY

    def _referred(self, schema: JsonSchema, path: str) -> list[Avro]:
        name, target = schema["$ref"].rpartition("/")[2], self.resolve(schema)
        if target is schema:
            raise Inexpressible(path, f"it refers to {schema['$ref']}")
        if "properties" in target:
            # A model on the way gives the recursion a name.
            outer, self._open = self._open, set()
            branches = list(self._branches(target, path, name))
            self._open = outer
            return branches
        if name in self._open:
            raise Inexpressible(path, f"{name} contains itself, which only a model may; wrap it in one")
        self._open.add(name)
        branches = list(self._branches(target, path, name))
        self._open.remove(name)
        return branches

    def _choices(self, schema: JsonSchema, path: str, name: str) -> Iterator[Avro]:
        values = [schema["const"]] if "const" in schema else schema["enum"]
        if all(isinstance(value, str) and plain_name(value) == value for value in values):
            yield self._named.setdefault(id(schema), self._declare(schema, "enum", name) | {"symbols": values})
        else:
            yield from self._union([{"type": _JSON_TYPES.get(type(value))} for value in values], path, name)


def _distinct(branches: list[Avro]) -> list[Avro]:
    """Compared as written, since `==` would follow a recursive record for ever."""
    by_form: dict[str, Avro] = {}
    for branch in branches:
        by_form.setdefault(branch.get("name") or repr(_written([branch], set())), branch)
    return list(by_form.values())


def _doc_of(schema: Any) -> Avro:
    return {"doc": schema["description"]} if isinstance(schema, dict) and "description" in schema else {}


def _default_of(schema: JsonSchema, branches: list[Avro]) -> Avro:
    """A union's default is of its first branch. One that Avro cannot spell is left to the model, by a null."""
    for branch in branches:
        if "default" in schema and _is_default(schema["default"], branch):
            return {"type": [branch, *(each for each in branches if each is not branch)], "default": schema["default"]}
    if branches[0] is _NULL:
        return {}
    return {"type": [_NULL, *branches], "default": None, NULL_IS_ABSENT: True}


def _is_default(value: Any, branch: Avro) -> bool:
    match branch["type"]:
        case "long":
            return type(value) is int and abs(value) < 2**63 and "logicalType" not in branch
        case "double":
            return type(value) is float and math.isfinite(value)
        case "enum":
            return value in branch["symbols"]
        case "array" | "map":
            return bool(value == ([] if branch["type"] == "array" else {}))
    return bool(branch["type"] == _JSON_TYPES.get(type(value)))


def _written(branches: list[Avro], defined: set[str]) -> Any:
    """A named type is spelt out where it first occurs."""
    if len(branches) > 1:
        return [_written([branch], defined) for branch in branches]
    [schema] = branches
    if len(schema) == 1:
        return schema["type"]
    if "name" in schema:
        if schema["name"] in defined:
            return schema["name"]
        defined.add(schema["name"])
        # AsyncAPI takes no dots in the name of a definition.
        namespace, _, name = schema["name"].rpartition(".")
        schema = {"type": schema["type"], "namespace": namespace} | schema | {"name": name}
    if "fields" in schema:
        return schema | {"fields": [field | {"type": _written(field["type"], defined)} for field in schema["fields"]]}
    return schema | {key: _written(schema[key], defined) for key in ("items", "values") if key in schema}

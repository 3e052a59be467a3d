"""Whether a new JSON Schema can read all that an old one allowed. Where it cannot tell, it says no."""

import json
from collections.abc import Iterator
from typing import Any

from stateflows_es.versions.json_schemas import ALIASES, DIGITS, PLACES, TIME_LIMITS, JsonSchema

_AT_LEAST = ("minLength", "minItems", "minProperties")
_AT_MOST = ("maxLength", "maxItems", "maxProperties", DIGITS, PLACES)
_SAME = ("pattern", "format", "multipleOf", "uniqueItems", *TIME_LIMITS)
_SHAPING = frozenset({"type", "enum", "const", "anyOf", "oneOf", "$ref", "allOf"})
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_LOST = " is gone, and its stored values would be lost"


def schema_changes(old: JsonSchema, new: JsonSchema, name: str, *, stored: bool = False) -> list[str]:
    """A sentence for each thing that `old` allowed and `new` cannot read. Fields go by their paths from `name`.

    A value that is `stored` is written back, so a field that `new` merely ignores would be lost.
    """
    return [] if old == new else list(dict.fromkeys(_Comparison(old, new, stored).of(old, new, name)))


def lost_fields(old: JsonSchema, new: JsonSchema) -> set[str]:
    """The last part of the path of each field that only `old` has."""
    changes = schema_changes(old, new, "", stored=True)
    return {change.removesuffix(_LOST).rpartition(".")[2] for change in changes if change.endswith(_LOST)}


class _Comparison:
    def __init__(self, old: JsonSchema, new: JsonSchema, stored: bool) -> None:
        self._old, self._new, self._stored = old, new, stored
        self._open: set[tuple[int, int]] = set()

    def of(self, old: Any, new: Any, path: str) -> list[str]:
        options = list(_branches(new, self._new))
        return [change for branch in _branches(old, self._old) for change in self._in_any(branch, options, path)]

    def _in_any(self, old: JsonSchema, options: list[JsonSchema], path: str) -> list[str]:
        if any(_SHAPING.isdisjoint(option) for option in options):
            return []
        if (values := _values_of(old)) is not None:
            lost = [value for value in values if not any(_takes(option, value) for option in options)]
            if lost and (lost == [None] or "enum" in old or "const" in old):
                return [f"{path} can no longer be {', '.join(map(json.dumps, lost))}"]
            if not lost:
                return []
        alike = [option for option in options if _has_type(option, old.get("type"))]
        if not alike:
            return [f"{path} was {_in_words([old])} and is now {_in_words(options)}"]
        # Of a union's members, the one with the same tag is the one that was meant.
        tagged = [option for option in alike if _tags(old) and _tags(old).items() <= _tags(option).items()]
        return min((self._in_one(old, option, path) for option in tagged or alike), key=len)

    def _in_one(self, old: JsonSchema, new: JsonSchema, path: str) -> list[str]:
        pair = id(old), id(new)
        if pair in self._open:  # a recursive type, which is being judged further up
            return []
        self._open.add(pair)
        changes = list(_narrowed(old, new, path))
        if old["type"] == "object":
            changes += self._in_object(old, new, path)
        elif old["type"] == "array":
            changes += self._in_array(old, new, path)
        self._open.remove(pair)
        return changes

    def _in_array(self, old: JsonSchema, new: JsonSchema, path: str) -> Iterator[str]:
        before, after = old.get("prefixItems", []), new.get("prefixItems", [])
        count = max(len(before), len(after))
        for index in range(min(count, old.get("maxItems", count))):
            was = before[index] if index < len(before) else old.get("items", True)
            yield from self.of(was, after[index] if index < len(after) else new.get("items", True), f"{path}[{index}]")
        if old.get("maxItems", count + 1) > count:
            yield from self.of(old.get("items", True), new.get("items", True), f"{path}[]")

    def _in_object(self, old: JsonSchema, new: JsonSchema, path: str) -> Iterator[str]:
        before, after = _fields(old), _fields(new)
        rest, old_rest = _rest_of(new), _rest_of(old)
        required = {name for name, (first, _) in before.items() if first in old.get("required", ())}
        added = [name for name in new.get("properties", ()) if all(after.get(n, ("",))[0] != name for n in before)]
        for name, (_, schema) in before.items():
            if name in after:
                yield from self.of(schema, after[name][1], f"{path}.{name}")
            elif rest not in (None, False):
                yield from self.of(schema, rest, f"{path}.{name}")
            elif self._stored:
                yield f"{path}.{name}{_LOST}"
            elif rest is False:
                yield f"{path}.{name} is gone, and other fields are forbidden"
            elif optional := [other for other in added if other not in new.get("required", ())]:
                yield f"{path}.{name} is gone and {optional[0]} is new, so a renamed field would get its default"
        for name in new.get("required", ()):
            if not any(after.get(other, ("",))[0] == name for other in required):
                yield f"{path}.{name} is {'new and has no default' if name in added else 'now required'}"
        if old_rest in (None, False):
            return
        for name in added:
            yield from self.of(old_rest, after[name][1], f"{path}.{name}")
        if rest not in (None, False):
            yield from self.of(old_rest, rest, f"{path}[]")
            yield from self.of(_keys_of(old, self._old), _keys_of(new, self._new), f"a key of {path}")
        elif self._stored or rest is False:
            yield f"{path} no longer keeps fields that it does not name"


def _branches(schema: Any, root: JsonSchema, seen: tuple[str, ...] = ()) -> Iterator[JsonSchema]:
    """The members of a union, each of one type. Those that refer to nothing else keep their identity."""
    if isinstance(schema, bool):
        yield from [{}] * schema
    elif (reference := schema.get("$ref")) is not None:
        if reference not in seen:
            target = root
            for step in reference.split("/")[1:]:
                target = target[step.replace("~1", "/").replace("~0", "~")]
            yield from _branches(target, root, (*seen, reference))
    elif members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        limits = {key: schema[key] for key in schema.keys() - _SHAPING - {"$defs", "discriminator", ALIASES}}
        for branch in (branch for member in members for branch in _branches(member, root, seen)):
            yield branch if not limits or branch.get("type") in ("object", "array") else limits | branch
    elif isinstance(schema.get("type"), list):
        yield from (schema | {"type": each} for each in schema["type"])
    else:
        yield schema


def _values_of(schema: JsonSchema) -> list[Any] | None:
    if "const" in schema:
        return [schema["const"]]
    few: dict[Any, list[Any]] = {"null": [None], "boolean": [True, False]}
    values: list[Any] | None = schema.get("enum", few.get(schema.get("type")))
    return values


def _takes(schema: JsonSchema, value: Any) -> bool:
    if (values := _values_of(schema)) is not None:
        return any(each == value and isinstance(each, bool) == isinstance(value, bool) for each in values)
    exact: JsonSchema = {"type": _TYPES.get(type(value), "null")}
    if isinstance(value, str):
        exact |= {"minLength": len(value), "maxLength": len(value)}
    elif isinstance(value, int | float):
        exact |= {"minimum": value, "maximum": value}
    return _has_type(schema, exact["type"]) and not any(_narrowed(exact, schema, ""))


def _has_type(schema: JsonSchema, kind: str | None) -> bool:
    return kind is not None and (schema.get("type") == kind or (kind, schema.get("type")) == ("integer", "number"))


def _narrowed(old: JsonSchema, new: JsonSchema, path: str) -> Iterator[str]:
    if (values := _values_of(new)) is not None:
        yield f"{path} can now only be {', '.join(map(json.dumps, values))}"
    tighter = [key for key in _AT_LEAST if new.get(key, 0) > old.get(key, 0)]
    tighter += [key for key in _AT_MOST if key in new and new[key] < old.get(key, float("inf"))]
    tighter += [key for key in _SAME if new.get(key) and new[key] != old.get(key)]
    for sign, closed, exclusive in ((1, "minimum", "exclusiveMinimum"), (-1, "maximum", "exclusiveMaximum")):
        if _bound(new, sign, closed, exclusive) > _bound(old, sign, closed, exclusive):
            tighter.append(exclusive if exclusive in new else closed)
    for key in tighter:
        yield f"{path} has a new limit: {key.removeprefix('x-')} is {json.dumps(new[key])}"


def _bound(schema: JsonSchema, sign: int, closed: str, exclusive: str) -> tuple[float, bool]:
    """Greater is tighter."""
    bounds = [(sign * schema[key], key == exclusive) for key in (closed, exclusive) if key in schema]
    limit, is_exclusive = max(bounds, default=(float("-inf"), False))
    return (limit // 1 + 1, False) if is_exclusive and schema.get("type") == "integer" else (limit, is_exclusive)


def _fields(schema: JsonSchema) -> dict[str, tuple[str, Any]]:
    """By each name that a field is read by, its first name and its schema."""
    return {
        name: (first, field)
        for first, field in schema.get("properties", {}).items()
        for name in (first, *(field.get(ALIASES, ()) if isinstance(field, dict) else ()))
    }


def _rest_of(schema: JsonSchema) -> Any:
    """The schema of the fields that it does not name. None if it ignores them."""
    return next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))


def _keys_of(schema: JsonSchema, root: JsonSchema) -> JsonSchema:
    patterns = [{"pattern": pattern} for pattern in schema.get("patternProperties", ())]
    names = patterns or _branches(schema.get("propertyNames", {}), root)
    return {"anyOf": [{"type": "string"} | each for each in names]}


def _tags(schema: JsonSchema) -> dict[str, str]:
    fields = schema.get("properties", {}).items()
    return {name: repr(field["const"]) for name, field in fields if isinstance(field, dict) and "const" in field}


def _in_words(options: list[JsonSchema]) -> str:
    words = [option.get("format") or option.get("type") or "anything" for option in options]
    return " or ".join(dict.fromkeys(word for word in words if word != "number" or "decimal" not in words)) or "nothing"

"""Names and JSON keys in camelCase. The keys of a mapping are data, so only a schema tells which to change."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw

from stateflows_es.contracts.json_schemas import JsonSchema, Mode, for_export
from stateflows_es.model.errors import UsageError, excerpt

_WORD = re.compile(r"[^\W_]+")
_LEADING_CAPITALS = re.compile(r"[A-Z]+(?![a-z])")
_MEMBERS = msgspec.json.Decoder(dict[str, Raw]).decode
_ITEMS = msgspec.json.Decoder(list[Raw]).decode


def camel(name: str) -> str:
    """`Create Fine`, `CreateFine` and `create_fine` all give `createFine`, and `HTTPCall` gives `httpCall`."""
    words: list[str] = _WORD.findall(name) or [name]
    first, *others = words
    capitals = match.end() if (match := _LEADING_CAPITALS.match(first)) else 1
    return first[:capitals].lower() + first[capitals:] + "".join(word[0].upper() + word[1:] for word in others)


def keys_of(fields: Collection[str]) -> dict[str, str]:
    """The key of each field of one model. Those that would share a key keep their names."""
    wanted = {name: camel(name) if name.isidentifier() else name for name in fields}
    uses = Counter(wanted.values())
    return {name: key if uses[key] == 1 else name for name, key in wanted.items()}


class Casing:
    """Changes the keys of one type's JSON, and no byte of any value. What does not fit the type is left alone."""

    def __init__(self, schema: JsonSchema, *, outward: bool) -> None:
        self._schema = schema
        self._outward = outward
        self._keys = {id(model): keys_of(model["properties"]) for model in models_in(schema)}
        self._changed = {name: key for keys in self._keys.values() for name, key in keys.items() if name != key}

    def __call__(self, data: bytes) -> bytes:
        return bytes(self._convert(Raw(data.strip()), self._schema)) if self._changed else data

    def path(self, member: str) -> str:
        """For the dotted name of a field at fault."""
        return ".".join(self._changed.get(part, part) for part in member.split("."))

    def _convert(self, data: Raw, schema: JsonSchema) -> Raw:
        if (opening := bytes(memoryview(data)[:1])) not in b"{[":
            return data
        branches = {id(branch): branch for branch in self._branches(schema)}.values()
        if opening == b"{" and (objects := [each for each in branches if each.get("type") == "object"]):
            members = _MEMBERS(data)
            fits = [self._fit(members, each) for each in objects]
            return self._convert_members(
                members, [each for each, fit in zip(objects, fits, strict=True) if fit == max(fits)]
            )
        if opening == b"[" and (arrays := [each for each in branches if each.get("type") == "array"]):
            items = (
                self._convert(item, _any_of(_item(each, n) for each in arrays)) for n, item in enumerate(_ITEMS(data))
            )
            return Raw(msgspec.json.encode(list(items)))
        return data

    def _convert_members(self, members: dict[str, Raw], schemas: list[JsonSchema]) -> Raw:
        """Where several fit equally well, each value decides for itself."""
        keys = {name: key for schema in schemas for name, key in self._keys.get(id(schema), {}).items()}
        names = {key: name for name, key in keys.items()}
        converted: dict[str, Raw] = {}
        for given, value in members.items():
            name = given if self._outward else names.get(given, given)
            if (key := keys.get(name, name) if self._outward else name) in converted and not self._outward:
                raise UsageError(f"{excerpt(keys[name])} and {excerpt(name)} are the same field; give one of them")
            converted[key] = self._convert(value, _any_of(_member(schema, name) for schema in schemas))
        return Raw(msgspec.json.encode(converted))

    def _fit(self, members: dict[str, Raw], schema: JsonSchema) -> tuple[bool, int]:
        """Of a union's members, the one that lacks nothing and knows the most keys is meant."""
        given = {
            name: members[spelling]
            for name, key in self._keys.get(id(schema), {}).items()
            for spelling in (name, key)
            if spelling in members
        }
        tags = ((schema["properties"][name].get("const"), bytes(value)) for name, value in given.items())
        has_its_tags = all(tag is None or msgspec.json.encode(tag) == value for tag, value in tags)
        return has_its_tags and given.keys() >= set(schema.get("required", ())), len(given)

    def _branches(self, schema: object) -> Iterator[JsonSchema]:
        if not isinstance(schema, dict):
            return
        if "$ref" in schema:
            yield from self._branches(self._schema.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]))
        for branch in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
            yield from self._branches(branch)
        yield schema


def _item(array: JsonSchema, place: int) -> object:
    first = array.get("prefixItems", ())
    return first[place] if place < len(first) else array.get("items")


def _member(schema: JsonSchema, name: str) -> object:
    other = next(iter(schema.get("patternProperties", {}).values()), schema.get("additionalProperties"))
    return schema.get("properties", {}).get(name, other)


def _any_of(schemas: Iterable[object]) -> JsonSchema:
    return {"anyOf": list(schemas)}


@cache
def casing_of(annotation: Any, mode: Mode) -> Casing:
    """From camelCase for what a worker validates, and to it for what a worker has written."""
    return Casing(for_export(annotation, mode), outward=mode == "serialization")


def models_in(schema: object) -> Iterator[JsonSchema]:
    """Every part of a schema that has fields."""
    if not isinstance(schema, dict):
        return
    if "properties" in schema:
        yield schema
    parts = [schema.get(word) for word in ("items", "additionalProperties")]
    parts += [part for word in ("anyOf", "oneOf", "allOf", "prefixItems") for part in schema.get(word, ())]
    parts += [part for word in ("properties", "patternProperties", "$defs") for part in schema.get(word, {}).values()]
    for part in parts:
        yield from models_in(part)


def recase(schema: JsonSchema) -> None:
    """Makes a schema describe the JSON with its keys in camelCase."""
    casing = Casing(schema, outward=True)
    models = list(models_in(schema))
    for field in (field for model in models for field in model["properties"].values()):
        if isinstance(field.get("default"), dict | list):
            field["default"] = msgspec.json.decode(casing._convert(Raw(msgspec.json.encode(field["default"])), field))
        for union in (field, field.get("items", {}), *field.get("anyOf", ())):
            if isinstance(union, dict):
                union.pop("discriminator", None)  # It names a field. Each member still has its tag.
    for model in models:
        keys = keys_of(model["properties"])
        model["properties"] = {keys[name]: field for name, field in model["properties"].items()}
        if "required" in model:
            model["required"] = [keys[name] for name in model["required"]]

"""JSON Schemas that say only what a type accepts, so that they stay the same while the type does."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from pydantic import AliasChoices, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

JsonSchema: TypeAlias = dict[str, Any]

ALIASES = "x-aliases"
"""On a property: the other names that it is read by."""
DIGITS, PLACES = "x-max-digits", "x-decimal-places"
TIME_LIMITS = {f"x-{name.replace('_', '-')}": name for name in ("tz_constraint", "now_op", "gt", "ge", "lt", "le")}
"""What pydantic asks of a date or a time, and JSON Schema has no word for."""

_REMARKS = frozenset({"title", "description", "default", "examples", "deprecated"})
_BY_NAME = frozenset({"properties", "patternProperties", "$defs"})
_VALUES = frozenset({"enum", "const", "required", "discriminator"})


def schema_of(annotation: Any, *, stored: bool) -> JsonSchema:
    """The stored form names fields as Python does, and the wire form by their aliases."""
    try:
        schema = TypeAdapter(annotation).json_schema(by_alias=not stored, schema_generator=_Generator)
    except PydanticUserError:  # a token's class that pydantic cannot read, of which none is ever stored
        return {}
    bare: JsonSchema = _without_remarks(schema)
    return bare


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchema:
        return {}

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchema:
        """The pattern that pydantic gives differs between its releases."""
        limits: dict[str, Any] = {DIGITS: schema.get("max_digits"), PLACES: schema.get("decimal_places")}
        bounds = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}
        given: dict[str, Any] = {**schema}
        limits["multipleOf"] = given.get("multiple_of") and float(given["multiple_of"])
        shared = {key: value for key, value in limits.items() if value is not None}
        shared_bounds = {key: float(given[name]) for key, name in bounds.items() if given.get(name) is not None}
        number = {"type": "number", **shared, **shared_bounds}
        return {"anyOf": [number, {"type": "string", "format": "decimal", **shared}]}

    def date_schema(self, schema: core_schema.DateSchema) -> JsonSchema:
        return super().date_schema(schema) | _time_limits(schema)

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchema:
        return super().time_schema(schema) | _time_limits(schema)

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchema:
        return super().datetime_schema(schema) | _time_limits(schema)

    def timedelta_schema(self, schema: core_schema.TimedeltaSchema) -> JsonSchema:
        return super().timedelta_schema(schema) | _time_limits(schema)

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchema:
        """pydantic says nothing of keys that are not text."""
        result, kind = super().dict_schema(schema), schema.get("keys_schema", {}).get("type")
        return {"propertyNames": {"format": kind}} | result if kind in ("int", "float", "decimal", "bool") else result

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchema:
        result, model = super().model_schema(schema), schema["cls"]
        if self.by_alias:
            by_name = bool(model.model_config.get("validate_by_name") or model.model_config.get("populate_by_name"))
            for name, field in model.model_fields.items():
                first, *others = _names_of(name, field, by_name)
                if others and first in result.get("properties", ()):
                    result["properties"][first] = {**result["properties"][first], ALIASES: others}
        return result


def _time_limits(schema: Mapping[str, Any]) -> JsonSchema:
    return {key: str(schema[name]) for key, name in TIME_LIMITS.items() if schema.get(name) is not None}


def _names_of(name: str, field: FieldInfo, by_name: bool) -> list[str]:
    alias = field.validation_alias
    aliases = [
        each for each in (alias.choices if isinstance(alias, AliasChoices) else [alias]) if isinstance(each, str)
    ]
    return list(dict.fromkeys([*aliases, name] if by_name or not aliases else aliases))


def _without_remarks(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_remarks(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {key: value for key, value in schema.items() if key not in _REMARKS}
    for key in kept.keys() - _VALUES:
        if key in _BY_NAME:
            kept[key] = {name: _without_remarks(each) for name, each in kept[key].items()}
        else:
            kept[key] = _without_remarks(kept[key])
    return kept

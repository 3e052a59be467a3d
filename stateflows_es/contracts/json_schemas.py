"""pydantic's JSON Schemas: those that are exported, and those that Avro schemas are derived from."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

JsonSchema: TypeAlias = dict[str, Any]
Mode: TypeAlias = Literal["validation", "serialization"]

UNKNOWN = "x-unknown"
"""Stands for a schema in `for_avro`, and says why there is none."""

_DECIMAL = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def for_export(annotation: Any, mode: Mode) -> JsonSchema:
    """Of what a worker reads, or writes. A type that pydantic cannot describe allows anything."""
    try:
        schema = TypeAdapter(annotation).json_schema(mode=mode, schema_generator=_Exported)
    except PydanticUserError:
        schema = {}
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}


def for_document(uses: Iterable[tuple[Any, Mode]], references: str) -> tuple[dict[Any, JsonSchema], JsonSchema]:
    """The schema of each use, and the definitions that they share by name, under the address `references`."""
    adapters = [(annotation, mode, TypeAdapter(annotation)) for annotation, mode in uses]
    schemas, shared = TypeAdapter.json_schemas(
        adapters, ref_template=references + "{model}", schema_generator=_Exported
    )
    return schemas, shared.get("$defs", {})


def for_avro(model: Any) -> JsonSchema:
    try:
        return TypeAdapter(model).json_schema(schema_generator=_Exact)
    except PydanticUserError as error:
        return {UNKNOWN: error.message.splitlines()[0]}


class _Quiet(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012


class _Exported(_Quiet):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchema:
        return {}

    def decimal_schema(self, schema: Any) -> JsonSchema:
        """The pattern that pydantic gives differs between its releases."""
        result = super().decimal_schema(schema)
        text = result.get("anyOf", [result])[-1]
        text.pop("pattern", None)
        if not schema.get("allow_inf_nan", self._config.config_dict.get("allow_inf_nan")):
            text["pattern"] = _DECIMAL
        return result

    def field_is_required(self, field: Any, total: bool) -> bool:
        """A worker writes defaults too."""
        is_written = field["type"] != "typed-dict-field" and not field.get("serialization_exclude_if")
        return (self.mode == "serialization" and is_written) or super().field_is_required(field, total)


class _Exact(_Quiet):
    """Tells apart the types that look alike in JSON, by their `format`."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchema:
        return {UNKNOWN: f"pydantic has no schema for {error_info}"}

    def decimal_schema(self, schema: Any) -> JsonSchema:
        return _text("decimal")

    def bytes_schema(self, schema: Any) -> JsonSchema:
        return _text({"utf8": "binary"}.get(spelling := self._config.val_json_bytes, spelling))

    def date_schema(self, schema: Any) -> JsonSchema:
        return _text("date")

    def time_schema(self, schema: Any) -> JsonSchema:
        return _text("time" if schema.get("tz_constraint", "naive") == "naive" else "zoned-time")

    def datetime_schema(self, schema: Any) -> JsonSchema:
        return _text("local-date-time" if schema.get("tz_constraint") == "naive" else "date-time")

    def timedelta_schema(self, schema: Any) -> JsonSchema:
        return _text("duration")

    def get_default_value(self, schema: Any) -> Any:
        factory = schema.get("default_factory")
        return factory() if factory in (list, tuple, set, frozenset, dict) else super().get_default_value(schema)

    def model_field_schema(self, schema: Any) -> JsonSchema:
        alias = schema.get("validation_alias")
        paths = alias if isinstance(alias, list) and isinstance(alias[0], list) else [alias]
        if all(isinstance(path, list) and len(path) > 1 for path in paths) and not self._config.validate_by_name:
            return {UNKNOWN: "its alias is a path, and a field in Avro has one name"}
        return super().model_field_schema(schema)


def _text(form: str) -> JsonSchema:
    return {"type": "string", "format": form}

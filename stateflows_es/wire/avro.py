"""Avro single-object encoding, with the schemas in `schemas/`."""

from collections.abc import Mapping
from enum import StrEnum
from importlib.resources import files
from io import BytesIO
from typing import Any, TypeVar, cast

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form

from stateflows_es.model.errors import StateflowsError, excerpt

E = TypeVar("E", bound=StrEnum)

_MAGIC = b"\xc3\x01"
_HEADER_BYTES = 10


class UnknownFormat(StateflowsError):
    """A stored record that this release cannot read."""


class Schema:
    def __init__(self, name: str) -> None:
        self.name = name
        path = files("stateflows_es._schemas") / f"stateflows.v1.{name}.avsc"
        self._parsed = parse_schema(load_schema(str(path)))
        self.header = _MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(self._parsed), "CRC-64-AVRO"))

    def encode(self, record: Mapping[str, Any]) -> bytes:
        buffer = BytesIO()
        buffer.write(self.header)
        schemaless_writer(buffer, self._parsed, record)
        return buffer.getvalue()

    def decode(self, value: bytes | None) -> dict[str, Any]:
        if value is None or not value.startswith(_MAGIC):
            raise UnknownFormat("it was not written by Stateflows ES")
        if not value.startswith(self.header):
            if len(value) < _HEADER_BYTES:
                raise self._damaged("it ends inside its header")
            raise UnknownFormat(
                f"its schema ({value[2:_HEADER_BYTES].hex()}) is unknown here, so a newer release or another "
                "program wrote it"
            )
        body = BytesIO(value)
        body.seek(_HEADER_BYTES)
        try:
            record = cast(dict[str, Any], schemaless_reader(body, self._parsed, None))
        except (EOFError, IndexError, ValueError, OverflowError, MemoryError) as error:
            raise self._damaged(type(error).__name__) from None
        if body.tell() != len(value):
            raise self._damaged("bytes follow its last field")
        return record

    def wrote(self, value: bytes | None) -> bool:
        return value is not None and value.startswith(self.header)

    def _damaged(self, sign: str) -> UnknownFormat:
        return UnknownFormat(f"it is a damaged {self.name} record ({sign})")


def member_of(names: type[E], name: str) -> E:
    """For the names that are stored as strings, so that a later release can add to them."""
    try:
        return names(name)
    except ValueError:
        raise UnknownFormat(
            f"its {names.__name__.lower()} {excerpt(name)} is unknown here: it is damaged, or from a newer release"
        ) from None

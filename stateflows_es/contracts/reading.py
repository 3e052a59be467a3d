"""Finds the schema that an Avro event was written with, and reads it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stateflows_es.contracts.successors import Successors
from stateflows_es.contracts.writers import UnknownFingerprint, Writers
from stateflows_es.model.envelope import AVRO_FRAMES, MAX_EVENT_BYTES, Envelope, is_avro
from stateflows_es.model.keys import class_of
from stateflows_es.runtime.payloads import Payloads
from stateflows_es.wire.avro_json import BadAvro, avro_to_json
from stateflows_es.wire.avro_types import BadSchema, EventSchema
from stateflows_es.wire.incoming import JSON_HEADER, Undecodable, with_json
from stateflows_es.wire.records import size_of

if TYPE_CHECKING:
    from stateflows_es.contracts.lookups import Lookups

_SINGLE_OBJECT, _CONFLUENT = AVRO_FRAMES
_SINGLE_OBJECT_BYTES, _CONFLUENT_BYTES = 10, 5
# With this header Confluent's serializers write no frame, and the data's first bytes could pass for one.
_ID_HEADER = "__value_schema_id"


class AvroPayloads(Payloads):
    def __init__(self, writers: Writers, successors: Successors, lookups: Lookups | None) -> None:
        self._successors = successors
        self._writers = writers
        self._lookups = lookups

    def as_json(self, envelope: Envelope, limit: int = MAX_EVENT_BYTES) -> Envelope:
        if not is_avro(envelope.attributes):
            return envelope
        arrival = envelope.arrival
        room = limit - size_of(arrival.key, arrival.value, [*arrival.headers, (JSON_HEADER, b"")])
        try:
            return with_json(envelope, self._read(envelope, room))
        except BadSchema as error:
            # The pipeline names an unknown behavior or type, or lets the event wait for a worker that has it.
            if not self._writers.knows(envelope.key, envelope.type):
                return envelope
            if isinstance(error, UnknownFingerprint) and self._successors.exist(class_of(envelope.key), envelope.type):
                return envelope
            raise Undecodable(str(error), envelope.attributes) from None
        except BadAvro as error:
            raise Undecodable(f"the Avro data cannot be read: {error}", envelope.attributes) from None

    def _read(self, envelope: Envelope, room: int) -> bytes:
        data = envelope.data
        if any(name == _ID_HEADER for name, _ in envelope.arrival.headers):
            raise BadAvro(f"its schema is named in the header {_ID_HEADER}; have the serializer prefix the id instead")
        if data.startswith(_SINGLE_OBJECT) and len(data) >= _SINGLE_OBJECT_BYTES:
            writer, start = self._by_fingerprint(envelope, data[2:_SINGLE_OBJECT_BYTES].hex()), _SINGLE_OBJECT_BYTES
        elif data.startswith(_CONFLUENT) and len(data) >= _CONFLUENT_BYTES:
            writer, start = self._by_id(envelope, int.from_bytes(data[1:_CONFLUENT_BYTES])), _CONFLUENT_BYTES
        else:
            raise BadAvro(
                f"it begins with {data[:_SINGLE_OBJECT_BYTES].hex(' ')}, not with c3 01 and a fingerprint "
                "(single-object encoding) or 00 and a schema id (Confluent's framing)"
            )
        model = self._writers.newest(envelope.key, envelope.type)
        return avro_to_json(data[start:], writer.root, None if model is None or model is writer else model.root, room)

    def _by_fingerprint(self, envelope: Envelope, fingerprint: str) -> EventSchema:
        try:
            return self._writers.by_fingerprint(envelope.key, envelope.type, fingerprint)
        except BadSchema as error:
            raise type(error)(f"cannot read Avro data with the fingerprint {fingerprint}: {error}") from None

    def _by_id(self, envelope: Envelope, schema_id: int) -> EventSchema:
        if self._lookups is None:
            raise BadAvro(
                f"it names the schema {schema_id} of a registry, and STATEFLOWS_SCHEMA_REGISTRY_URL is not set"
            )
        if schema_id >= 2**31:  # A registry's answer to that is not the one for a schema that it lacks.
            raise BadAvro(f"its schema id, {schema_id - 2**32}, is negative")
        try:
            writer = self._lookups.schema(schema_id)
            if writer.event not in (None, envelope.type):
                raise BadSchema(f"it is the schema of {writer.event!r}, not of {envelope.type!r}")
        except BadSchema as error:
            raise BadSchema(f"cannot read Avro data with {self._lookups.describe(schema_id)}: {error}") from None
        return writer

"""Senders' Avro: their data, and the schemas that a registry gives for it."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from typing import Any

import fastavro

from fuzz.target import target
from stateflows_es.wire.avro_json import BadAvro, avro_to_json
from stateflows_es.wire.avro_types import BadSchema, EventSchema

ROOM = 1 << 16


def record(name: str, **fields: Any) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def written(schema: dict[str, Any], datum: dict[str, Any]) -> bytes:
    body = BytesIO()
    fastavro.schemaless_writer(body, schema, datum)
    return body.getvalue()


PLAIN = record(
    "Plain",
    count="int",
    real=["float", "double", "long", "boolean"],
    kind={"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
    named={"type": "map", "values": {"type": "array", "items": ["null", "string"]}},
    nothing={"type": "array", "items": "null"},
    next=["null", "Plain"],
)
LEAF = {"count": -7, "real": 1.5, "kind": "B", "named": {"ë": [None, "a"]}, "nothing": [None], "next": None}
LOGICAL = record(
    "Logical",
    amount={"type": "bytes", "logicalType": "decimal", "precision": 2500, "scale": 2},
    day={"type": "int", "logicalType": "date"},
    at={"type": "long", "logicalType": "timestamp-micros"},
)
MOMENTS = {"amount": Decimal("-12.50"), "day": date(2030, 1, 31), "at": datetime(2030, 1, 31, 12, 0, 0, 5, UTC)}
OURS = record(
    "Ours",
    any=record("stateflows.Json", text="string"),
    id={"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"},
    big={"type": "bytes", "logicalType": "big-decimal"},
    blob={"type": "bytes", "jsonEncoding": "base64"},
    time={"type": "int", "logicalType": "time-millis"},
)
_PLAIN, _LOGICAL = EventSchema(PLAIN).root, EventSchema(LOGICAL).root


@target([written(PLAIN, LEAF), written(PLAIN, LEAF | {"real": True, "next": LEAF})])
def avro_data(data: bytes) -> bool:
    try:
        found = avro_to_json(data, _PLAIN, None, ROOM)
    except BadAvro:
        return False
    assert len(found) <= ROOM
    assert json.loads(found) == fastavro.schemaless_reader(BytesIO(data), PLAIN)
    return True


@target([written(LOGICAL, MOMENTS)])
def avro_logical_types(data: bytes) -> bool:
    try:
        found = json.loads(avro_to_json(data, _LOGICAL, None, ROOM))
    except BadAvro:
        return False
    amount, day, at = Decimal(found["amount"]), date.fromisoformat(found["day"]), datetime.fromisoformat(found["at"])
    assert {"amount": amount, "day": day, "at": at} == fastavro.schemaless_reader(BytesIO(data), LOGICAL)
    return True


@target(
    json.dumps(schema, separators=(",", ":")).encode() + b"\n" + body
    for schema, body in [
        (PLAIN, written(PLAIN, LEAF)),
        (LOGICAL, written(LOGICAL, MOMENTS)),
        (OURS, b"\x06[1]" + bytes(16) + b"\x06\x02\x07\x04" + b"\x02\xff" + b"\x02"),
    ]
)
def avro_schemas(data: bytes) -> bool:
    """A schema on one line, and then data that is read with it."""
    text, _, body = data.partition(b"\n")
    try:
        given = json.loads(text)
    except (ValueError, RecursionError):
        return False
    try:
        schema = EventSchema(given)
        assert schema.meaning
        found = avro_to_json(body, schema.root, _PLAIN, ROOM)
    except (BadSchema, BadAvro):
        return False
    assert len(found) <= ROOM and found.startswith(b"{") == isinstance(json.loads(found, parse_int=str), dict)
    return True

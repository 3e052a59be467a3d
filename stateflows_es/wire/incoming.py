"""Events on their way in: CloudEvents in structured or binary mode."""

import binascii
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from stateflows_es.model import times
from stateflows_es.model.envelope import (
    AVRO_FRAMES,
    OWN_TOPIC,
    TRACE_ATTRIBUTES,
    TRACEPARENT,
    TRACESTATE,
    Arrival,
    Envelope,
    Headers,
    Origin,
    is_avro,
    media_type,
)
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.events import BUILT_INS
from stateflows_es.model.keys import canonical

MAX_ATTRIBUTE_LENGTH = 4096
JSON_HEADER = "sf_json"
"""Holds the JSON of an Avro record's data, so that a stored event needs no schema and its value stays as it came."""

# These are copied into replies and notifications, which have to fit their topics.
_ECHOED = ("type", "id", "source", "replyto", *TRACE_ATTRIBUTES)
_NO_FIELDS = b"{}"
_MARK = "sf_"
_JSON = "application/json"
_AVRO_HINT = ". If it is Avro, add the headers ce_type and content-type: application/avro"

# Raw values keep every digit of the data for the event's own model to read.
_read_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_read_text = msgspec.json.Decoder(str).decode


class Undecodable(Exception):
    """Carries the attributes that could be read, so that a waiting sender can still be told."""

    def __init__(self, cause: str, attributes: Mapping[str, str]) -> None:
        super().__init__(cause)
        self.attributes = {name: value for name, value in attributes.items() if len(value) <= MAX_ATTRIBUTE_LENGTH}


def encode_event(type_name: str, data: bytes, attributes: Mapping[str, str]) -> bytes:
    try:
        return msgspec.json.encode({"type": type_name, **attributes, "data": msgspec.Raw(data)})
    except UnicodeEncodeError as error:
        raise UsageError(f"{excerpt(error.object)} cannot be sent: it is not UTF-8") from None


def own_event(
    origin: Origin,
    key: str,
    type_name: str,
    data: bytes,
    attributes: Mapping[str, str],
    time: int,
    marks: Mapping[str, str] | None = None,
) -> Arrival:
    """A record for an event that a turn or a timer has made. It has no position, so it needs an id.

    It is in binary mode, which carries any data and any attribute as it is.
    """
    headers = [("ce_type", type_name.encode()), *((f"ce_{name}", text.encode()) for name, text in attributes.items())]
    if marks:
        headers += [(_MARK + name, text.encode()) for name, text in marks.items()]
    return Arrival(origin, -1, time, key.encode(), data, headers)


def decode_event(arrival: Arrival) -> Envelope:
    attributes: dict[str, str] = {}
    try:
        if arrival.headers and _read_headers(arrival, attributes):
            data = arrival.value
        else:
            data = _read_structured(arrival.value, attributes)
        if not data or data == b"null":
            data = _NO_FIELDS
        key = _read_key(arrival.key, attributes)
        type_name = attributes.get("type")
        if not type_name:
            raise UsageError('the event has no type: send {"type": "...", "data": {...}}, or a ce_type header')
        if len(attributes) == 1 and len(type_name) <= MAX_ATTRIBUTE_LENGTH:
            return Envelope(arrival, key, type_name, data, _time_of(arrival), {})
        return _with_attributes(arrival, key, data, attributes)
    except UsageError as error:
        raise Undecodable(str(error), attributes) from None


def with_json(envelope: Envelope, data: bytes) -> Envelope:
    """An Avro event as `decode_event` will give it from now on."""
    arrival = replace(envelope.arrival, headers=[*envelope.arrival.headers, (JSON_HEADER, data)])
    return replace(envelope, arrival=arrival, data=data, attributes={**envelope.attributes, "datacontenttype": _JSON})


def trace_in(headers: Headers, prefix: str = "") -> dict[str, str]:
    """The context that a producer's instrumentation has added. Its sender knows nothing of it, so it is no fault."""
    trace, values = {}, dict(headers)
    for name in TRACE_ATTRIBUTES:
        if (value := values.get(prefix + name)) and len(value) <= MAX_ATTRIBUTE_LENGTH:
            with suppress(UnicodeDecodeError):
                trace[name] = value.decode()
    return trace if TRACEPARENT in trace else {}


def _read_headers(arrival: Arrival, attributes: dict[str, str]) -> bool:
    """Returns whether the record is in binary mode."""
    content_type = unreadable = ""
    has_plain_trace = False
    for name, value in arrival.headers:
        if value is None:
            continue
        try:
            if name.startswith("ce_"):
                attributes[name[3:]] = value.decode()
            elif name.lower() == "content-type":
                content_type = value.decode()
            elif name == TRACEPARENT:
                has_plain_trace = True
        except UnicodeDecodeError:
            unreadable = name  # A later header may say where to reply.
    if has_plain_trace and TRACEPARENT not in attributes:
        attributes |= trace_in(arrival.headers)
    if unreadable:
        raise UsageError(f"the header {excerpt(unreadable)} is not UTF-8")
    if "type" not in attributes or content_type.lower().startswith("application/cloudevents"):
        return False
    if content_type:
        attributes["datacontenttype"] = content_type
    return True


def _read_structured(value: bytes | None, attributes: dict[str, str]) -> bytes | None:
    if value is None:
        raise UsageError("the record has no value")
    try:
        members = _read_object(value)
        data = members.pop("data", None)
        if attributes and TRACEPARENT in members:
            attributes.pop(TRACESTATE, None)  # It belongs to the header's context.
        for name, raw in members.items():
            text = bytes(raw)
            if text.startswith(b'"'):
                attributes[name] = _read_text(text)
            elif text != b"null":
                attributes[name] = text.decode()
        if "data_base64" in attributes:
            if data is not None and bytes(data) != b"null":
                raise UsageError("the event has both data and data_base64; send one of them")
            return b64decode(attributes.pop("data_base64").encode(), validate=True)
    except RecursionError:
        raise UsageError("the value is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        hint = _AVRO_HINT if value.startswith(AVRO_FRAMES) else ""
        raise UsageError(f"the value is not a JSON object with a type: {error}{hint}") from None
    except binascii.Error as error:
        raise UsageError(f"data_base64 is not base64: {error}") from None
    return None if data is None else bytes(data)


def _read_key(key: bytes | None, attributes: Mapping[str, str]) -> str:
    if key:
        try:
            return canonical(key.decode())
        except UnicodeDecodeError:
            raise UsageError("the record's key is not UTF-8") from None
    if subject := attributes.get("subject"):
        return canonical(subject)
    raise UsageError("the record has no key and no subject; either names the instance")


def _with_attributes(arrival: Arrival, key: str, data: bytes, attributes: dict[str, str]) -> Envelope:
    for name in _ECHOED:
        if len(attributes.get(name, "")) > MAX_ATTRIBUTE_LENGTH:
            raise UsageError(f"{name} is longer than the limit of {MAX_ATTRIBUTE_LENGTH} characters")
    if "datacontenttype" in attributes and is_avro(attributes):
        data = _read_avro(arrival, data, attributes)
    time = times.read_attribute("time", attributes["time"]) if "time" in attributes else _time_of(arrival)
    ttl_ms = _read_seconds(attributes, "ttl") if "ttl" in attributes else 0
    patience = _read_seconds(attributes, "replytimeout") if "replytimeout" in attributes else None
    flags = frozenset(filter(None, map(str.strip, attributes.get("flags", "").split(","))))
    type_name = attributes.pop("type")
    event_id = attributes.get("id") or None
    marks = _read_marks(arrival) if arrival.origin.topic == OWN_TOPIC else {}
    return Envelope(arrival, key, type_name, data, time, attributes, event_id, ttl_ms, flags, patience, marks)


def _read_avro(arrival: Arrival, data: bytes, attributes: dict[str, str]) -> bytes:
    """Its JSON, if it has any yet."""
    if "json" in media_type(attributes):
        given = excerpt(attributes["datacontenttype"])
        raise UsageError(f"{given} is Avro's JSON encoding; send its binary encoding, or plain JSON")
    if converted := data if data is _NO_FIELDS else dict(arrival.headers).get(JSON_HEADER):
        attributes["datacontenttype"] = _JSON
        return converted
    # Some of them act before their turn, and so before any conversion.
    if attributes["type"] in BUILT_INS:
        raise UsageError(f"{attributes['type']} is a built-in event, whose data is JSON and not Avro")
    return data


def _read_marks(arrival: Arrival) -> dict[str, str]:
    try:
        return {name[len(_MARK) :]: (text or b"").decode() for name, text in arrival.headers if name.startswith(_MARK)}
    except UnicodeDecodeError:
        raise UsageError(f"a header that begins with {_MARK} is not UTF-8") from None


def _time_of(arrival: Arrival) -> int:
    """A producer may put any 64-bit number in a record, and not all of them are dates."""
    timestamp = arrival.timestamp
    return timestamp if 0 <= timestamp <= times.LATEST else 0 if timestamp < 0 else times.LATEST


def _read_seconds(attributes: Mapping[str, str], name: str) -> int:
    text = attributes[name]
    try:
        if (seconds := float(text)) >= 0:
            return min(max(round(seconds * 1000), 1), times.LATEST) if seconds else 0
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{name} must be a number of seconds, not {excerpt(text)}")

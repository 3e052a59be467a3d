"""Events on their way in: CloudEvents in structured or binary mode."""

import binascii
import math
from base64 import b64decode
from collections.abc import Mapping

import msgspec

from stateflows_es.model import times
from stateflows_es.model.envelope import Arrival, Envelope
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import canonical

MAX_ATTRIBUTE_LENGTH = 4096

# These are copied into replies and notifications, which have to fit their topics.
_ECHOED = ("type", "id", "source", "replyto", "traceparent", "tracestate")
_NO_FIELDS = b"{}"

# Raw values keep every digit of the data for the event's own model to read.
_read_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_read_text = msgspec.json.Decoder(str).decode


class Undecodable(Exception):
    """Carries the attributes that could be read, so that a waiting sender can still be told."""

    def __init__(self, cause: str, attributes: Mapping[str, str]) -> None:
        super().__init__(cause)
        self.attributes = {name: value for name, value in attributes.items() if len(value) <= MAX_ATTRIBUTE_LENGTH}


def encode_event(type_name: str, data: bytes, attributes: Mapping[str, str]) -> bytes:
    return msgspec.json.encode({"type": type_name, **attributes, "data": msgspec.Raw(data)})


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
            return Envelope(arrival, key, type_name, data, arrival.timestamp, {})
        return _with_attributes(arrival, key, data, attributes)
    except UsageError as error:
        raise Undecodable(str(error), attributes) from None


def _read_headers(arrival: Arrival, attributes: dict[str, str]) -> bool:
    """Returns whether the record is in binary mode."""
    content_type = ""
    for name, value in arrival.headers:
        if value is None:
            continue
        try:
            if name.startswith("ce_"):
                attributes[name[3:]] = value.decode()
            elif name.lower() == "content-type":
                content_type = value.decode()
        except UnicodeDecodeError:
            raise UsageError(f"the header {name!r} is not UTF-8") from None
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
        for name, raw in members.items():
            text = bytes(raw)
            if text.startswith(b'"'):
                attributes[name] = _read_text(text)
            elif text != b"null":
                attributes[name] = text.decode()
        if data is None and "data_base64" in attributes:
            return b64decode(attributes.pop("data_base64").encode(), validate=True)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"the value is not a JSON object with a type: {error}") from None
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
    if "avro" in attributes.get("datacontenttype", "").lower():
        raise UsageError(f"data of type {attributes['datacontenttype']} is not supported; send JSON")
    time = _read_time(attributes["time"]) if "time" in attributes else arrival.timestamp
    ttl_ms = _read_ttl(attributes["ttl"]) if "ttl" in attributes else 0
    flags = frozenset(filter(None, map(str.strip, attributes.get("flags", "").split(","))))
    type_name = attributes.pop("type")
    return Envelope(arrival, key, type_name, data, time, attributes, attributes.get("id") or None, ttl_ms, flags)


def _read_time(text: str) -> int:
    try:
        return times.from_text(text)
    except (ValueError, OverflowError):
        raise UsageError(f"time must be in RFC 3339 form, such as 2030-01-31T12:00:00Z, not {text!r}") from None


def _read_ttl(text: str) -> int:
    try:
        if (seconds := float(text)) >= 0:
            return min(math.ceil(seconds * 1000), times.LATEST)
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"ttl must be a number of seconds, not {text!r}")

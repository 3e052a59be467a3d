"""A notification's forms: the record that the outside reads, the stored value, and the event that a subscriber gets."""

from collections.abc import Mapping

from msgspec.structs import asdict

from stateflows_es.model import notifications
from stateflows_es.model.envelope import Arrival, Headers, Origin
from stateflows_es.model.notifications import Notice
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.incoming import own_event

NOTICE = Schema("Notice")

_IMPLIED = ("ce_specversion", "ce_type")


def attributes_in(headers: Headers) -> dict[str, str]:
    """Those of a notification that travel with it, which its type does apart."""
    named = (header for header in headers if header[0].startswith("ce_") and header[0] not in _IMPLIED)
    return {name[3:]: (text or b"").decode() for name, text in named}


def encode_notice(notice: Notice) -> bytes:
    return NOTICE.encode(asdict(notice))


def decode_notice(value: bytes | None) -> Notice:
    return Notice(**NOTICE.decode(value))


def delivery(origin: Origin, notice: Notice, subscriber: str, token: int, publishers_app: str) -> Arrival:
    marks = {notifications.TOKEN: str(token), notifications.PUBLISHERS_APP: publishers_app}
    marks |= marks_for(notifications.DELIVERY, notice.retain)
    return own_event(origin, subscriber, notice.type, notice.data, notice.attributes, notice.time, marks)


def marks_for(role: str, retain: bool) -> Mapping[str, str]:
    return {notifications.ROLE: role, notifications.RETAIN: "true"} if retain else {notifications.ROLE: role}

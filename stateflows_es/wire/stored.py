"""The values of stored records, which the journal, snapshots and cache carry as plain bytes."""

from functools import lru_cache
from typing import Any

from msgspec.structs import asdict

from stateflows_es.model.entries import Entry
from stateflows_es.model.envelope import Arrival, Origin
from stateflows_es.model.outcome import Deferred, Instance, Pause, Paused, Receipt, Timer
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.times import to_text
from stateflows_es.model.topics import Topic, source_in
from stateflows_es.wire.avro import Schema, UnknownFormat, member_of
from stateflows_es.wire.incoming import Undecodable, decode_event
from stateflows_es.wire.journal import origin_fields
from stateflows_es.wire.primitives import EMPTY, array, common_long, common_string, common_strings, long, sized, string

INSTANCE = Schema("Instance")
_RECEIPT = Schema("Receipt")
_ARRIVAL = Schema("Arrival")
_SCHEDULED = Schema("Scheduled")
_PAUSE = Schema("Pause")
_SUSPENSION = Schema("Suspension")


def encode_instance(instance: Instance) -> bytes:
    state_data, history, deferred, timers = instance.state_data, instance.history, instance.deferred, instance.timers
    return b"".join(
        (
            INSTANCE.header,
            common_long(instance.revision),
            encode_stage(instance.lifecycle, instance.version, instance.states),
            sized(instance.data),
            array([string(name) + sized(data) for name, data in state_data.items()]) if state_data else EMPTY,
            array([common_string(name) + common_strings(*history[name]) for name in history]) if history else EMPTY,
            array([item.stored or _encode_deferred(item) for item in deferred]) if deferred else EMPTY,
            array([_encode_timer(timer) for timer in timers]) if timers else EMPTY,
            array([_encode_entry(entry) for entry in instance.entries]) if instance.entries else EMPTY,
        )
    )


@lru_cache(maxsize=4096)
def encode_stage(lifecycle: Lifecycle, version: int, states: tuple[str, ...]) -> bytes:
    return string(lifecycle) + long(version) + common_strings(*states)


def _encode_deferred(deferred: Deferred) -> bytes:
    deferred.stored = sized(encode_arrival(deferred.envelope.arrival)) + long(deferred.expires)
    return deferred.stored


def _encode_timer(timer: Timer) -> bytes:
    return common_string(timer.name) + common_string(timer.state) + long(timer.due) + string(timer.id)


def _encode_entry(entry: Entry) -> bytes:
    return common_string(entry.state) + string(entry.id) + common_string(entry.child) + bytes([entry.reports])


def decode_instance(value: bytes) -> Instance:
    fields = INSTANCE.decode(value)
    return Instance(
        fields["revision"],
        member_of(Lifecycle, fields["lifecycle"]),
        fields["version"],
        tuple(fields["states"]),
        fields["data"],
        fields["state_data"],
        {region: tuple(states) for region, states in fields["history"].items()},
        tuple(_decode_deferred(**item) for item in fields["deferred"]),
        tuple(Timer(**timer) for timer in fields["timers"]),
        tuple(Entry(**entry) for entry in fields["entries"]),
    )


def _decode_deferred(arrival: bytes, expires: int) -> Deferred:
    try:
        return Deferred(decode_event(decode_arrival(arrival)), expires)
    except Undecodable as error:
        raise UnknownFormat(f"it is a damaged Instance record (in a deferred event, {error})") from None


def encode_receipt(receipt: Receipt) -> bytes:
    return _RECEIPT.encode(asdict(receipt))


def decode_receipt(value: bytes) -> Receipt:
    fields = _RECEIPT.decode(value)
    return Receipt(fields["expires"], member_of(Status, fields["status"]), fields["revision"], fields["response"])


def encode_scheduled(scheduled: Scheduled) -> bytes:
    return _SCHEDULED.encode(asdict(scheduled))


def decode_scheduled(value: bytes) -> Scheduled:
    return Scheduled(**_SCHEDULED.decode(value))


def encode_pause(pause: Pause) -> bytes:
    return _PAUSE.encode(asdict(pause))


def decode_pause(value: bytes) -> Pause:
    fields = _PAUSE.decode(value)
    fields["status"] = member_of(Status, fields["status"])
    return Pause(**fields)


def encode_suspension(since: int, by: str, reason: str) -> bytes:
    return _SUSPENSION.encode({"since": since, "by": by, "reason": reason})


def decode_suspension(value: bytes) -> Paused:
    fields = _SUSPENSION.decode(value)
    return Paused(to_text(fields["since"]), fields["by"], fields["reason"])


def encode_arrival(arrival: Arrival) -> bytes:
    headers = [{"name": name, "value": value} for name, value in arrival.headers]
    return _ARRIVAL.encode(asdict(arrival) | origin_fields(arrival.origin) | {"headers": headers})


def decode_arrival(value: bytes | None) -> Arrival:
    fields = _ARRIVAL.decode(value)
    headers = [(header["name"], header["value"]) for header in fields["headers"]]
    return Arrival(origin_in(fields), fields["offset"], fields["timestamp"], fields["key"], fields["value"], headers)


def origin_in(fields: dict[str, Any]) -> Origin:
    topic = source_in(fields["topic"]) or member_of(Topic, fields["topic"])
    return Origin(topic.value, fields["topic_id"], fields["partition"])

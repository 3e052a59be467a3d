"""The values of stored records, which the journal, snapshots and cache carry as plain bytes."""

from typing import Any

from msgspec.structs import asdict

from stateflows_es.model.envelope import Arrival, Origin
from stateflows_es.model.outcome import Instance, Receipt
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.topics import Topic
from stateflows_es.wire.avro import Schema, member_of
from stateflows_es.wire.journal import origin_fields
from stateflows_es.wire.primitives import EMPTY, array, common_long, common_string, common_strings, sized, string

_INSTANCE = Schema("Instance")
_RECEIPT = Schema("Receipt")
_ARRIVAL = Schema("Arrival")


def encode_instance(instance: Instance) -> bytes:
    state_data = instance.state_data
    return b"".join(
        (
            _INSTANCE.header,
            common_long(instance.revision),
            common_string(instance.lifecycle),
            common_long(instance.version),
            common_strings(*instance.states),
            sized(instance.data),
            array([string(name) + sized(data) for name, data in state_data.items()]) if state_data else EMPTY,
        )
    )


def decode_instance(value: bytes) -> Instance:
    fields = _INSTANCE.decode(value)
    return Instance(
        fields["revision"],
        member_of(Lifecycle, fields["lifecycle"]),
        fields["version"],
        tuple(fields["states"]),
        fields["data"],
        fields["state_data"],
    )


def encode_receipt(receipt: Receipt) -> bytes:
    return _RECEIPT.encode(asdict(receipt))


def decode_receipt(value: bytes) -> Receipt:
    fields = _RECEIPT.decode(value)
    return Receipt(fields["expires"], member_of(Status, fields["status"]), fields["revision"], fields["response"])


def encode_arrival(arrival: Arrival) -> bytes:
    headers = [{"name": name, "value": value} for name, value in arrival.headers]
    return _ARRIVAL.encode(asdict(arrival) | origin_fields(arrival.origin) | {"headers": headers})


def decode_arrival(value: bytes | None) -> Arrival:
    fields = _ARRIVAL.decode(value)
    headers = [(header["name"], header["value"]) for header in fields["headers"]]
    return Arrival(origin_in(fields), fields["offset"], fields["timestamp"], fields["key"], fields["value"], headers)


def origin_in(fields: dict[str, Any]) -> Origin:
    return Origin(member_of(Topic, fields["topic"]).value, fields["topic_id"], fields["partition"])

"""Stored values come back whole, and what cannot be read is never mistaken for a value."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict, replace

from stateflows_es.model.envelope import Arrival, Origin
from stateflows_es.model.outcome import HELD, Deferred, Instance, Pause, Receipt
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.wire import stored
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.incoming import decode_event
from tests.wire.support import NOW, arrival, blobs, header_lists, instances, ints, longs, write_avro

INSTANCE = Instance(7, Lifecycle.INITIALIZED, 1, ("Open", "Unpaid"), b'{"cents":0}', {"Open": b"{}"})
RECEIPT = Receipt(NOW, Status.CONSUMED, 7, b"true")
SCHEDULED = Scheduled("Pay", b"{}", {"source": "till"}, "first", NOW, 1000, "0 9 * * *", "Europe/Rome", 2)
PAUSE = Pause(3, HELD, NOW, 1, "payment-7", "Pay", Status.FAILED, "boom")
SAMPLES = {
    stored.decode_scheduled: stored.encode_scheduled(SCHEDULED),
    stored.decode_pause: stored.encode_pause(PAUSE),
    stored.decode_instance: stored.encode_instance(INSTANCE),
    stored.decode_receipt: stored.encode_receipt(RECEIPT),
    stored.decode_arrival: stored.encode_arrival(arrival(b"{}", {"ce_type": "Pay"})),
}
for_each_kind = pytest.mark.parametrize("decode", SAMPLES)
nullable = st.none() | blobs
origins = st.builds(Origin, st.sampled_from(["events", "internal"]), st.text(), ints)


@given(instances)
def test_an_instance_is_byte_for_byte_what_fastavro_writes_and_comes_back(instance):
    encoded = stored.encode_instance(instance)
    records = {"timers": [*map(asdict, instance.timers)], "entries": [*map(asdict, instance.entries)]}
    assert encoded == write_avro("Instance", asdict(instance) | records)
    assert stored.decode_instance(encoded) == instance


def test_a_deferred_event_comes_back_with_its_id_headers_and_position():
    record = arrival({"type": "Pay", "id": "1", "region": "eu", "data": {"cents": 1}}, {"other": None})
    instance = replace(INSTANCE, deferred=(Deferred(decode_event(record), NOW),))
    encoded = stored.encode_instance(instance)
    written = [{"arrival": stored.encode_arrival(record), "expires": NOW}]
    assert (
        encoded == stored.encode_instance(instance) == write_avro("Instance", asdict(instance) | {"deferred": written})
    )
    [deferred] = stored.decode_instance(encoded).deferred
    assert (deferred.envelope, deferred.expires) == (decode_event(record), NOW)


def test_a_schedule_and_a_pause_come_back():
    assert stored.decode_scheduled(SAMPLES[stored.decode_scheduled]) == SCHEDULED
    assert stored.decode_pause(SAMPLES[stored.decode_pause]) == PAUSE


@given(st.builds(Receipt, longs, st.sampled_from(Status), longs, nullable))
def test_a_receipt_comes_back(receipt):
    assert stored.decode_receipt(stored.encode_receipt(receipt)) == receipt


@given(st.builds(Arrival, origins, longs, longs, nullable, nullable, header_lists))
def test_a_forwarded_record_comes_back(record):
    assert stored.decode_arrival(stored.encode_arrival(record)) == record


@for_each_kind
@pytest.mark.parametrize("value", [None, b"", b'{"type": "Pay"}', b"\x00\x00\x00\x00\x01\x02", b"Obj\x01"])
def test_a_foreign_record_is_named_as_such(decode, value):
    with pytest.raises(UnknownFormat, match="not written by Stateflows ES"):
        decode(value)


@for_each_kind
def test_an_unknown_schema_is_named_by_its_fingerprint(decode):
    with pytest.raises(UnknownFormat, match=r"0123456789abcdef.*newer release"):
        decode(bytes.fromhex("c3010123456789abcdef") + SAMPLES[decode][10:])


@pytest.mark.parametrize(
    ("decode", "value"),
    [
        (stored.decode_instance, stored.encode_instance(replace(INSTANCE, lifecycle="Novel"))),
        (stored.decode_receipt, stored.encode_receipt(replace(RECEIPT, status="Novel"))),
        (stored.decode_arrival, stored.encode_arrival(replace(arrival(b""), origin=Origin("Novel", "", 0)))),
    ],
    ids=["lifecycle", "status", "topic"],
)
def test_an_unknown_name_points_to_a_newer_release(decode, value):
    with pytest.raises(UnknownFormat, match=r"'Novel'.*newer release"):
        decode(value)


@for_each_kind
def test_a_record_cut_short_or_run_on_is_damaged(decode):
    sound = SAMPLES[decode]
    for value in [*(sound[:end] for end in range(2, len(sound))), sound + b"\x00"]:
        with pytest.raises(UnknownFormat, match="damaged"):
            decode(value)


@for_each_kind
@pytest.mark.parametrize("damage", [b"\x00", b"\x01", b"\x7e", b"\xff", b"\xfe" + b"\xff" * 8 + b"\x01", b"\xff" * 20])
def test_damage_anywhere_gives_a_value_or_unknown_format(decode, damage):
    sound, refused = SAMPLES[decode], 0
    for at in range(10, len(sound)):
        try:
            assert type(decode(sound[:at] + damage + sound[at + 1 :])) is type(decode(sound))
        except UnknownFormat:
            refused += 1
    assert refused

"""Inputs that once crashed a parser, or were misread."""

import struct

import pytest

from fuzz.targets.fetches import batch
from fuzz.targets.stored import EVENT, INSTANCE
from stateflows_es.client.cursors import Cursor
from stateflows_es.kafka.reader import committed_batches
from stateflows_es.model.envelope import Origin
from stateflows_es.model.errors import UsageError
from stateflows_es.runtime.ports import LogError
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.incoming import Undecodable, decode_event, own_event
from stateflows_es.wire.stored import decode_instance, encode_instance


@pytest.mark.parametrize("length", [-(2**31), -12, 0, 8, 48])
def test_a_batch_that_is_shorter_than_its_header_is_reported(length):
    whole = batch(7, 0, [b"a", b"b"])
    with pytest.raises(LogError, match="the batch at offset 7 is damaged"):
        committed_batches(whole[:8] + struct.pack(">i", length) + whole[12:], [], 0)


def test_a_cursor_with_an_offset_beyond_64_bits_is_refused():
    assert Cursor.parse(f"id:0={2**63 - 1}").offsets == {0: 2**63 - 1}
    with pytest.raises(UsageError, match="Kafka has no such offset"):
        Cursor.parse(f"id:0=1,1={2**63}")


def test_a_workers_header_that_is_not_text_makes_its_event_undecodable():
    event = own_event(Origin("journal", "topic", 0), EVENT.key, "Pay", b"{}", {"id": "1"}, 5)
    event.headers.append(("sf_entry", b"\xff"))
    with pytest.raises(Undecodable, match="sf_ is not UTF-8"):
        decode_event(event)


def test_an_instance_with_a_damaged_deferred_event_is_named_as_damaged():
    with pytest.raises(UnknownFormat, match=r"damaged Instance record \(in a deferred event, the event has no type"):
        decode_instance(encode_instance(INSTANCE).replace(b'"type"', b'"typo"'))

"""Notifications, replies and dead letters, as a program in another language sees them."""

import json
from hashlib import sha256

import pytest

from stateflows_es.model.outcome import Outcome, Problem, Publication
from stateflows_es.model.statuses import Status
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.outgoing import dead_letter, decode_reply, notification, reply, retained_key
from tests.wire.support import KEY, NOW, ORIGIN, arrival, headers_of

POSITION = f"{ORIGIN.topic_id}:3:17"
PAID = Publication("Paid", b'{"cents":1200}')
FAILURE = Outcome(Status.INVALID, 4, version=2, errors=[Problem("Field required", ("cents",)), Problem("too late")])
CAUSE = {
    "dl_status": "Invalid",
    "dl_error": "cents: Field required; too late",
    "dl_topic": "shop.events",
    "dl_partition": "3",
    "dl_offset": "17",
    "dl_version": "2",
    "dl_time": "2030-01-31T12:00:00.000Z",
}


def pay(key=KEY, **attributes):
    return decode_event(arrival({"type": "Pay"} | attributes, key=key))


def test_a_notification_is_a_binary_mode_cloud_event():
    cause = pay(id="p-7", traceparent="00-a-b-01", tracestate="a=b", replyto="till-2", shop="north")
    record = notification(PAID, cause, 5, 0, NOW + 7)
    headers = headers_of(record)
    assert record[:2] == (KEY.encode(), PAID.data)
    assert headers.pop("ce_id")
    assert headers == {
        "content-type": "application/json",
        "ce_specversion": "1.0",
        "ce_type": "Paid",
        "ce_source": KEY,
        "ce_time": "2030-01-31T12:00:00.007Z",
        "ce_revision": "5",
        "ce_causationid": "p-7",
        "ce_traceparent": "00-a-b-01",
        "ce_tracestate": "a=b",
    }


def test_each_notification_has_an_id_of_its_own():
    places = [(KEY, 1, 11), (KEY, 11, 1), (KEY, 1, 1), (KEY + "1", 1, 1)]
    ids = {headers_of(notification(PAID, pay(key), revision, index, NOW))["ce_id"] for key, revision, index in places}
    assert len(ids) == len(places)


@pytest.mark.parametrize(("ttl_ms", "seconds"), [(1, "0.001"), (1500, "1.5"), (100_000, "100")])
def test_a_notification_with_a_ttl_can_be_sent_on_as_an_event(ttl_ms, seconds):
    record = notification(Publication("Paid", PAID.data, ttl_ms=ttl_ms), pay(), 1, 0, NOW)
    event = decode_event(arrival(record[1], record[2], timestamp=0))
    assert headers_of(record)["ce_ttl"] == seconds
    assert (event.type, event.data, event.source, event.time, event.ttl_ms) == ("Paid", PAID.data, KEY, NOW, ttl_ms)


def test_a_retained_key_is_the_publisher_and_the_name():
    assert retained_key(KEY, PAID.type) == b"host/StateMachine/Order/42|Paid"


@pytest.mark.parametrize(("attributes", "cause"), [({"id": "p-7"}, "p-7"), ({}, POSITION)])
def test_a_reply_is_keyed_by_replyto_and_names_its_event(attributes, cause):
    event = pay(replyto="till-2", **attributes)
    record = reply(event.arrival, KEY, event.attributes, Outcome(Status.CONSUMED, 3))
    assert record[0] == b"till-2"
    assert json.loads(record[1]) == {
        "status": "Consumed",
        "revision": 3,
        "response": None,
        "errors": [],
        "original_status": None,
    }
    assert headers_of(record) == {
        "content-type": "application/json",
        "ce_specversion": "1.0",
        "ce_type": "Result",
        "ce_id": POSITION,
        "ce_source": KEY,
        "ce_subject": KEY,
        "ce_causationid": cause,
    }
    assert headers_of(notification(PAID, event, 3, 0, NOW))["ce_causationid"] == cause


def test_a_reply_to_a_duplicate_carries_the_first_result_with_all_its_digits():
    outcome = Outcome(Status.DUPLICATED, 3, response=b"0.10000000000000000001", original_status=Status.CONSUMED)
    found = decode_reply(reply(arrival(b""), KEY, {"replyto": "r"}, outcome)[1])
    assert (found.status, found.original_status, bytes(found.response)) == ("Duplicated", "Consumed", outcome.response)


def test_a_reply_to_a_record_without_an_instance_has_a_source_and_the_errors():
    record = reply(arrival(b""), None, {"replyto": "r"}, FAILURE)
    assert headers_of(record)["ce_source"]
    assert "ce_subject" not in headers_of(record)
    assert json.loads(record[1])["errors"] == [
        {"message": "Field required", "members": ["cents"]},
        {"message": "too late", "members": []},
    ]


@pytest.mark.parametrize(("key", "value"), [(b"\xff", b"\x00\xfe"), (None, None), (b"", b"")])
def test_a_dead_letter_keeps_the_original_and_adds_the_cause(key, value):
    original = [("a", b"\xff"), ("a", None), ("ce_type", b"Pay")]
    record = dead_letter(arrival(value, original, key), "shop", FAILURE, NOW)
    assert (*record[:2], record[2][:3]) == (key, value, original)
    assert headers_of((key, value, record[2][3:])) == CAUSE


def test_a_dead_letter_that_is_sent_again_has_only_its_latest_cause():
    earlier = dict.fromkeys([*CAUSE, "dl_size", "dl_sha256"], "earlier")
    assert headers_of(dead_letter(arrival(b"{", earlier), "shop", FAILURE, NOW)) == CAUSE


def test_an_oversized_original_leaves_its_size_hash_and_start():
    key, value = b"k" * 10_000, bytes(range(256)) * 8000
    record = dead_letter(arrival(value, {"ce_type": "Pay"}, key), "shop", FAILURE, NOW, whole=False)
    headers = headers_of(record)
    assert record[:2] == (key[:4096], value[:1024])
    assert 0 < int(headers.pop("dl_size")) - len(key + value) < 200
    assert headers == CAUSE | {"dl_sha256": sha256(value).hexdigest()}

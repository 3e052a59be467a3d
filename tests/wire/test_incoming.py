"""CloudEvents in structured and binary mode, and the cause given for each kind of bad record."""

import json
from base64 import b64encode

import pytest

from stateflows_es.model.errors import UsageError
from stateflows_es.model.outcome import problem
from stateflows_es.model.times import LATEST
from stateflows_es.wire.incoming import Undecodable, decode_event, encode_event
from tests.wire.support import KEY, NOW, ORIGIN, arrival

PAY = {"type": "Pay"}
DATA = {"cents": 1200}
ATTRIBUTES = {
    "specversion": "1.0",
    "id": "payment-7",
    "source": "/tills/Zoë",
    "time": "2030-01-31T13:00:01.5+01:00",
    "ttl": "90",
    "replyto": "till-2",
    "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
    "flags": "NoDeduplication, ForcedReset,",
    "shop": "north",
}


def structured(attributes, **record):
    return arrival(PAY | attributes | {"data": DATA}, **record)


def binary(attributes, **record):
    return arrival(DATA, {f"ce_{name}": text for name, text in (PAY | attributes).items()}, **record)


in_both_modes = pytest.mark.parametrize("mode", [structured, binary])


@in_both_modes
def test_a_key_and_a_type_are_enough(mode):
    event = decode_event(mode({}))
    assert (event.key, event.type, json.loads(event.data)) == (KEY, "Pay", DATA)
    assert (event.id, event.source, event.time, event.ttl_ms, event.flags) == (None, "", NOW, 0, set())


@in_both_modes
def test_every_attribute_is_read(mode):
    event = decode_event(mode(ATTRIBUTES))
    assert (event.type, json.loads(event.data), event.attributes) == ("Pay", DATA, ATTRIBUTES)
    assert (event.id, event.source, event.time, event.ttl_ms) == ("payment-7", "/tills/Zoë", NOW + 1500, 90_000)
    assert event.flags == {"NoDeduplication", "ForcedReset"}


@in_both_modes
@pytest.mark.parametrize(("key", "instance"), [(None, "Zo%C3%AB"), (b"", "Zo%C3%AB"), (KEY[:-2] + "%342", "42")])
def test_the_subject_stands_in_only_for_a_missing_key(mode, key, instance):
    assert decode_event(mode({"subject": KEY[:-2] + "Zoë"}, key=key)).key == KEY[:-2] + instance


@pytest.mark.parametrize(
    "record",
    [
        arrival(PAY),
        arrival(PAY | {"data": None}),
        arrival(None, {"ce_type": "Pay"}),
        arrival(b"", {"ce_type": "Pay"}),
        arrival(b"null", {"ce_type": "Pay"}),
    ],
)
def test_absent_data_is_an_event_without_fields(record):
    assert decode_event(record).data == b"{}"


def test_data_is_passed_on_as_written():
    data = b'{ "price": 0.1000000000000000000001, "price": 1e999 }'
    assert decode_event(arrival(b'{"data": %b, "type": "Pay"}\n' % data)).data == data


@pytest.mark.parametrize("beside", [{}, {"data": None}])
def test_data_may_come_as_base64(beside):
    event = decode_event(arrival(PAY | beside | {"data_base64": b64encode(b'{"cents":1}').decode()}))
    assert (event.data, event.attributes) == (b'{"cents":1}', {})


@pytest.mark.parametrize("content_type", ["application/cloudevents+json; charset=UTF-8", "Application/CloudEvents"])
def test_the_content_type_selects_structured_mode_despite_attribute_headers(content_type):
    event = decode_event(structured({}, headers={"content-type": content_type, "ce_type": "Other"}))
    assert (event.type, json.loads(event.data)) == ("Pay", DATA)


def test_binary_mode_does_not_look_inside_the_value():
    event = decode_event(arrival({"type": "card"}, {"ce_type": "Pay", "content-type": "application/json"}))
    assert (event.type, json.loads(event.data)) == ("Pay", {"type": "card"})
    assert event.attributes == {"datacontenttype": "application/json"}


def test_foreign_and_null_headers_are_ignored():
    event = decode_event(structured({}, headers={"x-trace": b"\xff", "": b"", "ce_id": None, "ce_type": None}))
    assert (event.type, event.attributes) == ("Pay", {})


def test_json_attributes_become_text_and_null_is_absence():
    event = decode_event(structured({"id": 7, "ttl": 1.5, "urgent": True, "time": None}))
    assert event.attributes == {"id": "7", "ttl": "1.5", "urgent": "true"}


@pytest.mark.parametrize(
    ("ttl", "milliseconds"), [("0", 0), ("1e-9", 1), ("2.007", 2007), ("4.03", 4030), ("1e300", LATEST)]
)
def test_a_ttl_is_kept_to_the_millisecond(ttl, milliseconds):
    assert decode_event(binary({"ttl": ttl})).ttl_ms == milliseconds


@pytest.mark.parametrize("attributes", [{}, {"ttl": "1"}])
@pytest.mark.parametrize(("timestamp", "time"), [(-(2**63), 0), (-1, 0), (NOW * 10**6, LATEST)])
def test_an_absurd_timestamp_becomes_the_nearest_time(attributes, timestamp, time):
    assert decode_event(structured(attributes, timestamp=timestamp)).time == time


def test_an_event_without_an_id_is_named_after_its_position():
    for attributes in {}, {"id": ""}:
        assert decode_event(structured(attributes)).event_id == f"{ORIGIN.topic_id}:3:17"


def test_identity_is_the_instance_the_source_and_the_id():
    events = [
        structured({}),
        structured({"id": f"{ORIGIN.topic_id}:3:17"}),
        structured({"id": "c"}),
        structured({"id": "c"}, key=KEY + "0"),
        structured({"id": "c", "source": "a|b"}),
        structured({"id": "b|c", "source": "a"}),
    ]
    identities = [decode_event(event).identity for event in events]
    assert len(set(identities)) == len(events)
    assert decode_event(binary({"id": "c", "source": "", "ttl": "5"})).identity == identities[2]


BAD = {
    "null value": (arrival(None), "no value"),
    "empty value": (arrival(b""), "not a JSON object"),
    "text": (arrival("Pay 1200"), "not a JSON object"),
    "cut short": (arrival('{"type": "Pay", "data": {'), "not a JSON object"),
    "two events": (arrival('{"type": "Pay"}{"type": "Pay"}'), "not a JSON object"),
    "batch": (arrival('[{"type": "Pay"}]', {"content-type": "application/cloudevents-batch+json"}), "got `array`"),
    "latin-1 value": (arrival(b'{"type": "Zo\xeb"}'), "not a JSON object"),
    "latin-1 name": (arrival(b'{"type": "Pay", "\xeb": 1}'), "not a JSON object"),
    "lone surrogate": (structured({"id": "\udc00"}), "not a JSON object"),
    "deep data": (arrival('{"type": "Pay", "data": ' + "[" * 200_000), "nested too deeply"),
    "no type": (arrival({"data": DATA}), "no type"),
    "null type": (arrival({"type": None}), "no type"),
    "empty type": (binary({"type": ""}), "no type"),
    "no key": (structured({}, key=None), "no key and no subject"),
    "latin-1 key": (structured({}, key=b"host/StateMachine/Order/\xeb"), "key is not UTF-8"),
    "bare instance": (structured({}, key="42"), "'42' is not a behavior key"),
    "long non-key": (structured({}, key="x" * 4000), "is not a behavior key"),
    "long key": (structured({}, key=KEY + "x" * 4096), "limit of 4096 bytes"),
    "bad subject": (structured({"subject": KEY + "%"}, key=None), "starts no escape"),
    "latin-1 header": (binary({"id": b"\xeb"}), "'ce_id' is not UTF-8"),
    "long latin-1 header": (binary({"x" * 4000: b"\xeb"}), "is not UTF-8"),
    "bad time": (structured({"time": "yesterday"}), "RFC 3339"),
    "unix time": (structured({"time": 1700010112000}), "RFC 3339"),
    "time before year 1": (structured({"time": "0001-01-01T00:00:00+01:00"}), "RFC 3339"),
    "time after year 9999": (structured({"time": "9999-12-31T23:59:59-01:00"}), "RFC 3339"),
    "bad base64": (arrival(PAY | {"data_base64": "ë!"}), "not base64"),
    "data twice": (structured({"data_base64": "e30="}), "both data and data_base64"),
    "avro as json": (arrival(b"{ }", {"ce_type": "Pay", "content-type": "application/avro+json"}), "JSON encoding"),
    "built-in avro": (arrival(b"\xc3\x01", {"ce_type": "Reset", "content-type": "application/avro"}), "built-in"),
    **{f"ttl {ttl}": (binary({"ttl": ttl}), "number of seconds") for ttl in ("", "-1", "soon", "nan", "inf")},
    **{
        f"long {name}": (structured({name: "x" * 4097}), f"{name} is longer than the limit of 4096")
        for name in ("type", "id", "source", "replyto", "traceparent", "tracestate")
    },
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_record_has_its_cause_in_the_dead_letter(kind):
    record, cause = BAD[kind]
    with pytest.raises(Undecodable) as refusal:
        decode_event(record)
    assert cause in problem(str(refusal.value)).message


@pytest.mark.parametrize(
    "record",
    [
        structured({"time": "noon", "replyto": "till-2"}),
        structured({"replyto": "till-2"}, key=None),
        binary({"id": b"\xff", "replyto": "till-2"}),
        arrival(b"{", {"ce_replyto": "till-2"}),
    ],
)
def test_the_sender_of_a_bad_record_can_still_be_told(record):
    with pytest.raises(Undecodable) as refusal:
        decode_event(record)
    assert refusal.value.attributes["replyto"] == "till-2"


def test_the_client_writes_structured_mode():
    assert json.loads(encode_event("Pay", b'{"cents":1200}', ATTRIBUTES)) == PAY | ATTRIBUTES | {"data": DATA}


def test_the_client_refuses_an_attribute_that_is_not_unicode():
    with pytest.raises(UsageError, match="not UTF-8"):
        encode_event("Pay", b"{}", {"id": "\ud800"})

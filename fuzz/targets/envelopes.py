"""Records of the events topic, which anyone may write."""

import json
from contextlib import suppress

import msgspec

from fuzz.target import target
from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.keys import canonical
from stateflows_es.model.outcome import Instance, Outcome, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import to_datetime
from stateflows_es.model.tokens import TokensInput, tokens_in, write_batch
from stateflows_es.model.values import codec_of
from stateflows_es.wire.incoming import Undecodable, decode_event
from stateflows_es.wire.journal import TURN, encode_turn
from stateflows_es.wire.outgoing import dead_letter, decode_reply, reply
from stateflows_es.wire.stored import decode_arrival, encode_arrival

KEY = b"host/StateMachine/Order/42"


def arrival_of(data: bytes) -> Arrival:
    """A line for the key and one for each header, an empty line, and the value."""
    head, _, value = data.partition(b"\n\n")
    key, *lines = head.split(b"\n")
    pairs = (line.partition(b"=") for line in lines)
    headers = [(name.decode(errors="replace"), text if sign else None) for name, sign, text in pairs]
    return Arrival(Origin("events", "topic", 3), 17, 1_896_091_200_000, key or None, value or None, headers)


@target(
    [
        KEY + b'\n\n{"type":"Pay","data":{"cents":1.50}}',
        KEY + b'\n\n{"type":"Pay","id":"\\u00eb","source":"s","replyto":"r","replytimeout":30,"ttl":1.5,"data":null}',
        b'\n\n{"type":"Pay","subject":"a/b/c/%41","time":"2030-01-31T12:00:00Z","data_base64":"e30="}',
        KEY + b"\nce_type=Pay\nce_id=7\nce_flags=Stream, NoTracing\ntraceparent=00-1\ntracestate=a=b\nempty\n\n{}",
        KEY + b"\nce_type=Pay\nce_replyto=r\nContent-Type=application/avro\nsf_json={}\n\n\xc3\x01abcdefgh\x02",
        KEY + b'\nce_type=Other\ncontent-type=application/cloudevents+json\n\n{"type":"Pay"}',
    ]
)
def envelopes(data: bytes) -> bool:
    arrival = arrival_of(data)
    assert decode_arrival(encode_arrival(arrival)) == arrival
    try:
        event = decode_event(arrival)
    except Undecodable as error:
        outcome = Outcome(Status.INVALID, 1, errors=[problem(str(error))])
        assert dead_letter(arrival, "shop", outcome, 0)[:2] == (arrival.key, arrival.value)
        if "replyto" in error.attributes:
            assert decode_reply(reply(arrival, None, error.attributes, outcome)[1]).errors == tuple(outcome.errors)
        return False
    assert event.key == canonical(event.key) and event.identity and to_datetime(event.time)
    assert not event.marks, "an outside record has gained the powers of a worker's"
    turn = TURN.decode(encode_turn(event, Outcome(Status.CONSUMED, 1), Instance(1), 0, []))
    assert (turn["type"], turn["data"], turn["attributes"]) == (event.type, event.data, event.attributes)
    if not arrival.headers:
        _compare_with_json(event, arrival.value or b"")
    return True


def _read_json(data: bytes) -> object:
    return json.loads(data.decode(errors="surrogateescape"), parse_int=str, parse_float=str)


def _compare_with_json(event: Envelope, value: bytes) -> None:
    with suppress(RecursionError):
        members = _read_json(value)
        assert isinstance(members, dict)
        for name, text in {**event.attributes, "type": event.type}.items():
            assert members[name] == (text if isinstance(members[name], str) else _read_json(text.encode()))
        if members.get("data_base64") is None:
            assert _read_json(event.data) == ({} if members.get("data") is None else members["data"])


@target([write_batch([("int", b"7"), ("Reading", b'{"value":1.50,"tags":["a",null]}')]), b"{}"])
def tokens(data: bytes) -> bool:
    """A worker checks a batch against its model first, and then takes the tokens out as they were written."""
    try:
        batch = codec_of(TokensInput).from_wire(data)
    except ValueError:
        return False
    try:
        written = [(token.type, bytes(token.data)) for token in tokens_in(data)]
    except msgspec.DecodeError:
        return False
    assert [(name, json.loads(text)) for name, text in written] == [(each.type, each.data) for each in batch.tokens]
    assert [(token.type, bytes(token.data)) for token in tokens_in(write_batch(written))] == written
    return True

"""The records of `control`, and those that calls and joined transactions store."""

from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stateflows_es.model.calls import Call, CallAnswer, Decision, Inquiry, Message, Party, Probe
from stateflows_es.model.envelope import CALL, Arrival, Envelope
from stateflows_es.model.outcome import Outcome
from stateflows_es.wire.avro import Schema, UnknownFormat
from stateflows_es.wire.stored import decode_arrival

S = TypeVar("S", bound=Struct)


class CallReceipt(Struct, frozen=True):
    answer: CallAnswer
    is_final: bool
    """If not, a caller that is retried has the call run again."""


class OpenCall(Struct, frozen=True):
    target: Party
    is_ordered: bool
    round: int


class Recipients(Struct, frozen=True):
    classes: frozenset[str]


class Prepared(Struct, frozen=True):
    arrival: bytes
    began: int
    instance: bytes | None
    is_patch: bool
    outcome: str


_MESSAGES: tuple[type[Message], ...] = (CallAnswer, Decision, Inquiry, Probe)
_SCHEMAS: dict[type[Struct], Schema] = {
    kind: Schema(kind.__name__) for kind in (*_MESSAGES, CallReceipt, OpenCall, Recipients, Prepared)
}
_read_call = msgspec.json.Decoder(Call).decode


def encode(record: Message | CallReceipt | OpenCall | Recipients | Prepared) -> bytes:
    fields = msgspec.to_builtins(record, builtin_types=(bytes,), order="deterministic")
    return _SCHEMAS[type(record)].encode(fields)


def decode(kind: type[S], value: bytes | None) -> S:
    return msgspec.convert(_SCHEMAS[kind].decode(value), kind, builtin_types=(bytes,))


def decode_message(value: bytes | None) -> Message | Arrival:
    """A call is an event like any other, but for its mark."""
    for kind in _MESSAGES:
        if _SCHEMAS[kind].wrote(value):
            return decode(kind, value)
    return decode_arrival(value)


@lru_cache(maxsize=256)
def decode_recipients(value: bytes | None) -> frozenset[str]:
    return frozenset() if value is None else decode(Recipients, value).classes


def marks_for(call: Call) -> dict[str, str]:
    return {CALL: msgspec.json.encode(call).decode()}


def call_of(envelope: Envelope) -> Call | None:
    return _read_call(envelope.marks[CALL]) if CALL in envelope.marks else None


def encode_outcome(outcome: Outcome) -> str:
    """All but the instance, which is stored as a change, and what metrics and tracing have noted."""
    bare = replace(outcome, instance=None, error=None, seconds=msgspec.UNSET, trace=msgspec.UNSET)
    return msgspec.json.encode(bare).decode()


def decode_outcome(text: str) -> Outcome:
    try:
        return msgspec.json.decode(text, type=Outcome)
    except msgspec.DecodeError as error:
        raise UnknownFormat(f"it is a damaged prepared outcome ({error})") from None

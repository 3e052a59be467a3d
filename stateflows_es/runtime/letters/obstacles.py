"""Why a dead letter cannot run again, and the form in which any other does."""

from msgspec.structs import replace

from stateflows_es.model import entries, scheduling
from stateflows_es.model.envelope import CALL, Arrival, Envelope
from stateflows_es.model.events import ExceptionEvent, TimeEvent, wire_name
from stateflows_es.model.outcome import Outcome
from stateflows_es.model.statuses import Status
from stateflows_es.wire.incoming import decode_event

OVERSIZED = "it is too large, and only its size, hash and first bytes were kept"
UNDECODABLE = "it cannot be read as an event; send a corrected one"
RAW_RECORD = "it is a source's record, of which no event was made; write it to the source's topic again"
ABROAD = "it was for another app; send it there"
EXPIRED = "it has expired; send a new one"

_OF_OWN_TYPES = {
    wire_name(TimeEvent): "it is a timer, which was spent when it was given up",
    wire_name(ExceptionEvent): "it stands for an exception, which is not stored; redrive the event that failed",
    "stateflows.DroppedTokens": "it lists tokens that were dropped inside an activity; give them as new input",
}
_CALL = "it is a call, whose caller has had its answer; redrive the caller's event"
_STOP = "it ends an embedded behavior, which has been reset instead"


def obstacle_to(envelope: Envelope, outcome: Outcome) -> str:
    if outcome.status is Status.INVALID and any(e.message.startswith("the event expired") for e in outcome.errors):
        return EXPIRED
    if not envelope.is_own:
        return ""
    return (
        _CALL
        if CALL in envelope.marks
        else _STOP
        if entries.is_stop(envelope)
        else _OF_OWN_TYPES.get(envelope.type, "")
    )


def to_run_again(arrival: Arrival) -> Envelope:
    """It has the same identity. A delivery or a scheduled event is no longer pending, so it runs as a plain send."""
    envelope = decode_event(arrival)
    if envelope.is_own:
        spent = {f"sf_{mark}" for mark in envelope.marks if mark != entries.MARK}
        spent |= set() if scheduling.is_asked_for(envelope) else {f"ce_{scheduling.ID}"}
        envelope = decode_event(replace(arrival, headers=[each for each in arrival.headers if each[0] not in spent]))
    # Its sender has had its answer.
    return replace(envelope, attributes={name: text for name, text in envelope.attributes.items() if name != "replyto"})

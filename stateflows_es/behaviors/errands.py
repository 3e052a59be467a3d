"""Stages the messages between a host and its children."""

from collections.abc import Mapping

from msgspec.structs import replace

from stateflows_es.behaviors.sending import passed_on, sender_of
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.entries import NO_BUBBLING, Entry, Errand
from stateflows_es.model.envelope import NO_TRACING, SCHEDULE_ATTRIBUTES
from stateflows_es.model.events import ChildFinalized, Event, Finalize, wire_name
from stateflows_es.model.keys import class_of, relative_of
from stateflows_es.model.outcome import Send
from stateflows_es.model.times import to_text
from stateflows_es.model.values import event_to_wire


def tell(turn: Turn, class_key: str, errand: Errand, event: Event, attributes: Mapping[str, str]) -> None:
    """A new event, for the relative of that class."""
    _stage(turn, class_key, errand, *event_to_wire(event, "embed()"), attributes)


def hand_over(turn: Turn, class_key: str, errand: Errand, *flags: str) -> None:
    """The event in hand, as it came: with its id, sender, time and headers."""
    envelope = turn.envelope
    attributes = origin_of(turn, "ttl") | {"id": envelope.event_id, "time": to_text(envelope.time)}
    if flags := (*flags, *sorted(envelope.flags & {NO_BUBBLING, NO_TRACING})):
        attributes["flags"] = ",".join(flags)
    _stage(turn, class_key, errand, envelope.type, envelope.data, attributes)


def report_end(turn: Turn, entry: Entry) -> None:
    data = ChildFinalized(state=entry.state).model_dump_json().encode()
    _stage(turn, turn.lineage[0], Errand("ended", entry), wire_name(ChildFinalized), data, sender_of(turn))


def stop(turn: Turn, entry: Entry) -> None:
    tell(turn, entry.child, Errand("stop", entry), Finalize(), sender_of(turn))


def origin_of(turn: Turn, *also: str) -> dict[str, str]:
    """An occurrence of a schedule goes on as a plain event, or its next recipient would look for the schedule."""
    attributes = turn.envelope.attributes_to_pass_on(*also)
    return {name: text for name, text in attributes.items() if name not in SCHEDULE_ATTRIBUTES}


def own_entry(turn: Turn) -> Entry | None:
    """For a child that is running, the entry of its host that started it."""
    own_class = class_of(turn.envelope.key)
    return next((entry for entry in turn.entries if entry.child == own_class), None)


def _stage(turn: Turn, class_key: str, errand: Errand, name: str, data: bytes, given: Mapping[str, str]) -> None:
    key, errand = relative_of(turn.envelope.key, class_key), replace(errand, id=turn.next_id())
    turn.sends.append(Send(key, name, data, passed_on(turn, {"id": errand.id, **given}, data), errand.marks))

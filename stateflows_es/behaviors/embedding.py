"""What surrounds a turn of a host or of an embedded behavior, whatever its kind (SM-30 to SM-33).

A host's messages reach its child in order, so the child always knows which entry it serves. What comes back names
that entry, and has its power only while the host still keeps the same one.
"""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from msgspec.structs import replace

from stateflows_es.behaviors import errands
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.hooks import Step, observe
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.entries import MARK, NO_BUBBLING, NO_FORWARDING, Entry, Errand, errand_of, is_stop, was_taken
from stateflows_es.model.envelope import FORCED_RESET, Envelope
from stateflows_es.model.events import BUILT_INS, Finalize, Initialize, Reset, wire_name
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance, Outcome, Send
from stateflows_es.model.statuses import FINALIZED, INITIALIZED, NOT_INITIALIZED, Status

_HOSTS_COMMANDS = (Initialize, Finalize, Reset)


def is_embedded(key: str, lineage: tuple[str, ...]) -> bool:
    """A related entity has a lineage too."""
    return bool(lineage) and not class_of(key).startswith("Entity/")


def version_to_start(envelope: Envelope) -> int:
    """A child starts afresh on its host's version, which need not be the newest. 0 for any other event."""
    errand = errand_of(envelope)
    return errand.version if errand else 0


async def mediate(stored: Instance, turn: Turn, proceed: Callable[[], Awaitable[Status]]) -> Status:
    errand, is_child = errand_of(turn.envelope), is_embedded(turn.envelope.key, turn.lineage)
    if errand is not None and errand.is_from_child and errand.entry not in turn.entries:
        return _too_late(turn, errand)
    if is_child and (status := _admit(turn, errand)) is not None:
        return status
    if stored.entries and not turn.entries:  # a forced reset
        await _stop_children(turn, stored.entries)
    cause = errand_of(turn.failed.envelope) if turn.failed else errand
    if cause is not None and cause.kind == "start" and cause.entry is not None:
        turn.entries = (cause.entry,)
    entry = errands.own_entry(turn) if is_child else None
    status = await proceed()
    if is_child:
        _answer_host(turn, errand, entry, status)
    if turn.lifecycle is not INITIALIZED:
        await _stop_children(turn, turn.entries)
        turn.entries = ()
    return status


def is_accounted_for(envelope: Envelope, outcome: Outcome) -> bool:
    """For an event that was not consumed: whether it has bubbled, or was consumed in an earlier turn."""
    event_id = envelope.event_id
    return was_taken(envelope) or any(MARK in s.marks and s.attributes["id"] == event_id for s in outcome.sends)


def may_be_held(envelope: Envelope, status: Status) -> bool:
    """A child's end must not wait for an operator, and what came too late can never run."""
    errand = errand_of(envelope)
    return errand is None or not (errand.kind == "stop" or (errand.is_from_child and status is Status.REJECTED))


def after_last_failure(envelope: Envelope) -> list[Send]:
    """A child that cannot be finalized is reset, which runs none of its handlers."""
    errand = errand_of(envelope)
    if errand is None or not is_stop(envelope):
        return []
    attributes = envelope.attributes_to_pass_on() | {"id": envelope.derive("reset")}
    return [Send(envelope.key, wire_name(Reset), b"{}", attributes, errand.marks)]


def _too_late(turn: Turn, errand: Errand) -> Status:
    if errand.kind in ("ended", "declined") or was_taken(turn.envelope):
        return Status.NOT_CONSUMED
    assert errand.entry is not None
    what = "its child did not take the event" if errand.kind == "bubble" else "a guard approved the event"
    turn.refusal = f"{what}, but the instance had left {errand.entry.state} by then"
    return Status.REJECTED


def _admit(turn: Turn, errand: Errand | None) -> Status | None:
    """The status of an event that the child must not run."""
    entry = errands.own_entry(turn)
    if errand is None:
        if type(turn.trigger) in _HOSTS_COMMANDS or FORCED_RESET in turn.envelope.flags:
            turn.refusal = f"only its host, {turn.lineage[0]}, starts and ends an embedded behavior"
            return Status.REJECTED
        if turn.lifecycle is NOT_INITIALIZED and turn.envelope.type not in BUILT_INS:
            turn.refusal = f"the embedded behavior is not running; its host, {turn.lineage[0]}, starts it"
            return Status.REJECTED
    elif errand.kind in ("forward", "stop", "own") and errand.entry != entry:
        if errand.kind == "forward":
            _bubble(turn, errand.entry)
        return Status.NOT_CONSUMED
    return None


def _answer_host(turn: Turn, errand: Errand | None, entry: Entry | None, status: Status) -> None:
    kind, key = errand and errand.kind, turn.envelope.key
    if errand is not None and kind == "ask":
        passed = next((token for token in turn.output if isinstance(token, bool)), False)
        verdict = Errand("approved" if passed else "declined", errand.entry, question=errand.question)
        errands.hand_over(turn, turn.lineage[0], verdict, NO_FORWARDING)
    if entry is None or kind == "stop":
        return
    for index, send in enumerate(turn.sends):
        if send.key == key and send.app is None and not send.marks and send.type not in BUILT_INS:
            turn.sends[index] = replace(send, marks=Errand("own", entry).marks)
    if status is Status.NOT_CONSUMED and not was_taken(turn.envelope):
        _bubble(turn, entry)
    has_ended = kind == "start" if entry.child.startswith("Action/") else turn.lifecycle is FINALIZED
    if has_ended and entry.reports:
        errands.report_end(turn, entry)


def _bubble(turn: Turn, entry: Entry | None) -> None:
    envelope = turn.envelope
    if turn.trigger.__markers__.bubbling and NO_BUBBLING not in envelope.flags and envelope.type not in BUILT_INS:
        errands.hand_over(turn, turn.lineage[0], Errand("bubble", entry), NO_FORWARDING)


async def _stop_children(turn: Turn, entries: Iterable[Entry]) -> None:
    async def stop(entry: Entry) -> None:
        errands.stop(turn, entry)

    for entry in reversed(list(entries)):
        if entry.child not in ("", class_of(turn.envelope.key)):
            await observe(turn, Context(turn), Step("child", f"stop {entry.state}"), partial(stop, entry))

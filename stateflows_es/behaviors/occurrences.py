"""An occurrence is a timer or a scheduled event coming due. It runs only while it is pending, so at most once."""

from msgspec.structs import replace

from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.port import Port
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model import scheduling
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import MAILBOX_COMMANDS, READS, Settle, TimeEvent, wire_name
from stateflows_es.model.outcome import Instance, Outcome, Timer
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import INITIALIZED, Status
from stateflows_es.model.times import LATEST

_TIMER, _SETTLE = wire_name(TimeEvent), wire_name(Settle)
_NEVER_SCHEDULED = (*READS, *MAILBOX_COMMANDS)


async def store_schedule(engine: Engine, stored: Instance, turn: Turn) -> Status:
    """Takes the place of `lifecycle.handle` for an event that asks to be scheduled."""
    envelope = turn.envelope
    schedule_id = envelope.attributes.get(scheduling.ID) or envelope.event_id
    attributes = envelope.attributes_to_pass_on("flags", "ttl") | {scheduling.ID: schedule_id}
    try:
        if isinstance(turn.trigger, _NEVER_SCHEDULED):
            raise UsageError(f"{envelope.type} cannot be scheduled")
        scheduled = scheduling.plan(envelope.type, envelope.data, attributes, envelope.derive("next"), envelope.time)
    except UsageError as error:
        turn.refusal = str(error)
        return Status.INVALID
    turn.schedules[schedule_id] = scheduled
    return Status.DEFERRED


def is_occurrence(envelope: Envelope) -> bool:
    """For one of our own events."""
    return envelope.type == _TIMER or _is_scheduled(envelope)


def is_stale(instance: Instance, envelope: Envelope, port: Port) -> bool:
    """For one of our own events: whether it is an occurrence that has been cancelled or has run."""
    if envelope.type == _TIMER:
        return _pending_timer(instance, envelope) is None
    if envelope.type == _SETTLE:
        return instance.lifecycle is not INITIALIZED
    return _is_scheduled(envelope) and _pending_schedule(envelope, port) is None


def spend(envelope: Envelope, outcome: Outcome, engine: Engine | None, now: int, port: Port) -> None:
    """For one of our own events that will not run again: ends its occurrence, and arms the next if it recurs."""
    after = outcome.instance
    if envelope.type == _TIMER:
        if after is not None and (timer := _pending_timer(after, envelope)):
            timers = [other for other in after.timers if other is not timer]
            if engine is not None and (due := engine.next_occurrence(timer.name, now)) is not None:
                timers.append(replace(timer, due=min(due, LATEST), id=envelope.derive("next")))
            outcome.instance = replace(after, timers=tuple(timers))
    elif _is_scheduled(envelope) and (scheduled := _pending_schedule(envelope, port)):
        due = scheduled.next_after(now)
        following = None if due is None else replace(scheduled, due=due, occurrence=envelope.derive("next"))
        outcome.schedules = {envelope.attributes[scheduling.ID]: following, **(outcome.schedules or {})}


def _is_scheduled(envelope: Envelope) -> bool:
    return scheduling.ID in envelope.attributes and not scheduling.is_asked_for(envelope)


def _pending_timer(instance: Instance, envelope: Envelope) -> Timer | None:
    return next((timer for timer in instance.timers if (timer.id, timer.due) == (envelope.id, envelope.time)), None)


def _pending_schedule(envelope: Envelope, port: Port) -> Scheduled | None:
    found = port.scheduled(envelope.key, envelope.attributes[scheduling.ID])
    return found if found and (found.occurrence, found.due) == (envelope.id, envelope.time) else None

"""Awaited calls, as the calling turn sees them."""

from datetime import timedelta

import msgspec

from stateflows_es.behaviors.asking import Asking
from stateflows_es.behaviors.related import is_related
from stateflows_es.behaviors.sending import passed_on, resolve, sender_of
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event
from stateflows_es.model.keys import Target
from stateflows_es.model.outcome import Answer, Send, problem
from stateflows_es.model.results import Refused, Result, Unanswerable, result_of
from stateflows_es.model.shapes import digest_of
from stateflows_es.model.statuses import FAULTS, REFUSALS, Status
from stateflows_es.model.values import event_to_wire

_PUT_OFF = frozenset({Status.DEFERRED, Status.FORWARDED})
_NOT_TAKEN = FAULTS | REFUSALS | _PUT_OFF | {Status.NOT_CONSUMED}
_LONGEST_KEPT = 1024
_LONGEST_WAIT = 10 * 365 * 86400


async def call(turn: Turn, target: Target, event: Event, join: bool, timeout: float | timedelta | None) -> Result:
    target = resolve(turn, target)
    name, data = event_to_wire(event, "call()")
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds <= _LONGEST_WAIT):
        raise UsageError(f"timeout= takes a positive number of seconds or a timedelta, not {timeout!r}")
    what = f"{'joined call' if join else 'call'} of {name} to {target.key}{f' in {target.app}' if target.app else ''}"
    # The same whenever this event runs, however calls to other targets or of other types are interleaved.
    purpose = f"{turn.port.app} {what}"
    # A deferred event counts its own, since it may be released again in the turn of another.
    counter = turn.derive(purpose) if turn.is_releasing else purpose
    turn.calls_made[counter] = ordinal = turn.calls_made.get(counter, 0) + 1
    attributes = passed_on(turn, {"id": turn.derive(f"{purpose} {ordinal}"), **sender_of(turn)}, data)
    asked = data if len(data) <= _LONGEST_KEPT else digest_of((event,))
    answer, request = (
        Answer(what, asked=asked, id=attributes["id"]),
        Send(target.key, name, data, attributes, {}, target.app),
    )
    try:
        with Asking(turn, answer):
            reply = await (turn.port.recall(turn, answer) or turn.port.call(turn, request, join, seconds))
            answer.value = msgspec.json.encode(reply)
    except Unanswerable as error:
        status, cause = error.args
        answer.error = (reason := problem(cause)).message
        result = Result(status, 0, errors=(reason,))
        if status is Status.UNDELIVERED and not join and is_related(target.key):  # EN-26
            return result
        raise Refused(f"the {what}", result) from None
    result = result_of(event, reply)
    if join and result.status in _NOT_TAKEN:
        why = "it would run only after the transaction" if result.status in _PUT_OFF else "nothing took it"
        raise Refused(f"the {what}", result, why)
    return result

"""Each event ends as its handler says, after the right number of attempts."""

import re

from tests.trials.checkers.evidence import Violation
from tests.trials.checkers.turns import MIGRATE
from tests.trials.workload.ledger import ATTEMPTS

_WAITED = re.compile(r"(?:still running after its deadline of|still open after|no answer from \S+ within) ([\d.]+) s")
_CAME_LATE, _TRANSACTION_SECONDS = "it came after its transaction's deadline", 30
_NEEDS_NEW_RELEASE = "it needs a worker that has StateMachine/Ledger v2"
_MAY_WAIT = {"Ponder", "Consult", "Remittance", "Reckon"}
_USUAL = {"TokensInput": "Accepted", "Initialize": "Initialized"}


def check(history):
    for turns in history.runs.values():
        yield from _check_attempts(turns)
        for turn in turns:
            if not _is_allowed(history, turn):
                yield Violation("wrong verdict", f"{turn}: {turn.error or 'with no error'}")
    for position, refusals in history.refusals.items():
        if position in history.inputs and not _may_be_refused(history, position, refusals[0]):
            yield Violation("wrong verdict", f"{refusals[0]['error']} was said of {history.inputs[position]}")


def has_waited(history, turn, error):
    """Whether `error` is a timeout, and the turn did take that long."""
    waited = _WAITED.search(error)
    return bool(waited) and _has_lasted(history, turn, float(waited[1]))


def _has_lasted(history, turn, seconds):
    return turn.committed_at - turn.time + history.evidence.setback_ms >= seconds * 1000 - 1


def _has_slipped(turn):
    return turn.status == "Failed" and turn.error.endswith("Slip: by chance")


def _check_attempts(turns):
    is_delivery = turns[0].type == "Linked"
    for number, turn in enumerate(turns, 1):
        goes_on = (_has_slipped(turn) or turn.status == "Aborted") and (is_delivery or number < ATTEMPTS)
        if number < len(turns) and not goes_on:
            yield Violation("repeated", f"{turns[number]} had ended at revision {turn.revision}")
        elif number == len(turns) and goes_on and not is_delivery:
            yield Violation("lost", f"{turn} was not tried again")


def _fault_of(history, position):
    item = history.inputs.get(position)
    return item and item.attempt is not None and item.attempt < len(history.told) and history.told[item.attempt].fault


def _may_be_refused(history, position, refusal):
    """An event that somebody awaits does not wait for a worker with the new release."""
    if refusal["error"] == _NEEDS_NEW_RELEASE and "replyto" in history.inputs[position].envelope:
        return refusal["status"] == "Undelivered"
    return refusal["status"] == _fault_of(history, position)


def _is_allowed(history, turn):
    if fault := _fault_of(history, turn.position):
        return turn.status == fault
    if turn.behavior == "Alarm":
        return True  # It has a model of its own.
    if _has_slipped(turn):
        return turn.type == "Linked" or turn.data.get("odds", 0) > 0
    if turn.type in _MAY_WAIT and turn.status in ("Failed", "Aborted") and _WAITED.search(turn.error):
        return has_waited(history, turn, turn.error)
    if turn.status == "Aborted" and turn.error.endswith(_CAME_LATE):
        return _has_lasted(history, turn, _TRANSACTION_SECONDS)  # by the clock of the one that was called
    if turn.type == "Collapse" or (turn.data.get("is_regretted") and not turn.is_consumed):
        return turn.status == "Failed" and turn.error.endswith("as it was told to")
    if turn.type == "Overflow":
        return turn.status == "Failed" and "too large" in turn.error
    if turn.type == "Levy" and turn.status == "NotConsumed":
        return True  # The balance is checked with the transfer.
    if turn.type == MIGRATE:
        return turn.is_consumed and (turn.before.version, turn.after.version) == (1, 2)
    if "scheduleafter" in turn.attributes or "scheduleevery" in turn.attributes:
        return turn.status == "Deferred"
    return turn.status == _USUAL.get(turn.type, "Consumed") and turn.data.get("odds") != 1

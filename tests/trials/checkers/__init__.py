"""Judges a run of the trial app by its committed topics and by what its senders were told."""

from tests.trials.checkers import (
    alarms,
    calls,
    chains,
    inputs,
    letters,
    money,
    notifications,
    replies,
    schedules,
    sends,
    storage,
    streams,
    subscriptions,
    verdicts,
)
from tests.trials.checkers.evidence import Evidence, Violation
from tests.trials.checkers.history import History

__all__ = ["Evidence", "Violation", "check"]

_CHECKERS = (
    *(inputs, verdicts, replies, letters, chains, sends, calls, notifications),
    *(subscriptions, alarms, schedules, money, streams, storage),
)


def check(evidence):
    history = History(evidence)
    return [*history.damage, *(violation for checker in _CHECKERS for violation in checker.check(history))]

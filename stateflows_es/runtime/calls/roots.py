"""Decides joined transactions. The decision is in the Kafka transaction that has the root's own turn."""

import asyncio
from collections.abc import Callable

from stateflows_es.behaviors.lifecycle import fail
from stateflows_es.model.calls import Aborted, Decision, Inquiry
from stateflows_es.model.errors import OutcomeUnknown
from stateflows_es.model.results import Refused
from stateflows_es.model.statuses import ROLLS_BACK, SPOILS_TRANSACTION, Status
from stateflows_es.runtime.calls.callers import Callers
from stateflows_es.runtime.calls.flights import Flight, Flights, aborted
from stateflows_es.runtime.driver import Driver, Finished
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.runner import Runner
from stateflows_es.wire import control

# A transaction with many participants loses to almost any older one, and would undo all its work each time.
_WIDE = 8
_REST_PER_PARTICIPANT, _LONGEST_REST = 0.01, 1.0


class Roots:
    def __init__(
        self,
        post: Post,
        flights: Flights,
        callers: Callers,
        mailboxes: Mailboxes,
        driver: Driver,
        runner: Runner,
        wake: Callable[[], None],
    ) -> None:
        self._wake = wake
        self._post = post
        self._flights = flights
        self._mailboxes = mailboxes
        self._callers = callers
        self._driver = driver
        self._runner = runner

    def conclude(self, turn: Finished, flight: Flight) -> None:
        turn = judged(turn, flight)
        self._runner.conclude(turn)
        # The status is read afterwards, since a turn that cannot be recorded turns into a failure.
        if not flight.doom:
            self._flights.decide(flight, commit=turn.outcome.status not in ROLLS_BACK)

    def answer(self, key: str, inquiry: Inquiry) -> None:
        """If the attempt has committed, that decision is ahead of this abort in the asker's log."""
        flight = self._flights.by_key.get(key)
        if flight and flight.attempt and flight.attempt.id == inquiry.attempt and not flight.doom:
            if inquiry.queued and [*flight.participants] == [inquiry.asker]:
                # It has no lock, so its waiting costs nobody. Starting thousands over again and again would.
                self._callers.renew(flight)
                self._driver.renew(key)
                return
            if not ((inquiry.wound or inquiry.queued) and self.start_over(key)) or inquiry.asker in flight.participants:
                return
        self._post.signal(inquiry.asker.key, control.encode(Decision(inquiry.attempt, False)), inquiry.asker.app)

    def start_over(self, key: str) -> bool:
        """Drops a running turn as a crash would. Returns False if it has ended already, and so needs no one."""
        if not self._runner.cancel(key):
            return False
        flight = self._flights.land(key)
        assert flight is not None
        self._flights.doom(flight, "its root runs again")
        self._mailboxes.note_attempt(key)
        if (width := len(flight.participants)) < _WIDE:
            self._mailboxes.go_on(key)
        else:
            # By the loop's clock, so that a test host needs no time to pass for it.
            rest = min(width * _REST_PER_PARTICIPANT, _LONGEST_REST)
            asyncio.get_running_loop().call_later(rest, self._go_on, key)
        return True

    def _go_on(self, key: str) -> None:
        self._mailboxes.go_on(key)
        self._wake()


def judged(turn: Finished, flight: Flight) -> Finished:
    """A turn whose transaction cannot commit is Aborted, unless it has failed for a reason of its own."""
    outcome = turn.outcome
    if not flight.doom or (outcome.status is Status.FAILED and not _follows_from_abort(outcome.error)):
        return turn
    abort = fail(turn.before[0], aborted(flight))
    abort.status, abort.answers, abort.seconds = Status.ABORTED, outcome.answers, outcome.seconds
    abort.version, abort.stateless = outcome.version, outcome.stateless
    return turn._replace(outcome=abort)


def _follows_from_abort(error: BaseException | None) -> bool:
    if isinstance(error, ExceptionGroup):
        return all(map(_follows_from_abort, error.exceptions))
    if isinstance(error, Refused):
        return error.result.status in SPOILS_TRANSACTION
    return isinstance(error, Aborted | OutcomeUnknown)

"""Runs joined calls under a lock, and ends the lock as the root decides."""

import logging
from collections.abc import Mapping
from functools import partial

from stateflows_es.model.calls import Attempt, Call, Decision, Party, locked_cycle
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.statuses import ROLLS_BACK, SPOILS_TRANSACTION, Status
from stateflows_es.model.topics import WRAPPING_BYTES, Topic
from stateflows_es.runtime.calls.callees import Callees, answer_of, refusal
from stateflows_es.runtime.calls.callers import age_of
from stateflows_es.runtime.calls.claims import Claim, Claims, Lock
from stateflows_es.runtime.calls.flights import Flight, Flights
from stateflows_es.runtime.calls.prepared import Preparations, attempt_of
from stateflows_es.runtime.calls.roots import judged
from stateflows_es.runtime.deadlines import Deadlines
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.endings import Endings, over_limit
from stateflows_es.runtime.limits import check_size
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.resources.permits import Permits
from stateflows_es.runtime.runner import Runner
from stateflows_es.runtime.timers import OverLimit
from stateflows_es.wire import control

logger = logging.getLogger("stateflows")

# A root that has crashed sends no decision until it is asked.
_INQUIRY_MS = 2000
_WARNING_MS = 60_000


class Participants:
    def __init__(
        self,
        clock: Clock,
        resumed_at: Mapping[Input, int],
        deadlines: Deadlines,
        flights: Flights,
        callees: Callees,
        claims: Claims,
        prepared: Preparations,
        mailboxes: Mailboxes,
        runner: Runner,
        endings: Endings,
        permits: Permits,
        message_limit: int,
    ) -> None:
        self._permits = permits
        self._answer_limit = message_limit - WRAPPING_BYTES
        self._clock = clock
        self._resumed_at = resumed_at
        self._deadlines = deadlines
        self._flights = flights
        self._callees = callees
        self._claims = claims
        self._prepared = prepared
        self._mailboxes = mailboxes
        self._runner = runner
        self._endings = endings
        self.locks = claims.locks
        for key, turns in prepared.by_key.items():
            mailboxes.keep_waiting(key)
            # Its call has the first deadline, and the attempt may have been given more time since.
            self._lock(key, attempt_of(turns[0].envelope).renewed(clock()))

    def admit(self, claim: Claim, now: int) -> None:
        key, attempt = claim.envelope.key, claim.attempt
        if claim.offset < self._resumed_at[claim.source]:
            # The last owner may have run it halfway, and joined others that nobody knows of now.
            self._claims.ask_root(key, attempt, wound=True)
        elif now >= attempt.deadline:
            self._turn_away(claim, Status.ABORTED, "it came after its transaction's deadline")
        elif cause := self._runner.waits.foreseen_lack(claim.envelope) or self._runner.cannot_run(key):
            self._turn_away(claim, Status.UNDELIVERED, cause)
        elif cause := self._why_stopped(key):
            self._turn_away(claim, Status.ABORTED, cause)
        elif (lock := self.locks.get(key)) and claim.is_awaited_by(lock.attempt.id):
            self._refuse_as_cycle(claim)
        else:
            claim.source.unfinished.add(claim.offset)
            self._claims.add(claim, is_ordered=claim.source.origin.topic == Topic.INTERNAL)
            if lock:
                self._run_claims(key, lock, now)
            self._claims.contest(key)

    def take_turn(self, key: str, now: int) -> bool:
        """For a ready mailbox that has been claimed. Returns False if its own next event is to run instead."""
        claim, has_event = self._claims.oldest(key), self._mailboxes.has_event_to_run(key)
        if claim and not (has_event and age_of(self._mailboxes.start(key), now) < claim.attempt.age):
            for blocked in self._claims.awaited_by(key, claim.attempt.id):
                self._claims.drop(blocked)
                self._refuse_as_cycle(blocked)
            self._run_claims(key, self._lock(key, claim.attempt), now)
            return True
        self._claims.tidy(key)
        if not has_event:
            self._mailboxes.go_on(key)
        return not has_event

    def conclude(self, turn: Finished, flight: Flight | None) -> None:
        """For a joined call that the driver has finished."""
        key = turn.envelope.key
        self._answer(self.locks[key], turn, flight)
        if lock := self.locks.get(key):
            self._run_claims(key, lock, self._clock())

    def obey(self, key: str, decision: Decision) -> None:
        for claim in self._claims.of_attempt(key, decision.attempt):
            self._claims.drop(claim)
        lock = self.locks.get(key)
        if lock is None or lock.attempt.id != decision.attempt:
            return
        if lock.running is not None:
            self._runner.cancel(key, even_if_done=True)
            lock.running.end()
            if flight := self._flights.land(key):
                self._flights.doom(flight, "its root has given up")
        (self._prepared.commit if decision.commit else self._prepared.discard)(key)
        self._unlock(key)

    def give_up(self, key: str) -> None:
        """For a joined call that is still running, so that its attempt cannot have committed."""
        attempt = self.locks[key].attempt
        self._claims.ask_root(key, attempt, wound=True)
        self.obey(key, Decision(attempt.id, commit=False))

    def _why_stopped(self, key: str) -> str:
        """A transaction must not keep its other locks for as long as that may last."""
        if paused := self._mailboxes.suspension_of(key):
            return f"the instance has been paused since {paused.since}"
        pause = self._mailboxes.pause_of(key)
        if pause and pause.held:
            return f"the instance is held behind {pause.type}, which ended {pause.status}: {pause.error}"
        if pause and pause.waiting and self._mailboxes.is_resting(key):
            return f"the instance waits with {pause.type}: {pause.error}"
        return ""

    def _turn_away(self, claim: Claim, status: Status, cause: str) -> None:
        self._callees.answer(claim.envelope, Outcome(status, 0, errors=[problem(cause)]), self._clock())

    def _refuse_as_cycle(self, claim: Claim) -> None:
        cause = locked_cycle(claim.envelope.key, f"give join=True to the call to {claim.attempt.root.key} too")
        self._callees.tell(claim.call.chain[-1], refusal(claim.call.stamp, cause))

    def _run_claims(self, key: str, lock: Lock, now: int) -> None:
        """The lock is re-entrant: all of its attempt's calls run, one at a time."""
        for claim in self._claims.of_attempt(key, lock.attempt.id):
            if lock.running is not None or lock.waiter is not None or key not in self.locks:
                return
            if not self._permits.may_start(key):
                resume, refuse = partial(self._go_on_with_permit, key, lock), partial(self._overload, key, lock)
                lock.waiter = self._permits.wait(key, resume, refuse)
                return
            self._claims.serve(claim)
            lock.running, lock.attempt = claim, claim.attempt
            if turn := self._runner.start(claim.envelope, self._prepared.state_of(key), now):
                self._answer(lock, turn, None)

    def _go_on_with_permit(self, key: str, lock: Lock, now: int) -> None:
        lock.waiter = None
        self._run_claims(key, lock, now)

    def _overload(self, key: str, lock: Lock, cause: str) -> bool:
        """The lock stays until the root decides, as after any refusal."""
        lock.waiter, claims = None, list(self._claims.of_attempt(key, lock.attempt.id))
        for claim in claims:
            self._claims.drop(claim)
            self._callees.tell(claim.call.chain[-1], refusal(claim.call.stamp, cause, Status.OVERLOADED))
        return True

    def _answer(self, lock: Lock, turn: Finished, flight: Flight | None) -> None:
        claim, key, lock.running = lock.running, turn.envelope.key, None
        assert claim is not None
        claim.end()
        status = turn.outcome.status
        if flight is not None:
            if flight.participants and status in ROLLS_BACK:
                self._flights.doom(flight, f"{key} ended {status} after it had joined others")
            turn = judged(turn, flight)
        if turn.outcome.status not in SPOILS_TRANSACTION:
            try:
                self._prepare(claim.call, turn, tuple(flight.participants) if flight else ())
                return
            except OverLimit as error:
                turn = over_limit(turn, error)
        self._spoil(claim.call, turn, flight)
        self.obey(key, Decision(lock.attempt.id, commit=False))

    def _prepare(self, call: Call, turn: Finished, participants: tuple[Party, ...]) -> None:
        """Raises `OverLimit`, having done nothing, unless both the outcome and its answer fit."""
        answer = answer_of(call.stamp, turn.outcome, participants)
        if participants:
            what = f"the answer, with the keys of {len(participants):,} participants,"
            check_size(what, len(control.encode(answer)), self._answer_limit)
        self._prepared.add(turn)
        self._callees.tell(call.chain[-1], answer)

    def _spoil(self, call: Call, turn: Finished, flight: Flight | None) -> None:
        """The answer is small whatever the turn did: those that it has joined hear of the abort from here."""
        key, outcome = turn.envelope.key, turn.outcome
        if outcome.status is Status.CANCELLED:  # Its own reason says that its changes stand.
            outcome.errors = [problem("an immediate Finalize came while it ran")]
        if flight is not None:
            self._flights.doom(flight, f"{key} ended {outcome.status}")
        failure = Outcome(outcome.status, outcome.revision, errors=outcome.errors)
        self._callees.tell(call.chain[-1], answer_of(call.stamp, failure))
        self._prepared.discard(key)
        self._endings.record_spoiler(turn)

    def _lock(self, key: str, attempt: Attempt) -> Lock:
        lock = self.locks[key] = Lock(attempt, warned=attempt.deadline)
        self._inquire_later(key, lock)
        return lock

    def _unlock(self, key: str) -> None:
        lock = self.locks.pop(key)
        if lock.alarm:
            lock.alarm.cancel()
        if lock.waiter:
            self._permits.cancel(lock.waiter)
        self._claims.tidy(key)
        self._mailboxes.go_on(key)

    def _inquire_later(self, key: str, lock: Lock) -> None:
        lock.alarm = self._deadlines.at(self._clock() + _INQUIRY_MS, partial(self._inquire, key, lock))

    def _inquire(self, key: str, lock: Lock) -> None:
        """The lock may never end on its own: the root may have committed."""
        if (now := self._clock()) >= lock.warned + _WARNING_MS:
            lock.warned, root = now, lock.attempt.root
            logger.warning("%s stays locked until a worker of %s decides for %s", key, root.app, root.key)
        self._claims.ask_root(key, lock.attempt, wound=lock.is_wounded)
        self._inquire_later(key, lock)

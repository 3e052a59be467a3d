"""Takes one event from its start to its end, which the behavior's policy decides if the event is not consumed.

A failure is retried while attempts remain. After the last, exception handlers and the exception event have their
say, the event is dead-lettered, and then it is skipped or held.
"""

import logging
from collections.abc import Mapping, Sequence

import msgspec

from stateflows_es.behaviors import embedding, occurrences
from stateflows_es.behaviors.lifecycle import fail, refuse
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model import events, scheduling
from stateflows_es.model.envelope import OWN_TOPIC, SCHEDULE_ATTRIBUTES, Envelope
from stateflows_es.model.events import BUILT_INS, wire_name
from stateflows_es.model.keys import class_of
from stateflows_es.model.notifications import is_delivery
from stateflows_es.model.outcome import HELD, Outcome, Pause, Receipt, problem
from stateflows_es.model.statuses import FAULTS, REFUSALS, Lifecycle, Status
from stateflows_es.model.times import LATEST
from stateflows_es.runtime.callees import Callees
from stateflows_es.runtime.driver import Driver, Finished
from stateflows_es.runtime.instances import Instances, Stored
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.mailboxes import Mailboxes, overtakes
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.recipients import Recipients
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.timers import OverLimit, Timers
from stateflows_es.wire.incoming import decode_event, own_event

logger = logging.getLogger("stateflows")

# For these a refusal is an answer, and nothing is lost by it.
_COMMANDS = frozenset(name for name, event in BUILT_INS.items() if event not in events.RAISED_WITHIN)
_RESUME, _DISCARD = wire_name(events.Resume), wire_name(events.Discard)
_MAY_BE_LOST = FAULTS | REFUSALS | {Status.NOT_CONSUMED}


class Runner:
    """`queued` says whether the event is in its instance's mailbox. One that ends at once never has to be."""

    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        clock: Clock,
        ledger: Ledger,
        live: Instances,
        receipts: Receipts,
        timers: Timers,
        mailboxes: Mailboxes,
        driver: Driver,
        recorder: Recorder,
        outside: Outside,
        callees: Callees,
        recipients: Recipients,
    ) -> None:
        self._pipelines = pipelines
        self._clock = clock
        self._ledger = ledger
        self._live = live
        self._receipts = receipts
        self._timers = timers
        self._mailboxes = mailboxes
        self._driver = driver
        self._recorder = recorder
        self._inboxes = recorder.notifier.inboxes
        self._outside = outside
        self._callees = callees
        self._recipients = recipients
        self._missing: set[tuple[str, int]] = set()

    def run(self, envelope: Envelope, now: int, *, queued: bool) -> bool:
        """Returns False if the event has not ended, and so needs a mailbox."""
        key = envelope.key
        if queued and self._mailboxes.is_abandoned(key):
            self._abandon(envelope, now)
            return True
        if envelope.marks and self._callees.needs_no_turn(envelope, now):
            self._move_on(key, [], queued)
            return True
        if queued and envelope.type in (_RESUME, _DISCARD) and self._release(envelope, now):
            return True
        pipeline = self._pipelines.get(class_of(key))
        is_own = envelope.arrival.origin.topic == OWN_TOPIC
        if is_own and occurrences.is_occurrence(envelope) and self._lacks_version(pipeline, key):
            self._leave_pending(key, queued)
            return True
        if is_own and self._inboxes.is_stale(envelope, now):
            self._move_on(key, [], queued)
            return True
        if pipeline is None:
            if is_delivery(envelope):
                self._inboxes.end(envelope)
            writes = self._mailboxes.writes_to_finish(key) if queued else []
            self.turn_away(envelope, Status.UNDELIVERED, self.cannot_run(key), now, writes)
            if queued:
                self._mailboxes.finish(key)
            return True
        before = self._live.get(key)
        receipt = self._receipts.find(envelope) if envelope.id is not None and envelope.asks_for_receipt else None
        turn = pipeline.run(before[0], envelope, now, receipt, self._receipts.period_ms, self._outside)
        outcome = self._driver.start(turn, envelope, before, now)
        return outcome is not None and self._conclude(pipeline, Finished(envelope, before, outcome, now), queued)

    def cannot_run(self, key: str) -> str:
        """Why not, or nothing."""
        if class_of(key) in self._pipelines:
            return ""
        return f"unknown behavior {class_of(key)}; this app has {', '.join(self._pipelines) or 'none'}"

    def turn_away(self, envelope: Envelope, status: Status, cause: str, now: int, writes: Sequence[Write] = ()) -> None:
        self._recorder.turn_away(envelope.arrival, envelope.key, envelope.attributes, status, cause, now, writes)
        self._callees.answer(envelope, Outcome(status, 0, errors=[problem(cause)]), now)

    def start(self, envelope: Envelope, before: Stored, now: int) -> Finished | None:
        """Runs a joined call, to which no policy applies. Returns None if the driver has it."""
        pipeline = self._pipelines[class_of(envelope.key)]
        outcome = self._driver.start(
            pipeline.run(before[0], envelope, now, None, 0, self._outside), envelope, before, now
        )
        return None if outcome is None else Finished(envelope, before, outcome, now)

    def record_joined(self, turn: Finished, writes: Sequence[Write]) -> None:
        """It needs no definition: a worker that lacks it still obeys the root."""
        self._record(turn, writes)
        self._dead_letter_dropped(self._pipelines.get(class_of(turn.envelope.key)), turn)

    def record_spoiler(self, turn: Finished) -> None:
        """A joined call that aborts its transaction. Its root is what is retried or dead-lettered."""
        envelope, cause = turn.envelope, turn.outcome
        before = self._live.get(envelope.key)
        outcome = refuse(before[0], cause.status, *cause.errors)
        outcome.version, outcome.answers = cause.version, cause.answers
        self._journal(self._pipelines[class_of(envelope.key)], Finished(envelope, before, outcome, turn.began))
        logger.warning(
            "the joined call of %s to %s ended %s: %r%s",
            *(envelope.type, envelope.key, cause.status, "; ".join(map(str, cause.errors))),
            f"\n{cause.traceback.rstrip()}" if cause.traceback else "",
        )

    def cancel(self, key: str, *, even_if_done: bool = False) -> bool:
        """Drops a suspended turn, and records nothing of it."""
        if (turn := self._driver.suspended.get(key)) is None or (turn.task.done() and not even_if_done):
            return False
        self._driver.cancel(key)
        if working := self._outside.suspended.pop(key, None):
            working.ended = True
        return True

    def end_suspension(self, turn: Finished) -> None:
        if working := self._outside.suspended.pop(turn.envelope.key, None):
            # For one that has missed its deadline: what it did outside is journaled, and it may do no more.
            working.ended = True
            turn.outcome.answers = working.answers

    def conclude(self, turn: Finished) -> None:
        """For a turn that the driver has finished."""
        pipeline = self._pipelines[class_of(turn.envelope.key)]
        if turn.cause is None:
            self._conclude(pipeline, turn, True)
        else:
            self._give_up(pipeline, turn.cause, turn, True)

    def signal_if_immediate(self, finalize: Envelope, now: int) -> None:
        """Tells the running turn of a `Finalize` that waits behind it, unless that will not run."""
        try:
            mode = events.Finalize.model_validate_json(finalize.data).mode
        except ValueError:
            return
        if mode == "Immediate" and (running := self._outside.suspended.get(finalize.key)):
            running.is_interrupted |= self._would_run(finalize, now) and not embedding.is_embedded(running)

    def _would_run(self, command: Envelope, now: int) -> bool:
        """For the commands that act ahead of the pipeline."""
        has_expired = command.ttl_ms and command.time + command.ttl_ms <= now
        receipt = self._receipts.find(command) if command.asks_for_receipt else None
        is_duplicate = receipt is not None and receipt.covers(command, now)
        return not (has_expired or is_duplicate or scheduling.is_asked_for(command))

    def _lacks_version(self, pipeline: Pipeline | None, key: str) -> bool:
        instance = self._live.get(key)[0]
        is_alive = instance.lifecycle is not Lifecycle.FINALIZED
        return pipeline is None or (is_alive and instance.version > 0 and instance.version not in pipeline.engines)

    def _leave_pending(self, key: str, queued: bool) -> None:
        """Its due time stays stored, so the partition's next owner, who may have the code, finds it again."""
        if (missing := (class_of(key), self._live.get(key)[0].version)) not in self._missing:
            self._missing.add(missing)
            logger.warning("timers and schedules of %s v%d wait for a worker that has that version", *missing)
        self._move_on(key, [], queued)

    def _move_on(self, key: str, writes: list[Write], queued: bool) -> None:
        """Ends an event whose end no turn records."""
        if writes := writes + (self._mailboxes.writes_to_finish(key) if queued else []):
            self._ledger.upkeep(writes)
        if queued:
            self._mailboxes.finish(key)

    def _conclude(self, pipeline: Pipeline, turn: Finished, queued: bool) -> bool:
        envelope, before, outcome, began, _ = turn
        if outcome.status not in _MAY_BE_LOST or not self._is_lost(pipeline, turn):
            try:
                if envelope.arrival.origin.topic == OWN_TOPIC:
                    self._spend(envelope, outcome, self._clock())
                writes = self._mailboxes.writes_to_finish(envelope.key) if queued else ()
                self._recorder.record(envelope, before, outcome, began, writes)
            except OverLimit as error:
                turn = over_limit(turn, error)
            else:
                if outcome.sends or outcome.deletes:
                    self._recipients.note(envelope.key, outcome)
                if envelope.attributes:
                    self._reply(envelope, outcome)
                if outcome.dropped:
                    self._dead_letter_dropped(pipeline, turn)
                if queued:
                    self._mailboxes.finish(envelope.key)
                return True
        return self._follow_policy(pipeline, turn, queued)

    def _is_lost(self, pipeline: Pipeline, turn: Finished) -> bool:
        envelope, status = turn.envelope, turn.outcome.status
        if status is not Status.NOT_CONSUMED:
            return status in FAULTS or envelope.type not in _COMMANDS
        if pipeline.policy(turn.outcome.version).on_unhandled == "ignore" or envelope.type in BUILT_INS:
            return False
        if embedding.is_accounted_for(envelope, turn.outcome):
            return False
        return not (envelope.is_own and occurrences.is_stale(turn.before[0], envelope, self._outside))

    def _follow_policy(self, pipeline: Pipeline, turn: Finished, queued: bool) -> bool:
        envelope, outcome = turn.envelope, turn.outcome
        policy, reacts = pipeline.policy(outcome.version), pipeline.reacts_to(outcome)
        if is_delivery(envelope) and self._inboxes.postpone(envelope, outcome, policy.retry, self._clock()):
            self._journal(pipeline, turn)
            self._move_on(envelope.key, [], queued)
            return True
        if not queued and (policy.retry or policy.on_failure == "hold" or reacts):
            self._driver.finished.append(turn)
            return False
        if policy.retry and not (overtakes(envelope) or is_delivery(envelope)):
            attempts = self._attempts(envelope.key)
            if (wait := policy.retry._wait_after(attempts, outcome.error)) is not None:
                self._journal(pipeline, turn)
                self._pause(turn, min(self._clock() + wait, LATEST))
                logger.warning(
                    "attempt %d of %d at %s for %s failed, and the next is in %g s: %r",
                    *(attempts, policy.retry.attempts, envelope.type, envelope.key, wait / 1000),
                    "; ".join(map(str, outcome.errors)),
                )
                return True
        if reacts:
            self._react(pipeline, turn)
        else:
            self._give_up(pipeline, turn, None, queued)
        return True

    def _react(self, pipeline: Pipeline, failed: Finished) -> None:
        envelope, failure, now = failed.envelope, failed.outcome, self._clock()
        assert failure.instance is not None
        data = msgspec.json.encode({"type": type(failure.error).__name__, "message": failure.errors[0].message})
        attributes = envelope.attributes_to_pass_on() | {"id": envelope.derive("exception")}
        for name in SCHEDULE_ATTRIBUTES:
            attributes.pop(name, None)
        name = wire_name(events.ExceptionEvent)
        event = decode_event(own_event(self._timers.origin, envelope.key, name, data, attributes, now))
        before = failure.instance, failed.before[1]
        turn = pipeline.react(envelope, failure, event, now, self._outside)
        if outcome := self._driver.start(turn, event, before, now, failed):
            self._give_up(pipeline, failed, Finished(event, before, outcome, now), True)

    def _give_up(self, pipeline: Pipeline, turn: Finished, reaction: Finished | None, queued: bool) -> None:
        envelope, key, now = turn.envelope, turn.envelope.key, self._clock()
        held = pipeline.policy(turn.outcome.version).on_failure == "hold" and _may_be_held(turn, now)
        if held:
            turn.outcome.receipt = None  # or it would come back from a resume as a duplicate
        if reset := embedding.after_last_failure(envelope):
            turn.outcome.sends = reset
        turn = self._journal(pipeline, turn)
        if reaction is not None and reaction.outcome.instance is not None:
            reaction = self._journal(pipeline, reaction._replace(before=self._live.get(key)))
            # The instance has moved on by a transition made for this failure.
            held &= reaction.outcome.status is not Status.CONSUMED

        outcome = turn.outcome
        outcome.errors = outcome.errors or [problem("no transition took it")]
        if held:
            self._recorder.reply(envelope, outcome)  # A call's receipt would answer for it after a resume.
        else:
            self._reply(envelope, outcome)
        self._recorder.dead_letter(envelope.arrival, outcome, now, held=held)
        if reaction is not None and reaction.outcome.status in FAULTS:
            self._recorder.dead_letter(reaction.envelope.arrival, reaction.outcome, now)
        if held:
            self._pause(turn, HELD)
        else:
            self._move_on(key, self._writes_to_skip(envelope, now), queued)

    def _journal(self, pipeline: Pipeline, turn: Finished) -> Finished:
        """Gives back the turn, or the failure that it became."""
        turn.outcome.stateless = pipeline.policy(turn.outcome.version).stateless
        try:
            self._record(turn, ())
        except OverLimit as error:
            if turn.outcome.status is not Status.FAILED:
                turn = over_limit(turn, error)
            turn.outcome.answers = ()
            self._record(turn, ())
        self._dead_letter_dropped(pipeline, turn)
        return turn

    def _record(self, turn: Finished, writes: Sequence[Write]) -> None:
        self._recorder.record(turn.envelope, turn.before, turn.outcome, turn.began, writes)
        if turn.outcome.sends:
            self._recipients.note(turn.envelope.key, turn.outcome)

    def _reply(self, envelope: Envelope, outcome: Outcome) -> None:
        self._recorder.reply(envelope, outcome)
        if envelope.marks:
            self._callees.answer(envelope, outcome, self._clock())

    def _dead_letter_dropped(self, pipeline: Pipeline | None, turn: Finished) -> None:
        version = turn.outcome.version or turn.before[0].version
        for dropped in turn.outcome.dropped:
            if dropped.status in FAULTS or pipeline is None or pipeline.policy(version).on_unhandled == "dead-letter":
                cause = Outcome(dropped.status, turn.outcome.revision, version=version, errors=[dropped.reason])
                self._recorder.dead_letter(dropped.envelope.arrival, cause, turn.began)

    def _attempts(self, key: str) -> int:
        """The one that has just failed included."""
        pause = self._mailboxes.pause_of(key)
        return 1 + (pause.attempts if pause else 0)

    def _pause(self, turn: Finished, until: int) -> None:
        envelope, outcome = turn.envelope, turn.outcome
        error = problem("; ".join(map(str, outcome.errors))).message
        what = envelope.event_id, envelope.type, outcome.status, error
        pause = Pause(self._attempts(envelope.key), until, self._clock(), outcome.version, *what)
        self._mailboxes.pause(envelope.key, pause)

    def _release(self, command: Envelope, now: int) -> bool:
        """Returns False if there is nothing for it to do. The pipeline then answers it."""
        key, mailboxes = command.key, self._mailboxes
        pause = mailboxes.pause_of(key)
        try:
            meant = events.Resume.model_validate_json(command.data).event_id
        except ValueError:
            return False
        if pause is None or meant not in (None, pause.event_id) or not self._would_run(command, now):
            return False
        if command.type == _RESUME:
            writes = mailboxes.writes_to_unpause(key)
            mailboxes.unpause(key)
        elif pause.held:
            writes = self._writes_to_skip(mailboxes.head(key), now) + mailboxes.writes_to_remove_head(key)
            mailboxes.remove_head(key)
        else:
            return False
        revision = self._live.get(key)[0].revision
        if command.asks_for_receipt:
            receipt = Receipt(now + self._receipts.period_ms, Status.CONSUMED, revision, None)
            writes += self._receipts.keep(command, receipt, now)
        self._recorder.release(command, pause.event_id, now, writes)
        self._reply(command, Outcome(Status.CONSUMED, revision))
        mailboxes.finish(key)
        return True

    def _abandon(self, envelope: Envelope, now: int) -> None:
        """For an embedded behavior that is paused when its host leaves the state."""
        key, mailboxes = envelope.key, self._mailboxes
        pause = mailboxes.pause_of(key)
        assert pause is not None
        writes = self._writes_to_skip(envelope, now) + mailboxes.writes_to_remove_head(key)
        if is_delivery(envelope):
            self._inboxes.end(envelope)
        # A held event has its dead letter already, and the instance's end cancels its timers and deliveries anyway.
        is_the_failed_one, is_timer = pause.attempts > 0, envelope.type == wire_name(events.TimeEvent)
        needs_no_letter = pause.held if is_the_failed_one else is_timer or is_delivery(envelope)
        if needs_no_letter or self._callees.needs_no_turn(envelope, now):
            self._ledger.upkeep(writes)
        else:
            cause = f"the host left the state while the instance was paused by a failed {pause.type}: {pause.error}"
            self.turn_away(envelope, Status.CANCELLED, cause, now, writes)
        mailboxes.abandon_head(envelope, pause)

    def _writes_to_skip(self, envelope: Envelope, now: int) -> list[Write]:
        """An occurrence that is given up is spent all the same."""
        if not envelope.is_own:
            return []
        instance = self._live.get(envelope.key)[0]
        change = Outcome(Status.NOT_CONSUMED, instance.revision, instance, instance.version)
        self._spend(envelope, change, now)
        return self._recorder.amend(envelope.key, change)

    def _spend(self, envelope: Envelope, outcome: Outcome, now: int) -> None:
        pipeline = self._pipelines.get(class_of(envelope.key))
        engine = pipeline.engines.get(outcome.version) if pipeline else None
        occurrences.spend(envelope, outcome, engine, now, self._outside)


def over_limit(turn: Finished, error: OverLimit) -> Finished:
    """Whoever still has the turn as it was sees that it has failed."""
    turn.outcome.status = Status.FAILED
    failure = fail(turn.before[0], error.with_traceback(None))
    failure.version, failure.stateless = turn.outcome.version, turn.outcome.stateless
    return turn._replace(outcome=failure)


def _may_be_held(turn: Finished, now: int) -> bool:
    envelope, status = turn.envelope, turn.outcome.status
    if envelope.is_awaited(now) or status is Status.CANCELLED or overtakes(envelope) or is_delivery(envelope):
        return False
    return embedding.may_be_held(envelope, status) and (status is Status.FAILED or envelope.type not in BUILT_INS)

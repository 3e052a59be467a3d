"""What becomes of an event that is not consumed, by its behavior's policy.

A failure is retried while attempts remain. After the last, exception handlers and the exception event have their
say, the event is dead-lettered, and then it is skipped or held.
"""

import logging

import msgspec

from stateflows_es.behaviors import embedding
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model import events
from stateflows_es.model.envelope import SCHEDULE_ATTRIBUTES, STREAM, Envelope
from stateflows_es.model.events import BUILT_INS, wire_name
from stateflows_es.model.notifications import is_delivery
from stateflows_es.model.outcome import HELD, Pause, problem
from stateflows_es.model.statuses import FAULTS, Status
from stateflows_es.model.times import LATEST
from stateflows_es.runtime.causes import cause_of
from stateflows_es.runtime.crashes.search import Lethal
from stateflows_es.runtime.driver import Driver, Finished
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.mailboxes import Mailboxes, overtakes
from stateflows_es.runtime.notifications.inboxes import Inboxes
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.timers import Timers
from stateflows_es.wire.incoming import decode_event, own_event

logger = logging.getLogger("stateflows")


class Failures:
    def __init__(
        self,
        clock: Clock,
        live: Instances,
        timers: Timers,
        mailboxes: Mailboxes,
        driver: Driver,
        recorder: Recorder,
        outside: Outside,
        inboxes: Inboxes,
        endings: Endings,
    ) -> None:
        self._clock = clock
        self._live = live
        self._timers = timers
        self._mailboxes = mailboxes
        self._driver = driver
        self._recorder = recorder
        self._outside = outside
        self._inboxes = inboxes
        self._endings = endings

    def follow_policy(self, pipeline: Pipeline, turn: Finished, queued: bool) -> bool:
        envelope, outcome = turn.envelope, turn.outcome
        policy, reacts = pipeline.policy(outcome.version), pipeline.reacts_to(outcome)
        may_retry = not isinstance(outcome.error, Lethal)
        if (
            may_retry
            and is_delivery(envelope)
            and self._inboxes.postpone(envelope, outcome, policy.retry, self._clock())
        ):
            self._endings.journal(pipeline, turn)
            self._endings.move_on(envelope.key, [], queued)
            return True
        if not queued and (policy.retry or policy.on_failure == "hold" or reacts):
            self._driver.put_off(turn)
            return False
        if may_retry and policy.retry and self._may_stay(envelope):
            attempts = self._attempts(envelope.key)
            if (wait := policy.retry._wait_after(attempts, outcome.error)) is not None:
                self._endings.journal(pipeline, turn)
                self._pause(turn, min(self._clock() + wait, LATEST))
                logger.warning(
                    "attempt %d of %d at %s for %s failed, and the next is in %g s: %s%s",
                    *(attempts, policy.retry.attempts, envelope.type, envelope.key, wait / 1000),
                    cause_of(outcome),
                    f"\n{outcome.traceback}".rstrip() if attempts == 1 else "",
                    extra={"key": envelope.key},
                )
                return True
        if reacts:
            self._react(pipeline, turn)
        else:
            self.give_up(pipeline, turn, None, queued)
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
            self.give_up(pipeline, failed, Finished(event, before, outcome, now), True)

    def give_up(self, pipeline: Pipeline, turn: Finished, reaction: Finished | None, queued: bool) -> None:
        envelope, key, now = turn.envelope, turn.envelope.key, self._clock()
        held = pipeline.policy(turn.outcome.version).on_failure == "hold" and self._may_be_held(turn, now)
        has_moved_on = False
        if held:
            turn.outcome.receipt = None  # or it would come back from a resume as a duplicate
        if reset := embedding.after_last_failure(envelope):
            turn.outcome.sends = reset
        # Journaled too, which is how a rebuild knows that an event that nothing took has a dead letter.
        unheard = "the activity is finalized" if STREAM in envelope.flags else "no transition took it"
        turn.outcome.errors = turn.outcome.errors or [problem(unheard)]
        turn = self._endings.journal(pipeline, turn)
        if reaction is not None and reaction.outcome.instance is not None:
            reaction = self._endings.journal(pipeline, reaction._replace(before=self._live.get(key)))
            # The instance has moved on by a transition made for this failure.
            has_moved_on = reaction.outcome.status is Status.CONSUMED
            held &= not has_moved_on

        outcome = turn.outcome
        if held:
            self._recorder.reply(envelope, outcome)  # A call's receipt would answer for it after a resume.
        else:
            self._endings.reply(envelope, outcome)
        self._recorder.dead_letter(
            envelope.arrival, outcome, now, "held" if held else "outrun" if has_moved_on else "open"
        )
        if reaction is not None and reaction.outcome.status in FAULTS:
            self._recorder.dead_letter(reaction.envelope.arrival, reaction.outcome, now)
        if held:
            self._pause(turn, HELD)
        else:
            self._endings.move_on(key, self._endings.writes_to_skip(envelope, now), queued)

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

    def _may_stay(self, envelope: Envelope) -> bool:
        """Whether it can wait at the head of its mailbox. A delivery has its inbox, and a redriven event its letter."""
        return not (overtakes(envelope) or is_delivery(envelope) or envelope.key in self._mailboxes.stand_ins)

    def _may_be_held(self, turn: Finished, now: int) -> bool:
        envelope, status = turn.envelope, turn.outcome.status
        if envelope.is_awaited(now) or status is Status.CANCELLED or not self._may_stay(envelope):
            return False
        return embedding.may_be_held(envelope, status) and (status is Status.FAILED or envelope.type not in BUILT_INS)

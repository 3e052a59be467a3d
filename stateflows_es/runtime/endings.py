"""What ends an event: its journal record, its answers, and its leaving the mailbox."""

import logging
from collections.abc import Mapping, Sequence

from stateflows_es.behaviors import embedding, occurrences
from stateflows_es.behaviors.lifecycle import fail, refuse
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.envelope import STREAM, Envelope
from stateflows_es.model.events import BUILT_INS, RAISED_WITHIN, Finalize, wire_name
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.statuses import FAULTS, REFUSALS, ROLLS_BACK, Status
from stateflows_es.model.tape import Tape
from stateflows_es.runtime.calls.callees import Callees
from stateflows_es.runtime.calls.recipients import Recipients
from stateflows_es.runtime.causes import cause_of
from stateflows_es.runtime.crashes.search import Lethal
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.recorder import Fate, Recorder
from stateflows_es.runtime.timers import OverLimit

logger = logging.getLogger("stateflows")

# For these a refusal is an answer, and nothing is lost by it.
_COMMANDS = frozenset(name for name, event in BUILT_INS.items() if event not in RAISED_WITHIN)
# Of the turns that go through `journal`, these have failed or are dead-lettered.
_IDLE = ROLLS_BACK | {Status.NOT_CONSUMED}
_FINALIZE = wire_name(Finalize)


class Endings:
    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        clock: Clock,
        ledger: Ledger,
        live: Instances,
        receipts: Receipts,
        mailboxes: Mailboxes,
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
        self._mailboxes = mailboxes
        self._recorder = recorder
        self._outside = outside
        self._callees = callees
        self._recipients = recipients

    def turn_away(
        self,
        envelope: Envelope,
        status: Status,
        cause: str,
        now: int,
        writes: Sequence[Write] = (),
        fate: Fate = "open",
    ) -> None:
        arrival, key = envelope.arrival, envelope.key
        self._recorder.turn_away(arrival, key, envelope.attributes, status, cause, now, writes, fate=fate)
        self._callees.answer(envelope, Outcome(status, 0, errors=[problem(cause)]), now)

    def record_joined(self, turn: Finished, writes: Sequence[Write]) -> None:
        """It needs no definition: a worker that lacks it still obeys the root."""
        self.record(turn, writes)
        self.dead_letter_dropped(self._pipelines.get(class_of(turn.envelope.key)), turn)

    def record_spoiler(self, turn: Finished) -> None:
        """A joined call that aborts its transaction. Its root is what is retried or dead-lettered."""
        envelope, cause = turn.envelope, turn.outcome
        before = self._live.get(envelope.key)
        outcome = refuse(before[0], cause.status, *cause.errors)
        outcome.version, outcome.answers, outcome.seconds = cause.version, cause.answers, cause.seconds
        outcome.imposed = True  # It may have run on changes that were never committed.
        self.journal(self._pipelines[class_of(envelope.key)], Finished(envelope, before, outcome, turn.began))
        logger.warning(
            "the joined call of %s to %s ended %s: %s%s",
            *(envelope.type, envelope.key, cause.status, cause_of(cause)),
            f"\n{cause.traceback.rstrip()}" if cause.traceback else "",
            extra={"key": envelope.key},
        )

    def move_on(self, key: str, writes: list[Write], queued: bool) -> None:
        """Ends an event whose end no turn records."""
        if writes := writes + (self._mailboxes.writes_to_finish(key) if queued else []):
            self._ledger.upkeep(writes)
        if queued:
            self._mailboxes.finish(key)

    def journal(self, pipeline: Pipeline, turn: Finished) -> Finished:
        """Gives back the turn, or the failure that it became."""
        turn.outcome.stateless = pipeline.policy(turn.outcome.version).stateless
        if isinstance(turn.outcome.error, Lethal):
            turn.outcome.error.spend()
        try:
            self.record(turn, ())
        except OverLimit as error:
            if turn.outcome.status is not Status.FAILED:
                turn = over_limit(turn, error)
            turn.outcome.answers = ()
            self.record(turn, ())
        if turn.outcome.status in _IDLE:
            self._recorder.letters.note_idle_turns(turn.envelope.key, turn.before[0].revision)
        self.dead_letter_dropped(pipeline, turn)
        return turn

    def record(self, turn: Finished, writes: Sequence[Write]) -> None:
        self._recorder.record(turn.envelope, turn.before, turn.outcome, turn.began, writes)
        if turn.outcome.sends:
            self._recipients.note(turn.envelope.key, turn.outcome)

    def reply(self, envelope: Envelope, outcome: Outcome) -> None:
        self._recorder.reply(envelope, outcome)
        if envelope.marks:
            self._callees.answer(envelope, outcome, self._clock())

    def decline(self, envelope: Envelope, status: Status, cause: str, queued: bool) -> None:
        """Only its sender hears of it: nothing is run or journaled."""
        revision = self._live.get(envelope.key)[0].revision
        self.reply(envelope, Outcome(status, revision, errors=[problem(cause)]))
        self.move_on(envelope.key, [], queued)

    def is_lost(self, pipeline: Pipeline, turn: Finished) -> bool:
        """Whether the event needs a dead letter, unless it is tried again."""
        envelope, status = turn.envelope, turn.outcome.status
        if status is Status.CANCELLED:
            return envelope.type != _FINALIZE
        if status is not Status.NOT_CONSUMED:
            return status in FAULTS or (status in REFUSALS and envelope.type not in _COMMANDS)
        if STREAM in envelope.flags:
            return True
        if pipeline.policy(turn.outcome.version).on_unhandled == "ignore" or envelope.type in BUILT_INS:
            return False
        if embedding.is_accounted_for(envelope, turn.outcome):
            return False
        return not (envelope.is_own and occurrences.is_stale(turn.before[0], envelope, self._outside))

    def dead_letter_dropped(self, pipeline: Pipeline | None, turn: Finished) -> None:
        version = turn.outcome.version or turn.before[0].version
        for dropped in turn.outcome.dropped:
            if dropped.status in FAULTS or pipeline is None or pipeline.policy(version).on_unhandled == "dead-letter":
                cause = Outcome(dropped.status, turn.outcome.revision, version=version, errors=[dropped.reason])
                receipt = self._receipts.find(dropped.envelope) if dropped.envelope.asks_for_receipt else None
                cause.receipt = receipt if receipt and receipt.status is Status.DEFERRED else None
                self._recorder.dead_letter(dropped.envelope.arrival, cause, turn.began, "outrun")

    def writes_to_skip(self, envelope: Envelope, now: int) -> list[Write]:
        """An occurrence that is given up is spent all the same."""
        if not envelope.is_own:
            return []
        instance = self._live.get(envelope.key)[0]
        change = Outcome(Status.NOT_CONSUMED, instance.revision, instance, instance.version)
        self.spend(envelope, change, now)
        return self._recorder.amend(envelope.key, change)

    def spend(self, envelope: Envelope, outcome: Outcome, now: int) -> None:
        pipeline = self._pipelines.get(class_of(envelope.key))
        engine = pipeline.engines.get(outcome.version) if pipeline else None
        if occurrences.is_occurrence(envelope):
            outcome.tape = outcome.tape or Tape()
            outcome.tape.ended = now
            occurrences.spend(envelope, outcome, engine, now, self._outside)


def over_limit(turn: Finished, error: OverLimit) -> Finished:
    """Whoever still has the turn as it was sees that it has failed."""
    turn.outcome.status = Status.FAILED
    failure = fail(turn.before[0], error.with_traceback(None))
    failure.version, failure.stateless = turn.outcome.version, turn.outcome.stateless
    failure.tape, failure.seconds = turn.outcome.tape, turn.outcome.seconds
    return turn._replace(outcome=failure)

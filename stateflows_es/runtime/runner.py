"""Takes one event from its start to its end."""

import logging
from collections.abc import Mapping

from stateflows_es.behaviors import embedding, occurrences
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model import events
from stateflows_es.model.envelope import OWN_TOPIC, Envelope, is_avro
from stateflows_es.model.events import wire_name
from stateflows_es.model.keys import class_of
from stateflows_es.model.notifications import is_delivery
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.statuses import FAULTS, REFUSALS, ROLLS_BACK, Lifecycle, Status
from stateflows_es.model.tape import Cue
from stateflows_es.runtime.calls.callees import Callees
from stateflows_es.runtime.calls.recipients import Recipients
from stateflows_es.runtime.driver import Driver, Finished
from stateflows_es.runtime.endings import Endings, over_limit
from stateflows_es.runtime.failures import Failures
from stateflows_es.runtime.instances import Instances, Stored
from stateflows_es.runtime.letters.commands import LETTER_COMMANDS
from stateflows_es.runtime.letters.redrives import Redrives
from stateflows_es.runtime.mailboxes import MIGRATE, Mailboxes
from stateflows_es.runtime.notifications.inboxes import Inboxes
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.payloads import NotYet, Payloads
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.releases import RELEASES, SUSPEND, Releases
from stateflows_es.runtime.resources.admission import Admission
from stateflows_es.runtime.streams.streams import Streams
from stateflows_es.runtime.timers import OverLimit
from stateflows_es.runtime.waits import Waits
from stateflows_es.wire.incoming import Undecodable

logger = logging.getLogger("stateflows")

_FINALIZE = wire_name(events.Finalize)
_COMMANDS = RELEASES | LETTER_COMMANDS
_NEED_CARE = frozenset({_FINALIZE, MIGRATE})
_MAY_BE_LOST = FAULTS | REFUSALS | {Status.NOT_CONSUMED}


class Runner:
    """`queued` says whether the event is in its instance's mailbox. One that ends at once never has to be."""

    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        clock: Clock,
        live: Instances,
        receipts: Receipts,
        mailboxes: Mailboxes,
        driver: Driver,
        recorder: Recorder,
        outside: Outside,
        callees: Callees,
        recipients: Recipients,
        inboxes: Inboxes,
        endings: Endings,
        failures: Failures,
        releases: Releases,
        redrives: Redrives,
        streams: Streams,
        waits: Waits,
        payloads: Payloads,
        admission: Admission | None,
    ) -> None:
        self._admission = admission
        self.waits = waits
        self._behind = waits.behind
        self._payloads = payloads
        self._pipelines = pipelines
        self._clock = clock
        self._live = live
        self._receipts = receipts
        self._mailboxes = mailboxes
        self._driver = driver
        self._recorder = recorder
        self._outside = outside
        self._callees = callees
        self._recipients = recipients
        self._inboxes = inboxes
        self._endings = endings
        self._failures = failures
        self._releases = releases
        self._redrives = redrives
        self._streams = streams
        self._streaming = streams.by_key
        self._missing: set[tuple[str, int]] = set()

    def run(self, envelope: Envelope, now: int, *, queued: bool) -> bool:
        """Returns False if the event has not ended, and so needs a mailbox."""
        key = envelope.key
        if queued and self._mailboxes.is_abandoned(key):
            self._releases.abandon(envelope, now)
            return True
        if envelope.attributes and "datacontenttype" in envelope.attributes:
            try:
                readable = self.waits.as_json(envelope, now, queued)
            except Undecodable as error:
                self._turn_away(envelope, Status.INVALID, str(error), now, queued)
                return True
            if readable is None:
                return False
            envelope = readable
        if envelope.type in _COMMANDS and (has_ended := self._obey(envelope, now, queued)) is not None:
            return has_ended
        if key in self._streaming:
            if reason := self._lack_on_stream(envelope):
                return self.waits.for_code(envelope, reason, now, queued)
            if envelope.type == _FINALIZE:
                self.signal_if_immediate(envelope, now)
            if (verdict := self._streams.take(envelope, now, queued)) != "runs":
                return verdict == "ended"
        if envelope.marks and self._callees.needs_no_turn(envelope, now):
            self._endings.move_on(key, [], queued)
            return True
        pipeline = self._pipelines.get(class_of(key))
        is_own = envelope.arrival.origin.topic == OWN_TOPIC
        if is_own and occurrences.is_occurrence(envelope) and self._lacks_version(pipeline, key):
            if reason := self.waits.lack(envelope):
                return self.waits.for_code(envelope, reason, now, queued)
            self._leave_pending(key, queued)
            return True
        if is_own and self._inboxes.is_stale(envelope, now):
            self._endings.move_on(key, [], queued)
            return True
        if pipeline is None:
            if reason := self.waits.lack(envelope):
                return self.waits.for_code(envelope, reason, now, queued)
            self._turn_away(envelope, Status.UNDELIVERED, self.cannot_run(key), now, queued)
            return True
        before = self._live.get(key)
        if self._behind and (reason := self.waits.loss(envelope, before[0])):
            return self.waits.for_code(envelope, reason, now, queued)
        if self._admission and not self._admission.lets_run(envelope, now):
            return self._admission.wait(envelope, self.run_next, queued)
        receipt = self._receipts.find(envelope) if envelope.id is not None and envelope.asks_for_receipt else None
        turn = pipeline.run(before[0], envelope, now, receipt, self._receipts.period_ms, self._outside)
        # An activity's scheduler takes the order of its branches from the loop.
        outcome = self._driver.start(turn, envelope, before, now, None, not pipeline.newest.customs.streams)
        return outcome is not None and self._conclude(pipeline, Finished(envelope, before, outcome, now), queued)

    def conclude_inline(self, pipeline: Pipeline, turn: Finished) -> bool:
        """As the end of `run`, for an event that is in no mailbox."""
        return self._conclude(pipeline, turn, False)

    def run_next(self, key: str, now: int) -> None:
        """For a mailbox whose turn has come."""
        self.run(self._mailboxes.start(key), now, queued=True)

    def cannot_run(self, key: str) -> str:
        """Why not, or nothing."""
        if class_of(key) in self._pipelines:
            return ""
        return f"unknown behavior {class_of(key)}; this app has {', '.join(self._pipelines) or 'none'}"

    def start(self, envelope: Envelope, before: Stored, now: int) -> Finished | None:
        """Runs a joined call, to which no policy applies. Returns None if the driver has it."""
        if envelope.key in self._streaming:
            cause = problem("the activity's stream is live, so it cannot join a transaction")
            return Finished(envelope, before, Outcome(Status.REJECTED, before[0].revision, errors=[cause]), now)
        # What the last owner has prepared was not yet in the instance when the call was admitted.
        if self._behind and (reason := self.waits.loss(envelope, before[0])):
            refusal = Outcome(Status.UNDELIVERED, before[0].revision, errors=[problem(reason)])
            return Finished(envelope, before, refusal, now)
        pipeline = self._pipelines[class_of(envelope.key)]
        outcome = self._driver.start(
            pipeline.run(before[0], envelope, now, None, 0, self._outside), envelope, before, now
        )
        return None if outcome is None else Finished(envelope, before, outcome, now)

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
        key, own = turn.envelope.key, turn.cause or turn
        pipeline, current = self._pipelines[class_of(key)], self._live.get(key)
        if key in self._streaming:
            self._streams.wake(key)
            if self._streams.takes_over(own, queued=True):
                return
            if current[0].revision != own.before[0].revision:  # It has taken a checkpoint meanwhile.
                own = own.rebased(current)
        if turn.cause is None:
            self._conclude(pipeline, own, True)
        else:
            self._failures.give_up(pipeline, own, turn, True)

    def signal_if_immediate(self, finalize: Envelope, now: int) -> None:
        """Tells the running turn of a `Finalize` that waits behind it, unless that will not run."""
        try:
            if "datacontenttype" in finalize.attributes:
                finalize = self._payloads.as_json(finalize)
            mode = events.Finalize.model_validate_json(finalize.data).mode
        except (ValueError, NotYet, Undecodable):
            return
        key = finalize.key
        running, stream = self._outside.suspended.get(key), self._streaming.get(key)
        if mode != "Immediate" or not (running or stream) or not self._releases.would_run(finalize, now):
            return
        if embedding.is_embedded(key, self._pipelines[class_of(key)].lineage):
            return
        if stream or (running and running.on_interrupt):
            self._outside.interrupters[key] = finalize.identity
        if stream:
            stream.interrupt(finalize)
        elif running:
            running.open_tape().note(Cue.INTERRUPT, running.polls)
            running.interrupt()

    def _obey(self, command: Envelope, now: int, queued: bool) -> bool | None:
        """As `run`, or None if the command is left to the pipeline."""
        if command.type == SUSPEND and self.cannot_run(command.key) and not self.waits.lack(command):
            return None
        if queued and command.type in LETTER_COMMANDS:
            event = self._redrives.obey(command, now)
            return event is None or self.run(event, now, queued=True)
        if queued:
            return self._releases.release(command, now) or None
        if command.type in RELEASES and command.type != SUSPEND:
            return None
        self._mailboxes.start_again(command.key)
        return False

    def _turn_away(self, envelope: Envelope, status: Status, cause: str, now: int, queued: bool) -> None:
        if is_delivery(envelope):
            self._inboxes.end(envelope)
        writes = self._mailboxes.writes_to_finish(envelope.key) if queued else []
        self._endings.turn_away(envelope, status, cause, now, writes)
        if queued:
            self._mailboxes.finish(envelope.key)

    def _note_idle(self, key: str, before: Stored) -> None:
        if key not in self._mailboxes.stand_ins:  # A redrive counts its own turn.
            self._recorder.letters.note_idle_turns(key, before[0].revision)

    def _lack_on_stream(self, envelope: Envelope) -> str:
        """Once it is in the backlog, an event can no longer wait. One that is still Avro here could not be read."""
        if reason := self._streaming[envelope.key].left_because or self.waits.foreseen_lack(envelope):
            return reason
        return self.waits.lack(envelope) if is_avro(envelope.attributes) else ""

    def _lacks_version(self, pipeline: Pipeline | None, key: str) -> bool:
        instance = self._live.get(key)[0]
        is_alive = instance.lifecycle is not Lifecycle.FINALIZED
        return pipeline is None or (is_alive and instance.version > 0 and instance.version not in pipeline.engines)

    def _leave_pending(self, key: str, queued: bool) -> None:
        """Its due time stays stored, so the partition's next owner, who may have the code, finds it again."""
        if (missing := (class_of(key), self._live.get(key)[0].version)) not in self._missing:
            self._missing.add(missing)
            logger.warning("timers and schedules of %s v%d wait for a worker that has that version", *missing)
        self._endings.move_on(key, [], queued)

    def _conclude(self, pipeline: Pipeline, turn: Finished, queued: bool) -> bool:
        envelope, before, outcome, began, _ = turn
        if envelope.key in self._streaming and self._streams.takes_over(turn, queued):
            return True
        is_unusual = envelope.type in _NEED_CARE or outcome.status in _MAY_BE_LOST
        if is_unusual and envelope.type == _FINALIZE:  # Whatever its turn made of that, it must not outlast it.
            self._outside.has_interrupted(envelope)
        if not (is_unusual and outcome.status in _MAY_BE_LOST) or not self._endings.is_lost(pipeline, turn):
            try:
                if envelope.arrival.origin.topic == OWN_TOPIC:
                    self._endings.spend(envelope, outcome, self._clock())
                writes = self._mailboxes.writes_to_finish(envelope.key) if queued else ()
                if outcome.admits:
                    writes = [*writes, *self._streams.writes_to_admit(envelope)]
                self._recorder.record(envelope, before, outcome, began, writes)
            except OverLimit as error:
                turn = over_limit(turn, error)
            else:
                if is_unusual and (envelope.type == MIGRATE or outcome.status in ROLLS_BACK):
                    self._note_idle(envelope.key, before)
                if outcome.admits:
                    self._streams.note_admitted(envelope.key)
                if outcome.sends or outcome.deletes:
                    self._recipients.note(envelope.key, outcome)
                if envelope.attributes:
                    if queued and self._mailboxes.runs_overtaker(envelope.key):
                        self._releases.add_to_info(envelope, outcome)
                    self._endings.reply(envelope, outcome)
                if outcome.dropped:
                    self._endings.dead_letter_dropped(pipeline, turn)
                if queued:
                    self._mailboxes.finish(envelope.key, outcome)
                return True
        elif outcome.status is Status.UNDELIVERED and (reason := self.waits.lack(envelope)):
            return self.waits.for_code(envelope, reason, began, queued)
        return self._failures.follow_policy(pipeline, turn, queued)

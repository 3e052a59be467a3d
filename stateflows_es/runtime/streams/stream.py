"""One live stream. It runs lap after lap, and ends each with a checkpoint.

Between two laps nothing runs, and the stored instance is all there is. That is where a reset has its turn, and what was
still in the backlog when the activity ended.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from stateflows_es.behaviors.activities.stretch import Ration, Stretch
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.outcome import Instance
from stateflows_es.model.statuses import INITIALIZED, Status
from stateflows_es.runtime import instances
from stateflows_es.runtime.causes import name_of_error
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.streams.backlog import Admitted, Backlog
from stateflows_es.runtime.streams.checkpoints import Checkpoints
from stateflows_es.runtime.streams.lap import Lap
from stateflows_es.runtime.streams.regulars import Regulars
from stateflows_es.runtime.streams.search import Search
from stateflows_es.runtime.timers import OverLimit

logger = logging.getLogger("stateflows")


@dataclass(frozen=True, slots=True)
class Tools:
    ledger: Ledger
    live: Instances
    outside: Outside
    checkpoints: Checkpoints
    regulars: Regulars


class Stream:
    def __init__(self, key: str, pipeline: Pipeline, backlog: Backlog, tools: Tools, wake: Callable[[], None]) -> None:
        self.key = key
        self.backlog = backlog
        self._pipeline = pipeline
        self._tools = tools
        self._wake = wake
        self.lap: Lap | None = None
        self._event: Admitted | None = None
        """The one that is running between laps."""
        self.waits_for: Literal["commit", "another worker"] | None = None
        self.left_because = ""
        """Why this owner must not touch it at all."""
        self._has_work, self._batches_under_way, self.is_clogged = True, 0, False
        """As of the last checkpoint. A new owner has to look."""
        self._search = Search()
        self._finalize: Envelope | None = None
        self.must_run_dry = False
        """An event waits for that in the mailbox, where it also keeps out those that would clear a clog."""

    @property
    def batches(self) -> int:
        """Queued or running."""
        under_way = len(self.lap.stretch.run.agenda.batches) if self.lap else self._batches_under_way
        return self.backlog.batches + self.backlog.stored["offer"] + under_way

    @property
    def is_running(self) -> bool:
        return self.lap is not None or self._event is not None

    @property
    def is_ending(self) -> bool:
        return self._finalize is not None or (self.lap is not None and self.lap.stretch.is_ending)

    @property
    def is_resting(self) -> bool:
        """Whether its batches wait for an event or a time."""
        return self.is_clogged and not (self.is_running or self._has_work or self.backlog.events or self._finalize)

    @property
    def has_something_to_run(self) -> bool:
        """Between laps."""
        may_start = self.waits_for != "commit" and (self.must_run_dry or not self.is_resting)
        return may_start and bool(self._has_work or self.backlog.first)

    @property
    def is_over(self) -> bool:
        """It outlasts a turn that began beside it, whose view of the instance may be out of date."""
        return not (self.lap or self._has_work or self.backlog.stored.total() or self.waits_for or self._has_company)

    @property
    def needs_the_instance(self) -> bool:
        """Whether its next turn is one between laps, which no turn of the mailbox may overlap or overtake."""
        return bool(self._event or self.backlog.stored["reset"]) or self._instance.lifecycle is not INITIALIZED

    @property
    def _has_company(self) -> bool:
        return self.key in self._tools.outside.suspended

    @property
    def _instance(self) -> Instance:
        return self._tools.live.get(self.key)[0]

    def interrupt(self, finalize: Envelope) -> None:
        self._finalize = finalize
        self._wake()

    def step(self, now: int, *, is_draining: bool) -> bool:
        """Does one thing, and returns whether there may be another."""
        if (lap := self.lap) is None:
            return not (is_draining or self.waits_for == "commit" or self._event) and self._step_between_laps(now)
        if self._finalize is not None:
            lap.stretch.interrupt(self._finalize)
        if (progress := lap.step(now, is_draining=is_draining)) != "has arrived":
            return progress == "goes on"
        try:
            self._checkpoint(lap, now)
        except OverLimit as error:
            self._handle_oversize(
                lap, OverLimit(f"the stream's checkpoint cannot be stored: {error}"), is_draining, now
            )
        else:
            if not is_draining and (reset := self._due_reset()):
                self._start_event(reset, now)  # In the checkpoint's own commit (AC-55).
        return True

    def note_end_of_event(self, turn: Finished, now: int) -> None:
        if self.lap is not None:
            self.lap.note_end_of_event(turn, now)
            return
        entry, self._event = self._event, None
        assert entry is not None
        outcome = self._tools.checkpoints.end_event(self._pipeline, turn, now)
        self.backlog.cover([entry], [entry] if outcome.admits else [])
        if turn.before[0].lifecycle is INITIALIZED and self._instance.lifecycle is not INITIALIZED:
            self._dead_letter_work_of(turn.before[0], now)

    def abandon(self) -> None:
        """As a crash would."""
        if self.lap is not None:
            self.lap.end()
            self.lap.stretch.abandon()
        self.lap, self._event, self.waits_for = None, None, "another worker"
        self._tools.regulars.cancel(self.key)

    def _step_between_laps(self, now: int) -> bool:
        backlog = self.backlog
        if reset := self._due_reset():
            self._start_event(reset, now)
            return True
        if self._instance.lifecycle is not INITIALIZED:
            self._has_work, self._batches_under_way, self.is_clogged, self._finalize = False, 0, False, None
            self._search, self.waits_for = Search(), None
        elif not self.is_resting:
            return bool(self._has_work or backlog.first) and not self.waits_for and self._begin_lap(now)
        elif not self.must_run_dry:
            return False
        if (entry := backlog.first) is None or self._has_company:
            return False
        if entry.role == "batch":
            cause = "the batch was accepted, but the activity ended or was reset before its turn came"
            self._tools.checkpoints.drop_batch(backlog.read(entry), Status.CANCELLED, cause, now)
            backlog.drop(entry)
        else:
            self._start_event(entry, now)
        return True

    def _due_reset(self) -> Admitted | None:
        """It passes batches, which it would discard anyway."""
        event = self.backlog.first_event
        return event if event is not None and event.role == "reset" else None

    def _start_event(self, entry: Admitted, now: int) -> None:
        envelope, regulars = self.backlog.read(entry), self._tools.regulars
        if regulars.needs_no_turn(envelope, now):
            self.backlog.drop(entry)
            return
        self.backlog.begin(entry)
        self._event = entry
        if turn := regulars.start(self._pipeline, envelope, None, now):
            self.note_end_of_event(turn, now)

    def _begin_lap(self, now: int) -> bool:
        try:
            stretch = self._stretch_from(self._instance, now, self._search.next_ration())
        except Exception as error:
            self._stall(error)
            return False
        self._has_work, tools = stretch.has_work, self._tools
        self.lap = Lap(self._pipeline, stretch, self.backlog, tools.checkpoints, tools.regulars, self._wake)
        return True

    def _stretch_from(self, instance: Instance, now: int, ration: Ration) -> Stretch:
        if (definition := self._pipeline.definitions.get(instance.version)) is None:
            raise StateflowsError(f"it is on version {instance.version}, which this worker does not have")
        port = self._tools.outside.for_stream(envelope := self._tools.checkpoints.envelope_for(self.key, now))
        port.stretch = Stretch(definition, self._pipeline.app_hooks, instance, envelope, now, port, self._wake, ration)
        return port.stretch

    def _stall(self, error: Exception) -> None:
        logger.error("the stream of %s waits for a worker that can run it: %s", self.key, name_of_error(error))
        self.waits_for = "another worker"

    def _checkpoint(self, lap: Lap, now: int) -> None:
        accepted = self._tools.checkpoints.record(self._pipeline, lap.stretch, lap.results, now)
        self.backlog.cover(lap.begun, accepted)
        self._has_work, self._batches_under_way = lap.stretch.has_work, len(lap.stretch.run.agenda.batches)
        self.is_clogged = lap.stretch.is_clogged()
        self._search.note_checkpoint(lap.stretch.ration, has_work=self._has_work)
        if lap.has_carried and self._tools.ledger.is_uncommitted(instances.TABLE + self.key):
            self.waits_for = "commit"
        lap.end()
        lap.stretch.let_go()
        self.lap = None

    def _handle_oversize(self, lap: Lap, error: OverLimit, is_draining: bool, now: int) -> None:
        """The instance stays as at its last checkpoint. Only what is too much for it alone is dead-lettered."""
        if is_draining:
            self.abandon()
            return
        if lap.stretch.has_work and lap.stretch.ration.firings == Ration().firings:
            lap.finish_work_first(error, now)
            return
        lap.end()
        self.lap = None
        if self._finalize is not None:
            self._finalize = None  # It waits for the stream to run dry, and then has a turn that can fail.
            self.backlog.put_back(lap.begun)
        elif self._has_work + len(lap.begun) > 1:
            logger.warning("%s: %s. The inputs since the last one run again, one at a time", self.key, error)
            self.backlog.put_back(lap.begun)
            self._search.separate(len(lap.begun), had_work=self._has_work)
        elif lap.begun:
            self._tools.checkpoints.fail_input(self._pipeline, self.backlog, lap.begun[0], error, now)
            self.backlog.cover(lap.begun)
        elif not self._search.narrow(lap.stretch.ration, error):
            self._stall(error)

    def _dead_letter_work_of(self, instance: Instance, now: int) -> None:
        """For the ready work that a reset has discarded."""
        cause = StateflowsError("the activity was reset before this work was done")
        try:
            losses = self._stretch_from(instance, now, Ration()).unfinished_work(cause)
        except Exception as error:
            why = name_of_error(error)
            logger.warning("the reset of %s has discarded work that this worker cannot read: %s", self.key, why)
        else:
            self._tools.checkpoints.dead_letter_losses(self.key, losses, now)

"""One live stream. It feeds its backlog to a stretch, brings that to a checkpoint, and begins the next."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from stateflows_es.behaviors.activities.batches import Unfit
from stateflows_es.behaviors.activities.stretch import Stretch
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError, describe
from stateflows_es.model.statuses import INITIALIZED, Status
from stateflows_es.runtime import instances
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.outside import Outside
from stateflows_es.runtime.streams.backlog import Admitted, Backlog, Role
from stateflows_es.runtime.streams.barrier import Barrier
from stateflows_es.runtime.streams.checkpoints import Checkpoints, Result
from stateflows_es.runtime.streams.regulars import Regulars
from stateflows_es.runtime.timers import OverLimit

logger = logging.getLogger("stateflows")

# More batches begin only while those under way are smaller than this, which keeps ready work small.
_WINDOW_BYTES = 256 * 1024
# Regular events that follow each other within this many seconds share a checkpoint.
_SHARING = 0.05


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
        self.stretch: Stretch | None = None
        self._barrier: Barrier | None = None
        self._begun: list[Admitted] = []
        self._results: list[Result] = []
        self._identities: set[bytes] = set()
        self._event: Admitted | None = None
        """The regular event that is running."""
        self._batches_under_way = 0
        self._must_checkpoint = self._has_carried = self._is_too_large = False
        self._unstorable: OverLimit | None = None
        self._finalize: Envelope | None = None
        self._has_work = True
        """As of the last checkpoint. A new owner has to look."""
        self.awaits_commit = False
        self.is_stalled = False
        self.yielding: Literal["asked", "granted"] | Exception | None = None
        """For a reset with the flag `Checkpoint`, which waits at the head of the mailbox for the barrier."""

    @property
    def batches(self) -> int:
        """Queued or running."""
        return self.backlog.batches + (
            len(self.stretch.run.agenda.batches) if self.stretch else self._batches_under_way
        )

    @property
    def is_over(self) -> bool:
        return not (self.stretch or self._has_work or self.backlog.size or self.awaits_commit)

    @property
    def is_running(self) -> bool:
        return self.stretch is not None or self._event is not None

    def interrupt(self, finalize: Envelope) -> None:
        self._finalize = finalize
        self._wake()

    def step(self, now: int, *, may_begin: bool) -> bool:
        """Does one thing, and returns whether there may be another."""
        if self.stretch is None:
            may_begin &= not (self.awaits_commit or self.is_stalled or self._event or self.yielding == "granted")
            return may_begin and self._begin(now)
        stretch, barrier = self.stretch, self._barrier
        assert barrier is not None
        if self._finalize is not None:
            stretch.interrupt(self._finalize)
            self._finalize = None
        asker = self._asker(stretch) if may_begin else None
        is_asked_for = not may_begin or asker is not None or (self.yielding == "asked" and not self.backlog.events)
        is_wanted = self._must_checkpoint or bool(self._results and (not self.backlog.events or barrier.age > _SHARING))
        barrier.consider(is_asked_for=is_asked_for and self._event is None, is_wanted=is_wanted)
        entry = self._next(stretch, barrier) if may_begin else None
        if self._event is None and stretch.is_still and (barrier.is_up or entry is None):
            if not (asker and self._start_event(asker, now)):
                self._checkpoint(stretch, barrier, now)
            return True
        if self._event is None and (error := barrier.overdue()) and may_begin:
            self._give_up_barrier(barrier, error, now)
            return True
        if entry is not None and entry.role == "batch":
            self._feed(stretch, barrier, entry, now)
        elif entry is not None:
            self._start_event(entry, now)
        stretch.go_on()
        return entry is not None

    def note_end_of_event(self, turn: Finished, now: int) -> None:
        entry, self._event = self._event, None
        assert entry is not None
        if self.stretch is None:
            self._tools.checkpoints.end_event(self._pipeline, turn, now)
            if turn.outcome.admits:
                self.admit(turn.envelope, "batch")
            self.backlog.cover([entry])
        else:
            self.stretch.note_end_of(turn.envelope, now)
            self._results.append(Result(turn, self.stretch.mark))
            self._begun.append(entry)

    def admit(self, envelope: Envelope, role: Role) -> None:
        self._tools.ledger.upkeep(self.backlog.writes_to_add(envelope, role))
        self.backlog.note_added(role)
        self._wake()

    def abandon(self) -> None:
        """As a crash would."""
        if self.stretch is not None and self._barrier is not None:
            self._barrier.end()
            self.stretch.abandon()
        self.stretch, self._event, self.is_stalled = None, None, True
        self._tools.regulars.cancel(self.key)

    def _begin(self, now: int) -> bool:
        tools, instance = self._tools, self._tools.live.get(self.key)[0]
        if instance.lifecycle is not INITIALIZED:
            self._has_work, self._batches_under_way, self._finalize = False, 0, None
            return self._clear_leftover(now)
        if not (self._has_work or self.backlog.waiting):
            return False
        port = tools.outside.for_stream(envelope := tools.checkpoints.envelope_for(self.key, now))
        try:
            if (definition := self._pipeline.definitions.get(instance.version)) is None:
                raise StateflowsError(f"it is on version {instance.version}, which this worker does not have")
            self.stretch = Stretch(definition, self._pipeline.app_hooks, instance, envelope, now, port, self._wake)
        except StateflowsError as error:
            logger.error("the stream of %s waits for a worker that can run it: %s", self.key, error)
            self.is_stalled = True
            return False
        port.stretch, self._barrier = self.stretch, Barrier(self.stretch, self._wake)
        if self._unstorable is not None:
            self.stretch.drop_work(self._unstorable)
            self._unstorable, self._must_checkpoint = None, True
        return True

    def _clear_leftover(self, now: int) -> bool:
        """For what was admitted before the activity ended or was reset."""
        if not self.backlog.waiting:
            return False
        if (entry := self.backlog.waiting[0]).role != "batch":
            return self._start_event(entry, now)
        cause = "the batch was accepted, but the activity ended before its turn came"
        self._tools.checkpoints.drop_batch(self.backlog.read(entry), Status.CANCELLED, cause, now)
        self._end(entry)
        return True

    def _has_room(self, stretch: Stretch) -> bool:
        return stretch.run.agenda.batch_bytes < _WINDOW_BYTES and not self._is_too_large

    def _asker(self, stretch: Stretch) -> Admitted | None:
        """The event that asks for a checkpoint, if its turn has come. A bare request passes batches that must wait."""
        if not self.backlog.events or self._has_carried or self._must_checkpoint or stretch.is_ending:
            return None
        if (first := self.backlog.waiting[0]).role != "batch":
            return first if first.role != "event" else None
        if self._has_room(stretch) and not (self._barrier and self._barrier.is_full):
            return None
        event = next(entry for entry in self.backlog.waiting if entry.role != "batch")
        return event if event.role == "checkpoint" else None

    def _next(self, stretch: Stretch, barrier: Barrier) -> Admitted | None:
        """What may begin now. Behind a barrier that nobody has asked for, a batch only becomes ready work."""
        if not self.backlog.waiting or barrier.is_asked_for or barrier.is_full or stretch.is_ending:
            return None
        if (entry := self.backlog.waiting[0]).role == "batch":
            return entry if self._has_room(stretch) else None
        return entry if entry.role == "event" and not (self._event or self._must_checkpoint) else None

    def _feed(self, stretch: Stretch, barrier: Barrier, entry: Admitted, now: int) -> None:
        batch = self.backlog.read(entry)
        try:
            stretch.feed(batch)
        except Exception as error:  # The definition has changed, or a token's own validator has.
            status = error.status if isinstance(error, Unfit) else Status.FAILED
            self._tools.checkpoints.drop_batch(batch, status, describe(error), now)
            self._end(entry)
        else:
            self.backlog.begin(entry)
            self._begun.append(entry)
            barrier.note_input(len(batch.data))

    def _start_event(self, entry: Admitted, now: int) -> bool:
        """Returns False if what has run so far must be stored first."""
        envelope, regulars, stretch = self.backlog.read(entry), self._tools.regulars, self.stretch
        if stretch is not None and regulars.depends_on_uncovered(envelope, stretch, self._results, self._identities):
            self._must_checkpoint = True
            return False
        if regulars.needs_no_turn(envelope, now):
            self._end(entry)
            if self._barrier is not None and stretch is not None and entry.role != "event":
                self._barrier.is_asked_for = False
            return True
        self.backlog.begin(entry)
        self._event = entry
        if stretch is not None and self._barrier is not None:
            self._identities.add(envelope.identity)
            self._barrier.note_input(len(envelope.data))
            self._has_carried = entry.role != "event"
        if turn := regulars.start(self._pipeline, envelope, stretch, now):
            self.note_end_of_event(turn, now)
        return True

    def _end(self, entry: Admitted) -> None:
        self.backlog.begin(entry)
        self.backlog.cover([entry])

    def _checkpoint(self, stretch: Stretch, barrier: Barrier, now: int) -> None:
        tools = self._tools
        try:
            tools.checkpoints.record(self._pipeline, stretch, self._results, now)
        except OverLimit as error:
            cause = OverLimit(f"the stream's checkpoint cannot be stored: {error}")
            if stretch.has_work:  # Its ready work may be all that is too large, so that runs first.
                self._is_too_large = True
                self._give_up_barrier(barrier, cause, now)
                return
            self._fail_uncovered(cause, now)
        else:
            self._has_work, self._batches_under_way = stretch.has_work, len(stretch.run.agenda.batches)
            if self.yielding == "asked" and barrier.is_asked_for and not self.backlog.events:
                self.yielding = "granted"
        self.backlog.cover(self._begun)
        self.awaits_commit = self._has_carried and tools.ledger.is_uncommitted(instances.TABLE + self.key)
        barrier.end()
        self.stretch, self._begun, self._results, self._identities = None, [], [], set()
        self._must_checkpoint = self._has_carried = self._is_too_large = False

    def _give_up_barrier(self, barrier: Barrier, error: Exception, now: int) -> None:
        assert self.stretch is not None
        if barrier.is_asked_for and (asker := self._asker(self.stretch)):
            self._tools.checkpoints.fail_event(self._pipeline, self.backlog.read(asker), error, now)
            self._end(asker)
        elif barrier.is_asked_for and self.yielding == "asked":
            self.yielding = error
        else:
            logger.warning("%s: %s", self.key, error)
        self._has_carried = False
        barrier.lower()
        self.stretch.go_on()

    def _fail_uncovered(self, error: OverLimit, now: int) -> None:
        """The instance stays as at its last checkpoint, and what has made it too large is dead-lettered."""
        for entry in self._begun:
            envelope = self.backlog.read(entry)
            if entry.role == "batch":
                self._tools.checkpoints.drop_batch(envelope, Status.FAILED, str(error), now)
            else:
                self._tools.checkpoints.fail_event(self._pipeline, envelope, error, now)
        if not self._begun:
            self._unstorable = error

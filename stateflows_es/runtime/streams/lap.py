"""One lap of a stream: it feeds the backlog to a stretch, and brings that to a barrier."""

import logging
from collections.abc import Callable
from typing import Literal

from stateflows_es.behaviors.activities.batches import Unfit
from stateflows_es.behaviors.activities.stretch import Stretch
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.errors import describe
from stateflows_es.model.statuses import Status
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.streams.backlog import Admitted, Backlog
from stateflows_es.runtime.streams.barrier import Barrier
from stateflows_es.runtime.streams.checkpoints import Checkpoints, Result
from stateflows_es.runtime.streams.regulars import Regulars

logger = logging.getLogger("stateflows")

# More batches begin only while those under way are smaller than this, which keeps ready work small.
_WINDOW_BYTES = 256 * 1024
# Or than this, while there is work to start: more would only wait, and be written into the next checkpoint.
_BUSY_WINDOW_BYTES = 16 * 1024
# Regular events that follow each other within this many seconds share a checkpoint.
_SHARING = 0.05
_CARRIED = ("barrier", "checkpoint")


class Lap:
    def __init__(
        self,
        pipeline: Pipeline,
        stretch: Stretch,
        backlog: Backlog,
        checkpoints: Checkpoints,
        regulars: Regulars,
        wake: Callable[[], None],
    ) -> None:
        self.stretch = stretch
        self._pipeline = pipeline
        self._backlog = backlog
        self._checkpoints = checkpoints
        self._regulars = regulars
        self._most_inputs = stretch.ration.inputs
        self._is_clogged = stretch.is_clogged()
        self._barrier = Barrier(stretch, wake)
        self._event: Admitted | None = None
        """The regular event that is running."""
        self.begun: list[Admitted] = []
        self.results: list[Result] = []

    @property
    def has_carried(self) -> bool:
        """Whether an event that asked for the checkpoint has run. No other input may follow it."""
        return bool(self.begun) and self.begun[-1].role in _CARRIED

    def step(self, now: int, *, is_draining: bool) -> Literal["waits", "goes on", "has arrived"]:
        stretch, barrier, is_between_events = self.stretch, self._barrier, self._event is None
        asker = None if is_draining else self._asker()
        barrier.consider(
            is_asked_for=is_between_events and (is_draining or asker is not None),
            is_wanted=bool(self.results) and (not self._backlog.events or barrier.age > _SHARING),
        )
        entry = None if is_draining else self._next()
        if is_between_events and stretch.is_still and (barrier.is_up or entry is None):
            may_carry = asker is not None and asker.role in _CARRIED and self._may_begin_more
            return "goes on" if asker and may_carry and self._start_event(asker, now) else "has arrived"
        was_asked_for = barrier.is_asked_for
        may_time_out = not is_draining and (is_between_events or not self.has_carried)
        if may_time_out and (error := barrier.time_out()):
            self._go_on_without_checkpoint(asker if was_asked_for else None, error, now)
            return "goes on"
        if entry is not None:
            (self._feed if entry.role == "batch" else self._start_event)(entry, now)
        stretch.go_on()
        return "waits" if entry is None else "goes on"

    def note_end_of_event(self, turn: Finished, now: int) -> None:
        entry, self._event = self._event, None
        assert entry is not None
        self.stretch.note_end_of(turn.envelope, turn.outcome, now)
        self.results.append(Result(entry, turn, self.stretch.mark))

    def finish_work_first(self, error: Exception, now: int) -> None:
        """For a checkpoint that is too large, perhaps only by its ready work."""
        asker, self._most_inputs = self._asker(), 0
        self._barrier.lower()
        self._go_on_without_checkpoint(asker, error, now)

    def end(self) -> None:
        self._barrier.end()

    @property
    def _may_begin_more(self) -> bool:
        return len(self.begun) < self._most_inputs and not self.has_carried

    @property
    def _has_room(self) -> bool:
        window = _BUSY_WINDOW_BYTES if self.stretch.can_start and not self._backlog.events else _WINDOW_BYTES
        return self.stretch.run.agenda.batch_bytes < window

    @property
    def _first(self) -> Admitted | None:
        """Events pass the batches of a clogged stream: only they can clear it."""
        return self._backlog.first_event if self._is_clogged else self._backlog.first

    def _asker(self) -> Admitted | None:
        """The event that asks for a checkpoint, if its turn has come. A bare request passes batches that must wait."""
        event = self._backlog.first_event
        if event is None or event.role in ("event", "offer") or self.has_carried or self.stretch.is_ending:
            return None
        if event is self._first or event.role == "reset":
            return event
        batches_may_begin = self._has_room and self._may_begin_more and not self._barrier.is_full
        return event if event.role == "checkpoint" and not batches_may_begin else None

    def _next(self) -> Admitted | None:
        """What may begin now. Behind a barrier that nobody has asked for, a batch only becomes ready work."""
        barrier, stretch, entry = self._barrier, self.stretch, self._first
        if entry is None or not self._may_begin_more or barrier.is_asked_for or barrier.is_full:
            return None
        if stretch.is_ending:
            return None
        if entry.role == "batch":
            return entry if self._has_room else None
        # An event may be what a running body waits for. With none running, it would only put the checkpoint off.
        may_start = self._event is None and (not barrier.is_up or stretch.run.scheduler.running)
        return entry if may_start and entry.role in ("event", "offer") else None

    def _feed(self, entry: Admitted, now: int) -> None:
        batch = self._backlog.read(entry)
        try:
            self.stretch.feed(batch)
        except Exception as error:  # The definition has changed, or a token's own validator has.
            status = error.status if isinstance(error, Unfit) else Status.FAILED
            self._checkpoints.drop_batch(batch, status, describe(error), now)
            self._backlog.drop(entry)
        else:
            self._begin(entry, len(batch.data))

    def _start_event(self, entry: Admitted, now: int) -> bool:
        """Returns False if what has run so far must be stored first."""
        envelope, regulars = self._backlog.read(entry), self._regulars
        if regulars.depends_on_uncovered(envelope, self.stretch, self.results):
            self._barrier.is_full = True
            return False
        if regulars.needs_no_turn(envelope, now):
            self._backlog.drop(entry)
            return True
        self._begin(entry, len(envelope.data))
        self._event = entry
        if turn := regulars.start(self._pipeline, envelope, self.stretch, now):
            self.note_end_of_event(turn, now)
        return True

    def _begin(self, entry: Admitted, size: int) -> None:
        self._backlog.begin(entry)
        self.begun.append(entry)
        self._barrier.note_input(size)

    def _go_on_without_checkpoint(self, asker: Admitted | None, error: Exception, now: int) -> None:
        if asker is None:
            logger.warning("%s: %s", self.stretch.turn.envelope.key, error)
        else:
            self._checkpoints.fail_event(self._pipeline, self._backlog.read(asker), error, now)
            self._backlog.drop(asker)
        self.stretch.go_on()

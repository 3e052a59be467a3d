"""When a stream stops for a checkpoint, and how long it waits for the bodies that are running (AC-52, AC-54)."""

import asyncio
import math
from collections.abc import Callable

from stateflows_es.behaviors.activities.stretch import Stretch
from stateflows_es.runtime.driver import Overdue

# What one checkpoint covers, unless its period ends first. These bound the memory and the work that a crash repeats.
_INPUTS = 128
_INPUT_BYTES = 1 << 20
_OUTPUTS = 5000


class Barrier:
    """Its times are real, as a turn's deadline is."""

    def __init__(self, stretch: Stretch, wake: Callable[[], None]) -> None:
        graph = stretch.engine.graph
        self._stretch = stretch
        self._scheduler = stretch.run.scheduler
        self._period, self._timeout = graph.checkpoint_every.total_seconds(), graph.barrier_timeout.total_seconds()
        self._loop = asyncio.get_running_loop()
        self._wake = wake
        self._alarm: asyncio.TimerHandle | None = None
        self._began = self._loop.time()
        self._not_before = 0.0
        self._deadline = math.inf
        self._inputs = self._bytes = 0
        self.is_asked_for = False
        self._ring_at(self._began + self._period)

    @property
    def is_up(self) -> bool:
        return self._scheduler.is_paused

    @property
    def age(self) -> float:
        return self._loop.time() - self._began

    @property
    def is_full(self) -> bool:
        return self._inputs >= _INPUTS or self._bytes >= _INPUT_BYTES

    def note_input(self, size: int) -> None:
        self._inputs += 1
        self._bytes += size

    def consider(self, *, is_asked_for: bool, is_wanted: bool) -> None:
        """Work that is ready first gets one slice, or a flood of requests would keep it from ever running."""
        stretch = self._stretch
        if self._scheduler.can_start and not (self._scheduler.has_progressed or self.is_up):
            return
        if is_asked_for and not self.is_asked_for:
            self.is_asked_for = True
            self._raise()
        elif not self.is_up and self._loop.time() >= self._not_before:
            is_due = self.is_full or sum(stretch.mark) >= _OUTPUTS or self.age >= self._period
            if is_wanted or is_due or stretch.has_new_timers:
                self._raise()

    def overdue(self) -> Overdue | None:
        running = self._scheduler.running
        if not running or self._loop.time() < self._deadline:
            return None
        nodes = ", ".join(list(dict.fromkeys(firing.node.name for firing in running))[:5])
        return Overdue(f"the checkpoint timed out after {self._timeout:g} s: {nodes} had not returned. Work goes on")

    def lower(self) -> None:
        """Without a checkpoint. Unless somebody asks, the next attempt is a period later."""
        self.is_asked_for, self._deadline = False, math.inf
        self._inputs = self._bytes = 0
        self._not_before = self._loop.time() + self._period
        self._ring_at(self._not_before)
        self._scheduler.resume()

    def end(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()

    def _raise(self) -> None:
        self._scheduler.is_paused = True
        self._deadline = self._loop.time() + self._timeout
        self._ring_at(self._deadline)

    def _ring_at(self, time: float) -> None:
        self.end()
        # The loop may ring up to a millisecond early.
        self._alarm = self._loop.call_later(max(time - self._loop.time(), 0) + 0.002, self._wake)

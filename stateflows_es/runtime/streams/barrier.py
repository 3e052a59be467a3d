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
_OUTPUT_BYTES = 8 << 20
_LEAST_PATIENCE = 0.05


class Barrier:
    """Its times are real, as a turn's deadline is."""

    def __init__(self, stretch: Stretch, wake: Callable[[], None]) -> None:
        graph = stretch.engine.graph
        self._stretch = stretch
        self._scheduler = stretch.run.scheduler
        self._period, self._timeout = graph.checkpoint_every.total_seconds(), graph.barrier_timeout.total_seconds()
        self._patience = self._timeout
        """The timeout of one that nobody has asked for."""
        self._loop = asyncio.get_running_loop()
        self._wake = wake
        self._alarm: asyncio.TimerHandle | None = None
        self._began = self._loop.time()
        self._not_before = 0.0
        self._deadline = math.inf
        self._inputs = self._bytes = 0
        self.is_asked_for = False
        self.is_full = False
        """No more input begins before the checkpoint, however many barriers time out."""
        self._ring_at(self._began + self._period)
        self._scheduler.before_waiting = self._bound_output

    @property
    def is_up(self) -> bool:
        return self._scheduler.is_paused

    @property
    def age(self) -> float:
        return self._loop.time() - self._began

    def note_input(self, size: int) -> None:
        self._inputs += 1
        self._bytes += size
        self.is_full |= self._inputs >= _INPUTS or self._bytes >= _INPUT_BYTES

    def consider(self, *, is_asked_for: bool, is_wanted: bool) -> None:
        """Work that is ready first gets one slice, or a flood of requests would keep it from ever running."""
        if self._scheduler.can_start and not (self._scheduler.has_progressed or self.is_up):
            return
        if is_asked_for and not self.is_asked_for:
            self.is_asked_for = True
            self._raise(self._timeout)
        elif not self.is_up and self._loop.time() >= self._not_before and (is_wanted or self._is_due()):
            self._raise(self._patience)

    def time_out(self) -> Overdue | None:
        """Lowers it if its time is up.

        Each time the next one waits twice as long. Bodies have a deadline, so in the end one outlasts them all.
        """
        running = self._scheduler.running
        if not running or self._loop.time() < self._deadline:
            return None
        nodes = ", ".join(list(dict.fromkeys(firing.node.name for firing in running))[:5])
        waited = self._timeout if self.is_asked_for else self._patience
        if not self.is_asked_for:
            self._patience = max(2 * self._patience, _LEAST_PATIENCE)
        self.lower(self._period if self.is_asked_for else self._patience)
        return Overdue(f"the checkpoint timed out after {waited:g} s: {nodes} had not returned. Work goes on")

    def lower(self, rest: float = math.inf) -> None:
        """Without a checkpoint. Unless somebody asks, the next attempt comes after `rest`, at most a period."""
        self.is_asked_for, self._deadline = False, math.inf
        self._not_before = self._loop.time() + min(rest, self._period)
        self._ring_at(self._not_before)
        self._scheduler.resume()

    def end(self) -> None:
        self._scheduler.before_waiting = lambda: None
        self._silence()

    def _silence(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()

    def _is_due(self) -> bool:
        stretch = self._stretch
        if self.is_full or self.age >= self._period or stretch.has_new_timers or self._not_before:
            return True
        return self._has_much_output()

    def _has_much_output(self) -> bool:
        return sum(self._stretch.mark) >= _OUTPUTS or self._stretch.count_output_bytes() >= _OUTPUT_BYTES

    def _bound_output(self) -> None:
        """Bodies go on while their partition rests, or gives way to a commit."""
        if not self.is_up and self._has_much_output():
            self.consider(is_asked_for=False, is_wanted=False)

    def _raise(self, timeout: float) -> None:
        self._scheduler.pause()
        self._deadline = self._loop.time() + timeout
        self._ring_at(self._deadline)

    def _ring_at(self, time: float) -> None:
        self._silence()
        # The loop may ring up to a millisecond early.
        self._alarm = self._loop.call_later(max(time - self._loop.time(), 0) + 0.002, self._wake)

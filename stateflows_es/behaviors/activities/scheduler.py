"""Runs firings, oldest first. It knows nothing of graphs, but that one node's firings do not overlap (AC-8).

A firing is stepped inline, and gets a task only if it reaches `async` code of the user's.
"""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any, Protocol

from stateflows_es.behaviors.activities.graph import Node
from stateflows_es.behaviors.activities.marking import Firing, Frame
from stateflows_es.behaviors.traced import around_firing
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.tape import Cue

MAX_REENTRANT = 16
_SLICE_SECONDS = 0.002
# Spans make a firing several times slower, which must not be why its turn needs a task.
_FIRST_TRACED_SLICE_SECONDS = 0.02

_Heap = list[tuple[int, Firing]]


class Performer(Protocol):
    def perform(self, firing: Firing) -> Coroutine[Any, Any, None]:
        """It never raises."""

    def note_overdue(self, firing: Firing, error: Exception) -> None: ...

    def note_end(self, firing: Firing) -> None: ...


@dataclass(slots=True)
class _Lane:
    """A node of one frame, while any of its firings is in a task."""

    running: int = 0
    waiting: _Heap = field(default_factory=list)


class Scheduler:
    def __init__(self, turn: Turn, performer: Performer, on_change: Callable[[], None] | None) -> None:
        self._turn = turn
        self._tasks = turn.port.tasks
        self._tape = turn.open_tape()
        self._performer = performer
        self._on_change = on_change
        """Only a stream has it. There each firing has a deadline of its own."""
        self._tracer = None if on_change is None else turn.port.tracer
        is_traced = turn.span is not None and turn.span.is_recording
        self._slice_seconds = _FIRST_TRACED_SLICE_SECONDS if is_traced else _SLICE_SECONDS
        self._order = count()
        self._ready: _Heap = []
        self._held: _Heap = []
        self._lanes: dict[tuple[Frame, Node], _Lane] = {}
        self._wake: Callable[[], None] = lambda: None
        self.running: dict[Firing, None] = {}
        self.is_paused = False
        """Streamed firings do not start."""
        self.has_progressed = False
        self.before_waiting: Callable[[], None] = lambda: None

    @property
    def can_start(self) -> bool:
        return bool(self._ready)

    def add(self, firing: Firing) -> None:
        firing.order = next(self._order)
        heappush(self._ready, (firing.order, firing))
        self._wake()

    def pause(self) -> None:
        self._tape.note(Cue.PAUSE)
        self.is_paused = True

    def resume(self) -> None:
        self._tape.note(Cue.RESUME)
        self.is_paused = False
        while self._held:
            heappush(self._ready, self._held.pop())
        self._wake()

    async def work(self) -> None:
        """Returns when nothing is running, and nothing can start."""
        signal = None
        while self._start_some() or self.running:
            self.before_waiting()
            if self._ready:
                await self._turn.settle(self._tasks.breathe())
            else:
                signal = signal or self._tasks.signal()
                self._wake = signal.set
                await self._turn.settle(signal.wait())

    def _start_some(self) -> bool:
        """Returns whether it has stopped short."""
        ready, lanes, seconds = self._ready, self._lanes, self._tasks.seconds
        until, self._slice_seconds = seconds() + self._slice_seconds, _SLICE_SECONDS
        while ready and self._tape.take_firing():
            entry = heappop(ready)
            firing = entry[1]
            place = firing.frame, firing.node
            if firing.is_cancelled:
                pass
            elif self.is_paused and firing.cause.is_streamed:
                self._held.append(entry)
            elif (lane := lanes.get(place)) and lane.running >= _width(firing.node):
                heappush(lane.waiting, entry)
            else:
                self._start(firing)
            if lanes:
                self._let_next_go(place)
            if seconds() >= until:
                break
        if self._on_change is not None:
            self._on_change()
        return bool(ready)

    def _start(self, firing: Firing) -> None:
        self.has_progressed |= firing.cause.is_streamed
        work = self._performer.perform(firing)
        if self._tracer is not None:
            work = around_firing(self._tracer, firing.cause.turn, work)
        try:
            work.send(None)
        except StopIteration:
            self._performer.note_end(firing)
            return
        on_overdue = self._on_change and partial(self._performer.note_overdue, firing)
        firing.stop = self._tasks.start(work, partial(self._end, firing), on_overdue, partial(self._step, firing))
        self.running[firing] = None
        self._lanes.setdefault((firing.frame, firing.node), _Lane()).running += 1

    def _step(self, firing: Firing) -> Awaitable[None] | None:
        """A call may wake its firing any number of times, so its answer alone is on the tape."""
        activation = firing.activation
        return None if activation and activation.turn.questions else self._tape.reach(Cue.STEP, firing.order)

    def _end(self, firing: Firing) -> None:
        place = firing.frame, firing.node
        del self.running[firing]
        self._lanes[place].running -= 1
        self._let_next_go(place)
        self._performer.note_end(firing)
        self._wake()

    def _let_next_go(self, place: tuple[Frame, Node]) -> None:
        if (lane := self._lanes.get(place)) is None:
            return
        if lane.waiting and lane.running < _width(place[1]):
            heappush(self._ready, heappop(lane.waiting))
        elif not (lane.waiting or lane.running):
            del self._lanes[place]


def _width(node: Node) -> int:
    return MAX_REENTRANT if node.is_reentrant else 1

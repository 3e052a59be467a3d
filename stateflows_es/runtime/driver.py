"""Runs turns: inline while their handlers are plain, and in a task once they reach an `async` one."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from msgspec.structs import replace

from stateflows_es.behaviors.lifecycle import fail
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import Imposed, StateflowsError
from stateflows_es.model.outcome import Outcome
from stateflows_es.runtime.crashes.search import name_of, trial
from stateflows_es.runtime.crashes.witness import watchers
from stateflows_es.runtime.eager import start_eagerly
from stateflows_es.runtime.instances import Stored
from stateflows_es.runtime.meter import Meter
from stateflows_es.runtime.resources.permits import Permits
from stateflows_es.wire.records import size_of

MAX_SUSPENDED = 5000
MAX_SUSPENDED_BYTES = 32 << 20


class Overdue(Imposed, TimeoutError):
    """A turn has missed its deadline."""


class Finished(NamedTuple):
    envelope: Envelope
    before: Stored
    outcome: Outcome
    began: int
    cause: "Finished | None" = None
    """For an exception event, the turn that failed. The two commit together."""

    def rebased(self, current: Stored) -> "Finished":
        """For a turn beside or within a stream, whose checkpoints alone change the instance. It is only counted."""
        outcome = replace(self.outcome, revision=current[0].revision)
        if outcome.original_status is not None:
            return self._replace(before=current)
        if outcome.instance is not None:
            outcome.revision += 1
            outcome.instance = replace(current[0], revision=outcome.revision)
            outcome.receipt = outcome.receipt and replace(outcome.receipt, revision=outcome.revision)
        return self._replace(before=current, outcome=outcome)


class Suspended(NamedTuple):
    task: asyncio.Task[Outcome]
    deadline: asyncio.TimerHandle
    finish: Callable[[asyncio.Task[Outcome]], None]
    envelope: Envelope
    """For an exception event, the one that failed."""
    size: int


class Driver:
    """A turn holds its instance's permit from when it suspends until it is cancelled or taken as finished."""

    def __init__(self, turn_timeout: float, wake: Callable[[], None], permits: Permits, meter: Meter | None) -> None:
        self._permits = permits
        self._timer = meter.timer if meter else None
        self._turn_timeout = turn_timeout
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        self.suspended: dict[str, Suspended] = {}
        self.working: dict[str, Turn] = {}
        """By key, the working state of each turn that has come to `async` code. The port adds them."""
        self.is_in_eager_step = False
        """The running turn is in a task, but not yet in `suspended` or a mailbox."""
        self.finished: deque[Finished] = deque()
        self._bytes = 0

    @property
    def has_room(self) -> bool:
        return len(self.suspended) < MAX_SUSPENDED and self._bytes < MAX_SUSPENDED_BYTES

    @property
    def has_reserve(self) -> bool:
        """More room, for what the turns that took the rest may be waiting for."""
        return len(self.suspended) < 2 * MAX_SUSPENDED and self._bytes < 2 * MAX_SUSPENDED_BYTES

    def start(
        self,
        turn: Coroutine[Any, Any, Outcome],
        envelope: Envelope,
        before: Stored,
        now: int,
        cause: Finished | None = None,
        is_eager: bool = False,
        is_on_trial: bool = False,
    ) -> Outcome | None:
        """Returns None if the turn suspended. It then appears in `finished`, at the latest by its deadline."""
        if watchers and not is_on_trial:
            with trial(name_of(envelope)) as verdict:
                if verdict is None:
                    return self.start(turn, envelope, before, now, cause, is_on_trial=True)
            turn.close()
            return replace(fail(before[0], verdict), imposed=True)
        timer = self._timer
        began = 0.0 if timer is None else timer()
        outcome: Outcome | None
        try:
            turn.send(None)
        except StopIteration as done:
            outcome = done.value
        else:
            task, outcome = self._start_eagerly(turn) if is_eager else (self._loop.create_task(turn), None)
            if outcome is None:
                self._continue_in_task(task, envelope, before, now, cause, began)
                return None
            self.working.pop(envelope.key, None)
        if timer is not None:
            outcome.seconds = timer() - began
        return outcome

    def put_off(self, turn: Finished) -> None:
        """For one that has ended inline, and is to appear in `finished` all the same."""
        self._permits.hold(turn.envelope.key)
        self.finished.append(turn)

    def conclude_all(self, conclude: Callable[[Finished], None]) -> None:
        """The permit is kept meanwhile, for the turn that deals with a failure."""
        while self.finished:
            conclude(turn := self.finished.popleft())
            self._permits.release(turn.envelope.key)

    def cancel(self, key: str) -> bool:
        """The turn never appears in `finished`. Returns whether it was still running."""
        self._permits.release(key)
        return self._end(key)

    def renew(self, key: str) -> None:
        """The turn's deadline counts from now."""
        if (turn := self.suspended.get(key)) is not None:
            turn.deadline.cancel()
            deadline = self._loop.call_later(self._turn_timeout, turn.finish, turn.task)
            self.suspended[key] = turn._replace(deadline=deadline)

    def abandon(self) -> None:
        for key in list(self.suspended):
            self.cancel(key)

    def _end(self, key: str) -> bool:
        turn = self.suspended.pop(key)
        turn.deadline.cancel()
        self._bytes -= turn.size
        return turn.task.cancel()

    def _start_eagerly(self, turn: Coroutine[Any, Any, Outcome]) -> tuple[asyncio.Task[Outcome], Outcome | None]:
        self.is_in_eager_step = True
        try:
            return start_eagerly(self._loop, turn)
        finally:
            self.is_in_eager_step = False

    def _continue_in_task(
        self,
        task: asyncio.Task[Outcome],
        envelope: Envelope,
        before: Stored,
        now: int,
        cause: Finished | None,
        began: float,
    ) -> None:
        def finish(task: asyncio.Task[Outcome]) -> None:
            if (current := self.suspended.get(envelope.key)) is None or current.task is not task:
                return
            # A handler may ignore cancellation, so the turn ends now. Whatever it does later is discarded.
            if self._end(envelope.key):
                late = Overdue(f"the turn was still running after its deadline of {self._turn_timeout:g} s")
                outcome = fail(before[0], late)
            elif task.cancelled():
                outcome = fail(before[0], StateflowsError("the handler cancelled its own task"))
            else:
                outcome = task.result()
            if self._timer:
                outcome.seconds = self._timer() - began
            self.finished.append(Finished(envelope, before, outcome, now, cause))
            self._wake()

        size = size_of(None, envelope.arrival.value, envelope.arrival.headers) + len(before[1] or b"")
        self._bytes += size
        self._permits.hold(envelope.key)
        deadline = self._loop.call_later(self._turn_timeout, finish, task)
        self.suspended[envelope.key] = Suspended(task, deadline, finish, cause.envelope if cause else envelope, size)
        task.add_done_callback(finish)

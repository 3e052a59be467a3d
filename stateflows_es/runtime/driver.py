"""Runs turns: inline while their handlers are plain, and in a task once they reach an `async` one."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from stateflows_es.behaviors.lifecycle import fail
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.outcome import Outcome
from stateflows_es.runtime.instances import Stored
from stateflows_es.wire.records import size_of

MAX_SUSPENDED = 5000
MAX_SUSPENDED_BYTES = 32 << 20


class Overdue(StateflowsError, TimeoutError):
    """A turn has missed its deadline."""


class Finished(NamedTuple):
    envelope: Envelope
    before: Stored
    outcome: Outcome
    began: int
    cause: "Finished | None" = None
    """For an exception event, the turn that failed. The two commit together."""


class Driver:
    def __init__(self, turn_timeout: float, wake: Callable[[], None]) -> None:
        self._turn_timeout = turn_timeout
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        self.suspended: dict[asyncio.Task[Outcome], asyncio.TimerHandle] = {}
        self.finished: deque[Finished] = deque()
        self._bytes = 0

    @property
    def has_room(self) -> bool:
        return len(self.suspended) < MAX_SUSPENDED and self._bytes < MAX_SUSPENDED_BYTES

    def start(
        self,
        turn: Coroutine[Any, Any, Outcome],
        envelope: Envelope,
        before: Stored,
        now: int,
        cause: Finished | None = None,
    ) -> Outcome | None:
        """Returns None if the turn suspended. It then appears in `finished`, at the latest by its deadline."""
        try:
            turn.send(None)
        except StopIteration as done:
            outcome: Outcome = done.value
            return outcome
        self._continue_in_task(turn, envelope, before, now, cause)
        return None

    def abandon(self) -> None:
        for task, deadline in self.suspended.items():
            deadline.cancel()
            task.cancel()
        self.suspended.clear()

    def _continue_in_task(
        self, turn: Coroutine[Any, Any, Outcome], envelope: Envelope, before: Stored, now: int, cause: Finished | None
    ) -> None:
        def finish(task: asyncio.Task[Outcome]) -> None:
            deadline = self.suspended.pop(task, None)
            if deadline is None:
                return
            deadline.cancel()
            self._bytes -= size
            # A handler may ignore cancellation, so the turn ends now. Whatever it does later is discarded.
            if task.cancel():
                late = Overdue(f"the turn was still running after its deadline of {self._turn_timeout:g} s")
                outcome = fail(before[0], late)
            elif task.cancelled():
                outcome = fail(before[0], StateflowsError("the handler cancelled its own task"))
            else:
                outcome = task.result()
            self.finished.append(Finished(envelope, before, outcome, now, cause))
            self._wake()

        size = size_of(None, envelope.arrival.value, envelope.arrival.headers) + len(before[1] or b"")
        self._bytes += size
        task = self._loop.create_task(turn)
        self.suspended[task] = self._loop.call_later(self._turn_timeout, finish, task)
        task.add_done_callback(finish)

"""Runs the branches of activities on the event loop, and shares it between them and everything else."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from stateflows_es.behaviors.tasks import Tasks
from stateflows_es.runtime.driver import Overdue
from stateflows_es.runtime.pace import Pace, Signal


class LoopTasks(Tasks):
    def __init__(self, pace: Pace, timeout: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._pace = pace
        self._timeout = timeout
        self._gate = asyncio.Lock()
        self._running: set[asyncio.Task[None]] = set()

    def start(
        self,
        work: Coroutine[Any, Any, None],
        on_end: Callable[[], None],
        on_overdue: Callable[[Exception], None] | None = None,
    ) -> Callable[[], object]:
        def end(task: asyncio.Task[None]) -> None:
            if task not in self._running:
                return
            self._running.remove(task)
            if deadline is not None:
                deadline.cancel()
            # A body may ignore cancellation, so it ends now. Whatever it does later is discarded.
            if on_overdue is not None and not task.done():
                on_overdue(Overdue(f"the node was still running after its deadline of {self._timeout:g} s"))
            on_end()

        self._running.add(task := self._loop.create_task(work))
        task.add_done_callback(end)
        deadline = on_overdue and self._loop.call_later(self._timeout, end, task)
        return task.cancel

    def signal(self) -> Signal:
        return Signal()

    async def breathe(self) -> None:
        """One activity of the partition goes on in each round of the loop, however many are busy."""
        async with self._gate:
            await self._pace.breathe()
        self._loop.call_soon(self._note_slice, self._loop.time())

    def seconds(self) -> float:
        # uvloop's own time is in whole milliseconds, which is fine enough for a slice.
        return self._loop.time()

    def _note_slice(self, began: float) -> None:
        """Bodies that block must not starve the commits either."""
        self._pace.note_slice(self._loop.time() - began)

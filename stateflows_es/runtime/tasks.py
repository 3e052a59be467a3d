"""Runs the branches of activities on the event loop, and shares it between them and everything else."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from stateflows_es.behaviors.tasks import OnStep, Tasks
from stateflows_es.runtime.driver import Overdue
from stateflows_es.runtime.pace import Pace, Signal


class _WatchedSignal(Signal):
    def __init__(self, on_wake: Callable[[], None]) -> None:
        super().__init__()
        self._on_wake = on_wake

    async def wait(self, timeout: float | None = None) -> None:
        await super().wait(timeout)
        self._on_wake()


class _Reporting(Coroutine[Any, Any, None]):
    """Tells of its end at once. A task's callback comes later, when the work that follows may have overtaken it."""

    def __init__(self, work: Coroutine[Any, Any, None], on_end: Callable[[], None], on_step: OnStep | None) -> None:
        self._work = work
        self._on_step = on_step or (lambda: None)
        self._on_end = on_end

    def send(self, value: Any) -> Any:
        self._on_step()
        try:
            return self._work.send(value)
        except BaseException:
            self._on_end()
            raise

    def throw(self, *error: Any) -> Any:
        self._on_step()
        try:
            return self._work.throw(*error)
        except BaseException:
            self._on_end()
            raise

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Generator[Any, Any, None]:
        raise TypeError("only a task runs it")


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
        on_step: OnStep | None = None,
    ) -> Callable[[], object]:
        def end(is_overdue: bool = False) -> None:
            if task not in self._running:
                return
            self._running.remove(task)
            if deadline is not None:
                deadline.cancel()
            # A body may ignore cancellation, so it ends now. Whatever it does later is discarded.
            if on_overdue is not None and is_overdue:
                on_overdue(Overdue(f"the node was still running after its deadline of {self._timeout:g} s"))
            on_end()

        self._running.add(task := self._loop.create_task(_Reporting(work, end, on_step)))
        deadline = on_overdue and self._loop.call_later(self._timeout, end, True)
        if on_overdue is None:
            self._time_the_slice()
        return task.cancel

    def signal(self) -> Signal:
        return _WatchedSignal(self._time_the_slice)

    async def breathe(self) -> None:
        """One activity of the partition goes on in each round of the loop, however many are busy."""
        async with self._gate:
            await self._pace.breathe()
        self._time_the_slice()

    def seconds(self) -> float:
        # uvloop's own time is in whole milliseconds, which is fine enough for a slice.
        return self._loop.time()

    def _time_the_slice(self) -> None:
        """It ends before the loop's next callback. Bodies that block must not starve the commits either."""
        began = self._loop.time()
        self._loop.call_soon(lambda: self._pace.note_slice(self._loop.time() - began))

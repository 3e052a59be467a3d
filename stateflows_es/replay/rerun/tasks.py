"""Runs an activity's branches in the order of a tape."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar, cast

from stateflows_es.behaviors.tasks import OnStep, Tasks
from stateflows_es.model.tape import Cue
from stateflows_es.replay.rerun.playback import Playback
from stateflows_es.runtime.pace import Signal

T = TypeVar("T")


class Gated(Coroutine[Any, Any, T]):
    """Before each step of the work it waits for what `on_step` gives. An exception is kept for that step."""

    def __init__(self, work: Coroutine[Any, Any, T], on_end: Callable[[], None], on_step: OnStep | None) -> None:
        self._work, self._on_end, self._on_step = work, on_end, on_step
        self._gate: Coroutine[Any, Any, None] | None = None
        self._error: tuple[Any, ...] = ()

    def send(self, value: Any) -> Any:
        if self._gate is None and self._on_step is not None:
            self._gate = cast(Coroutine[Any, Any, None] | None, self._on_step())
        if self._gate is not None:
            try:
                return self._gate.send(None)
            except StopIteration:
                self._gate = None
        error, self._error = self._error, ()
        try:
            return self._work.throw(*error) if error else self._work.send(None)
        except BaseException:
            self._on_end()
            raise

    def throw(self, *error: Any) -> Any:
        if self._gate is not None:
            self._gate.close()
        self._gate, self._error = None, error
        return self.send(None)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Generator[Any, Any, T]:
        raise TypeError("only a task runs it")


class TapedTasks(Tasks):
    def __init__(self, playback: Callable[[], Playback]) -> None:
        self._playback = playback
        self._running: set[asyncio.Task[None]] = set()

    def start(
        self,
        work: Coroutine[Any, Any, None],
        on_end: Callable[[], None],
        on_overdue: Callable[[Exception], None] | None = None,
        on_step: OnStep | None = None,
    ) -> Callable[[], object]:
        self._running.add(task := asyncio.get_running_loop().create_task(Gated(work, on_end, on_step)))
        task.add_done_callback(self._running.discard)
        return task.cancel

    def signal(self) -> Signal:
        return Signal()

    async def breathe(self) -> None:
        await self._playback().wait(Cue.FIRINGS)

"""Runs a resting loop in a thread of its own, and gives up on a turn that does not end."""

import asyncio
import ctypes
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing, suppress
from queue import SimpleQueue
from threading import Thread
from traceback import walk_stack
from types import CoroutineType
from typing import Any

from stateflows_es.model.errors import StateflowsError
from stateflows_es.replay.recorded import Recorded
from stateflows_es.replay.rerun.loop import RestingLoop
from stateflows_es.replay.rerun.turns import Turns

Work = Coroutine[Any, Any, Any]
Apart = Callable[[Work], Awaitable[Any]]

_LOOK_EVERY = 0.1
_GRACE = 0.25


class _Runner:
    """The loop's thread. It is a daemon, since a handler that never returns must not keep the process from ending."""

    def __init__(self) -> None:
        self._loop = RestingLoop()
        self._orders: SimpleQueue[tuple[Work, Future[Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="stateflows-replay", daemon=True)
        self._thread.start()

    async def run(self, work: Work) -> Any:
        result: Future[Any] = Future()
        self._orders.put((work, result))
        ending, seen, waited = asyncio.wrap_future(result), None, 0.0
        try:
            while not (await asyncio.wait([ending], timeout=_LOOK_EVERY))[0]:
                turn, rest = _find_turn(work, self._thread), self._loop._rest
                is_same = turn is not None and seen is not None and seen[0] is turn[0] and seen[1] is rest
                # Looks are counted in place of time, so that a process that was suspended is not taken for stuck.
                seen, waited = turn and (turn[0], rest), waited + _LOOK_EVERY if is_same else 0.0
                if turn is not None and waited > turn[1]:
                    raise StateflowsError(
                        f"revision {turn[0].fields['revision']} of {turn[0].key} has not ended after {turn[1]:g} s: a "
                        "handler does not return. If it is only slow, raise STATEFLOWS_TURN_TIMEOUT"
                    )
            return ending.result()
        finally:
            ending.cancel()

    def close(self) -> None:
        self._orders.put(None)
        self._thread.join(_GRACE)
        if self._thread.is_alive():
            # As Ctrl-C would on the main thread. A call that blocks gets it on its return, so it runs no further turn.
            ident, interrupt = ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, interrupt)
            self._thread.join(_GRACE)

    def _serve(self) -> None:
        with suppress(KeyboardInterrupt), closing(self._loop):
            for work, result in iter(self._orders.get, None):
                if not result.set_running_or_notify_cancel():
                    work.close()
                    continue
                try:
                    result.set_result(self._loop.run_until_complete(work))
                except BaseException as error:
                    result.set_exception(error)
                    self._end_tasks()

    def _end_tasks(self) -> None:
        """Left to the garbage collector, their `finally` blocks would run on the caller's loop."""
        self._loop.set_exception_handler(lambda *_: None)
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            with suppress(KeyboardInterrupt, asyncio.CancelledError):
                self._loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))


def _find_turn(work: Work, thread: Thread) -> tuple[Recorded, float] | None:
    """The turn that is being run, and the patience with it. They are read off the frames, so a turn pays nothing."""
    top = sys._current_frames().get(thread.ident or 0)
    frames = [frame for frame, _ in walk_stack(top)] if top else []
    if any(frame.f_globals.get("__name__") == "bdb" for frame in frames):
        return None  # Someone is at a breakpoint.
    waiting: object = work
    while isinstance(waiting, CoroutineType) and not waiting.cr_running and (frame := waiting.cr_frame):
        frames.append(frame)
        waiting = waiting.cr_await
    for frame in frames:
        if frame.f_globals.get("__package__") == __package__:
            held = {type(value): value for value in list(frame.f_locals.values())}
            if Turns in held and Recorded in held:
                return held[Recorded], held[Turns].patience
    return None


@asynccontextmanager
async def open_resting_loop() -> AsyncIterator[Apart]:
    """Gives the function that runs a coroutine on one. It has a thread, since the caller's loop must keep real time."""
    with closing(_Runner()) as runner:
        yield runner.run

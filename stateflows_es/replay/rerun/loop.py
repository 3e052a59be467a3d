"""An event loop on which waiting takes no time, and which tells when all its tasks wait."""

import asyncio
import ctypes
import selectors
import sys
import time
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

Work = Coroutine[Any, Any, Any]
Apart = Callable[[Work], Awaitable[Any]]

_REAL_WAIT = 0.02
# The loop runs a timer only once its time has passed.
_NUDGE = 1e-6
_LOOK_EVERY = 0.1
_GRACE = 0.25


class _Selector(selectors.DefaultSelector):
    decide: Callable[[float | None], float | None]

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return super().select(self.decide(timeout))


class RestingLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._now = 0.0
        self._rest: asyncio.Future[float | None] | None = None
        self._threads: set[asyncio.Future[Any]] = set()
        self._waiting_since: float | None = None
        self._watch = _Selector()
        self._watch.decide = self._decide
        super().__init__(self._watch)

    def time(self) -> float:
        return self._now

    def run_in_executor(self, executor: Any, function: Any, *arguments: Any) -> Any:  # type: ignore[override]
        self._threads.add(work := super().run_in_executor(executor, function, *arguments))
        work.add_done_callback(self._threads.discard)
        return work

    def rest(self) -> asyncio.Future[float | None]:
        """Is done when nothing can run, with the seconds until the next timer if there is one."""
        self._rest = self.create_future()
        return self._rest

    def pass_time(self, until_timer: float | None) -> bool:
        """Returns False if no wait would change anything. Time is real while a thread or a socket is at work."""
        if self._threads or len(self._watch.get_map()) > 1:
            self._waiting_since = time.monotonic()
        elif until_timer is None:
            return False
        else:
            self._now += until_timer + _NUDGE
        return True

    def _decide(self, timeout: float | None) -> float | None:
        if timeout == 0 or self._rest is None or self._rest.done():
            return timeout
        if self._waiting_since is not None:
            waited = time.monotonic() - self._waiting_since
            if waited < _REAL_WAIT:
                return _REAL_WAIT
            self._now, self._waiting_since = self._now + waited, None
        self._rest.set_result(timeout)
        return 0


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
    from stateflows_es.replay.rerun.turns import Turns  # Here, since it imports this module.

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

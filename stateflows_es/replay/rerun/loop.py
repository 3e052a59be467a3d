"""An event loop on which waiting takes no time, and which tells when all its tasks wait."""

import asyncio
import selectors
import time
from collections.abc import Callable
from typing import Any

_REAL_WAIT = 0.02
# The loop runs a timer only once its time has passed.
_NUDGE = 1e-6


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

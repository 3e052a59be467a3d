"""Shares one event loop between turns and the requests to Kafka."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

# A commit this old is being starved by turns, or has troubles of its own. It gets the loop for as long again.
_PATIENCE = 1.0
# A handler that blocked this long could outlast a transaction, so for a while none overlaps one.
_DANGEROUS_BLOCK = 2.0
_CAUTION_PERIOD = 600.0
# A request takes several rounds of the loop. After a slow slice it gets them, before any partition runs another.
_SLOW_SLICE = 0.1
_REST_SHARE = 0.05
# A commit takes some thirty rounds of the loop, and would otherwise wait for a slice of turns in each.
_ROUNDS_FOR_COMMITS = 6


class Signal:
    """Wakes the one task that waits on it. A call to `set` that comes first is not lost."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.set = self._event.set

    async def wait(self, timeout: float | None = None) -> None:
        if not self._event.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._event.wait()
        self._event.clear()


@dataclass(eq=False)
class _Commit:
    began: float
    favoured_until: float | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Pace:
    """Turns overlap commits, unless slow plain handlers would make a transaction time out again and again."""

    def __init__(self) -> None:
        self._time = asyncio.get_running_loop().time
        self._commits: list[_Commit] = []
        self._cautious_until = self._resting_until = float("-inf")
        self._queue = asyncio.Lock()

    @contextmanager
    def committing(self) -> Iterator[None]:
        commit = _Commit(self._time())
        self._commits.append(commit)
        try:
            yield
        finally:
            self._commits.remove(commit)
            commit.ended.set()

    def note_slice(self, seconds: float) -> None:
        if seconds > _SLOW_SLICE:
            self._resting_until = self._time() + seconds * _REST_SHARE
        if seconds > _DANGEROUS_BLOCK:
            self._cautious_until = self._time() + _CAUTION_PERIOD

    async def breathe(self) -> None:
        """Call before each slice of turns."""
        for _ in range(_ROUNDS_FOR_COMMITS if self._commits else 1):
            await asyncio.sleep(0)
        async with self._queue:
            if (rest := self._resting_until - self._time()) > 0:
                await asyncio.sleep(rest)
            while commit := self._favoured():
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(commit.favoured_until):
                        await commit.ended.wait()

    def _favoured(self) -> _Commit | None:
        now = self._time()
        for commit in self._commits:
            if commit.favoured_until is None and (now < self._cautious_until or now - commit.began > _PATIENCE):
                commit.favoured_until = now + _PATIENCE
            if commit.favoured_until is not None and now < commit.favoured_until:
                return commit
        return None

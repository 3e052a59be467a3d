"""The permits that one partition's instances hold and wait for.

An instance holds at most one, for as long as anything of it is suspended. A turn that ends inline needs one to be free,
and never takes it: nothing else runs meanwhile.
"""

import logging
from collections import Counter, deque
from collections.abc import Callable, Mapping
from functools import partial

from stateflows_es.model.keys import class_of
from stateflows_es.runtime.deadlines import Deadlines
from stateflows_es.runtime.meter import Meter, Rejection
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.resources.pools import Pool, Waiter

logger = logging.getLogger("stateflows")

MAX_WAITING = 20_000

_WARNING_MS = 10_000
_REASONS: dict[Rejection, str] = {
    "queue_full": "the resource {pool.name} is in full use, and no more than {pool.max_waiting:,} may wait for it",
    "wait_timeout": "the resource {pool.name} stayed in full use for {seconds:g} s, which is the longest wait",
    "shutdown": "the worker is stopping, and the resource {pool.name} is in full use",
}

Refuse = Callable[[str], bool]
"""Tells a sender `Overloaded` with this cause. Returns False if the event is to wait all the same."""


class Permits:
    def __init__(
        self,
        pools: Mapping[str, Pool],
        clock: Clock,
        deadlines: Deadlines,
        meter: Meter | None,
        wake: Callable[[], None],
    ) -> None:
        self._pools = pools
        self._clock = clock
        self._deadlines = deadlines
        self._meter = meter
        self._wake = wake
        self.are_limited = any(pool.limit is not None for pool in pools.values())
        self._uses: dict[str, int] = {}
        self._waiters: dict[Waiter, None] = {}
        self.waiting = Counter[str]()
        """By key. A stream and its mailbox may both wait."""
        self._granted: deque[Waiter] = deque()
        self._to_refuse: deque[Callable[[], object]] = deque()
        self._is_draining = False

    @property
    def has_room(self) -> bool:
        return len(self._waiters) < MAX_WAITING

    @property
    def has_reserve(self) -> bool:
        """More room, for what the turns that have the permits may be waiting for."""
        return len(self._waiters) < 2 * MAX_WAITING

    @property
    def has_work(self) -> bool:
        return bool(self._granted or self._to_refuse)

    def may_start(self, key: str) -> bool:
        return key in self._uses or self._pool(key).has_room

    def hold(self, key: str) -> None:
        uses = self._uses[key] = self._uses.get(key, 0) + 1
        if uses == 1:
            self._pool(key).taken += 1

    def release(self, key: str) -> None:
        if (uses := self._uses.pop(key, 0)) > 1:
            self._uses[key] = uses - 1
        elif uses:
            self._pool(key).give_back()

    def wait(
        self, key: str, resume: Callable[[int], object], refuse: Refuse | None = None, *, is_told_of_stop: bool = False
    ) -> Waiter | None:
        """Gives None if it does not wait, having been refused."""
        pool, waiter = self._pool(key), Waiter(key, resume, self._grant)
        if refuse is not None:
            is_full = pool.max_waiting is not None and len(pool.waiters) >= pool.max_waiting
            if is_full and self._refuses(pool, refuse, "queue_full"):
                return None
            if pool.max_wait_ms is not None:
                time_out = partial(self._end_wait, waiter, refuse, "wait_timeout")
                waiter.alarm = self._deadlines.at(self._clock() + pool.max_wait_ms, time_out)
            if is_told_of_stop:
                waiter.on_stop = partial(self._end_wait, waiter, refuse, "shutdown")
        self._waiters[waiter] = None
        self.waiting[key] += 1
        if not self._is_draining:
            pool.waiters[waiter] = None
        return waiter

    def cancel(self, waiter: Waiter) -> None:
        if waiter in self._waiters:
            self._forget(waiter)
        elif waiter in self._granted:
            self._granted.remove(waiter)
            self.release(waiter.key)

    def step(self, now: int) -> None:
        if self._to_refuse:
            self._to_refuse.popleft()()
            return
        waiter = self._granted.popleft()
        try:
            waiter.resume(now)
        finally:
            self.release(waiter.key)

    def note_full_stream(self, key: str, cause: str) -> None:
        self._note_refusal(self._pool(key), "stream_full", cause)

    def drain(self) -> None:
        """Nothing more is resumed. What is not refused is left to the next owner."""
        if not self._is_draining:
            self._to_refuse.extend(waiter.on_stop for waiter in self._waiters if waiter.on_stop)
            self._leave_queues()

    def close(self) -> None:
        """At the end of the tenure."""
        self._leave_queues()
        uses, self._uses = self._uses, {}
        for key in uses:
            self._pool(key).give_back()

    def _pool(self, key: str) -> Pool:
        return self._pools[class_of(key)]

    def _leave_queues(self) -> None:
        self._is_draining = True
        for waiter in self._waiters:
            self._pool(waiter.key).waiters.pop(waiter, None)
        while self._granted:
            self.release(self._granted.popleft().key)

    def _grant(self, waiter: Waiter) -> None:
        self._forget(waiter)
        self.hold(waiter.key)
        self._granted.append(waiter)
        self._wake()

    def _forget(self, waiter: Waiter) -> None:
        del self._waiters[waiter]
        self._pool(waiter.key).waiters.pop(waiter, None)
        self.waiting[waiter.key] -= 1
        if not self.waiting[waiter.key]:
            del self.waiting[waiter.key]
        if waiter.alarm is not None:
            waiter.alarm.cancel()

    def _end_wait(self, waiter: Waiter, refuse: Refuse, reason: Rejection) -> None:
        if waiter in self._waiters and self._refuses(self._pool(waiter.key), refuse, reason):
            self._forget(waiter)

    def _refuses(self, pool: Pool, refuse: Refuse, reason: Rejection) -> bool:
        cause = _REASONS[reason].format(pool=pool, seconds=(pool.max_wait_ms or 0) / 1000)
        if is_refused := refuse(f"{cause}; send this again"):
            self._note_refusal(pool, reason, cause)
        return is_refused

    def _note_refusal(self, pool: Pool, reason: Rejection, cause: str) -> None:
        if self._meter is not None:
            self._meter.rejections[pool.name, reason] += 1
        if (now := self._clock()) >= pool.quiet_until:
            pool.quiet_until = now + _WARNING_MS
            logger.warning("senders are told Overloaded: %s", cause)

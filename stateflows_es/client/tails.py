"""One reader for each partition of the notifications, however many instances are watched."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import Fetched, Log, LogError, OutOfRange, Record
from stateflows_es.runtime.reading import follow

QUIET_PERIOD = 15.0
"""A watcher with nothing to read is told how far the partition has come this often."""

_TAP_BYTES = 1 << 20
_RECORD_OVERHEAD = 1000


class _Tap:
    """Holds one watcher's records. If they grow too many it lets go of them, and they are read from Kafka instead."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.size = 0
        self.is_lost = False
        self.stirred = asyncio.Event()

    def add(self, record: Record) -> None:
        self.records.append(record)
        self.size += len(record.value or b"") + _RECORD_OVERHEAD
        self.stirred.set()
        if self.size > _TAP_BYTES:
            self.lose()

    def lose(self) -> None:
        self.records, self.is_lost = [], True
        self.stirred.set()

    def take(self) -> list[Record]:
        records, self.records, self.size = self.records, [], 0
        self.stirred.clear()
        return records


class _Tail:
    def __init__(self, log: Log, partition: int, position: int) -> None:
        self.position = position
        self.taps: dict[bytes | None, set[_Tap]] = {}
        self.moved = asyncio.Event()
        self.task = asyncio.create_task(self._read(log, partition))

    async def _read(self, log: Log, partition: int) -> None:
        place = Topic.NOTIFICATIONS, partition
        while True:
            with suppress(OutOfRange):
                async with aclosing(follow(log, place, self.position)) as fetches:
                    async for fetched in fetches:
                        for record in fetched.records if self.taps else ():
                            for tap in self.taps.get(record.key, ()):
                                tap.add(record)
                        self._move_to(fetched.position)
            with suppress(LogError):
                self._move_to(await log.end(place))
            for tap in (tap for taps in self.taps.values() for tap in taps):
                tap.lose()

    def _move_to(self, position: int) -> None:
        self.position = position
        self.moved.set()
        self.moved.clear()


class Tails:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._tails: dict[int, _Tail] = {}

    async def follow(
        self, partition: int, key: bytes, offset: int, catch_up: Callable[[int, int], AsyncGenerator[Fetched, None]]
    ) -> AsyncGenerator[Fetched, None]:
        """At least this key's records. What the shared reader has passed comes from `catch_up(partition, offset)`."""
        tail = await self._tail(partition)
        while True:
            taps, tap, start = tail.taps.setdefault(key, set()), _Tap(), tail.position
            taps.add(tap)
            try:
                if offset < start:
                    async with aclosing(catch_up(partition, offset)) as fetches:
                        async for fetched in fetches:
                            offset = fetched.position
                            yield fetched
                            if offset >= start:
                                break
                while not tap.is_lost:
                    records = [record for record in tap.take() if record.offset >= offset]
                    offset = max(offset, tail.position)
                    yield Fetched(iter(records), offset, offset)
                    with suppress(TimeoutError):
                        async with asyncio.timeout(QUIET_PERIOD):
                            await tap.stirred.wait()
            finally:
                taps.remove(tap)
                if not taps:
                    del tail.taps[key]

    async def flush(self, partition: int, key: bytes) -> int:
        """Gives the partition's end, once those who follow this key have all before it coming."""
        tail = await self._tail(partition)
        end = await self._log.end((Topic.NOTIFICATIONS, partition))
        while tail.position < end:
            await tail.moved.wait()
        for tap in tail.taps.get(key, ()):
            tap.stirred.set()
        return end

    async def close(self) -> None:
        for tail in self._tails.values():
            tail.task.cancel()
        await asyncio.gather(*(tail.task for tail in self._tails.values()), return_exceptions=True)

    async def _tail(self, partition: int) -> _Tail:
        if partition not in self._tails:
            end = await self._log.end((Topic.NOTIFICATIONS, partition))
            if partition not in self._tails:
                self._tails[partition] = _Tail(self._log, partition, end)
        return self._tails[partition]

"""Hands each reply to the sender that waits for it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from itertools import count
from uuid import uuid4

from stateflows_es.model.errors import OutcomeUnknown
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import Log, LogError, OutOfRange
from stateflows_es.runtime.reading import follow


class Replies:
    """An instance's replies are on the partition with its number, so only partitions in use are read."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._addresses = (f"{client}.{number}" for client in [uuid4().hex] for number in count())
        self._waiting: dict[bytes | None, asyncio.Future[bytes]] = {}
        self._listeners: dict[int, asyncio.Task[None]] = {}
        self._opening: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def listen(self, partition: int) -> None:
        """Replies written from now on are heard. Callers get through in the order that they came."""
        async with self._opening[partition]:
            if partition not in self._listeners:
                end = await self._log.end((Topic.REPLIES, partition))
                self._listeners[partition] = asyncio.create_task(self._follow(partition, end))

    @asynccontextmanager
    async def expect(self) -> AsyncIterator[tuple[str, asyncio.Future[bytes]]]:
        """A new `replyto`, and the reply that comes to it."""
        address = next(self._addresses)
        reply = self._waiting[address.encode()] = asyncio.get_running_loop().create_future()
        try:
            yield address, reply
        finally:
            del self._waiting[address.encode()]

    def give_up(self, reason: str) -> None:
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_exception(OutcomeUnknown(reason))

    async def close(self) -> None:
        for listener in self._listeners.values():
            listener.cancel()
        await asyncio.gather(*self._listeners.values(), return_exceptions=True)

    async def _follow(self, partition: int, offset: int) -> None:
        place = Topic.REPLIES, partition
        while True:
            with suppress(OutOfRange):
                async with aclosing(follow(self._log, place, offset)) as fetches:
                    async for fetched in fetches:
                        for record in fetched.records:
                            reply = self._waiting.get(record.key)
                            if reply is not None and not reply.done() and record.value is not None:
                                reply.set_result(record.value)
            with suppress(LogError):
                offset, _ = await self._log.bounds(place)

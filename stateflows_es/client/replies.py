"""Hands each reply to the sender that waits for it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from uuid import uuid4

from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import Log, LogError, OutOfRange

_BACKOFF = 0.2


class Replies:
    """An instance's replies are on the partition with its number, so only partitions in use are read."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._addresses = (f"{client}.{number}" for client in [uuid4().hex] for number in count())
        self._waiting: dict[bytes | None, asyncio.Future[bytes]] = {}
        self._listeners: dict[int, asyncio.Task[None]] = {}
        self._opening = asyncio.Lock()

    async def listen(self, partition: int) -> None:
        """Replies written from now on are heard. Callers get through in the order that they came."""
        async with self._opening:
            if partition not in self._listeners:
                _, end = await self._log.bounds((Topic.REPLIES, partition))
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

    async def close(self) -> None:
        for listener in self._listeners.values():
            listener.cancel()
        await asyncio.gather(*self._listeners.values(), return_exceptions=True)

    async def _follow(self, partition: int, offset: int) -> None:
        place, is_lost = (Topic.REPLIES, partition), False
        while True:
            try:
                if is_lost:
                    offset, is_lost = (await self._log.bounds(place))[0], False
                async with self._log.reader(place) as reader:
                    while True:
                        fetched = await reader.read(offset)
                        for record in fetched.records:
                            reply = self._waiting.get(record.key)
                            if reply is not None and not reply.done() and record.value is not None:
                                reply.set_result(record.value)
                        offset = fetched.position
            except LogError as error:
                # Senders have deadlines of their own, and Kafka may be back before those.
                is_lost = is_lost or isinstance(error, OutOfRange)
                await asyncio.sleep(_BACKOFF)

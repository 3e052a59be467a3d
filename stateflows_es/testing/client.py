"""The real client, on the in-memory log."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from stateflows_es.app import App
from stateflows_es.client.channel import Channel
from stateflows_es.client.client import Client, ClientInterceptor
from stateflows_es.client.replies import Replies
from stateflows_es.model.errors import OutcomeUnknown
from stateflows_es.model.topics import Topic
from stateflows_es.settings import Settings
from stateflows_es.testing.clock import VirtualClock
from stateflows_es.testing.log import MemoryLog, MemoryPoster
from stateflows_es.testing.worker import MemoryWorker


class MemoryChannel(Channel):
    """A send has no deadline. It moves the clock to its instance's retries, and gives up once no reply can come."""

    def __init__(self, log: MemoryLog, clock: VirtualClock, worker: MemoryWorker, replies: Replies) -> None:
        super().__init__(log.topology, MemoryPoster(log), replies, math.inf)
        self._log = log
        self._clock = clock
        self._worker = worker

    async def _await_reply(self, key: str, reply: asyncio.Future[bytes], deadline: float) -> bytes:
        reply.add_done_callback(lambda _: self._clock.cue())
        while True:
            await self._clock.until(lambda: reply.done() or self._worker.is_at_rest())
            if reply.done():
                return reply.result()
            self._worker.raise_failure()
            if not self._log.is_awaited((Topic.REPLIES, self._home_of(key))):
                await asyncio.sleep(0)  # the reply may be on its way
            elif not (self._worker.will_retry(key) and self._worker.step()):
                raise OutcomeUnknown(
                    f"no reply from {key} can come: its mailbox is held behind an event that failed. The event is in "
                    "the log, and runs after resume() or discard()"
                )


class MemoryClient(Client):
    def __init__(
        self,
        app: App,
        log: MemoryLog,
        clock: VirtualClock,
        worker: MemoryWorker,
        interceptors: Sequence[ClientInterceptor],
    ) -> None:
        super().__init__(app, interceptors=interceptors)
        self._log = log
        self._clock = clock
        self._worker = worker

    def _read_settings(self, **given: Any) -> Settings:
        return Settings.model_construct()

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Channel]:
        replies = Replies(self._log)
        try:
            yield MemoryChannel(self._log, self._clock, self._worker, replies)
        finally:
            await replies.close()

"""The real client, on the in-memory log."""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from stateflows_es.app import App
from stateflows_es.client.channel import Channel
from stateflows_es.client.client import Client, ClientInterceptor
from stateflows_es.client.replies import Replies
from stateflows_es.model.errors import OutcomeUnknown, UsageError
from stateflows_es.model.topics import Topic
from stateflows_es.settings import Settings
from stateflows_es.testing.log import MemoryPoster
from stateflows_es.testing.worker import MemoryWorker


class MemoryChannel(Channel):
    """A send has no deadline. It gives up once the worker is at rest, unless it may move the clock to a retry."""

    def __init__(self, worker: MemoryWorker, replies: Replies, moves_clock: bool) -> None:
        super().__init__(worker.log, worker.log.topology, MemoryPoster(worker.log), replies, math.inf)
        self._worker = worker
        self._moves_clock = moves_clock
        self.is_closed = False

    def _patience(self, key: str) -> dict[str, str]:
        return {"replytimeout": "0"} if self._worker.is_held(key) else {}

    async def _await_reply(self, key: str, reply: asyncio.Future[bytes], deadline: float) -> bytes:
        worker = self._worker
        reply.add_done_callback(lambda _: worker.clock.cue())
        while True:
            await worker.clock.until(lambda: reply.done() or self.is_closed or worker.is_at_rest())
            if reply.done():
                return reply.result()
            worker.raise_failure()
            if self.is_closed:
                raise OutcomeUnknown(f"no reply from {key} can come: the host has stopped")
            if not worker.log.is_awaited((Topic.REPLIES, self._home_of(key))):
                await asyncio.sleep(0)  # the reply may be on its way
            elif not worker.will_retry(key):
                raise OutcomeUnknown(
                    f"no reply from {key} can come: its mailbox is held behind an event that failed, is paused, or "
                    "waits for a definition or a schema. The event is in the log, and runs once that has ended; "
                    "see status(), resume() and discard()"
                )
            elif not (self._moves_clock and worker.step()):
                raise OutcomeUnknown(f"no reply from {key} yet: it waits for a retry")


@asynccontextmanager
async def open_memory_channel(worker: MemoryWorker, *, moves_clock: bool) -> AsyncIterator[Channel]:
    replies = Replies(worker.log)
    channel = MemoryChannel(worker, replies, moves_clock)
    try:
        yield channel
    finally:
        channel.is_closed = True
        worker.clock.cue()
        await replies.close()


class MemoryClient(Client):
    def __init__(self, app: App, worker: MemoryWorker, interceptors: Sequence[ClientInterceptor]) -> None:
        super().__init__(app, interceptors=interceptors)
        self._worker = worker

    def _read_settings(self, **given: Any) -> Settings:
        return Settings.model_construct()

    def _connect(self) -> AbstractAsyncContextManager[Channel]:
        return open_memory_channel(self._worker, moves_clock=True)

    def _connect_to(self, app: str) -> AbstractAsyncContextManager[Channel]:
        if app not in self._worker.peers:
            raise UsageError(f"the host does not run the app {app!r}: pass it in neighbours=")
        return open_memory_channel(self._worker.peers[app], moves_clock=True)

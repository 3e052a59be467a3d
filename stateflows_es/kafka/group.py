"""The group port. Its member has a thread and an event loop to itself, so no handler can delay a heartbeat."""

import asyncio
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from stateflows_es.kafka.connection import PATIENCE, connect
from stateflows_es.kafka.membership import Member
from stateflows_es.model.offers import Offer
from stateflows_es.model.topics import Layout, Place
from stateflows_es.runtime.ports import Assignment
from stateflows_es.settings import Settings

_LEAST_TIMEOUT = 1.0


class KafkaGroup:
    def __init__(self, settings: Settings, layout: Layout, offer: Offer | None) -> None:
        self._settings = settings
        self._main_loop = asyncio.get_running_loop()
        self._news: asyncio.Queue[Assignment | Exception] = asyncio.Queue()
        self._member = Member(layout, settings, offer, self._tell)
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._be_a_member())
        self._thread = threading.Thread(target=self._run_loop, name="stateflows-group", daemon=True)
        self._thread.start()

    async def next_assignment(self) -> Assignment:
        news = await self._news.get()
        if isinstance(news, Exception):
            raise news
        return news

    async def confirmed(self) -> Assignment:
        answer: Future[Assignment] = Future()
        self._loop.call_soon_threadsafe(self._member.confirm, answer)
        return await asyncio.wrap_future(answer)

    def report(self, positions: Mapping[Place, int]) -> None:
        self._loop.call_soon_threadsafe(self._member.report, positions)

    def ask_for(self, partition: int, ability: str) -> None:
        self._loop.call_soon_threadsafe(self._member.ask_for, partition, ability)

    async def leave(self) -> None:
        self._loop.call_soon_threadsafe(self._task.cancel)
        await asyncio.to_thread(self._thread.join)
        self._loop.close()

    def _run_loop(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    async def _be_a_member(self) -> None:
        try:
            # A silent broker may hold up a few requests in a row, and the next coordinator waits for one session.
            timeout = min(max(self._settings.session_timeout / 4, _LEAST_TIMEOUT), PATIENCE)
            async with connect(self._settings, timeout) as connection:
                await self._member.run(connection)
        except Exception as error:
            self._tell(error)

    def _tell(self, news: Assignment | Exception) -> None:
        self._main_loop.call_soon_threadsafe(self._news.put_nowait, news)


@asynccontextmanager
async def join_group(settings: Settings, layout: Layout, offer: Offer | None) -> AsyncIterator[KafkaGroup]:
    group = KafkaGroup(settings, layout, offer)
    try:
        yield group
    finally:
        await group.leave()


async def meet_workers(settings: Settings, layout: Layout) -> tuple[Offer, ...]:
    """Joins, and takes no partition. Only a rebalance tells the live members from those that have just died."""
    async with join_group(settings, layout, None) as group:
        return (await group.next_assignment()).offers

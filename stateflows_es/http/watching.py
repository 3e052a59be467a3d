"""An instance's notifications, as a visit gets them."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from functools import partial
from typing import Any, Self

import msgspec
from fastapi import HTTPException
from msgspec import Raw
from msgspec.structs import replace

from stateflows_es.client.cursors import Cursor
from stateflows_es.client.feed import Feed, Selection, Sighting, Step
from stateflows_es.client.tails import Tails
from stateflows_es.http import sse
from stateflows_es.http.casing import camel
from stateflows_es.http.exchanges import ask
from stateflows_es.http.visits import Visit
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.outcome import problem
from stateflows_es.model.results import Refused, Reply
from stateflows_es.runtime.ports import LogError
from stateflows_es.wire.records import home_of

RESUME_HEADER = "Last-Event-ID"
MAX_NAMES = 100


async def wanted_by(visit: Visit, names: Iterable[str]) -> tuple[str, ...]:
    """Their names on the wire, if the caller may see them all."""
    if len(names := dict.fromkeys(names)) > MAX_NAMES:
        raise UsageError(f"a request may name up to {MAX_NAMES} notifications")
    wanted = tuple(dict.fromkeys(map(visit.site.names.on_the_wire, names)))
    if wanted:
        await visit.require(visit.showing(visit.offering, wanted, "notifications"), visit.instance)
    return wanted


def envelope_of(visit: Visit, seen: Sighting) -> dict[str, Any]:
    payload = Raw(visit.site.names.recased(seen.type, seen.data))
    return {"name": camel(seen.type), "id": seen.id, "sentAt": seen.time, "payload": payload}


def resumed_from(visit: Visit) -> Cursor | None:
    if not (text := visit.request.headers.get(RESUME_HEADER)):
        return None
    try:
        return Cursor.parse(text)
    except UsageError:
        raise UsageError(f"{RESUME_HEADER} is not the id of a message from this stream") from None


class Watcher:
    def __init__(self, visit: Visit, feed: Feed, tails: Tails, partition: int) -> None:
        self.partition = partition
        self._visit = visit
        self._feed = feed
        self._tails = tails

    @classmethod
    async def of(cls, visit: Visit, names: tuple[str, ...], since: int | None = None) -> Self:
        channel, tails = await visit.site.backend.channel(), await visit.site.backend.tails()
        selection = Selection(visit.key, names, since)
        feed = Feed(channel.log, channel.layout, selection, partial(ask, visit), tails)
        return cls(visit, feed, tails, home_of(visit.key.encode(), channel.layout.partitions))

    async def flush(self) -> int:
        """The offset before which lies all that has been published so far."""
        return await self._tails.flush(self.partition, self._visit.key.encode())

    async def now(self) -> Cursor:
        return await self._feed.now()

    async def steps(self, cursor: Cursor | None) -> AsyncGenerator[list[Step], None]:
        """With no cursor, the retained values and the history come first."""
        async with aclosing(self._feed.steps(cursor)) as batches:
            try:
                first = await anext(batches)
            except (UsageError, LogError, Refused):
                raise
            except StateflowsError as error:
                raise HTTPException(410, f"the stream cannot resume from {RESUME_HEADER}: {error}") from None
            yield first
            async for steps in batches:
                yield steps

    async def around(
        self, send: Callable[[], Awaitable[Reply]], sent: asyncio.Event
    ) -> AsyncGenerator[list[Step] | Reply | HTTPException, None]:
        """Sends an event, and begins once Kafka has it. Its reply, or why there is none, follows its notifications."""
        cursor = resumed_from(self._visit) or await self.now()
        async with aclosing(self.steps(cursor)) as batches:
            first = await anext(batches)
            settling = asyncio.create_task(self._settle(send, sent, cursor))
            fetching = asyncio.ensure_future(anext(batches))
            settling.add_done_callback(lambda _: sent.set())
            try:
                await sent.wait()
                if settling.done():
                    settling.result()
                yield first
                while not (settling.done() and cursor.offsets[self.partition] >= settling.result()[1]):
                    await asyncio.wait({fetching, *[settling] * (not settling.done())}, return_when="FIRST_COMPLETED")
                    if fetching.done():
                        steps, fetching = fetching.result(), asyncio.ensure_future(anext(batches))
                        cursor = steps[-1][1]
                        yield steps
                yield settling.result()[0]
                yield await fetching
                async for steps in batches:
                    yield steps
            finally:
                for task in settling, fetching:
                    task.cancel()
                await asyncio.gather(settling, fetching, return_exceptions=True)

    async def _settle(
        self, send: Callable[[], Awaitable[Reply]], sent: asyncio.Event, start: Cursor
    ) -> tuple[Reply | HTTPException, int]:
        """With the offset before which the event's notifications lie."""
        try:
            reply = await send()
        except HTTPException as error:
            # A retry is a duplicate, which publishes nothing.
            error.detail += f". To get its notifications then, also send {RESUME_HEADER}: {start}"
            error.headers = {**(error.headers or {}), RESUME_HEADER: str(start)}
            if not sent.is_set():
                raise
            return error, 0
        try:
            async with asyncio.timeout(self._visit.site.settings.send_timeout):
                return reply, await self.flush()
        except (LogError, TimeoutError):  # The event has run, and an error would have it sent again.
            missing = problem("requested notifications may be missing: Kafka has stopped answering")
            return replace(reply, errors=(*reply.errors, missing)), 0

    async def messages(self, cursor: Cursor | None) -> AsyncGenerator[bytes, None]:
        async with aclosing(self.steps(cursor)) as batches:
            async for steps in batches:
                for text in self.messages_of(steps):
                    yield text

    def messages_of(self, steps: list[Step]) -> Iterable[bytes]:
        for seen, cursor in steps:
            if seen is not None:
                yield sse.message(camel(seen.type), msgspec.json.encode(envelope_of(self._visit, seen)), cursor)
        yield sse.bookmark(steps[-1][1])

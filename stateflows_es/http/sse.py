"""Server-sent events, and the dropping of a client that does not take them."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from fastapi import HTTPException, Response
from starlette.types import Receive, Scope, Send

from stateflows_es.model.errors import StateflowsError

logger = logging.getLogger("stateflows")

MAX_STREAMS = 10_000
MAX_BEHIND = 128
PATIENCE = 5.0
"""For how long a client may stay that far behind."""

_MAX_BEHIND_BYTES = 4 << 20
_LINE_BREAKS = bytes.maketrans(b"\r\n", b"  ")


def message(name: str, data: bytes, position: object = None) -> bytes:
    """In JSON a line break can only be white space."""
    mark = b"" if position is None else b"id: %b\n" % str(position).encode()
    return b"event: %b\ndata: %b\n%b\n" % (name.encode().translate(_LINE_BREAKS), data.translate(_LINE_BREAKS), mark)


def failure(detail: str) -> bytes:
    return message("stateflows.error", msgspec.json.encode({"detail": detail}))


def bookmark(position: object) -> bytes:
    """No event, but the place to resume from. It also keeps an idle connection open."""
    return b"id: %b\n\n" % str(position).encode()


class EventStream(Response):
    """`open_streams` gets an event for as long as this one runs. Setting it ends the stream."""

    def __init__(self, messages: AsyncGenerator[bytes, None], open_streams: set[asyncio.Event]) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({"content-type": "text/event-stream; charset=utf-8", "x-accel-buffering": "no"})
        self._messages = messages
        self._open_streams = open_streams
        self._waiting: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._waiting_bytes = 0
        self._has_room = asyncio.Event()
        self._behind_since: float | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._messages):
            _require_room(self._open_streams)
            first = await anext(self._messages)  # What keeps it from starting gets an ordinary answer.
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            self._add(first)
            ending = asyncio.Event()
            await _race(self._open_streams, ending, receive, self._gather(), self._write(send), self._end_on(ending))

    async def _gather(self) -> None:
        """Ends if the client is too slow."""
        try:
            async for text in self._messages:
                self._add(text)
                if not await self._await_room():
                    logger.info("a stream's client is dropped: it has been behind for %g s", PATIENCE)
                    return
        except StateflowsError as error:
            self._add(failure(str(error)))
        await self._finish()

    async def _await_room(self) -> bool:
        while self._waiting.qsize() >= MAX_BEHIND or self._waiting_bytes >= _MAX_BEHIND_BYTES:
            now = asyncio.get_running_loop().time()
            self._behind_since = self._behind_since or now
            self._has_room.clear()
            try:
                async with asyncio.timeout_at(self._behind_since + PATIENCE):
                    await self._has_room.wait()
            except TimeoutError:
                return False
        return True

    async def _write(self, send: Send) -> None:
        with suppress(OSError):  # The client has gone.
            while (text := await self._waiting.get()) is not None:
                self._waiting_bytes -= len(text)
                self._has_room.set()
                if self._waiting.empty():
                    self._behind_since = None
                await send({"type": "http.response.body", "body": text, "more_body": True})
            await send({"type": "http.response.body"})

    async def _end_on(self, ending: asyncio.Event) -> None:
        await ending.wait()
        await self._finish()

    async def _finish(self) -> None:
        """The writer normally ends first."""
        self._waiting.put_nowait(None)
        await asyncio.sleep(PATIENCE)

    def _add(self, text: bytes) -> None:
        self._waiting.put_nowait(text)
        self._waiting_bytes += len(text)


async def long_poll(
    waiting: Callable[[], Coroutine[Any, Any, None]], open_streams: set[asyncio.Event], receive: Receive
) -> None:
    """Counts as a stream, and ends early as one would."""
    _require_room(open_streams)
    ending = asyncio.Event()
    await _race(open_streams, ending, receive, waiting(), ending.wait())


def _require_room(open_streams: set[asyncio.Event]) -> None:
    if len(open_streams) >= MAX_STREAMS:
        raise HTTPException(503, f"the gateway has {MAX_STREAMS:,} open streams", {"Retry-After": "5"})


async def _race(
    open_streams: set[asyncio.Event], ending: asyncio.Event, receive: Receive, *parts: Coroutine[Any, Any, object]
) -> None:
    """Until one of them ends, or the client leaves."""
    open_streams.add(ending)
    tasks = [asyncio.create_task(part) for part in (*parts, _await_disconnect(receive))]
    try:
        await next(asyncio.as_completed(tasks))
    finally:
        open_streams.remove(ending)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _await_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass

"""A typed watch, and what it shares with a typed query."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from datetime import datetime
from typing import Any, Generic, Self, TypeVar, cast

from pydantic import ValidationError

from stateflows_es.behaviors.publishing import names_of
from stateflows_es.client.feed import Step
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.events import Event
from stateflows_es.model.times import from_text
from stateflows_es.model.values import codec_of, problems_of, type_name

E = TypeVar("E")


class Types(Generic[E]):
    """The classes that a user has asked for."""

    def __init__(self, types: Sequence[type[E]], caller: str) -> None:
        """An activity's output tokens need not be events."""
        events = [kind for kind in types if not isinstance(kind, type) or issubclass(kind, Event)]
        if events or not types:
            names_of(cast(Any, events), caller)
        self._by_name: dict[str, Any] = {type_name(kind): kind for kind in types}
        self.names = tuple(self._by_name)

    def read(self, name: str, notification_id: str, data: bytes) -> E:
        try:
            event: E = codec_of(self._by_name[name]).from_wire(data)
            return event
        except ValidationError as error:
            problems = "; ".join(map(str, problems_of(error)))
            raise StateflowsError(f"the notification {notification_id} does not fit {name}: {problems}") from None


def read_since(since: datetime | None) -> int | None:
    if not isinstance(since, datetime | None):
        raise UsageError(f"since= takes a datetime, not {since!r}")
    return None if since is None else max(from_text(since.isoformat()), 0)


class Watch(Generic[E]):
    """An instance's notifications, for `async for`. It begins at its first use, or at `async with`.

    It ends when it or its client is closed. A wait for the next one can be cancelled, and loses nothing.
    """

    def __init__(self, types: Types[E], steps: AsyncGenerator[list[Step], None], cursor: str | None) -> None:
        self._types = types
        self._steps = steps
        self._cursor = cursor
        self._ready: deque[Step] = deque()
        self._fetching: asyncio.Task[None] | None = None
        self._has_begun = self._is_closed = False

    @property
    def cursor(self) -> str:
        """`watch(..., cursor=)` goes on from here: after the last notification that this one has given."""
        if self._cursor is None:
            raise UsageError("the watch has no cursor before it has begun: use `async with`, or take a notification")
        return self._cursor

    async def __aenter__(self) -> Self:
        if not self._has_begun:
            await self._fetch()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> E:
        while not self._is_closed:
            if not self._ready:
                await self._fetch()
                continue
            seen, cursor = self._ready.popleft()
            assert seen is not None
            self._cursor = str(cursor)
            self._pass_the_unwanted()
            return self._types.read(seen.type, seen.id, seen.data)
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._is_closed = True
        if self._fetching is not None:
            self._fetching.cancel()
            await asyncio.gather(self._fetching, return_exceptions=True)
        await self._steps.aclose()

    async def _fetch(self) -> None:
        # In a task, since cancelling a generator would end it.
        fetching = self._fetching = self._fetching or asyncio.create_task(self._take_steps())
        await asyncio.wait([fetching])
        if not self._is_closed:
            fetching.result()
            if self._fetching is fetching:
                self._fetching = None

    async def _take_steps(self) -> None:
        self._ready.extend(await anext(self._steps))
        self._has_begun = True
        self._pass_the_unwanted()

    def _pass_the_unwanted(self) -> None:
        while self._ready and self._ready[0][0] is None:
            self._cursor = str(self._ready.popleft()[1])

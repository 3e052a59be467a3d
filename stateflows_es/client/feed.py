"""The notifications of an instance or of a whole app, still as JSON: what a query finds, and then the live ones.

The end of the topic is noted before the query is sent, and reading goes on from there. Whatever was published in
between is taken out of the answer, so nothing is missed and nothing comes twice.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from stateflows_es.client.cursors import Cursor
from stateflows_es.client.tails import Tails
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.events import NotificationsRequest
from stateflows_es.model.notifications import INFO_SEQUENCE, Found, Page
from stateflows_es.model.results import Refused, Reply, result_of
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import to_datetime
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.ports import Fetched, Log, LogError, OutOfRange, Record
from stateflows_es.runtime.reading import follow
from stateflows_es.wire.records import home_of

Ask = Callable[[NotificationsRequest], Awaitable[Reply]]

_BACKOFF = 0.5


class Sighting(NamedTuple):
    key: str
    type: str
    id: str
    time: str
    data: bytes


Step = tuple[Sighting | None, Cursor]
"""A notification, or none where the cursor only passes what is not wanted, and the cursor after it."""


@dataclass(frozen=True, slots=True)
class Selection:
    key: str | None
    """None for every instance, in which case there is no query."""
    names: tuple[str, ...]
    """Empty for every type."""
    since: int | None = None
    from_start: bool = False
    """All that the topic still holds, in place of a query."""


async def query(ask: Ask, names: Sequence[str], since: int | None, after: int = 0) -> list[Found]:
    found: list[Found] = []
    following: int | None = after
    while following is not None:
        start = None if since is None else to_datetime(since)
        request = NotificationsRequest(names=tuple(names), since=start, after=following)
        if (reply := await ask(request)).status is not Status.CONSUMED or bytes(reply.response) == b"null":
            raise Refused("the request for notifications", result_of(request, reply))
        page = msgspec.json.decode(reply.response, type=Page)
        found += page.notifications
        following = page.next
    return found


class Feed:
    """With `tails`, one instance's live notifications come from a reader that many feeds share."""

    def __init__(self, log: Log, layout: Layout, selection: Selection, ask: Ask, tails: Tails | None = None) -> None:
        self._log = log
        self._tails = tails
        self._layout = layout
        self._selection = selection
        self._ask = ask
        key = self._key = None if selection.key is None else selection.key.encode()
        self._partitions = range(layout.partitions) if key is None else [home_of(key, layout.partitions)]

    async def steps(self, cursor: Cursor | None) -> AsyncGenerator[list[Step], None]:
        """The first list comes without waiting for any notification. Only an error ends this."""
        cursor = await self._beginning() if cursor is None else await self._checked(cursor)
        first: list[Step] = [(None, cursor)]
        if cursor.after is not None:
            first += await self._answer(cursor)
            cursor = replace(cursor, after=None, since=None)
        yield [*first, (None, cursor)]

        arrivals: asyncio.Queue[tuple[int, Fetched] | Exception] = asyncio.Queue(1)
        readers = [asyncio.create_task(self._pass_on(*start, arrivals)) for start in cursor.offsets.items()]
        try:
            while not isinstance(arrival := await arrivals.get(), Exception):
                partition, fetched = arrival
                steps: list[Step] = [(seen, cursor.at(partition, at + 1)) for at, seen in self._wanted(fetched.records)]
                cursor = cursor.at(partition, fetched.position)
                yield [*steps, (None, cursor)]
            raise arrival
        finally:
            for reader in readers:
                reader.cancel()
            await asyncio.wait(readers)

    async def now(self) -> Cursor:
        """Leads to what is published from here on, with no query."""
        return replace(await self._beginning(), after=None, since=None)

    async def _beginning(self) -> Cursor:
        from_start = self._selection.from_start
        offsets = {number: (await self._bounds(number))[0 if from_start else 1] for number in self._partitions}
        after = None if self._key is None or from_start else 0
        return Cursor(self._layout.id_of(Topic.NOTIFICATIONS), offsets, after, self._selection.since)

    async def _checked(self, cursor: Cursor) -> Cursor:
        if cursor.topic_id != self._layout.id_of(Topic.NOTIFICATIONS):
            raise StateflowsError(
                f"the cursor is not from this {Topic.NOTIFICATIONS.under(self._layout.prefix)}: it is another app's, "
                "or the topic has been deleted and created again. Watch without a cursor to begin afresh"
            )
        if cursor.offsets.keys() != set(self._partitions) or (self._key is None and cursor.after is not None):
            raise UsageError("the cursor is from a watch of other instances")
        for partition, offset in cursor.offsets.items():
            await self._require_held(partition, offset)
        return cursor

    async def _answer(self, cursor: Cursor) -> list[Step]:
        [(partition, offset)] = cursor.offsets.items()
        found = await query(self._ask, self._selection.names, cursor.since, cursor.after or 0)
        # Info is derived, and so does not have the id that it was published under.
        waiting = {item.type if item.sequence >= INFO_SEQUENCE else item.id: item for item in found}
        if waiting and offset < (end := (await self._bounds(partition))[1]):
            async with aclosing(self._follow(partition, offset)) as fetches:
                async for fetched in fetches:
                    for _, seen in self._wanted(fetched.records):
                        waiting.pop(seen.id, None)
                        waiting.pop(seen.type, None)
                    if fetched.position >= end:
                        break
        key = self._selection.key or ""
        return [
            (Sighting(key, item.type, item.id, item.time, bytes(item.data)), replace(cursor, after=item.sequence))
            for item in waiting.values()
        ]

    def _wanted(self, records: Iterable[Record]) -> Iterator[tuple[int, Sighting]]:
        names = self._selection.names
        for record in records:
            if record.key and self._key in (None, record.key):
                headers = dict(record.headers)
                key, name, notification_id, time = (
                    (text or b"").decode(errors="replace")
                    for text in (record.key, *map(headers.get, ("ce_type", "ce_id", "ce_time")))
                )
                if name and (not names or name in names):
                    yield record.offset, Sighting(key, name, notification_id, time, record.value or b"{}")

    async def _pass_on(self, partition: int, offset: int, to: asyncio.Queue[tuple[int, Fetched] | Exception]) -> None:
        try:
            if self._tails is None or self._key is None:
                live = self._follow(partition, offset)
            else:
                live = self._tails.follow(partition, self._key, offset, self._follow)
            async with aclosing(live) as fetches:
                async for fetched in fetches:
                    await to.put((partition, fetched))
        except Exception as error:
            await to.put(error)

    async def _follow(self, partition: int, offset: int) -> AsyncGenerator[Fetched, None]:
        while True:
            with suppress(OutOfRange):
                async with aclosing(follow(self._log, (Topic.NOTIFICATIONS, partition), offset)) as fetches:
                    async for fetched in fetches:
                        offset = fetched.position
                        yield fetched
            with suppress(LogError):
                await self._require_held(partition, offset)
            await asyncio.sleep(_BACKOFF)

    async def _require_held(self, partition: int, offset: int) -> None:
        start, end = await self._bounds(partition)
        name = self._layout.describe((Topic.NOTIFICATIONS, partition))
        if offset < start:
            raise StateflowsError(
                f"the watch has a gap: retention has removed offsets {offset} to {start - 1} of {name} before they "
                "were read. Watch without a cursor to begin afresh"
            )
        if offset > end:
            raise StateflowsError(f"the watch is at offset {offset} of {name}, which ends at {end}")

    async def _bounds(self, partition: int) -> tuple[int, int]:
        return await self._log.bounds((Topic.NOTIFICATIONS, partition))

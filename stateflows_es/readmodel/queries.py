"""The questions that the read model answers. Each answer is of one moment."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import asyncpg

from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import canonical
from stateflows_es.model.times import from_datetime, to_text
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.readmodel import past, schema
from stateflows_es.readmodel.columns import key_part, short_key
from stateflows_es.readmodel.database import BY_INDEX, Connection, Database, Unavailable, Unreachable, too_slow
from stateflows_es.readmodel.filters import MAX_LIMIT, Condition, Filter, parse_age
from stateflows_es.readmodel.members import ALIVE
from stateflows_es.readmodel.open_letters import fetch_letters, open_to
from stateflows_es.readmodel.paging import COLUMNS, Arguments, fields_of, select_page
from stateflows_es.readmodel.records import Name
from stateflows_es.readmodel.results import (
    ClassCounts,
    Detail,
    History,
    Lag,
    Letters,
    Listed,
    OpenLetter,
    Page,
    PartitionLag,
    PastTurn,
    PendingRetry,
    PendingSchedule,
    PendingTimer,
    ProjectionLag,
)
from stateflows_es.replay.lines import export_line, read_json
from stateflows_es.replay.recorded import instance_in
from stateflows_es.runtime.ports import Log, LogError
from stateflows_es.settings import Settings
from stateflows_es.wire.stored import decode_pause, decode_scheduled

__all__ = [
    "MAX_LIMIT",
    "ClassCounts",
    "Condition",
    "Detail",
    "Filter",
    "History",
    "Lag",
    "Letters",
    "Listed",
    "OpenLetter",
    "Page",
    "PastTurn",
    "ReadModel",
    "Unavailable",
    "open_read_model",
    "parse_age",
]

T = TypeVar("T")

_STATEMENT_SECONDS, _GRACE_SECONDS = 10, 5
_CONNECTIONS = 8
_NO_END = 2**63 - 1
_SCHEDULES = "SELECT name, value FROM stored_records WHERE key = $1 AND kind = 'scheduled'"
_PAUSE = "SELECT value FROM stored_records WHERE key = $1 AND kind = 'paused'"


class ReadModel:
    """Every method raises `Unavailable` if PostgreSQL cannot answer, and `UsageError` for a bad argument.

    A `tenant` is a name, not percent-encoded, and None stands for all.
    """

    def __init__(self, database: Database, log: Log, layout: Layout) -> None:
        self._database = database
        self._log = log
        self._layout = layout

    async def page(self, filter: Filter, after: str | None = None, limit: int = 100) -> Page:
        """In the order of the keys, from the one that follows `after`. Large instances make a page shorter."""
        query, arguments = select_page(filter, after, _checked(limit) + 1)
        rows = await self.ask(lambda connection: connection.fetch(query, *arguments))
        found = [Listed(**fields_of(row, instance_in(row["stored"]))) for row in rows[:limit] if row["fits"]]
        return Page(found, found[-1].key if len(rows) > len(found) else None)

    async def instance(self, key: str) -> Detail | None:
        """None for one that no page has, unless an event waits to be tried again."""
        short = short_key(key := canonical(key))

        async def fetch(connection: Connection) -> tuple[asyncpg.Record | None, list[asyncpg.Record], bytes | None]:
            query = f"SELECT {COLUMNS} FROM stored_instances i WHERE key = $1 AND stage IS NOT NULL"
            row, scheduled = await connection.fetchrow(query, short), await connection.fetch(_SCHEDULES, short)
            return row, scheduled, await connection.fetchval(_PAUSE, short)

        found, scheduled, paused = await self.ask(fetch)
        retry = None
        if paused and (pause := decode_pause(paused)).until > 0:
            retry = PendingRetry(pause.type, pause.attempts, to_text(pause.until))
        if found is None and retry is None:
            return None
        row: defaultdict[str, Any] = defaultdict(lambda: None, found.items() if found else [("whole_key", key)])
        instance = instance_in(row["stored"])
        timers = sorted(instance.timers, key=lambda timer: timer.due)
        return Detail(
            **fields_of(row, instance),
            state_data=export_line(key, instance).get("state_data", {}),
            timers=[PendingTimer(timer.name, timer.state, to_text(timer.due)) for timer in timers],
            schedules=await asyncio.to_thread(_earliest_schedules, scheduled) if scheduled else [],
            retry=retry,
        )

    async def counts(self, tenant: str | None) -> dict[str, ClassCounts]:
        """By class key, from counts that the projector keeps. A class with no instance and no letter is left out."""
        arguments = Arguments()
        letters = f"SELECT behavior, count(*) FROM stored_records WHERE {open_to(tenant, arguments)} GROUP BY 1"
        test, own = ("true", ()) if tenant is None else ("tenant = $1", (key_part(tenant),))
        stages = f"SELECT behavior, status, states, sum(instances) FROM census WHERE {test} GROUP BY 1, 2, 3"

        async def fetch(connection: Connection) -> tuple[list[asyncpg.Record], list[asyncpg.Record]]:
            return await connection.fetch(stages, *own), await connection.fetch(letters, *arguments)

        census, open_events = await self.ask(fetch)
        found: defaultdict[str, ClassCounts] = defaultdict(lambda: ClassCounts({}, {}))
        for behavior, status, states, count in census:
            counts = found[behavior]
            counts.statuses[status] = counts.statuses.get(status, 0) + int(count)
            counts.states |= {state: counts.states.get(state, 0) + int(count) for state in states}
        for behavior, count in open_events:
            found[behavior].letters = count
        return dict(sorted(found.items()))

    async def history(self, key: str, before: int | None = None, limit: int = 50) -> History:
        """`before` is the `next` of the page before. Revisions start again if an instance is deleted and made anew."""
        if not 0 <= (end := _NO_END if before is None else before) <= _NO_END:
            raise UsageError("`before` is not where a page of history has ended")
        key, limit = canonical(key), _checked(limit)
        fetched = await self.ask(lambda connection: past.fetch_page(connection, key, end, limit))
        return await asyncio.to_thread(past.page_of, *fetched)

    async def letters(
        self,
        tenant: str | None,
        classes: Collection[str] | None = None,
        key: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> Letters:
        """`tenant`, `classes` and `key` are those of the address.

        A record that names no instance of its partition is filed under `host/Letters/Unaddressed/N`, whatever tenant
        it was meant for.
        """
        limit = _checked(limit)
        return await self.ask(lambda connection: fetch_letters(connection, tenant, classes, key, after, limit, _now()))

    async def lag(self) -> Lag:
        """Raises `Unavailable` also if Kafka does not tell the ends."""

        async def fetch(connection: Connection) -> tuple[list[asyncpg.Record], list[asyncpg.Record], int]:
            return (
                await connection.fetch("SELECT partition, position, time, error FROM positions ORDER BY partition"),
                await connection.fetch("SELECT name, positions, error FROM projections ORDER BY name"),
                await connection.fetchval(f"SELECT count(*) FROM ({ALIVE}) alive"),
            )

        positions, projections, projectors = await self.ask(fetch)
        try:
            ends = [await self._log.end((Topic.JOURNAL, row["partition"])) for row in positions]
        except LogError as error:
            raise Unavailable(f"the lag is unknown: {error}") from None
        partitions = [
            PartitionLag(number, at, end, max(0, end - at), newest and max(0, _now() - from_datetime(newest)), error)
            for (number, at, newest, error), end in zip(positions, ends, strict=True)
        ]
        own = [
            ProjectionLag(name, sum(max(0, end - at) for at, end in zip(reached, ends, strict=True)), error)
            for name, reached, error in projections
        ]
        return Lag(partitions, sum(each.behind for each in partitions), own, projectors)

    async def ask(self, question: Callable[[Connection], Awaitable[T]]) -> T:
        """Runs it in a read-only transaction, on tables that are known to be this deployment's."""
        try:
            async with asyncio.timeout(_STATEMENT_SECONDS + _GRACE_SECONDS):
                try:
                    return await self._ask_once(question)
                except Unreachable as error:
                    if error.__cause__ is None:
                        raise
                    # It was a pooled connection, which may be older than a restart.
                    await self._database.reconnect()
                    return await self._ask_once(question)
        except TimeoutError:
            raise too_slow() from None

    async def _ask_once(self, question: Callable[[Connection], Awaitable[T]]) -> T:
        async with self._database.transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
            await schema.check(connection, self._database, self._layout)
            return await question(connection)


@asynccontextmanager
async def open_read_model(settings: Settings, log: Log, layout: Layout) -> AsyncIterator[ReadModel]:
    """Entering does not connect, and so does not fail."""
    limits = {"statement_timeout": f"{_STATEMENT_SECONDS}s", **BY_INDEX}
    async with Database(settings, layout.prefix, "stateflows", _CONNECTIONS, **limits) as database:
        yield ReadModel(database, log, layout)


def _earliest_schedules(rows: list[asyncpg.Record]) -> list[PendingSchedule]:
    found = sorted(((decode_scheduled(value), name) for name, value in rows), key=lambda pair: pair[0].due)
    return [
        PendingSchedule(
            Name.parse(name.decode()).item, it.type, to_text(it.due), read_json(it.data), it.every, it.cron, it.zone
        )
        for it, name in found[:MAX_LIMIT]
    ]


def _checked(limit: int) -> int:
    if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
        raise UsageError(f"a page has from 1 to {MAX_LIMIT:,} items")
    return limit


def _now() -> int:
    return time.time_ns() // 1_000_000

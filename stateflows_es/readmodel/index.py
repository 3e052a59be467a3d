"""Lets `history` and `state` read one instance's records from the read model, and only the rest from the journal."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

import asyncpg

from stateflows_es.model.envelope import Headers
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.readmodel.columns import short_key
from stateflows_es.readmodel.database import Connection, Unavailable, fits
from stateflows_es.readmodel.queries import ReadModel
from stateflows_es.replay.following import Portion, read_journal
from stateflows_es.runtime.ports import Log

_ROWS = f"""
    SELECT position, revision IS NOT NULL, record FROM (
        SELECT *, {fits("octet_length(record)", "position")} AS fits
        FROM journal WHERE key = $1 AND position >= $2 ORDER BY position LIMIT 5000
    ) j WHERE fits ORDER BY position
"""


@dataclass(slots=True)
class _Row:
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int = 0
    headers: Headers = ()


async def read_indexed(
    model: ReadModel, log: Log, layout: Layout, partition: int, key: str
) -> AsyncGenerator[Portion, None]:
    """Has what `read_journal` has of this key, and so nothing that retention has removed.

    Wherever the read model ends or fails, the journal takes over.
    """
    offset, end = await log.bounds((Topic.JOURNAL, partition))
    try:
        while True:
            (position, history_from), rows = await model.ask(partial(_fetch, partition, key, offset))
            if not history_from <= offset < position or position > await log.end((Topic.JOURNAL, partition)):
                break
            offset = rows[-1]["position"] + 1 if rows else position
            records = [_Row(at, key.encode() if is_turn else None, value) for at, is_turn, value in rows]
            yield Portion(iter(records), offset, max(end, offset))
            if not rows:
                break
    except Unavailable:
        pass
    async with aclosing(read_journal(log, layout, partition, offset)) as portions:
        async for portion in portions:
            yield portion


async def _fetch(
    partition: int, key: str, offset: int, connection: Connection
) -> tuple[asyncpg.Record, list[asyncpg.Record]]:
    (reached,) = await connection.fetch("SELECT position, history_from FROM positions WHERE partition = $1", partition)
    return reached, await connection.fetch(_ROWS, short_key(key), offset)

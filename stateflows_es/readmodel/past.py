"""An instance's turns, from its rows of the table `journal`."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import asyncpg

from stateflows_es.model.times import to_text
from stateflows_es.readmodel.columns import short_key
from stateflows_es.readmodel.database import MOST_BYTES, Connection, fits
from stateflows_es.readmodel.results import History, PastTurn
from stateflows_es.replay.following import Memory, apply
from stateflows_es.replay.lines import published_in, read_json, sent_in
from stateflows_es.replay.past import changed_in
from stateflows_es.replay.recorded import Recorded, instance_in
from stateflows_es.runtime import instances
from stateflows_es.wire.journal import changes_in
from stateflows_es.wire.turn_reader import decode_turn

ROW = "coalesce(long_key, key) AS whole_key, position, revision, record, image"

_FROM_ANCHORS = f"""
    SELECT j.* FROM unnest($1::text[], $2::bigint[], $3::bigint[]) AS wanted (short, first, last), LATERAL (
        SELECT {ROW} FROM journal WHERE key = short AND position <= last AND position >= coalesce((
            SELECT position FROM journal WHERE key = short AND position < first AND is_anchor
            ORDER BY position DESC LIMIT 1
        ), 0) ORDER BY position
    ) j
"""
_NEWEST = f"""
    SELECT position, {fits("octet_length(record)", "position DESC")} AS fits
    FROM journal WHERE key = $1 AND position < $2 AND revision IS NOT NULL ORDER BY position DESC LIMIT $3
"""


async def fetch_from_anchors(connection: Connection, spans: Iterable[tuple[str, int, int]]) -> list[asyncpg.Record]:
    """For each key, its rows up to the last position, from far enough back to tell its state before the first."""
    keys, firsts, lasts = zip(*spans, strict=True)
    return await connection.fetch(_FROM_ANCHORS, [*map(short_key, keys)], firsts, lasts)


def follow(rows: Iterable[asyncpg.Record], states: Memory) -> Iterator[tuple[int, Recorded]]:
    """The turns among the rows, by position. `states` has the stored instances before them, and gets those after."""
    for row in rows:
        key, record = row["whole_key"], row["record"]
        fields = None if row["revision"] is None else decode_turn(record)
        before = after = states.get(name := instances.TABLE + key)
        is_whole = True
        for change in changes_in(record) if fields is None else fields["changes"]:
            if change["record"] == name:
                before, after, is_whole = apply(states, change)
        if row["image"] is not None:
            states.put(name, after := row["image"])
        if fields is not None:
            yield row["position"], Recorded(key, fields, before, after, {}, is_whole, record)


async def fetch_page(
    connection: Connection, key: str, before: int, limit: int
) -> tuple[Sequence[asyncpg.Record], int, bool]:
    """The rows that a page needs, its first position, and whether there are older turns."""
    newest = await connection.fetch(_NEWEST, short_key(key), before, limit + 1)
    page = [row["position"] for row in newest[:limit] if row["fits"]]
    if not page:
        return [], 0, False
    return await fetch_from_anchors(connection, [(key, page[-1], page[0])]), page[-1], len(newest) > len(page)


def page_of(rows: Sequence[asyncpg.Record], first: int, has_older: bool) -> History:
    kept: deque[tuple[int, Recorded]] = deque()
    size = 0
    for position, turn in follow(rows, Memory()):
        if position >= first:
            kept.append((position, turn))
            size += len(turn.after or b"")
            while size > MOST_BYTES and len(kept) > 1:
                size, has_older = size - len(kept.popleft()[1].after or b""), True
    return History([_past_turn(*each) for each in reversed(kept)], kept[0][0] if has_older else None)


def _past_turn(position: int, turn: Recorded) -> PastTurn:
    fields, after = turn.fields, instance_in(turn.after) if turn.after else None
    return PastTurn(
        **{name: fields[name] for name in ("revision", "type", "status", "errors", "transitions", "states", "version")},
        time=to_text(fields["time"]),
        data=read_json(fields["data"]),
        lifecycle=None if after is None else after.lifecycle,
        published=published_in(turn),
        sent=sent_in(turn),
        after=None if after is None else read_json(after.data),
        changed=changed_in(turn),
        position=position,
    )

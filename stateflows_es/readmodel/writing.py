"""The statements that bring a partition's rows up to date. The caller has the transaction."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from stateflows_es.model.statuses import NOT_INITIALIZED
from stateflows_es.model.times import to_datetime
from stateflows_es.readmodel.batches import Changes, LetterRound
from stateflows_es.readmodel.columns import as_jsonb, as_text, key_columns, short_key
from stateflows_es.readmodel.database import Connection
from stateflows_es.readmodel.records import RUNTIME_DATA, Name, by_column, data_in, kind_of, row_of
from stateflows_es.replay.letters import origin_of
from stateflows_es.replay.recorded import instance_in
from stateflows_es.runtime import instances
from stateflows_es.runtime.letters.records import Letter

_OF_MS = "timestamptz 'epoch' + {} * interval '1 ms'"
_WRITE_INSTANCES = f"""
    WITH written AS (
        INSERT INTO stored_instances AS i (key, long_key, partition, stage, revision, created, updated, data, stored)
        SELECT key, long_key, $1, stage, revision, {_OF_MS.format("created")}, {_OF_MS.format("updated")}, data, stored
        FROM unnest(
            $2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[], $8::jsonb[], $9::bytea[]
        ) AS new (key, long_key, stage, revision, created, updated, data, stored)
        ON CONFLICT (key) DO UPDATE SET
            stage = excluded.stage, former_stage = i.stage, revision = excluded.revision,
            created = CASE WHEN excluded.stored IS NOT NULL THEN coalesce(excluded.created, i.created) END,
            updated = CASE WHEN excluded.stored IS NOT NULL THEN coalesce(excluded.updated, i.updated) END,
            data = excluded.data, stored = excluded.stored
        RETURNING former_stage, stage
    )
    SELECT former_stage, stage, count(*) FROM written WHERE former_stage IS DISTINCT FROM stage GROUP BY 1, 2
"""
_DELETE_INSTANCES = """
    WITH gone AS (DELETE FROM stored_instances WHERE key = ANY($1) RETURNING stage)
    SELECT stage, NULL, count(*) FROM gone GROUP BY 1
"""
_DATE_INSTANCES = f"""
    UPDATE stored_instances i
    SET created = coalesce({_OF_MS.format("new.created")}, i.created), updated = {_OF_MS.format("new.updated")}
    FROM unnest($1::text[], $2::bigint[], $3::bigint[]) AS new (key, created, updated)
    WHERE i.key = new.key AND stored IS NOT NULL
"""
_STANDING = """
    SELECT (SELECT stored FROM stored_instances WHERE key = short),
           EXISTS (SELECT FROM stored_records WHERE key = short AND kind = ANY($2))
    FROM unnest($1::text[]) WITH ORDINALITY AS wanted (short, number) ORDER BY number
"""
_GROW_STAGE = """
    INSERT INTO census AS c VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
    ON CONFLICT (stage, partition) DO UPDATE SET instances = c.instances + excluded.instances
"""
_SHRINK_STAGE = """
    WITH emptied AS (DELETE FROM census WHERE partition = $1 AND stage = $2 AND instances = $3)
    UPDATE census SET instances = instances - $3 WHERE partition = $1 AND stage = $2 AND instances <> $3
"""
_WRITE_RECORDS = """
    INSERT INTO stored_records SELECT * FROM unnest(
        $1::text[], $2::text[], $3::text[], $4::integer[], $5::text[], $6::text[], $7::text[], $8::bytea[], $9::bytea[]
    ) ON CONFLICT (key, kind, item) DO UPDATE SET open_as = excluded.open_as, value = excluded.value
"""
_RECORDS_NAMED = "(key, kind, item) IN (SELECT * FROM unnest($1::text[], $2::text[], $3::text[]))"
_OPEN_LETTER = """
    INSERT INTO dead_letters
        (key, long_key, partition, letter, time, type, event_id, status, error, version, origin, data)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
    ON CONFLICT (key, letter) WHERE closed_as IS NULL
    DO UPDATE SET status = excluded.status, error = excluded.error, version = excluded.version
"""
_CLOSE_LETTER = (
    "UPDATE dead_letters SET closed_as = $3, closed = $4 WHERE key = $1 AND letter = $2 AND closed_as IS NULL"
)


class _Stage(NamedTuple):
    """As in the table `census`."""

    stage: int
    tenant: str
    behavior: str
    status: str
    version: int
    states: list[str]


async def write_changes(connection: Connection, partition: int, changes: Changes) -> None:
    if written := [row_of(name, value, partition) for name, value in changes.records.items() if value is not None]:
        await connection.execute(_WRITE_RECORDS, *by_column(written))
    if deleted := [Name.parse(name).columns for name, value in changes.records.items() if value is None]:
        await connection.execute(f"DELETE FROM stored_records WHERE {_RECORDS_NAMED}", *by_column(deleted))
    for letters in changes.letters:
        await _write_letters(connection, partition, letters)
    await _write_instances(connection, partition, changes)


async def date_instances(connection: Connection, changes: Changes) -> None:
    """For turns whose changes the snapshots have supplied."""
    if keys := changes.updated.keys() - changes.instances.keys():
        times = [(short_key(key), changes.created.get(key), changes.updated[key]) for key in keys]
        await connection.execute(_DATE_INSTANCES, *by_column(times))


async def clear_state(connection: Connection, partition: int) -> None:
    """History and closed letters stay."""
    for table in "stored_instances", "stored_records", "census":
        await connection.execute(f"DELETE FROM {table} WHERE partition = $1", partition)
    await connection.execute("DELETE FROM dead_letters WHERE partition = $1 AND closed_as IS NULL", partition)


async def fetch_stored(connection: Connection, names: Collection[str]) -> dict[str, bytes | None]:
    keys = [short_key(name.removeprefix(instances.TABLE)) for name in names if name.startswith(instances.TABLE)]
    query = "SELECT coalesce(long_key, key), stored FROM stored_instances WHERE key = ANY($1)"
    found = {instances.TABLE + key: stored for key, stored in await connection.fetch(query, keys)}
    if others := [Name.parse(name).columns for name in names if not name.startswith(instances.TABLE)]:
        query = f"SELECT name, value FROM stored_records WHERE {_RECORDS_NAMED}"
        found |= {name.decode(): value for name, value in await connection.fetch(query, *by_column(others))}
    return found


async def _write_instances(connection: Connection, partition: int, changes: Changes) -> None:
    rows: list[tuple[object, ...]] = []
    stages: dict[int, _Stage] = {}
    created, updated = changes.created.get, changes.updated.get

    def add(key: str, stored: bytes | None, *, has_runtime_data: bool | None) -> bool:
        """Declines one that is not initialized, until it is known whether that has runtime data."""
        instance, number = instance_in(stored), None
        if instance.lifecycle is not NOT_INITIALIZED or has_runtime_data:
            stage = _stage_of(key[: key.rindex("/")], instance.lifecycle, instance.version, instance.states)
            stages[number := stage.stage] = stage
        elif has_runtime_data is None:
            return False
        data = as_jsonb(instance.data)
        times = (None, None) if stored is None else (created(key), updated(key))
        rows.append((*key_columns(key), number, instance.revision, *times, data, stored))
        return True

    in_doubt = [key for key, stored in changes.instances.items() if not add(key, stored, has_runtime_data=None)]
    gone = []
    if in_doubt := [*in_doubt, *changes.with_runtime_data - changes.instances.keys()]:
        standings = await connection.fetch(_STANDING, [*map(short_key, in_doubt)], [*map(kind_of, RUNTIME_DATA)])
        for key, (earlier, has_runtime_data) in zip(in_doubt, standings, strict=True):
            if (stored := changes.instances.get(key, earlier)) is None and not has_runtime_data:
                gone.append(short_key(key))
            elif key in changes.instances or instance_in(stored).lifecycle is NOT_INITIALIZED:
                add(key, stored, has_runtime_data=has_runtime_data)
    moves = await connection.fetch(_WRITE_INSTANCES, partition, *by_column(rows)) if rows else []
    moves += await connection.fetch(_DELETE_INSTANCES, gone) if gone else []
    await _correct_census(connection, partition, map(tuple, moves), stages)


async def _correct_census(
    connection: Connection, partition: int, moves: Iterable[tuple[int, ...]], stages: dict[int, _Stage]
) -> None:
    growth: dict[int, int] = {}
    for source, target, count in moves:
        for stage, change in (source, -count), (target, count):
            if stage is not None:
                growth[stage] = growth.get(stage, 0) + change
    if grown := [(partition, *stages[stage], count) for stage, count in growth.items() if count > 0]:
        await connection.executemany(_GROW_STAGE, grown)
    if shrunk := [(partition, stage, -count) for stage, count in growth.items() if count < 0]:
        await connection.executemany(_SHRINK_STAGE, shrunk)


@lru_cache(maxsize=4096)
def _stage_of(tenant_and_class: str, status: str, version: int, states: tuple[str, ...]) -> _Stage:
    """Its number is a hash, so projectors need not agree on one."""
    tenant, _, behavior = tenant_and_class.partition("/")
    digest = blake2b("\0".join([tenant_and_class, status, str(version), *map(as_text, states)]).encode(), digest_size=8)
    number = int.from_bytes(digest.digest(), signed=True)
    return _Stage(number, tenant, behavior, str(status), version, [*map(as_text, states)])


async def _write_letters(connection: Connection, partition: int, letters: LetterRound) -> None:
    if letters.opened:
        opened = [_letter_row(partition, name, Letter.decode(value)) for name, value in letters.opened.items()]
        await connection.executemany(_OPEN_LETTER, opened)
    if letters.closed:
        closed = ((Name.parse(name), how, time) for name, (how, time) in letters.closed.items())
        rows = [(short_key(name.key), int(name.item), how, to_datetime(time)) for name, how, time in closed]
        await connection.executemany(_CLOSE_LETTER, rows)


def _letter_row(partition: int, name: str, letter: Letter) -> tuple[object, ...]:
    _, key, number = Name.parse(name)
    event = as_text(letter.type) or None, as_text(letter.event_id) or None
    cause = letter.status, as_text(letter.error), letter.version, origin_of(letter)
    data = None if (found := data_in(letter.arrival)) is None else as_jsonb(found)
    return *key_columns(key), partition, int(number), to_datetime(letter.time), *event, *cause, data

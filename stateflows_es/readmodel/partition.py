"""Projects one partition of the journal. Each batch commits with its position, and only if that has not moved."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from stateflows_es.kafka.log import KafkaLog
from stateflows_es.model.times import to_datetime
from stateflows_es.model.topics import ForeignTopic, Layout, Topic
from stateflows_es.readmodel import writing
from stateflows_es.readmodel.batches import (
    JOURNAL_COLUMNS,
    Batch,
    Changes,
    Decoded,
    Diverged,
    Position,
    bases_needed,
    decode,
)
from stateflows_es.readmodel.database import MOST_BYTES, Connection, Database
from stateflows_es.readmodel.records import MIRRORED
from stateflows_es.readmodel.schema import BEGIN_WRITING, MIGRATIONS, Unsuitable, describe_foreign
from stateflows_es.replay.inspection import restored_copy
from stateflows_es.runtime import instances
from stateflows_es.runtime.gaps import require_accepted
from stateflows_es.runtime.ports import Cache, OutOfRange, Unrecoverable
from stateflows_es.runtime.reading import follow
from stateflows_es.wire.avro import UnknownFormat

logger = logging.getLogger("stateflows")

_SEEDED_AT_ONCE = 5000
_MOVE = """
    UPDATE positions SET position = $5, state_from = $6, history_from = $7, time = coalesce($8, time), error = NULL
    WHERE (partition, position, state_from, history_from) = ($1, $2, $3, $4)
        AND EXISTS (SELECT FROM deployment WHERE journal_id = $9 AND format = $10)
"""


class Overtaken(Exception):
    """The stored position is not the one that was read on from: another projector has written, or it was dropped."""


class PartitionProjector:
    def __init__(
        self, database: Database, log: KafkaLog, layout: Layout, partition: int, on_commit: Callable[[Batch], None]
    ) -> None:
        self._on_commit = on_commit
        self._database = database
        self._log = log
        self._layout = layout
        self._partition = partition
        self._name = layout.describe((Topic.JOURNAL, partition))
        self._journal = ForeignTopic(Topic.JOURNAL.under(layout.prefix), id=layout.id_of(Topic.JOURNAL))

    async def run(self) -> None:
        """Returns when it should be run again at once. After an error, that is safe too."""
        try:
            stored, (start, end) = await self._stored_position(), await self._bounds()
            if stored.position > end:
                raise Unrecoverable(
                    f"{self._name} ends at offset {end}, but was projected up to {stored.position}, so Kafka has lost "
                    "records. Rebuild the read model after `stateflows projector drop`"
                )
            if stored.position < start:
                lost = f"retention has removed offsets {stored.position} to {start - 1} of {self._name}"
                await self._seed(stored, Position(start, 0, start), lost)
            else:
                logger.info("projecting %s from offset %d; it ends at %d", self._name, stored.position, end)
                await self._follow(stored)
        except (Overtaken, OutOfRange):
            return
        except UnknownFormat as error:
            raise Unrecoverable(f"cannot read a stored record in {self._name}: {error}. Upgrade") from None

    async def _stored_position(self) -> Position:
        async with self._database.transaction() as connection:
            query = "SELECT position, state_from, history_from FROM positions WHERE partition = $1"
            return Position(*(await connection.fetch(query, self._partition))[0])

    async def _bounds(self) -> tuple[int, int]:
        bounds = await self._log.bounds((Topic.JOURNAL, self._partition))
        found = (await self._log.connection.describe([self._journal.name])).get(self._journal.name)
        if found is not None and found.id != self._journal.id:
            raise Unsuitable(describe_foreign(self._database))
        return bounds

    async def _follow(self, at: Position) -> None:
        """A batch is decoded while the one before it is written."""
        commit: asyncio.Task[None] | None = None
        try:
            async with asyncio.TaskGroup() as tasks, aclosing(self._batches(at)) as batches:
                try:
                    async for batch in batches:
                        if commit is not None:
                            await commit
                        commit, at = tasks.create_task(self._commit(batch)), batch.end
                except (Diverged, Unrecoverable) as error:
                    obstacle = error  # What came before it is still to be committed.
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        if not isinstance(obstacle, Diverged):
            raise obstacle
        await self._seed(at, at, f"in {self._name}, {obstacle}")

    async def _batches(self, at: Position) -> AsyncGenerator[Batch, None]:
        previous = Changes()
        async with aclosing(follow(self._log, (self._journal, self._partition), at.position)) as fetches:
            async for fetched in fetches:
                async for part, end in decode(fetched.records, fetched.position, self._layout, self._partition):
                    if end > at.position:
                        batch = Batch(self._partition, at, end, await self._bases(part, at, previous))
                        await batch.fold(part)
                        yield batch
                        previous, at = batch.changes, batch.end

    async def _bases(self, part: list[Decoded], at: Position, previous: Changes) -> dict[str, bytes | None]:
        """Only `previous` may be uncommitted."""
        bases = {name: previous.find(name) for name in bases_needed(part, at.state_from)}
        if missing := [name for name, value in bases.items() if value is None]:
            async with self._database.transaction() as connection:
                bases |= await writing.fetch_stored(connection, missing)
        return bases

    async def _commit(self, batch: Batch) -> None:
        async with self._database.transaction(BEGIN_WRITING) as connection:
            await self._move(connection, batch.start, batch.end, batch.time)
            if batch.rows:
                await connection.copy_records_to_table("journal", records=batch.rows, columns=JOURNAL_COLUMNS)
            await writing.write_changes(connection, self._partition, batch.changes)
            if batch.start.position < batch.start.state_from:
                await writing.date_instances(connection, batch.changes)
        self._on_commit(batch)

    async def _move(self, connection: Connection, old: Position, new: Position, time: int | None = None) -> None:
        """Also locks the partition until the transaction ends."""
        moment = None if time is None else to_datetime(time)
        status = await connection.execute(_MOVE, self._partition, *old, *new, moment, self._journal.id, len(MIGRATIONS))
        if status != "UPDATE 1":
            raise Overtaken

    async def _seed(self, old: Position, new: Position, reason: str) -> None:
        """Takes the state from where a worker would. The records up to there then add only history."""
        if await self._stored_position() != old:
            raise Overtaken
        async with restored_copy(self._log, self._layout, self._partition) as (cache, restored):
            require_accepted(restored.gaps, self._layout)
            await self._bounds()
            async with self._database.transaction(BEGIN_WRITING) as connection:
                await self._move(connection, old, new._replace(state_from=restored.mark.position))
                await writing.clear_state(connection, self._partition)
                await self._copy_state(connection, cache)
        logger.warning("%s. Its instances were taken from the snapshots, and its history is not whole", reason)

    async def _copy_state(self, connection: Connection, cache: Cache) -> None:
        changes, count, size = Changes(), 0, 0
        for table in instances.TABLE, *MIRRORED:
            for name, value in cache.scan(table):
                changes.put(name, value)
                count, size = count + 1, size + len(value)
                if count >= _SEEDED_AT_ONCE or size >= MOST_BYTES:
                    await writing.write_changes(connection, self._partition, changes)
                    changes, count, size = Changes(), 0, 0
        await writing.write_changes(connection, self._partition, changes)

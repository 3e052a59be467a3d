"""Runs a user's projection. It reads the table `journal`, so it neither holds the projector up nor needs Kafka."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from traceback import format_tb

import asyncpg

from stateflows_es.behaviors.projections import Projection, Turn
from stateflows_es.model.errors import StateflowsError, describe
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import to_datetime
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.readmodel import past, schema
from stateflows_es.readmodel.database import BY_INDEX, MOST_BYTES, Connection, Database, fits, is_lost_connection
from stateflows_es.replay.comparison import SECOND_INFO
from stateflows_es.replay.following import Memory
from stateflows_es.replay.recorded import Recorded, instance_in
from stateflows_es.runtime import instances
from stateflows_es.wire.avro import member_of

_MOST_TURNS, _PATCHES_AT_ONCE = 5000, 32
_BEGIN_READING = "; ".join([schema.BEGIN_WRITING, *(f"SET LOCAL {name} = {value}" for name, value in BY_INDEX.items())])
_PLAN_AS_USUAL = "; ".join(f"SET LOCAL {name} TO DEFAULT" for name in BY_INDEX)
_BEHIND = """
    SELECT setup, array(SELECT partition FROM positions WHERE position > positions[partition + 1] ORDER BY 1)
    FROM projections WHERE name = $1
"""
_LOCK = """
    SELECT positions[$2 + 1], position, history_from FROM projections, positions
    WHERE name = $1 AND partition = $2 AND setup = $3 FOR UPDATE OF projections SKIP LOCKED
"""
_NEXT_ROWS = f"""
    SELECT * FROM (
        SELECT {past.ROW}, is_anchor, octet_length(record) AS size, {fits("octet_length(record)", "position")} AS fits
        FROM (
            SELECT * FROM journal WHERE partition = $1 AND position >= $2 AND position < $3
            ORDER BY position FETCH FIRST {_MOST_TURNS} ROWS WITH TIES
        ) j
    ) j WHERE fits ORDER BY position
"""


class ProjectionFailed(StateflowsError):
    """Nothing of the attempt has been committed."""

    def __init__(self, message: str, discreet: str = "", frames: str = "") -> None:
        super().__init__(message)
        self.discreet = discreet or message
        """Without the text of the user's exception, which may quote a turn's data."""
        self.frames = frames


class ProjectionRunner:
    def __init__(self, database: Database, layout: Layout, projection: Projection, timeout: float) -> None:
        self._timeout = timeout
        self._database = database
        self._layout = layout
        self._projection = projection
        self._name = projection.name

    async def step(self) -> bool:
        """Takes a batch of each partition that is ahead, and tells whether there was any."""
        async with self._database.transaction() as connection:
            await schema.check(connection, self._database, self._layout)
            row = await connection.fetchrow(_BEHIND, self._name)
        if row is None:
            await self._set_up()
            return True
        if row["setup"] != self._projection.setup:
            raise ProjectionFailed(
                f"the projection {self._name} was built with another setup=. To rebuild it, stop the projectors that "
                f"have the old one and run `stateflows projector drop --projection {self._name}`"
            )
        return any([await self._advance(partition) for partition in row[1]])

    async def _set_up(self) -> None:
        async with self._database.transaction(schema.BEGIN_SETUP) as connection:
            if await connection.fetchrow(_BEHIND, self._name):
                return
            before = await schema.relations_in(connection, self._database)
            if self._projection.setup.strip():
                async with self._blaming("in its setup=", has_data=False):
                    await connection.execute(self._projection.setup)
            after = await schema.relations_in(connection, self._database)
            made = sorted(name for name, is_ours in after.items() if is_ours and name not in before)
            values = self._name, self._projection.setup, made, [0] * self._layout.partitions
            await connection.execute("INSERT INTO projections VALUES ($1, $2, $3, $4)", *values)

    async def _advance(self, partition: int) -> bool:
        """The lock on its row keeps a projection to one batch at a time, in all projectors together."""
        async with self._database.transaction(_BEGIN_READING) as connection:
            if (locked := await connection.fetchrow(_LOCK, self._name, partition, self._projection.setup)) is None:
                return False
            start, end, history_from = locked
            journal = self._layout.describe((Topic.JOURNAL, partition))
            if start < history_from and not self._projection.partial:
                raise ProjectionFailed(
                    f"the projection {self._name} needs {journal} from offset {start}, but retention has removed "
                    f"records before {history_from}. Give it partial=True to go on without them"
                )
            turns, end = await _read_turns(connection, partition, start, end)
            query = "UPDATE projections SET positions[$2 + 1] = $3, error = NULL WHERE name = $1"
            await connection.execute(query, self._name, partition, end)
            if turns:
                await connection.execute(_PLAN_AS_USUAL)
                async with self._blaming(f"on offsets {start} to {end - 1} of {journal}", has_data=True):
                    await self._projection.function(connection, turns)
                    # What would fail the commit, or make it roll back in silence, fails here.
                    await connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
        return True

    @asynccontextmanager
    async def _blaming(self, where: str, *, has_data: bool) -> AsyncIterator[None]:
        deadline, task = asyncio.timeout(self._timeout), asyncio.current_task()
        try:
            async with deadline:
                yield
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_lost_connection(error) or (task and task.cancelling()):
                raise
            failed = f"the projection {self._name} has failed {where}"
            cause, discreet = describe(error), f"{failed}: {type(error).__name__}, whose text is in projections.error"
            if deadline.expired():
                cause, has_data = f"it took over {self._timeout:g} s (STATEFLOWS_TURN_TIMEOUT)", False
            frames = "".join(format_tb(error.__traceback__)[2:])
            raise ProjectionFailed(f"{failed}: {cause}", discreet if has_data else "", frames) from None


async def _read_turns(connection: Connection, partition: int, start: int, end: int) -> tuple[list[Turn], int]:
    """The next turns, and the position after them."""
    rows, states = await connection.fetch(_NEXT_ROWS, partition, start, end), Memory()
    if len(rows) >= _MOST_TURNS or sum(row["size"] for row in rows) >= MOST_BYTES:
        end = rows[-1]["position"] + 1
    turns: list[Turn] = []
    size = 0
    for some in _in_runs(rows):
        unknown = {row["whole_key"]: row for row in reversed(some) if instances.TABLE + row["whole_key"] not in states}
        if spans := [(key, it["position"], it["position"] - 1) for key, it in unknown.items() if not it["is_anchor"]]:
            for _ in past.follow(await past.fetch_from_anchors(connection, spans), states):
                pass
        for position, recorded in past.follow(some, states):
            turns.append(_turn_of(recorded))
            if (size := size + len(recorded.after or b"")) >= MOST_BYTES:
                return turns, position + 1
    return turns, end


def _in_runs(rows: Sequence[asyncpg.Record]) -> Iterator[Sequence[asyncpg.Record]]:
    """Few of each are patches, as the instance that one rests on may be large."""
    start = patches = 0
    for end, row in enumerate(rows, 1):
        patches += not row["is_anchor"]
        if patches >= _PATCHES_AT_ONCE or end == len(rows):
            yield rows[start:end]
            start, patches = end, 0


def _turn_of(recorded: Recorded) -> Turn:
    fields, after = recorded.fields, instance_in(recorded.after) if recorded.after else None
    return Turn(
        key=recorded.key,
        revision=fields["revision"],
        time=to_datetime(fields["time"]),
        type=fields["type"],
        status=member_of(Status, fields["status"]),
        version=fields["version"],
        states=tuple(fields["states"]),
        lifecycle=None if after is None else after.lifecycle,
        event_json=fields["data"],
        data_json=None if after is None else after.data,
        published_json=[(it["type"], it["data"]) for it in fields["published"] if it["type"] != SECOND_INFO],
    )

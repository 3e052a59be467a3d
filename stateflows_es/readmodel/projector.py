"""The projector: keeps its share of the partitions and the app's projections running, through any outage."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from stateflows_es.behaviors.projections import Projection
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.readmodel import schema
from stateflows_es.readmodel.batches import Batch
from stateflows_es.readmodel.columns import as_text
from stateflows_es.readmodel.database import BY_INDEX, Database, NotProjected, Unavailable, Unreachable
from stateflows_es.readmodel.members import Member
from stateflows_es.readmodel.partition import PartitionProjector
from stateflows_es.readmodel.projections import ProjectionFailed, ProjectionRunner
from stateflows_es.runtime.causes import may_quote
from stateflows_es.runtime.ports import LogError

logger = logging.getLogger("stateflows")

_WRITERS = 4
_BEATS_PER_LEASE = 10
_POLL, _FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 0.25, 30.0
_ATTEMPTS_UNTIL_IDLE = 3
_NOTE_ERROR = {
    int: "UPDATE positions SET error = $2 WHERE partition = $1",
    str: "UPDATE projections SET error = $2 WHERE name = $1",
}

Job = int | str
"""A partition's number, or a projection's name."""


class _Idle(Exception):
    """Nothing more can be projected."""


class Projector:
    def __init__(
        self,
        log: KafkaLog,
        layout: Layout,
        member: Member,
        pools: Sequence[Database],
        projections: Sequence[Projection],
    ) -> None:
        self.log = log
        self.layout = layout
        self._member = member
        self._control, self._writers, self._users = pools
        self._projections = projections
        self._partitions: dict[int, asyncio.Task[None]] = {}
        self._failures: Counter[Job] = Counter()
        self._errors: dict[Job, str] = {}
        self._trouble = ""
        self.names = [projection.name for projection in projections]
        self.has_started = False
        self.turns = 0
        self.error_counts = dict.fromkeys(("outage", "partition", "projection"), 0)

    def stopped(self) -> dict[Job, str]:
        """Why each of its jobs that has failed last time did so."""
        return {job: self._errors[job] for job in self._failures}

    async def run(self, *, until_idle: bool = False) -> None:
        """Runs until it is cancelled. Raises if PostgreSQL is unusable at the start, or the schema is unsuitable.

        With `until_idle` it returns once all partitions and its projections have reached the journal's end, or
        raises if some cannot.
        """
        await schema.migrate(self._control, self.layout)
        async with self._control.transaction() as connection:  # A role that may only read fails here.
            await self._member.beat(connection, self.layout.partitions)
        logger.info("%s writes %s.* to the schema %s", self._member.name, self.layout.prefix, self._control.schema)
        self.has_started = True
        while True:
            try:
                await _cancellable(self._serve(until_idle))
            except _Idle as idle:
                if idle.args:
                    raise StateflowsError("; ".join(idle.args)) from None
                return
            except schema.Unsuitable:
                raise
            except Unavailable as error:
                self._warn_of_outage(error)
                for pool in self._control, self._writers, self._users:
                    await pool.reconnect()
                await asyncio.sleep(_FIRST_BACKOFF)

    async def _serve(self, until_idle: bool) -> None:
        """Whatever the heartbeat meets, all starts again from the stored positions: they may have gone back."""
        await schema.migrate(self._control, self.layout)
        self._partitions = {}
        self._failures.clear()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._beat(tasks))
                for projection in self._projections:
                    runner = ProjectionRunner(self._users, self.layout, projection, self.log.settings.turn_timeout)
                    step = partial(self._step, runner, projection.name)
                    tasks.create_task(self._persist(projection.name, step))
                if until_idle:
                    tasks.create_task(self._await_idle())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _beat(self, tasks: asyncio.TaskGroup) -> None:
        lease, tables = self.log.settings.session_timeout, None
        while True:
            try:
                async with asyncio.timeout(lease), self._control.transaction() as connection:
                    await schema.check(connection, self._control, self.layout)
                    share = await self._member.beat(connection, self.layout.partitions)
                    found = await connection.fetchval("SELECT 'positions'::text::regclass::oid")
            except TimeoutError:
                raise Unreachable(f"PostgreSQL has not answered a heartbeat in {lease:g} s") from None
            if (tables := tables or found) != found:
                raise Unavailable("the read model was dropped and made again")
            if self._trouble:
                logger.info("the read model can be written again")
                self._trouble = ""
            self._take(share, tasks)
            await asyncio.sleep(lease / _BEATS_PER_LEASE)

    def _take(self, share: range, tasks: asyncio.TaskGroup) -> None:
        if self._partitions.keys() != set(share):
            logger.info("this projector has the partitions %s", list(share))
        for number in self._partitions.keys() - share:
            self._partitions.pop(number).cancel()
            del self._failures[number]
        for number in share - self._partitions.keys():
            partition = PartitionProjector(self._writers, self.log, self.layout, number, self._note_batch)
            self._partitions[number] = tasks.create_task(self._persist(number, partition.run))

    async def _step(self, runner: ProjectionRunner, name: str) -> None:
        has_moved = await runner.step()
        self._note_progress(name)
        await asyncio.sleep(0 if has_moved else _POLL)

    def _note_batch(self, batch: Batch) -> None:
        self.turns += batch.turns
        self._note_progress(batch.partition)

    def _note_progress(self, job: Job) -> None:
        del self._failures[job]

    async def _persist(self, job: Job, attempt: Callable[[], Coroutine[Any, Any, None]]) -> None:
        while True:
            try:
                await _cancellable(attempt())
            except schema.Unsuitable:
                raise
            except (Unreachable, NotProjected, LogError) as error:
                self._warn_of_outage(error)
                await asyncio.sleep(_FIRST_BACKOFF)
            except StateflowsError as error:
                await self._report(job, error)
                await asyncio.sleep(min(_FIRST_BACKOFF * 2 ** min(self._failures[job] - 1, 10), _LONGEST_BACKOFF))

    def _warn_of_outage(self, error: StateflowsError) -> None:
        self.error_counts["outage"] += 1
        if not self._trouble:
            cause = "the read model is gone, so it is built again" if isinstance(error, NotProjected) else error
            logger.warning("the projector waits and tries again: %s", cause)
        self._trouble = str(error)

    async def _report(self, job: Job, error: StateflowsError) -> None:
        kind = "partition" if isinstance(job, int) else "projection"
        self.error_counts[kind] += 1
        message = f"partition {job} has stopped: {error}" if isinstance(job, int) else str(error)
        shown = error.discreet if isinstance(error, ProjectionFailed) and not may_quote() else message
        frames = error.frames if isinstance(error, ProjectionFailed) and not self._failures[job] else ""
        logger.error("%s. It will be tried again%s", shown, f"\n{frames}".rstrip(), extra={kind: job})
        with suppress(Unavailable):
            async with self._writers.transaction() as connection:
                await connection.execute(_NOTE_ERROR[type(job)], job, as_text(message))
        self._failures[job] += 1
        self._errors[job] = shown

    async def _await_idle(self) -> None:
        ends: list[int] = []
        while True:
            if (errors := await self._errors_once_at(ends)) is not None:
                with suppress(LogError):
                    numbers = range(self.layout.partitions)
                    earlier, ends = ends, [await self.log.end((Topic.JOURNAL, number)) for number in numbers]
                    if ends == earlier or errors:
                        raise _Idle(*errors)
            await asyncio.sleep(_POLL)

    async def _errors_once_at(self, ends: list[int]) -> list[str] | None:
        """None while anything is on its way there. Otherwise, why some have stopped short."""
        async with self._control.transaction() as connection:
            positions = await connection.fetch("SELECT position, error FROM positions ORDER BY partition")
            stored = {row["name"]: row for row in await connection.fetch("SELECT * FROM projections")}
        errors = []
        for number, ((position, error), end) in enumerate(zip(positions, ends, strict=False)):
            if position != end:
                is_anothers = self._partitions and number not in self._partitions
                if position > end and not error:
                    continue
                if not (reason := error if is_anothers else self._lasting_error(number)):
                    return None
                errors.append(reason)
        for projection in self._projections if ends else ():
            row = stored.get(projection.name)
            if reason := self._lasting_error(projection.name):
                errors.append(reason)
            elif not row or (row["setup"], row["positions"]) != (projection.setup, [at for at, _ in positions]):
                return None
        return errors

    def _lasting_error(self, job: Job) -> str | None:
        return self._errors[job] if self._failures[job] >= _ATTEMPTS_UNTIL_IDLE else None


async def _cancellable(work: Coroutine[Any, Any, None]) -> None:
    """asyncpg and task groups may answer a cancellation with an error, which would be retried.

    The work gets a task of its own, since its task groups can leave their task counted as cancelled.
    """
    try:
        await asyncio.create_task(work)
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError


@asynccontextmanager
async def open_projector(log: KafkaLog, projections: Sequence[Projection] = ()) -> AsyncIterator[Projector]:
    layout, settings = await log.layout(), log.settings
    member = Member(settings.session_timeout)
    pool = partial(Database, settings, layout.prefix, member.name)
    async with pool(1, jit="off") as control, pool(_WRITERS, **BY_INDEX) as writers, pool(len(projections) or 1) as own:
        yield Projector(log, layout, member, (control, writers, own), projections)

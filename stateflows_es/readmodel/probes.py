"""A projector's probes and metrics. Each tells the lag of all partitions, so that of one without a projector shows."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from prometheus_client import Metric

from stateflows_es.model.topics import Topic
from stateflows_es.monitoring.families import counter, gauge, partition_count, reachable
from stateflows_es.monitoring.reach import Reach
from stateflows_es.monitoring.service import Service
from stateflows_es.monitoring.subject import Verdict
from stateflows_es.readmodel.database import Database, NotProjected, too_slow
from stateflows_es.readmodel.projector import Job, Projector
from stateflows_es.settings import Settings

_SECONDS_TO_ANSWER = 8


class ProjectorSubject(Service):
    def __init__(self, settings: Settings, app_name: str | None) -> None:
        super().__init__("projector", settings, app_name)
        self._projector: Projector | None = None
        self._reach = Reach()
        self._stopped: dict[Job, str] = {}
        self._ends: list[int] = []
        self._positions: list[int] = []
        self._positions_of: dict[str, list[int]] = {}
        """By projection."""
        self._lags: tuple[dict[int, int], dict[str, int]] = {}, {}
        """By partition, and by projection."""

    @asynccontextmanager
    async def watching(self, projector: Projector) -> AsyncIterator[None]:
        self._projector = projector
        async with Database(self.settings, projector.layout.prefix, "stateflows", 1) as database:
            find_positions = partial(self._find_positions, projector, database)
            async with self._reach.checking(
                {"kafka": partial(self._find_ends, projector), "postgresql": find_positions}
            ):
                yield

    async def _find_ends(self, projector: Projector) -> None:
        numbers = range(projector.layout.partitions)
        self._ends = [await projector.log.end((Topic.JOURNAL, number)) for number in numbers]

    async def _find_positions(self, projector: Projector, database: Database) -> None:
        """The ends are older than the positions, so a projector that keeps up has no lag, however fast it goes."""
        try:
            with suppress(NotProjected):
                async with asyncio.timeout(_SECONDS_TO_ANSWER), database.transaction() as connection:
                    rows = await connection.fetch("SELECT position FROM positions ORDER BY partition")
                    self._positions = [row["position"] for row in rows]
                    rows = await connection.fetch("SELECT name, positions FROM projections")
                    self._positions_of = {row["name"]: row["positions"] for row in rows}
        except TimeoutError:
            raise too_slow() from None
        finally:
            start = [0] * len(self._ends)
            projections = {name: sum(self._behind(self._positions_of.get(name, start))) for name in projector.names}
            self._lags = dict(enumerate(self._behind(self._positions))), projections if self._ends else {}

    def _behind(self, positions: list[int]) -> list[int]:
        return [max(0, end - position) for end, position in zip(self._ends, positions, strict=False)]

    def look(self) -> None:
        if self._projector is not None:
            self._stopped = self._projector.stopped()

    def standing(self) -> Verdict:
        if self._projector is None or not self._projector.has_started:
            return Verdict(False, {"status": "starting"})
        stopped = [
            {"partition" if isinstance(job, int) else "projection": job, "cause": cause}
            for job, cause in self._stopped.items()
        ]
        is_ready = all(self._reach.found().values())
        status = "unreachable" if not is_ready else "degraded" if stopped else "ready"
        return Verdict(is_ready, {"status": status, **self._reach.details(), "stopped": stopped})

    def figures(self) -> Iterator[Metric]:
        if (projector := self._projector) is None:
            return
        yield partition_count(count := projector.layout.partitions)
        yield reachable(self._reach.found())
        yield counter("projector_turns", "Turns that this process has projected.", (), {(): projector.turns})
        yield counter("projector_errors", "Attempts that have failed.", ["cause"], dict(projector.error_counts))
        partitions, projections = self._lags
        yield gauge("projector_lag", "Offsets of the journal that are not projected.", ["partition"], partitions)
        yield gauge("projection_lag", "Offsets of the journal that a projection lacks.", ["projection"], projections)
        stopped = {number: number in self._stopped for number in range(count)}
        yield gauge("projector_stopped", "1 if it fails in this process.", ["partition"], stopped)
        failing = {name: name in self._stopped for name in projector.names}
        yield gauge("projection_stopped", "1 if it fails in this process.", ["projection"], failing)

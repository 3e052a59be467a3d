"""Which run comes when."""

import math
from collections.abc import AsyncIterator, Collection

from fines import PARTITIONS
from msgspec import Struct

from comparison import changes, idle, ours, paced, stream_peers, workflow_peers
from comparison.arena import Arena
from comparison.figures import (
    ASYNC,
    BARE,
    DBOS,
    DEFAULT,
    FAUST,
    HALF_LOAD,
    IDLE,
    JOURNAL,
    KAFKA_STREAMS,
    PAIR,
    PLAIN,
    QUIX,
    RECOVERY,
    TEMPORAL,
    WIDE,
    WITH_IDS,
    Figures,
    Run,
)
from comparison.workload import Workload, WorkloadWithIds
from stateflows_es.kafka.log import KafkaLog

# Those that are compared most closely are neighbours. The first also warms the broker up.
CONTENDERS = BARE, WIDE, ASYNC, KAFKA_STREAMS, PLAIN, QUIX, DEFAULT, FAUST, DBOS, TEMPORAL, PAIR, WITH_IDS
PARTS = *CONTENDERS, RECOVERY, HALF_LOAD, IDLE, JOURNAL
# About ten seconds' worth.
SLICES = {WITH_IDS: 120_000, FAUST: 25_000, DBOS: 1200, TEMPORAL: 2000}
_OURS = {
    PLAIN: (ours.PLAIN_APP, PARTITIONS),
    DEFAULT: (ours.DEFAULT_APP, PARTITIONS),
    ASYNC: (ours.ASYNC_APP, PARTITIONS),
    WIDE: (ours.PLAIN_APP, 64),
}
_TRIPS_PER_SECOND = 15


class Rounds:
    def __init__(self, arena: Arena, workload: Workload, figures: Figures, seconds: float) -> None:
        self._arena, self._workload, self._figures, self._seconds = arena, workload, figures, seconds
        self._slices = {name: workload.sample(events) for name, events in SLICES.items()}

    async def play(self, number: int, parts: Collection[str]) -> AsyncIterator[tuple[str, Struct]]:
        """Adds each figure to the others, and then gives it."""
        arena, figures = self._arena, self._figures
        parts = [part for part in parts if not (number and part == JOURNAL)]  # It is not timed.
        order = -1 if number % 2 else 1
        for name in (name for name in CONTENDERS[::order] if name in parts):
            async with arena.lane() as log:
                figures.runs.setdefault(name, []).append(run := await self._run(name, log))
                yield name, run
                if name == PLAIN and RECOVERY in parts:
                    figures.recoveries.append(await ours.recover(arena, log, self._workload))
                    yield RECOVERY, figures.recoveries[-1]
        if HALF_LOAD in parts:
            schedule = paced.Schedule(self._workload, figures.runs[PLAIN][-1].rate / 2, self._seconds)
            for name, measure in [(PLAIN, paced.run_ours), (KAFKA_STREAMS, paced.run_kafka_streams)][::order]:
                if name in parts:
                    async with arena.lane() as log:
                        figures.paced.setdefault(name, []).append(result := await measure(arena, log, schedule))
                    yield f"{HALF_LOAD}, {name}", result
        if IDLE in parts:
            async with arena.lane() as log:
                trips = math.ceil(_TRIPS_PER_SECOND * self._seconds)
                figures.idle.append(await idle.run(arena, log, trips, self._seconds / 4))
            yield IDLE, figures.idle[-1]
        if JOURNAL in parts:
            async with arena.lane("forms") as log:
                figures.changes.append(await changes.run(arena, log))
            yield JOURNAL, figures.changes[-1]

    async def _run(self, name: str, log: KafkaLog) -> Run:
        arena, workload = self._arena, self._slices.get(name, self._workload)
        if name in _OURS:
            return await ours.run(arena, log, workload, *_OURS[name])
        if name == WITH_IDS:
            return await ours.run(arena, log, WorkloadWithIds(workload.rows), ours.PLAIN_APP)
        if name == PAIR:
            return await ours.run_pair(arena, log, workload)
        if name == DBOS:
            return await workflow_peers.run_dbos(arena, arena.directory(log), workload)
        if name == TEMPORAL:
            return await workflow_peers.run_temporal(arena, arena.directory(log), workload)
        return await stream_peers.run(arena, log, workload, name)

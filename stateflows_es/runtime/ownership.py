"""Keeps a worker's partitions in step with its assignment."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from stateflows_es.model.topics import Layout, Place, Topic, describe_missing_source
from stateflows_es.runtime.crashes.search import note_handed_over
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.partition import Partition
from stateflows_es.runtime.ports import Assignment, CacheOpener, Group, LogError, Unrecoverable
from stateflows_es.runtime.reports import ResourceReport, WorkerReport
from stateflows_es.runtime.seat import Seat
from stateflows_es.runtime.worker_wide import worker_wide
from stateflows_es.wire.records import home_of

logger = logging.getLogger("stateflows")

_LAYOUT_PERIOD = 2.0
_REPORT_PERIOD = 1.0
_IDLE_PERIOD = 0.05
_LAG_PERIOD = 5.0


class Owner:
    def __init__(
        self,
        host: Host,
        layout: Layout,
        group: Group,
        open_cache: CacheOpener,
        on_start: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`on_start` runs beside the partitions, and the worker is not idle before it has returned."""
        self._on_start = on_start
        self.host = host
        self.layout = layout
        self.group = group
        self.open_cache = open_cache
        self.stopping = False
        self._assignment: Assignment | None = None
        self._seats: dict[int, Seat] = {}
        self._was_assigned = False
        host.versions.ask_for = lambda key, ability: group.ask_for(home_of(key.encode(), layout.partitions), ability)

    @property
    def partitions(self) -> list[Partition]:
        """Those that are running."""
        return [seat.partition for seat in self._seats.values() if seat.partition]

    @property
    def positions(self) -> dict[Place, int]:
        """How far each input that this worker reads is committed."""
        running = self.partitions
        return {place: offset for partition in running for place, offset in partition.committed_positions.items()}

    def report(self) -> WorkerReport:
        pools = worker_wide(self.host).pools
        return WorkerReport(
            self._was_assigned,
            self.stopping,
            self.layout.partitions,
            tuple(seat.report() for _, seat in sorted(self._seats.items())),
            {pool.name: ResourceReport(pool.limit, pool.taken, len(pool.waiters)) for pool in pools.values()},
            {behavior: pool.name for behavior, pool in pools.items()},
        )

    async def run(self, stop: asyncio.Event, *, until_idle: bool) -> None:
        """Returns once `stop` is set and the running turns are committed."""
        self._warn_of_layout()
        jobs = [stop.wait(), self._follow_assignments(), self._watch_layout(), self._report_positions()]
        jobs += [self._watch_lag()] if self.host.meter else []
        tasks = [asyncio.create_task(job) for job in (*jobs, self._start_and_wait(stop, until_idle))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._shut_down()

    async def _start_and_wait(self, stop: asyncio.Event, until_idle: bool) -> None:
        if self._on_start is not None:
            await self._on_start()
        await (self._wait_until_idle() if until_idle else stop.wait())

    async def _follow_assignments(self) -> None:
        while True:
            assignment = await self.group.next_assignment()
            previous, self._assignment = self._assignment, None
            missed_rebalance = previous is not None and previous.epoch != assignment.epoch
            if missed_rebalance:
                logger.warning("this worker lost touch with its group, and takes its partitions over afresh")
            self._note_starts(assignment)
            if previous is None or missed_rebalance or previous.partitions != assignment.partitions:
                logger.info("assigned partitions: %s", sorted(assignment.partitions))
            await self._vacate([n for n in self._seats if missed_rebalance or n not in assignment.partitions])
            for number in assignment.handed_over:
                note_handed_over(self.layout.topics[Topic.JOURNAL].id, number)
            for number in sorted(assignment.partitions - self._seats.keys()):
                self._seats[number] = Seat(self, number)
            self._assignment, self._was_assigned = assignment, True

    def _note_starts(self, assignment: Assignment) -> None:
        versions = self.host.versions
        before = dict(versions.start)
        versions.note_group(assignment.offers)
        for name, pipeline in self.host.pipelines.items():
            if before.get(name) != versions.start.get(name) and not pipeline.lineage:
                version = versions.start.get(name, pipeline.start_on)
                logger.info("new instances of %s start on v%d, which every worker has", name, version)

    async def _vacate(self, numbers: list[int]) -> None:
        tasks = [self._seats[number].task for number in numbers]
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        for number in numbers:
            del self._seats[number]

    async def _shut_down(self) -> None:
        self.stopping = True
        running = {seat.task: seat.partition for seat in self._seats.values() if seat.partition}
        try:
            await self._vacate([number for number, seat in self._seats.items() if seat.task not in running])
            for partition in running.values():
                partition.drain()
            if running:
                await asyncio.wait(running, timeout=self.host.settings.shutdown_timeout)
            for partition in running.values():
                self.group.report(partition.committed_positions)
        finally:
            await self._vacate(list(self._seats))

    async def _watch_layout(self) -> None:
        while True:
            await asyncio.sleep(_LAYOUT_PERIOD)
            # The partitions report an unreachable broker themselves.
            with suppress(LogError):
                self._adopt(await self.host.log.layout())
                self.host.versions.note_catalog()

    def _adopt(self, layout: Layout) -> None:
        if layout == self.layout:
            return
        self.layout = layout
        self._warn_of_layout()
        for seat in self._seats.values():
            seat.layout_changed.set()
            if seat.partition and not seat.partition.layout.has_same_topics(layout):
                seat.partition.drain()

    def _warn_of_layout(self) -> None:
        for name in self.layout.missing_sources:
            logger.error("%s. All else goes on", describe_missing_source(name))
        for topic in Topic:
            if advice := self.layout.advice_on_partitions(topic):
                logger.warning("%s", advice)

    async def _report_positions(self) -> None:
        while True:
            await asyncio.sleep(_REPORT_PERIOD)
            self.group.report(self.positions)

    async def _watch_lag(self) -> None:
        while True:
            await asyncio.sleep(_LAG_PERIOD)
            for seat in list(self._seats.values()):
                await seat.find_ends()

    async def _wait_until_idle(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_PERIOD)
            with suppress(LogError):
                if await self._is_idle():
                    break
        stopped = [seat.stopped_by for seat in self._seats.values() if seat.stopped_by]
        if faults := [*stopped, *map(describe_missing_source, self.layout.missing_sources)]:
            raise Unrecoverable("\n".join(faults))

    async def _is_idle(self) -> bool:
        positions = self._quiet_positions()
        if positions is None:
            return False
        for place, position in positions.items():
            if position < await self.host.log.end(place):
                return False
        # Had anything run meanwhile, it could have forwarded a record to an input that is already checked.
        return await self.group.confirmed() == self._assignment and self._quiet_positions() == positions

    def _quiet_positions(self) -> dict[Place, int] | None:
        partitions = [seat.partition for seat in self._seats.values() if not seat.stopped_by]
        if self._assignment is None or not all(
            p and p.is_quiet and not (p.has_retries or p.has_waits) for p in partitions
        ):
            return None
        return {place: offset for partition in partitions if partition for place, offset in partition.positions.items()}

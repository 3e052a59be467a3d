"""One assigned partition, through all of its tenures: it is taken over again whenever one fails."""

import asyncio
import logging
from collections import Counter
from dataclasses import replace
from typing import Literal, Protocol

from stateflows_es.model.topics import ForeignTopic, Layout, Place
from stateflows_es.runtime.causes import name_of_error
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.meter import Failure
from stateflows_es.runtime.pace import Signal
from stateflows_es.runtime.partition import Partition, take_over
from stateflows_es.runtime.ports import CacheError, CacheOpener, Fenced, Group, LogError, Unrecoverable
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.reports import PartitionReport
from stateflows_es.runtime.restore import Gauge

logger = logging.getLogger("stateflows")

_STOPPED_PERIOD = 60.0
_LONGEST_BACKOFF = 5.0


class SeatOwner(Protocol):
    host: Host
    layout: Layout
    group: Group
    open_cache: CacheOpener
    stopping: bool


class Seat:
    def __init__(self, owner: SeatOwner, number: int) -> None:
        self.partition: Partition | None = None
        self.stopped_by: str | None = None
        self.layout_changed = Signal()
        self._owner = owner
        self._number = number
        self._backoff = 0.0
        self._gauge = Gauge()
        self._state: Literal["restoring", "stopped"] = "restoring"
        """Between tenures. A stopped one stays so while it is tried again, or its alert would come and go."""
        self._cause = ""
        self._inputs: list[Input] = []
        """Those of the latest tenure."""
        self._ends: dict[Place, int] = {}
        self._left_at: dict[Place, int] = {}
        """What the last tenure has committed. Whatever else it has read is read again."""
        self._silence = ""
        """Why Kafka did not tell the ends."""
        self.task = asyncio.create_task(self._keep())

    def report(self) -> PartitionReport:
        lag = Counter[str]()
        for source in self._inputs:
            name = "sources" if isinstance(source.place[0], ForeignTopic) else source.origin.topic
            position = source.position if self.partition else self._left_at[source.place]
            lag[name] += max(source.end, self._ends.get(source.place, 0), position) - position
        if self.partition is not None:
            return replace(self.partition.report(), cause=self._silence, lag=lag)
        return PartitionReport(self._number, self._state, self._cause, self._gauge.done, lag)

    async def find_ends(self) -> None:
        """An input's own fetches do not tell its end when they fail, or when an open transaction holds them back."""
        try:
            for source in self._inputs:
                self._ends[source.place] = await self._owner.host.log.end(source.place)
        except LogError as error:
            self._silence = str(error)
        else:
            self._silence = ""

    async def _keep(self) -> None:
        extra = {"partition": self._number}
        while not self._owner.stopping:
            try:
                if self._number in (await self._owner.group.confirmed()).partitions:
                    await self._serve()
                    continue
            except (LogError, CacheError) as error:
                self._note_failure(_kind_of(error), str(error))
                logger.warning("partition %d will be taken over afresh: %s", self._number, error, extra=extra)
            except Exception as error:
                known = isinstance(error, Unrecoverable)
                self._note_failure("stopped", name_of_error(error))
                self.stopped_by = f"partition {self._number} is stopped: {error if known else repr(error)}"
                logger.error("partition %d is stopped: %s", self._number, self._cause, exc_info=not known, extra=extra)
                await self.layout_changed.wait(_STOPPED_PERIOD)
                self.stopped_by = None
                continue
            await asyncio.sleep(self._backoff)
            self._backoff = min(2 * self._backoff + 0.05, _LONGEST_BACKOFF)

    def _note_failure(self, kind: Failure, cause: str) -> None:
        self._state = "stopped" if kind == "stopped" else "restoring"
        self._cause, self._gauge.done = cause, 0
        if meter := self._owner.host.meter:
            meter.failures[kind] += 1

    async def _serve(self) -> None:
        host, layout = self._owner.host, self._owner.layout
        with self._owner.open_cache(layout, self._number) as cache:
            async with host.log.writer(f"partition-{self._number}", layout) as writer:
                await host.versions.catch_up()
                partition = self.partition = await take_over(host, layout, self._number, cache, writer, self._gauge)
                self._state, self._inputs = "restoring", partition.inputs
                self._cause = self._silence = ""
                restored_at = partition.committed_positions
                if not self._owner.layout.has_same_topics(layout):
                    partition.drain()
                try:
                    await partition.run()
                finally:
                    self.partition, self._left_at = None, partition.committed_positions
                    if self._left_at != restored_at:
                        self._backoff = 0.0


def _kind_of(error: LogError | CacheError) -> Failure:
    return "cache" if isinstance(error, CacheError) else "fenced" if isinstance(error, Fenced) else "log"

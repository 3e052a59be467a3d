"""The broker that all contenders share, and a clean start on it for each run."""

import asyncio
import itertools
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

from fines import Bench
from watched import LOOK_SECONDS

from comparison import topics
from comparison.workload import Workload
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.local.broker import Broker
from stateflows_es.local.configuration import DATA_DIRECTORY
from stateflows_es.settings import Settings

PATIENCE = 600
_CALM_SECONDS, _CALM_SHARE, _CALM_LOOKS = 0.25, 0.1, 12


class Arena:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.servers = bench, bench.settings.bootstrap_servers
        self._broker = Broker(bench.directory / "kafka")
        self._numbers = itertools.count()

    def broker_cpu_seconds(self) -> float:
        return family_cpu_seconds(self._broker.pid())

    def directory(self, log: KafkaLog) -> Path:
        return self.bench.directory / log.prefix

    def stored_bytes(self, log: KafkaLog) -> dict[str, int]:
        """Each peer has its own name for its one changelog."""
        sizes = self._sizes(log).items()
        return {"changelog" if "changelog" in topic else topic.rpartition(".")[2]: size for topic, size in sizes}

    @asynccontextmanager
    async def lane(self, app_name: str = "fines") -> AsyncIterator[KafkaLog]:
        """A new prefix. Its topics are deleted afterwards, or the broker would compact them during the next run."""
        settings = Settings.read(bootstrap_servers=self.servers, prefix=f"run{next(self._numbers)}")
        async with open_log(settings, app_name) as log:
            self.directory(log).mkdir()
            yield log
            if names := self._sizes(log):
                await topics.delete(log.connection, names)
            shutil.rmtree(self.directory(log))

    async def fill(self, log: KafkaLog, workload: Workload, partitions: int) -> None:
        for batch in _packed(workload, partitions):
            await topics.produce(log.connection, f"{log.prefix}.events", [batch])

    async def calm(self) -> None:
        """Gives the broker time to finish what the set-up and the run before have caused."""
        for _ in range(_CALM_LOOKS):
            before = self.broker_cpu_seconds()
            await asyncio.sleep(_CALM_SECONDS)
            if self.broker_cpu_seconds() - before < _CALM_SHARE * _CALM_SECONDS:
                return

    def _sizes(self, log: KafkaLog) -> dict[str, int]:
        return topics.sizes(self._broker.directory / DATA_DIRECTORY, log.prefix)


@cache
def _packed(workload: Workload, partitions: int) -> list[topics.Batch]:
    return topics.pack(workload.events, partitions)


def family_cpu_seconds(pid: int | None) -> float:
    """Of a server and its children, living and ended."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # It has just ended.
            fields = stat.read_text().rpartition(")")[2].split()
            if pid in (int(stat.parent.name), int(fields[1])):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(LOOK_SECONDS)

"""The brokers and the workers of one run, and the waits for them to be well."""

import asyncio
import inspect
import time
from contextlib import asynccontextmanager

from tests.trials.chaos import topics
from tests.trials.chaos.brokers import run_brokers
from tests.trials.chaos.tap import Tap
from tests.trials.chaos.workers import Workers

PATIENCE = 180
_PAUSE = 0.2
_PAUSE_FOR_BROKERS = 0.5


async def expect(what, condition, pause=_PAUSE):
    try:
        async with asyncio.timeout(PATIENCE):
            while not (await value if inspect.isawaitable(value := condition()) else value):
                await asyncio.sleep(pause)
    except TimeoutError:
        raise AssertionError(f"waited {PATIENCE} s in vain until {what}") from None


class Site:
    def __init__(self, tap, brokers, workers):
        self.tap = tap
        self.brokers = brokers
        self.workers = workers
        self._began = time.monotonic()

    def say(self, news):
        print(f"{time.strftime('%T')} {time.monotonic() - self._began:6.1f} s  {news}", flush=True)

    async def guard(self):
        """Never returns."""
        while True:
            for process in *self.brokers.nodes, *self.workers.all:
                process.require_alive()
            for worker in self.workers.all:
                worker.read_log()
            await asyncio.sleep(_PAUSE)

    async def start(self):
        await self._await_brokers()
        await topics.create(self.brokers.direct)
        self.workers.start()
        await self.await_health()

    async def await_health(self):
        await expect("the workers share the partitions", self.workers.share_the_partitions)
        await self._await_brokers()

    async def _await_brokers(self):
        await expect("every replica is in sync", self.brokers.are_whole, _PAUSE_FOR_BROKERS)


@asynccontextmanager
async def open_site(directory):
    tap = Tap()
    async with run_brokers(directory, tap) as brokers:
        with Workers(directory, brokers.servers) as workers:
            yield Site(tap, brokers, workers)

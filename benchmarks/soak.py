"""Runs one worker for 20 minutes on ever new instances of all four kinds, and judges whether it leaks.

Clients come and go, and some partitions are taken over again and again. The others never are, since a takeover would
free what a partition has leaked. The result counts only if every answer is exact. Linux only.
"""

import argparse
import asyncio
import itertools
import logging
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from calls import run_on_a_broker
from flatness import LEAST_READINGS, growth, levels
from soak_stories import STORIES, expect
from stateflows_soak import Count, app, probe
from watched import Watched, watched_worker

from stateflows_es import Client
from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.settings import Settings

PARTITIONS, PATIENCE = 4, 120
STORIES_PER_WAVE, WAVE_SECONDS = 16, 2
# So that these fill, or reach their steady size, within the first quarter.
SETTINGS = {"memory_cache_mb": 0.1, "receipt_period": 30, "metrics_port": 0}
MOST_GROWTH = {
    "Resident MB": 3,
    "Python's allocations": 1500,
    "Sockets": 1,
    "Other descriptors": 8,
    "Threads": 1,
    "Tasks": 1,
}


class Soak:
    def __init__(self, log: KafkaLog, directory: Path, file: str) -> None:
        self._log, self._directory = log, directory
        servers = log.settings.bootstrap_servers
        self._client = partial(Client, app, bootstrap_servers=servers, timeout=PATIENCE)
        self._start = partial(watched_worker, file, settings=SETTINGS | {"bootstrap_servers": servers})
        self._next_wave = 0.0
        self.stories = 0
        self.readings: list[dict[str, float]] = []

    async def run(self, seconds: float, waves: int) -> Watched:
        async with self._start(self._directory / "worker") as worker:
            await self._wave()
            end = time.monotonic() + seconds
            for number in itertools.count():
                if number % 10 == 1:
                    await self._have_a_visitor()
                elif number % 10 == 6:
                    await asyncio.gather(self._wave(), self._fence(worker))
                for _ in range(waves):
                    await self._wave()
                self.readings.append(reading := await self._read(worker))
                print(f"{self.stories} stories:", *(f"{value:g}" for value in reading.values()), file=sys.stderr)
                if time.monotonic() >= end and len(self.readings) >= LEAST_READINGS:
                    break
            self.cpu_seconds = worker.cpu_seconds
        return worker

    async def _wave(self) -> None:
        await asyncio.sleep(self._next_wave - time.monotonic())
        self._next_wave = time.monotonic() + WAVE_SECONDS
        async with asyncio.timeout(PATIENCE), self._client() as client, asyncio.TaskGroup() as group:
            for number in range(self.stories, self.stories + STORIES_PER_WAVE):
                group.create_task(STORIES[number % len(STORIES)](client, f"name-{number}", 1 + number % 9))
        self.stories += STORIES_PER_WAVE

    async def _have_a_visitor(self) -> None:
        """A second worker takes half of the partitions, and gives them back."""
        async with self._start(self._directory / "visitor") as visitor:
            async with asyncio.timeout(PATIENCE):
                while not visitor.logged("restored from"):
                    await self._wave()
            _, code = await asyncio.gather(self._wave(), visitor.stop())
            expect(code, 0)

    async def _fence(self, worker: Watched) -> None:
        """Makes a commit fail, on a partition that the visitor has had."""
        number = worker.logged(r"partition (\d+) restored from")[-1]
        async with self._log.writer(f"partition-{number}", await self._log.layout()):
            pass

    async def _read(self, worker: Watched) -> dict[str, float]:
        async with self._client() as client:
            inside = await client[probe[""]].request(Count())
        is_socket = Counter[bool]()
        for descriptor in Path(f"/proc/{worker.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                is_socket[descriptor.readlink().name.startswith("socket:")] += 1
        values = worker.megabytes, inside["blocks"], is_socket[True], is_socket[False], worker.status("Threads")
        return dict(zip(MOST_GROWTH, (*values, inside["tasks"]), strict=True))


def report(soak: Soak, worker: Watched, seconds: float) -> bool:
    tenures = Counter(worker.logged(r"partition (\d+) restored from"))
    kept = sum(count == 1 for count in tenures.values())
    print(f"\n{soak.stories:,} stories in {seconds:,.0f} s, every answer exact, on {soak.cpu_seconds:,.0f} s of CPU")
    print(f"{tenures.total() - PARTITIONS} takeovers; {kept} of {PARTITIONS} partitions had none\n")
    print(f"| Median of {len(soak.readings) // 4} | Second quarter | Third | Last | Growth | Allowed | |")
    print("|---|--:|--:|--:|--:|--:|---|")
    is_met = True
    for name, allowed in MOST_GROWTH.items():
        series = [reading[name] for reading in soak.readings]
        is_flat = growth(series) <= allowed
        cells = " | ".join(f"{round(value, 1):,g}" for value in (*levels(series), growth(series), allowed))
        print(f"| {name} | {cells} | {'Flat' if is_flat else 'GROWS'} |")
        is_met &= is_flat
    if not kept:
        print("\nEvery partition was taken over, which may have hidden a leak.")
    is_met &= kept > 0
    print(f"\nThe target of no growth is {'met' if is_met else 'MISSED'}.")
    return is_met


async def measure(servers: str, directory: Path, minutes: float, waves: int, file: str) -> bool:
    async with open_log(Settings.read(bootstrap_servers=servers), app.name) as log:
        await create_topics(log, PARTITIONS)
        soak, began = Soak(log, directory, file), time.monotonic()
        worker = await soak.run(60 * minutes, waves)
    return report(soak, worker, time.monotonic() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--waves", type=int, default=3, help=f"of {STORIES_PER_WAVE} stories, between two readings")
    parser.add_argument("--file", default="stateflows_soak.py", help="that the worker takes the app from")
    arguments = parser.parse_args()
    if arguments.minutes < 0 or arguments.waves < 1:
        parser.error("--minutes starts at 0, and --waves at 1")
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    run_on_a_broker(partial(measure, **vars(arguments)))


if __name__ == "__main__":
    main()

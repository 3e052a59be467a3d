"""Measures what ten times the history adds to a recovery with no disk, on the shipped settings of topics and worker.

Two deployments hold the same instances: one after a single event each, the other after ten or more. They recover in
turn, straight after their last event and again at rest. A recovery counts only if every instance is exact. Linux only.
"""

import argparse
import asyncio
import statistics
import sys
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from calls import run_on_a_broker
from parcels import PATIENCE, Parcels, open_parcels
from watched import LOOK_SECONDS, Watched

from stateflows_es.local.configuration import DATA_DIRECTORY

TIMES, MOST_RATIO = 10, 1.5
# At full size they take longer than the broker's cleaner sleeps, so it is as far behind as under a lasting load.
LAPS_PER_ROUND = 2
AT_ONCE, AT_REST = "Straight after the last event", "At rest"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    with_start_up: float
    tail: int
    snapshot_megabytes: float


Pair = tuple[Run, Run]
"""With the short history, and with the long one."""


async def clocks_when_logged(worker: Watched, pattern: str, times: int) -> tuple[float, float]:
    async with asyncio.timeout(PATIENCE):
        while len(worker.logged(pattern)) < times:
            await asyncio.sleep(LOOK_SECONDS)
    return time.monotonic(), worker.cpu_seconds


def snapshot_megabytes(directory: Path, prefix: str) -> float:
    size = 0
    for segment in (directory / "kafka" / DATA_DIRECTORY).glob(f"{prefix}.snapshots-*/*.log"):
        with suppress(FileNotFoundError):  # The cleaner is at work.
            size += segment.stat().st_size
    return size / 1e6


async def write_history(parcels: Parcels, laps: int) -> None:
    """Each lap has one event for every instance. The worker is killed as soon as it has committed the last."""
    for _ in range(laps):
        await parcels.scan(range(len(parcels.scans)))
    async with parcels.worker():
        await parcels.catch_up()


async def recover(parcels: Parcels, directory: Path) -> Run:
    parcels.wipe_disk()
    launched = time.monotonic()
    async with parcels.worker() as worker:
        began, cpu_before = await clocks_when_logged(worker, "assigned partitions", 1)
        size = snapshot_megabytes(directory, parcels.log.prefix)
        ended, cpu_after = await clocks_when_logged(worker, "restored from", parcels.layout.partitions)
        tail = sum(map(int, worker.logged(r"restored from .* and (\d+) journal records")))
    parcels.check()
    run = Run(ended - began, cpu_after - cpu_before, ended - launched, tail, size)
    print(parcels.log.prefix, *(f"{name} {value:g}" for name, value in run._asdict().items()), file=sys.stderr)
    return run


def report(pairs: dict[str, list[Pair]], instances: int, rounds: int) -> bool:
    print(f"\n{instances:,} instances, each exact after each recovery, median of {rounds}\n")
    print("| When | History | Snapshots, MB | Journal records read | Seconds | Range | CPU seconds | With start-up |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    judged = []
    for when, each in pairs.items():
        for history, runs in zip(("1", f"{TIMES} or more"), zip(*each, strict=True), strict=True):
            run, seconds = Run(*map(statistics.median, zip(*runs, strict=True))), [run.seconds for run in runs]
            read = f"{run.snapshot_megabytes:.1f} | {run.tail:,.0f}"
            wall = f"{run.seconds:.2f} | {min(seconds):.2f} to {max(seconds):.2f}"
            print(f"| {when} | {history} | {read} | {wall} | {run.cpu_seconds:.2f} | {run.with_start_up:.2f} |")
        # Within a round, so that a drift in the machine's speed cancels out.
        wall, cpu, whole = (statistics.median(long[at] / short[at] for short, long in each) for at in range(3))
        print(f"| {when} | Ratio | | | {wall:.2f} | | {cpu:.2f} | {whole:.2f} |")
        judged += wall, cpu
    is_met = max(judged) <= MOST_RATIO
    print(f"\nThe target of at most {MOST_RATIO} times as long is {'met' if is_met else 'MISSED'}.")
    return is_met


async def measure(servers: str, directory: Path, instances: int, rounds: int, rest: int) -> bool:
    pairs: dict[str, list[Pair]] = {AT_ONCE: [], AT_REST: []}
    async with AsyncExitStack() as stack:
        long = await stack.enter_async_context(open_parcels(servers, directory / "long", instances))
        for number in range(rounds):
            short = await stack.enter_async_context(open_parcels(servers, directory / f"short{number}", instances))
            runs = {}
            for parcels, laps in [(short, 1), (long, LAPS_PER_ROUND if number else TIMES)][:: -1 if number % 2 else 1]:
                await write_history(parcels, laps)
                runs[parcels] = await recover(parcels, directory)
            pairs[AT_ONCE].append((runs[short], runs[long]))
        async with short.worker(), long.worker():
            await asyncio.gather(short.catch_up(), long.catch_up())
            await asyncio.sleep(rest)
        for number in range(rounds):
            runs = {parcels: await recover(parcels, directory) for parcels in [short, long][:: -1 if number % 2 else 1]}
            pairs[AT_REST].append((runs[short], runs[long]))
    return report(pairs, instances, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=120_260)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rest", type=int, default=45, help="seconds for the last snapshots, and then the cleaner")
    arguments = parser.parse_args()
    if min(arguments.instances, arguments.rounds) < 1 or arguments.rest < 0:
        parser.error("--rest starts at 0, and the others at 1")
    run_on_a_broker(partial(measure, **vars(arguments)))


if __name__ == "__main__":
    main()

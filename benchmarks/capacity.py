"""Runs five million instances on one worker with default settings, which is killed if it passes 1 GB.

It creates them and gives some a second event. Then it is killed, its disk is wiped, and a new one recovers and gives
those a third. The result counts only if every instance is exact in both workers' caches. Linux only.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

from calls import run_on_a_broker
from parcels import Parcels, open_parcels
from watched import Watched


async def step(title: str, count: int, parcels: Parcels, worker: Watched) -> str:
    """Waits for the worker to catch up, and gives a row of the table."""
    began, cpu_before = time.monotonic(), worker.cpu_seconds
    await parcels.catch_up()
    seconds = f"{time.monotonic() - began:,.0f} | {worker.cpu_seconds - cpu_before:,.0f}"
    row = f"| {title} | {count:,} | {seconds} | {worker.megabytes:,.0f} | {worker.peak_megabytes:,.0f} |"
    print(row, file=sys.stderr)
    return row


async def measure(servers: str, directory: Path, instances: int, sample: int, cap: int) -> bool:
    some, rows = range(0, instances, instances // sample), []
    async with open_parcels(servers, directory / "capacity", instances) as parcels:
        await parcels.scan(range(instances))
        for first in "Create", "Recover with no disk":
            async with parcels.worker(cap) as worker:
                rows.append(await step(first, instances, parcels, worker))
                await parcels.scan(some)
                rows.append(await step("Another event", len(some), parcels, worker))
                await parcels.catch_up()  # A commit is answered before it is cached, but cached before the next.
                peak = worker.peak_megabytes
            if peak > cap:
                sys.exit(f"The worker took {peak:,.0f} MB: the cap of {cap:,} MB is MISSED.")
            parcels.check()
            parcels.wipe_disk()
    print(f"\nOne worker, {parcels.layout.partitions} partitions, every instance exact\n")
    print("| Step | Instances | Seconds | CPU seconds | MB after | Peak MB so far |")
    print("|---|--:|--:|--:|--:|--:|", *rows, sep="\n")
    print(f"\nThe cap of {cap:,} MB is met.")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=5_000_000)
    parser.add_argument("--sample", type=int, default=100_000, help="instances, evenly spread, that get more events")
    parser.add_argument("--cap", type=int, default=1000, help="MB of resident memory")
    arguments = parser.parse_args()
    if not 1 <= arguments.sample <= arguments.instances:
        parser.error("--sample is from 1 to --instances")
    run_on_a_broker(partial(measure, **vars(arguments)))


if __name__ == "__main__":
    main()

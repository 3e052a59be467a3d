"""Measures what pending timers add to the cost of a turn, and how late timers run on an idle worker.

Two deployments on one broker run the same turns, in turn. One of them also holds the pending timers. The results
count only if every instance and timer is then stored as expected. Linux only, for the memory figure.
"""

import argparse
import asyncio
import csv
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from stateflows_timers import Arm, alarm, app

from stateflows_es import Client
from stateflows_es.cache import open_cache
from stateflows_es.kafka.log import open_log
from stateflows_es.local.broker import Broker
from stateflows_es.runtime import instances
from stateflows_es.settings import Settings
from stateflows_es.wire.stored import decode_instance

APP = f"{Path(__file__).with_name('stateflows_timers.py')}:app"
PARTITIONS = 4
MOST_RATIO, MOST_LATE_MS = 1.2, 100
DAY = 86_400
MEAN_GAP_SECONDS = 0.1

Row = tuple[str, str, int | None]
"""Instance, event and due time."""


class Run(NamedTuple):
    rate: float
    cpu_microseconds: float
    megabytes: float


def armings(count: int, random: Random) -> Iterator[Row]:
    """Names and times are random, so that the measured turns land all among the pending timers."""
    now = int(time.time())
    for _ in range(count):
        yield f"{random.getrandbits(64):016x}", "Arm", now + random.randrange(DAY, 30 * DAY)


def armings_and_cancellations(turns: int, random: Random) -> list[Row]:
    """Each timer stays for a tenth of the run: long enough to be committed, and few are pending at once."""
    armed = list(armings(turns // 2, random))
    lag = len(armed) // 10
    timeline = [(place, row) for place, row in enumerate(armed)]
    timeline += [(place + lag + 0.5, (row[0], "Cancel", None)) for place, row in enumerate(armed)]
    return [row for _, row in sorted(timeline)]


class Deployment:
    def __init__(self, servers: str, directory: Path, prefix: str) -> None:
        self.servers, self.directory, self.prefix = servers, directory, prefix
        self.command = [sys.executable, "-m", "stateflows_es", "-A", APP, "--prefix", prefix, "-b", servers]
        self.worker = [*self.command, "worker", "--state-dir", str(directory / prefix)]
        self.runs: list[Run] = []
        self.late_ms: list[float] = []
        self.execute([*self.command, "topics", "create", "--partitions", str(PARTITIONS)])

    def execute(self, command: list[str], **variables: str) -> str:
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def run(self, name: str, rows: Iterable[Row], turns: int) -> Run:
        """The events are loaded first, so the worker has the machine to itself. Its first tenth is a warm-up."""
        file = self.directory / f"{name}.csv"
        with file.open("w", newline="") as sink:
            csv.writer(sink).writerow(("instance", "type", "due"))
            csv.writer(sink).writerows(rows)
        columns = ["--behavior", "StateMachine/Alarm", "--instance-column", "instance", "--type-column", "type"]
        self.execute([*self.command, "load", str(file), *columns])
        first = turns // 10 + 1
        output = json.loads(self.execute([*self.worker, "--until-idle"], TIMED_TURNS=json.dumps([first, turns])))
        seconds, cpu_seconds = (end - start for start, end in zip(*output["readings"], strict=True))
        return Run((turns - first) / seconds, cpu_seconds / (turns - first) * 1e6, output["megabytes"])

    async def ring(self, count: int) -> None:
        """Arms timers at random moments, and then leaves the worker alone until all have run."""
        random = Random(1)
        with (self.directory / "worker.log").open("w") as log:
            worker = subprocess.Popen(self.worker, stderr=log)
        try:
            async with Client(app, bootstrap_servers=self.servers, prefix=self.prefix) as client:
                handles = [client[alarm[f"ring{number}"]] for number in range(count)]
                await asyncio.gather(*(handle.status() for handle in handles))
                dues = [round(time.time() + 3 + random.uniform(0, count * MEAN_GAP_SECONDS), 3) for _ in handles]
                await asyncio.gather(*(handle.send(Arm(due=due)) for handle, due in zip(handles, dues, strict=True)))
                await asyncio.sleep(max(dues) + 1 - time.time())
                async with asyncio.timeout(60):
                    for handle in handles:
                        while (await handle.status()).states != ["Rung"]:
                            await asyncio.sleep(0.1)
        finally:
            worker.terminate()
            worker.wait()

    async def read_back(self) -> Counter[tuple[str, int, int]]:
        """Counts the stored instances by state, revision and number of timers, and notes how late each one rang."""
        found: Counter[tuple[str, int, int]] = Counter()
        async with open_log(Settings.read(bootstrap_servers=self.servers, prefix=self.prefix), app.name) as log:
            layout = await log.layout()
            for partition in range(PARTITIONS):
                with open_cache(self.directory / self.prefix, layout, partition) as cache:
                    for _, value in cache.scan(instances.TABLE):
                        instance = decode_instance(value)
                        found["".join(instance.states), instance.revision, len(instance.timers)] += 1
                        if instance.states == ("Rung",):
                            data = json.loads(instance.data)
                            self.late_ms.append((data["rang"] - data["due"]) * 1000)
        return found


def report_cost(deployments: dict[int, Deployment], turns: int, filling: Run) -> bool:
    rates = {pending: [run.rate for run in each.runs] for pending, each in deployments.items()}
    cpus = {pending: [run.cpu_microseconds for run in each.runs] for pending, each in deployments.items()}
    print(f"\n{turns:,} turns that arm or cancel a timer, {PARTITIONS} partitions, median of {len(rates[0])}\n")
    print("| Other timers pending | CPU µs per turn | Range | To none | Turns/s | Range | Time to none | Peak MB |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for pending, each in deployments.items():
        cpu, rate = cpus[pending], rates[pending]
        # Within a round, so that a drift in the machine's speed cancels out.
        by_cpu = statistics.median(ours / base for ours, base in zip(cpu, cpus[0], strict=True))
        by_time = statistics.median(base / ours for ours, base in zip(rate, rates[0], strict=True))
        ratios += by_cpu, by_time
        cost = f"{statistics.median(cpu):.0f} | {min(cpu):.0f} to {max(cpu):.0f} | {by_cpu:.2f}"
        speed = f"{statistics.median(rate):,.0f} | {min(rate):,.0f} to {max(rate):,.0f} | {by_time:.2f}"
        print(f"| {pending:,} | {cost} | {speed} | {max(run.megabytes for run in each.runs):.0f} |")
    print(f"\nThe pending timers were armed at {filling.rate:,.0f} a second, in {filling.megabytes:.0f} MB.")
    is_met = max(ratios) <= MOST_RATIO
    print(f"The target of at most {MOST_RATIO} times the cost with none is {'met' if is_met else 'MISSED'}.")
    return is_met


def report_lateness(deployments: dict[int, Deployment]) -> bool:
    print(f"\n{len(deployments[0].late_ms):,} timers on an idle worker, in ms after their time\n")
    print("| Other timers pending | Least | p50 | p99 | Most |")
    print("|--:|--:|--:|--:|--:|")
    is_met = True
    for pending, each in deployments.items():
        late = sorted(each.late_ms)
        p50, p99 = (late[math.ceil(share * len(late)) - 1] for share in (0.5, 0.99))
        print(f"| {pending:,} | {late[0]:.1f} | {p50:.1f} | {p99:.1f} | {late[-1]:.1f} |")
        is_met &= late[0] >= 0 and p99 <= MOST_LATE_MS
    print(f"\nThe target of never early, and within {MOST_LATE_MS} ms at p99, is {'met' if is_met else 'MISSED'}.")
    return is_met


def measure(deployments: dict[int, Deployment], pending: int, turns: int, rounds: int, rings: int) -> Run:
    random = Random(1)
    filling = deployments[pending].run("pending", armings(pending, random), pending)
    print(f"{pending:,} timers are pending.", file=sys.stderr)
    for number in range(rounds):
        rows = armings_and_cancellations(turns, random)
        for each in list(deployments.values())[:: -1 if number % 2 else 1]:
            each.runs.append(each.run(f"round{number}", rows, turns))
        print(f"Round {number + 1} of {rounds} is done.", file=sys.stderr)
    for each in deployments.values():
        asyncio.run(each.ring(rings))
    for count, each in deployments.items():
        expected = Counter({("Armed", 1, 1): count, ("Idle", 2, 0): rounds * turns // 2, ("Rung", 2, 0): rings})
        if (found := asyncio.run(each.read_back())) != expected:
            sys.exit(f"A run gave the wrong result: {found}, where {expected} was expected.")
    return filling


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pending", type=int, default=1_000_000, help="timers, each in an instance of its own")
    parser.add_argument("--turns", type=int, default=40_000, help="measured in each round; an even number")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--rings", type=int, default=300, help="timers whose lateness is measured")
    arguments = parser.parse_args()
    if min(arguments.pending, arguments.turns) < 2 or arguments.turns % 2 or min(arguments.rounds, arguments.rings) < 1:
        parser.error("--pending and --turns start at 2, --rounds and --rings at 1, and --turns is even")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the broker is stopped

    with tempfile.TemporaryDirectory(prefix="stateflows-bench-") as scratch:
        directory = Path(scratch)
        broker = Broker(directory / "kafka", fast=True)
        try:
            servers = broker.start()
            deployments = {count: Deployment(servers, directory, f"with{count}") for count in (0, arguments.pending)}
            filling = measure(deployments, **vars(arguments))
        finally:
            broker.stop(wipe=True)
    verdicts = report_cost(deployments, arguments.turns, filling), report_lateness(deployments)
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()

"""Runs a log of fines through one Stateflows worker and through Quix Streams, in turn, on one broker.

Each run is timed by the broker's clock, from its first output record to the commit of its last one, and counts only
if its result is exact. Linux only, for the memory figure.
"""

import argparse
import asyncio
import csv
import gzip
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from aiokafka.protocol.admin import CreateTopicsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords
from stateflows_es._fines import oracle, traffic

from stateflows_es.kafka.connection import connect
from stateflows_es.kafka.reader import LATEST, find_offset
from stateflows_es.local.broker import Broker
from stateflows_es.settings import Settings

HERE = Path(__file__).parent
PARTITIONS = 4
OURS, OURS_WITH_INFO, QUIX = "Stateflows, publish_info=False", "Stateflows, default settings", "Quix Streams"
APP = "stateflows_es._fines.app:app"
LEAST_RATIO, MOST_MEGABYTES = 0.75, 500


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


class Bench:
    def __init__(self, servers: str, directory: Path, log: Path) -> None:
        self.settings = Settings.read(bootstrap_servers=servers)
        self.directory, self.log = directory, log
        with (gzip.open if log.suffix == ".gz" else open)(log, "rt", newline="") as file:
            rows = csv.DictReader(file)
            self.expected = oracle.Expected(
                (r["case_id"], r["activity"], int(r["cents"] or 0), r["dismissal"]) for r in rows
            )

    def deploy(self, prefix: str, app: str) -> list[str]:
        """Creates the topics, and returns the start of a command for them."""
        command = [sys.executable, "-m", "stateflows_es", "-A", app, "--prefix", prefix]
        command += ["--bootstrap-servers", self.settings.bootstrap_servers]
        subprocess.check_output([*command, "topics", "create", "--partitions", str(PARTITIONS)])
        return command

    def work_through(self, prefix: str, command: list[str]) -> tuple[float, float]:
        return self.execute([*command, "worker", "--until-idle", "--state-dir", str(self.directory / prefix)])

    def stateflows(self, prefix: str, app: str) -> Run:
        command = self.deploy(prefix, app)
        columns = ["--behavior", "StateMachine/Fine", "--instance-column", "case_id", "--type-column", "activity"]
        subprocess.check_output([*command, "load", str(self.log), *columns])
        cost = self.work_through(prefix, command)
        lines = map(json.loads, subprocess.check_output([*command, "export"]).splitlines())
        found = {line["key"].rpartition("/")[2]: {k: line[k] for k in ("revision", "states", "data")} for line in lines}
        self.require_exact(found)
        return Run(asyncio.run(self.read_output(f"{prefix}.journal"))[0], *cost)

    def quix(self, peer_python: Path, source: str, sink: str) -> Run:
        asyncio.run(self.create_topic(sink))
        arguments = self.settings.bootstrap_servers, source, sink, self.directory / sink, self.expected.events
        cost = self.execute([str(part) for part in (peer_python, HERE / "quix_fines.py", *arguments)])
        seconds, outputs = asyncio.run(self.read_output(sink))
        found = {}
        for key, (count, last) in outputs.items():
            case = json.loads(last)["case"]
            data = {field: case[field] for field in ("amount", "expenses", "paid")}
            found[key.decode().rpartition("/")[2]] = {
                "revision": count,
                "states": oracle.active_states(case),
                "data": data,
            }
        self.require_exact(found)
        return Run(seconds, *cost)

    def require_exact(self, found: dict[str, Any]) -> None:
        if found != self.expected.instances:
            sys.exit("A run gave the wrong result.")

    def execute(self, command: list[str]) -> tuple[float, float]:
        """The process's CPU time, start-up included, and its peak resident memory."""
        output = self.directory / "output.log"
        with output.open("w") as sink:
            process = subprocess.Popen(command, stdout=sink, stderr=sink)
        megabytes = 0.0
        # The peak that wait4 reports would include this process's memory at the fork.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                megabytes = int(peak[1]) * 1024 / 1e6
            time.sleep(0.05)
        if ended[1]:
            sys.exit(output.read_text())
        return ended[2].ru_utime + ended[2].ru_stime, megabytes

    async def create_topic(self, name: str) -> None:
        async with connect(self.settings) as connection:
            await connection.ask_any(CreateTopicsRequest([(name, PARTITIONS, 1, [], [])], 10_000, False))

    async def read_output(self, topic: str) -> tuple[float, dict[bytes, tuple[int, bytes]]]:
        """The run's seconds and, by key, the number of records and the last value."""
        times, outputs = [], {}
        for partition in range(PARTITIONS):
            awaits_commit = False
            async for batch in self.batches(topic, partition):
                if batch.is_control_batch:
                    times += [batch.max_timestamp] * awaits_commit
                    awaits_commit = False
                    continue
                for record in batch:
                    if record.key is not None:
                        outputs[record.key] = outputs.get(record.key, (0, b""))[0] + 1, record.value
                        times += [batch.max_timestamp] * (not awaits_commit)
                        awaits_commit = True
        return (max(times) - min(times)) / 1000, outputs

    async def batches(self, topic: str, partition: int) -> AsyncIterator[Any]:
        async with connect(self.settings) as connection:
            offset, end = 0, await find_offset(connection, topic, partition, LATEST)
            while offset < end:
                request = FetchRequest(0, 1, 8 << 20, 0, [(topic, [(partition, offset, 8 << 20)])])
                response = await connection.ask_leader(topic, partition, request)
                records = MemoryRecords(response.topics[0][1][0][-1])
                while records.has_next():
                    batch = records.next_batch()
                    offset = batch.next_offset
                    yield batch


@contextmanager
def open_bench(log: Path | None, fines: int) -> Iterator[Bench]:
    """With a broker of its own. Without a log, that many fines are made up."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the broker is stopped
    with tempfile.TemporaryDirectory(prefix="stateflows-bench-") as scratch:
        directory = Path(scratch)
        if log is None:
            traffic.write_log(log := directory / "fines.csv", fines, seed=1)
        broker = Broker(directory / "kafka", fast=True, properties={"log.message.timestamp.type": "LogAppendTime"})
        try:
            yield Bench(broker.start(), directory, log)
        finally:
            broker.stop(wipe=True)


def report(runs: dict[str, list[Run]], events: int) -> bool:
    rates = {name: [events / run.seconds for run in results] for name, results in runs.items()}
    ratios = {name: statistics.median(rates[name]) / statistics.median(rates[QUIX]) for name in runs}
    peaks = {name: max(run.megabytes for run in results) for name, results in runs.items()}
    print(f"\n{events:,} events, {PARTITIONS} partitions, median of {len(runs[QUIX])}\n")
    print("| One process, exactly once | Events/s | Range | To Quix | CPU µs per event | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, results in runs.items():
        cpu = statistics.median(run.cpu_seconds for run in results) / events * 1e6
        speed = f"{statistics.median(rates[name]):,.0f} | {min(rates[name]):,.0f} to {max(rates[name]):,.0f}"
        print(f"| {name} | {speed} | {ratios[name]:.2f} | {cpu:.0f} | {peaks[name]:.0f} |")
    is_met = ratios[OURS] >= LEAST_RATIO and peaks[OURS] < MOST_MEGABYTES
    verdict = "met" if is_met else "MISSED"
    print(f"\nThe target of {LEAST_RATIO} times Quix in under {MOST_MEGABYTES} MB is {verdict}.")
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, required=True, help="an interpreter that has peers.txt installed")
    parser.add_argument("--log", type=Path, help="a real log; by default, made-up traffic")
    parser.add_argument("--fines", type=int, default=100_000, help="how many fines to make up")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    runs: dict[str, list[Run]] = {OURS: [], OURS_WITH_INFO: [], QUIX: []}
    with open_bench(arguments.log, arguments.fines) as bench:
        for number in range(arguments.rounds):
            runs[OURS].append(bench.stateflows(f"plain{number}", APP))
            runs[QUIX].append(bench.quix(arguments.peer_python, f"plain{number}.events", f"quix{number}"))
            runs[OURS_WITH_INFO].append(bench.stateflows(f"info{number}", f"{HERE}/stateflows_fines.py:app"))
            print(f"Round {number + 1} of {arguments.rounds} is done.", file=sys.stderr)
    sys.exit(0 if report(runs, bench.expected.events) else 1)


if __name__ == "__main__":
    main()

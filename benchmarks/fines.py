"""A broker, a log of fines, and a worker's run through it, for the benchmarks that share them.

A run is timed by the broker's clock, from its first output record to the commit of its last one, and counts only
if its result is exact. Linux only, for the memory figure.
"""

import asyncio
import csv
import gzip
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords
from stateflows_es._fines import oracle, traffic

from stateflows_es.kafka.connection import connect
from stateflows_es.kafka.reader import LATEST, find_offset
from stateflows_es.local.broker import Broker
from stateflows_es.settings import Settings

HERE = Path(__file__).parent
PARTITIONS = 4
APP = "stateflows_es._fines.app:app"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def read_rows(log: Path) -> Iterator[dict[str, str]]:
    with (gzip.open if log.suffix == ".gz" else open)(log, "rt", newline="") as file:
        yield from csv.DictReader(file)


def expected_of(rows: Iterable[dict[str, str]]) -> oracle.Expected:
    return oracle.Expected((r["case_id"], r["activity"], int(r["cents"] or 0), r["dismissal"]) for r in rows)


class Bench:
    def __init__(self, servers: str, directory: Path, log: Path) -> None:
        self.settings = Settings.read(bootstrap_servers=servers)
        self.directory, self.log = directory, log
        self.expected = expected_of(read_rows(log))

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
        return Run(asyncio.run(self.time_output(f"{prefix}.journal")), *cost)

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

    async def time_output(self, topic: str, partitions: int = PARTITIONS) -> float:
        """The seconds from the first record with a key to the last one or, if it has one, its commit."""
        times = []
        for partition in range(partitions):
            awaits_commit = False
            async for batch in self.batches(topic, partition):
                if batch.is_control_batch:
                    times += [batch.max_timestamp] * awaits_commit
                    awaits_commit = False
                elif any(record.key is not None for record in batch):
                    times.append(batch.max_timestamp)
                    awaits_commit = True
        return (max(times) - min(times)) / 1000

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

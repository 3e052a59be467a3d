"""Runs of Stateflows ES through a workload, and the recovery of what one has left."""

import asyncio
import resource
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from fines import HERE, PARTITIONS
from recovery import clocks_when_logged
from stateflows_es._fines.app import app, fine
from watched import Watched, watched_worker

from comparison import topics
from comparison.arena import PATIENCE, Arena, until
from comparison.figures import Recovery, Run
from comparison.workload import Workload, name_in, require_same
from stateflows_es import Client
from stateflows_es.cache import open_cache
from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.replay.export import export_partition
from stateflows_es.replay.lines import export_line
from stateflows_es.runtime import instances
from stateflows_es.runtime.ports import Record
from stateflows_es.wire.records import home_of
from stateflows_es.wire.stored import decode_instance

PLAIN_APP, DEFAULT_APP, ASYNC_APP = (f"comparison/apps/{name}_fines.py" for name in ("plain", "default", "async"))


@asynccontextmanager
async def worker_of(arena: Arena, log: KafkaLog, app_file: str, name: str = "worker") -> AsyncIterator[Watched]:
    place = {"bootstrap_servers": arena.servers, "prefix": log.prefix}
    async with watched_worker(app_file, arena.directory(log) / name, place) as worker:
        yield worker


async def until_restored(worker: Watched) -> None:
    await clocks_when_logged(worker, "restored from", PARTITIONS)


async def run(arena: Arena, log: KafkaLog, workload: Workload, app_file: str, partitions: int = PARTITIONS) -> Run:
    await create_topics(log, partitions)
    await arena.fill(log, workload, partitions)
    command = [sys.executable, "-m", "stateflows_es", "-A", f"{HERE / app_file}:app", "-b", arena.servers]
    await arena.calm()
    before = arena.broker_cpu_seconds()
    cost = arena.bench.work_through(log.prefix, [*command, "--prefix", log.prefix])
    return await _judged(arena, log, workload, *cost, arena.broker_cpu_seconds() - before)


async def run_pair(arena: Arena, log: KafkaLog, workload: Workload) -> Run:
    """The events come once both have their share, so that no partition moves."""
    await create_topics(log, PARTITIONS)
    cpu_before = _ended_children_cpu_seconds()
    async with worker_of(arena, log, PLAIN_APP, "one") as one, worker_of(arena, log, PLAIN_APP, "two") as two:
        await until(lambda: _share_of(one) == _share_of(two) == PARTITIONS // 2)
        await arena.calm()
        await arena.fill(log, workload, PARTITIONS)
        before = arena.broker_cpu_seconds()
        await _catch_up(arena, log, workload)
        megabytes = max(one.peak_megabytes, two.peak_megabytes)
        await asyncio.gather(one.stop(), two.stop())
    cpu_seconds = _ended_children_cpu_seconds() - cpu_before
    return await _judged(arena, log, workload, cpu_seconds, megabytes, arena.broker_cpu_seconds() - before)


async def recover(arena: Arena, log: KafkaLog, workload: Workload) -> Recovery:
    await arena.calm()
    launched = time.monotonic()
    async with worker_of(arena, log, PLAIN_APP, "cold") as worker:
        began, _ = await clocks_when_logged(worker, "assigned partitions", 1)
        await until_restored(worker)
        ended = time.monotonic()
    layout = await log.layout()

    def cached() -> Iterator[dict[str, Any]]:
        for partition in range(PARTITIONS):
            with open_cache(arena.directory(log) / "cold" / "state", layout, partition) as cache:
                yield from (export_line(key, decode_instance(value)) for key, value in cache.scan(instances.TABLE))

    workload.require_instances(cached())
    return Recovery(len(workload.expected.instances), ended - began, ended - launched)


async def exported(log: KafkaLog) -> list[dict[str, Any]]:
    layout = await log.layout()
    return [line for partition in range(layout.partitions) async for line in export_partition(log, layout, partition)]


async def require_exact(log: KafkaLog, workload: Workload) -> None:
    workload.require_instances(await exported(log))
    receipts = defaultdict(list)
    async for records in topics.committed(log.connection, f"{log.prefix}.notifications", await _partitions(log)):
        for record in filter(is_receipt, records):
            receipts[name_in(record.key.decode())].append(msgspec.json.decode(record.value))
    require_same(dict(receipts), workload.expected.receipts)


def is_receipt(record: Record) -> bool:
    return ("ce_type", b"Receipt") in record.headers


async def _judged(
    arena: Arena, log: KafkaLog, workload: Workload, cpu_seconds: float, megabytes: float, broker_cpu_seconds: float
) -> Run:
    stored = arena.stored_bytes(log)
    await require_exact(log, workload)
    seconds = await arena.bench.time_output(f"{log.prefix}.journal", await _partitions(log))
    return Run(len(workload), seconds, cpu_seconds, megabytes, broker_cpu_seconds, stored)


async def _partitions(log: KafkaLog) -> int:
    return (await log.layout()).partitions


async def _catch_up(arena: Arena, log: KafkaLog, workload: Workload) -> None:
    """A partition that has answered has committed all that was sent before."""
    one_on = {home_of(key, PARTITIONS): name_in(key.decode()) for key, _ in workload.events[-1000:]}
    async with Client(app, bootstrap_servers=arena.servers, prefix=log.prefix, timeout=PATIENCE) as client:
        await asyncio.gather(*(client[fine[name]].status() for name in one_on.values()))


def _share_of(worker: Watched) -> int:
    assignments = worker.logged(r"assigned partitions: \[(.+)\]")
    return assignments[-1].count(",") + 1 if assignments else 0


def _ended_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime

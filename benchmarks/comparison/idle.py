"""A worker with nothing else to do: the time from a send to its reply, and its CPU with no traffic at all."""

import asyncio
import statistics
import sys
import time

import bare_calls
from calls import BLOCK, running
from fines import PARTITIONS
from stateflows_es._fines.app import CreateFine, app, fine

from comparison import ours, topics
from comparison.arena import Arena
from comparison.figures import Idle
from comparison.workload import require_same
from stateflows_es import Client, Status
from stateflows_es.kafka.admin import create_sources, create_topics
from stateflows_es.kafka.log import KafkaLog


async def run(arena: Arena, log: KafkaLog, trips: int, seconds: float) -> Idle:
    await create_topics(log, PARTITIONS)
    await create_sources(log, bare_calls.TOPICS, 1)
    async with ours.worker_of(arena, log, ours.PLAIN_APP) as worker:
        await ours.until_restored(worker)
        with running(arena.directory(log) / "bare.log", sys.executable, bare_calls.__file__, arena.servers):
            sends, bare = await _time_trips(arena, log, trips)
        began, before = time.perf_counter(), worker.cpu_seconds
        await asyncio.sleep(seconds)
        share = (worker.cpu_seconds - before) / (time.perf_counter() - began)
    await topics.delete(log.connection, bare_calls.TOPICS)
    return Idle(1000 * statistics.median(sends), 1000 * statistics.median(bare), 100 * share)


async def _time_trips(arena: Arena, log: KafkaLog, trips: int) -> tuple[list[float], list[float]]:
    """In blocks that take turns, after as many again for a warm-up."""
    sends: list[float] = []
    bare: list[float] = []
    async with (
        Client(app, bootstrap_servers=arena.servers, prefix=log.prefix) as client,
        bare_calls.open_side(arena.servers, bare_calls.PONG, bare_calls.PING) as side,
    ):
        while len(sends) < 2 * trips:
            for _ in range(BLOCK):
                bare.append(await side.round_trip(b"%200d" % len(bare), in_transaction=False))
            for _ in range(BLOCK):
                name, began = f"F{len(sends)}", time.perf_counter()
                result = await client[fine[name]].send(CreateFine(cents=3600))
                sends.append(time.perf_counter() - began)
                require_same({name: (result.status, result.revision)}, {name: (Status.CONSUMED, 1)})
    return sends[-trips:], bare[-trips:]

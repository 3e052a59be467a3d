"""The time from a send to its committed output, at a fixed rate.

The sender keeps to its schedule whatever becomes of earlier events, and a wait is counted from the scheduled moment.
Every contender publishes something for a payment, so payments are what is timed, among all the other events.
"""

import asyncio
import math
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from fines import PARTITIONS
from stateflows_es._fines import oracle
from watched import Watched

from comparison import ours, stream_peers, topics
from comparison.arena import PATIENCE, Arena, until
from comparison.figures import KAFKA_STREAMS, Paced
from comparison.workload import Workload
from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.connection import connect
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.reader import KafkaReader
from stateflows_es.runtime.ports import Record

TICK = 0.005
_QUIET_SECONDS = 1.0
# When its input ends, Kafka Streams waits out a poll before it commits, which it would not under a lasting load.
_LAST_TIMED = 0.95


class Schedule:
    """The first half is a warm-up, which Java's compiler needs."""

    def __init__(self, source: Workload, rate: float, seconds: float) -> None:
        self.per_tick = max(1, round(rate * TICK))
        self.workload = source.stretched(self.per_tick * math.ceil(seconds / TICK))
        events, step = self.workload.events, self.per_tick
        self.ticks = [topics.pack(events[at : at + step], PARTITIONS) for at in range(0, len(events), step)]
        self.payments = _accepted_payments(self.workload)


def _accepted_payments(workload: Workload) -> list[int]:
    """Their positions."""
    cases: defaultdict[str, oracle.Case] = defaultdict(oracle.new_case)
    return [
        position
        for position, row in enumerate(workload.rows)
        if oracle.apply(cases[row["case_id"]], row["activity"], int(row["cents"] or 0), row["dismissal"])
        and row["activity"] == "Payment"
    ]


class Outputs:
    """Notes when each fetch arrives. Its records are parsed later, since the cores are few."""

    def __init__(self, log: KafkaLog, topic: str, is_wanted: Callable[[Record], bool]) -> None:
        self._log, self._topic, self._is_wanted = log, topic, is_wanted
        self._fetches: list[tuple[float, Iterable[Record]]] = []

    async def follow(self, partition: int) -> None:
        async with connect(self._log.settings) as connection:
            reader, offset = KafkaReader(connection, self._topic, partition), 0
            while True:
                records, position, _ = await reader.read(offset)
                if position > offset:
                    self._fetches.append((time.perf_counter(), records))
                offset = position

    async def arrivals(self, count: int) -> dict[bytes, list[float]]:
        """By key, once there are that many."""
        arrivals = defaultdict(list)
        async with asyncio.timeout(PATIENCE):
            while count > 0:
                await until(lambda: self._fetches and time.perf_counter() - self._fetches[-1][0] > _QUIET_SECONDS)
                fetches, self._fetches = self._fetches, []
                for moment, records in fetches:
                    for record in filter(self._is_wanted, records):
                        arrivals[record.key].append(moment)
                        count -= 1
        return arrivals


async def run_ours(arena: Arena, log: KafkaLog, schedule: Schedule) -> Paced:
    await create_topics(log, PARTITIONS)
    async with ours.worker_of(arena, log, ours.PLAIN_APP) as worker:
        await ours.until_restored(worker)
        outputs = Outputs(log, f"{log.prefix}.notifications", ours.is_receipt)
        paced = await _measure(arena, log, schedule, worker, outputs, schedule.payments)
        await worker.stop()
    await ours.require_exact(log, schedule.workload)
    return paced


async def run_kafka_streams(arena: Arena, log: KafkaLog, schedule: Schedule) -> Paced:
    command = await stream_peers.prepare(arena, log, schedule.workload, KAFKA_STREAMS)
    command[-1] += "0"  # It must not close after the last event, which would commit that one early.
    output = arena.directory(log) / "log"
    with output.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as process:
        try:
            peer = Watched(process, output)
            guard = asyncio.create_task(peer.guard(math.inf))
            await until(lambda: peer.logged("RUNNING"))
            outputs = Outputs(log, stream_peers.sink_of(log), lambda _: True)
            paced = await _measure(arena, log, schedule, peer, outputs, range(len(schedule.workload)))
            guard.cancel()
        finally:
            process.kill()
    await stream_peers.require_exact(log, schedule.workload)
    return paced


async def _measure(
    arena: Arena, log: KafkaLog, schedule: Schedule, process: Watched, outputs: Outputs, answered: Sequence[int]
) -> Paced:
    """`answered` has the positions of the events that get an output."""
    events, half = schedule.workload.events, len(schedule.ticks) // 2
    async with asyncio.TaskGroup() as group:
        followers = [group.create_task(outputs.follow(partition)) for partition in range(PARTITIONS)]
        await arena.calm()
        began, lateness = time.perf_counter(), []
        for number, batches in enumerate(schedule.ticks):
            due = began + number * TICK
            while (early := due - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))
            lateness.append(-early)
            group.create_task(topics.produce(log.connection, f"{log.prefix}.events", batches))
            if number == half:
                cpu_before = process.cpu_seconds, arena.broker_cpu_seconds()
        cpu = process.cpu_seconds - cpu_before[0], arena.broker_cpu_seconds() - cpu_before[1]
        arrivals = await outputs.arrivals(len(answered))
        for follower in followers:
            follower.cancel()
    first, last = half * schedule.per_tick, _LAST_TIMED * len(events)
    arrived = {position: arrivals[events[position].key].pop(0) for position in answered}
    waits = [arrived[at] - began - at // schedule.per_tick * TICK for at in schedule.payments if first <= at < last]
    milliseconds = percentile_ms(waits, 0.5), percentile_ms(waits, 0.99), percentile_ms(lateness[half:], 0.99)
    return Paced(schedule.per_tick / TICK, len(waits), *milliseconds, *(1e6 * s / (len(events) - first) for s in cpu))


def percentile_ms(seconds: list[float], share: float) -> float:
    return 1000 * sorted(seconds)[math.ceil(share * len(seconds)) - 1]

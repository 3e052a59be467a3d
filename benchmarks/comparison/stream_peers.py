"""Runs of the peers that read a topic and write one output record for each event."""

import sys
from collections import Counter

import msgspec
from fines import HERE, PARTITIONS

from comparison import topics
from comparison.arena import Arena
from comparison.figures import BARE, FAUST, KAFKA_STREAMS, QUIX, Run
from comparison.workload import Workload, name_in
from stateflows_es.kafka.admin import create_sources
from stateflows_es.kafka.log import KafkaLog

PROGRAMS = HERE / "comparison" / "peers"
# The Makefile installs these.
LIGHT_PEERS, HEAVY_PEERS = HERE.parent / ".venv-peers", HERE.parent / ".venv-heavy-peers"
_JAVA_CLASSES = HEAVY_PEERS / "kafka-streams"

COMMANDS: dict[str, list[object]] = {
    BARE: [sys.executable, PROGRAMS / "with_aiokafka.py"],
    KAFKA_STREAMS: ["java", "-Xmx512m", "-XX:+UseSerialGC", "-cp", f"{_JAVA_CLASSES}:{_JAVA_CLASSES}/*", "Fines"],
    QUIX: [LIGHT_PEERS / "bin" / "python", PROGRAMS / "with_quix.py"],
    FAUST: [HEAVY_PEERS / "bin" / "python", PROGRAMS / "with_faust.py"],
}


def sink_of(log: KafkaLog) -> str:
    return f"{log.prefix}.outputs"


async def prepare(arena: Arena, log: KafkaLog, workload: Workload, peer: str) -> list[str]:
    """Creates the topics, and gives a command that exits after the workload's last event."""
    names = f"{log.prefix}.events", sink_of(log)
    await create_sources(log, names, PARTITIONS)
    return list(map(str, [*COMMANDS[peer], arena.servers, *names, arena.directory(log), len(workload)]))


async def run(arena: Arena, log: KafkaLog, workload: Workload, peer: str) -> Run:
    command = await prepare(arena, log, workload, peer)
    await arena.fill(log, workload, PARTITIONS)
    await arena.calm()
    before = arena.broker_cpu_seconds()
    cost = arena.bench.execute(command)
    broker_cpu_seconds, stored = arena.broker_cpu_seconds() - before, arena.stored_bytes(log)
    await require_exact(log, workload)
    return Run(len(workload), await arena.bench.time_output(sink_of(log)), *cost, broker_cpu_seconds, stored)


async def require_exact(log: KafkaLog, workload: Workload) -> None:
    counts: Counter[bytes] = Counter()
    last = {}
    async for records in topics.committed(log.connection, sink_of(log), PARTITIONS):
        for record in records:
            counts[record.key] += 1
            last[record.key] = record.value
    workload.require_cases(
        {name_in(key.decode()): (count, msgspec.json.decode(last[key])["case"]) for key, count in counts.items()}
    )

"""Fills, reads, weighs and deletes the topics of a run."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path

from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.admin import DeleteTopicsRequest
from aiokafka.protocol.produce import ProduceRequest

from comparison.workload import Event
from stateflows_es.kafka.connection import Connection, raise_for
from stateflows_es.kafka.reader import LATEST, KafkaReader, find_offset
from stateflows_es.runtime.ports import Record
from stateflows_es.wire.records import home_of

Batch = tuple[int, bytes]
"""A partition, and records in Kafka's own format."""

_BATCH_BYTES = 128 * 1024
_TIMEOUT_MS = 30_000


def pack(events: Iterable[Event], partitions: int) -> list[Batch]:
    """Ahead of time, so that sending them costs next to nothing."""
    builders: defaultdict[int, list[BatchBuilder]] = defaultdict(lambda: [BatchBuilder(_BATCH_BYTES, 0)])
    for key, value in events:
        own = builders[home_of(key, partitions)]
        while own[-1].append(timestamp=None, key=key, value=value) is None:
            own.append(BatchBuilder(_BATCH_BYTES, 0))
    return [(partition, bytes(builder._build())) for partition, own in builders.items() for builder in own]


async def produce(connection: Connection, topic: str, batches: list[Batch]) -> None:
    """At most one batch for each partition."""
    response = await connection.ask_any(ProduceRequest(None, -1, _TIMEOUT_MS, [(topic, batches)]))
    for _, error_code, *_ in response.topics[0][1]:
        raise_for(error_code)


async def committed(connection: Connection, topic: str, partitions: int) -> AsyncIterator[Iterable[Record]]:
    for partition in range(partitions):
        reader, offset = KafkaReader(connection, topic, partition), 0
        end = await find_offset(connection, topic, partition, LATEST, committed=True)
        while offset < end:
            records, offset, _ = await reader.read(offset)
            yield records


def sizes(data_directory: Path, prefix: str) -> dict[str, int]:
    """Bytes on the broker's disk, for each topic that has the prefix in its name."""
    found: Counter[str] = Counter()
    for segment in data_directory.glob(f"*{prefix}.*[0-9]/*.log"):
        with suppress(FileNotFoundError):  # The cleaner is at work.
            found[segment.parent.name.rpartition("-")[0]] += segment.stat().st_size
    return dict(found)


async def delete(connection: Connection, topics: Iterable[str]) -> None:
    response = await connection.ask_any(DeleteTopicsRequest(list(topics), _TIMEOUT_MS))
    for _, error_code in response.topic_error_codes:
        raise_for(error_code)

"""How far the workers are behind, by the copy of their positions that they write about once a second."""

import asyncio
from collections import Counter
from collections.abc import Iterable

from aiokafka.protocol.commit import OffsetFetchRequest

from stateflows_es.kafka.connection import Connection, raise_for
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.member import group_of
from stateflows_es.kafka.reader import EARLIEST, LATEST, find_offset
from stateflows_es.model.topics import INPUTS


async def workers_lag(log: KafkaLog, partition_count: int, sources: Iterable[str]) -> list[Counter[str]]:
    """For each partition, the offsets still to read by input, with all sources as one."""
    inputs = {topic.under(log.prefix): topic.value for topic in INPUTS}
    topics = await log.connection.describe([*inputs, *sources])
    positions = await _positions(log.connection, group_of(log.prefix))

    async def behind(topic: str, partition: int) -> int:
        position = positions.get((topic, partition), -1)
        if position < 0:
            position = await find_offset(log.connection, topic, partition, EARLIEST)
        return max(0, await find_offset(log.connection, topic, partition, LATEST, committed=True) - position)

    places = [(name, partition) for name, topic in topics.items() for partition in topic.leaders]
    partitions = [Counter[str]() for _ in range(partition_count)]
    for (topic, partition), count in zip(places, await asyncio.gather(*(behind(*p) for p in places)), strict=True):
        # A partition beyond the app's count is read by the owner of its number modulo that.
        partitions[partition % partition_count][inputs.get(topic, "sources")] += count
    return partitions


async def _positions(connection: Connection, group: str) -> dict[tuple[str, int], int]:
    async def attempt() -> dict[tuple[str, int], int]:
        coordinator = await connection.find_coordinator(group)
        response = await connection.client.send(coordinator, OffsetFetchRequest(group, None))
        raise_for(response.error_code, needs=f"Describe on the group {group}")
        return {(topic, number): offset for topic, partitions in response.topics for number, offset, *_ in partitions}

    return await connection.persist("a request for the workers' offsets", attempt)

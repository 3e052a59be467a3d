"""Makes the broker's own cleaner compact a topic now."""

from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from tests.support.waiting import until


async def compact(stage, topic, until_batches, filler):
    """Appends `filler` until the partition's batches satisfy `until_batches`. Kafka never cleans its last segment."""
    eager = {"segment_ms": 100, "delete_retention_ms": 1, "min_cleanable_dirty_ratio": 0.001}
    await stage.configure(topic, **eager)

    async def is_compacted():
        await filler()
        return until_batches(await batches(stage, topic))

    await until(is_compacted)


async def batches(stage, topic):
    """Each batch of partition 0 as it is on the broker: whether it is a control batch, and its records."""
    found = []
    offset, end = await stage.bounds(topic)
    async with stage.admin() as admin:
        while offset < end:
            request = FetchRequest(0, 1, 8 << 20, 0, [(stage.name(topic), [(0, offset, 8 << 20)])])
            records = MemoryRecords((await admin._client.send(1, request)).topics[0][1][0][-1])
            while records.has_next():
                batch = records.next_batch()
                found.append((batch.is_control_batch, list(batch)))
                offset = batch.next_offset
    return found


def has_empty_control_batch(found):
    return (True, []) in found


async def leave_aborted(stage, topic, key, value):
    """A producer dies in a transaction, and its successor fences it and writes nothing."""
    async with stage.producer(transactional_id=stage.name("doomed")) as doomed:
        await doomed.begin_transaction()
        await (await stage.send(doomed, key, value, topic=topic, partition=0))
        async with stage.producer(transactional_id=stage.name("doomed")):
            pass

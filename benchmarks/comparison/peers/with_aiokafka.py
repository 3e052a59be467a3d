"""The ceiling for Python: a transactional loop with plain branches, whose state is a dict that a crash would lose."""

import asyncio
import sys
from collections import defaultdict

import msgspec
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord
from aiokafka.producer import sender
from rules import Case, consume, new_case

servers, source, sink, _, events = sys.argv[1:]
cases: defaultdict[bytes, Case] = defaultdict(new_case)

sender.BACKOFF_OVERRIDE = 0.001  # as in a worker


async def answer(producer: AIOKafkaProducer, partition: int, records: list[ConsumerRecord]) -> None:
    batch = producer.create_batch()
    for record in records:
        case = cases[record.key]
        value = msgspec.json.encode({"consumed": consume(case, msgspec.json.decode(record.value)), "case": case})
        while batch.append(key=record.key, value=value, timestamp=None) is None:
            await producer.send_batch(batch, sink, partition=partition)
            batch = producer.create_batch()
    await (await producer.send_batch(batch, sink, partition=partition))


async def main(left: int) -> None:
    reading = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "enable_auto_commit": False}
    writing = {"transactional_id": sink, "max_batch_size": 512 * 1024, "retry_backoff_ms": 5}
    async with (
        AIOKafkaProducer(bootstrap_servers=servers, **writing) as producer,
        AIOKafkaConsumer(source, bootstrap_servers=servers, group_id=sink, **reading) as consumer,
    ):
        while left:
            if not (fetched := await consumer.getmany(timeout_ms=1000)):
                continue
            async with producer.transaction():
                await asyncio.gather(*(answer(producer, at.partition, records) for at, records in fetched.items()))
                offsets = {at: records[-1].offset + 1 for at, records in fetched.items()}
                await producer.send_offsets_to_transaction(offsets, sink)
            left -= sum(map(len, fetched.values()))


uvloop.run(main(int(events)))

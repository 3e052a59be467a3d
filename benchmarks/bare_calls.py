"""A bare transactional round trip between two processes, with aiokafka's own producer and consumer.

One writes a record, with or without a transaction. The other writes it back in a transaction, and both read committed.
Run as a program, this is the side that answers.
"""

import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.producer import sender

TOPICS = PING, PONG = "bare.ping", "bare.pong"

# As in a worker. The default of 20 ms would flatter the calls.
sender.BACKOFF_OVERRIDE = 0.001


class Side:
    def __init__(
        self, plain: AIOKafkaProducer, producer: AIOKafkaProducer, consumer: AIOKafkaConsumer, writes_to: str
    ) -> None:
        self._plain, self._producer, self._consumer, self._writes_to = plain, producer, consumer, writes_to

    async def write(self, value: bytes, in_transaction: bool = True) -> None:
        if not in_transaction:
            await self._plain.send_and_wait(self._writes_to, value, partition=0)
            return
        async with self._producer.transaction():
            await self._producer.send_and_wait(self._writes_to, value, partition=0)

    async def read(self) -> bytes:
        return (await self._consumer.getone()).value

    async def round_trip(self, value: bytes, in_transaction: bool) -> float:
        began = time.perf_counter()
        await self.write(value, in_transaction)
        if await self.read() != value:
            sys.exit("The bare round trip gave the wrong answer.")
        return time.perf_counter() - began


@asynccontextmanager
async def open_side(servers: str, reads: str, writes_to: str) -> AsyncIterator[Side]:
    reading = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "fetch_max_wait_ms": 5000}
    async with (
        AIOKafkaProducer(bootstrap_servers=servers, acks="all") as plain,
        AIOKafkaProducer(bootstrap_servers=servers, transactional_id=writes_to, retry_backoff_ms=5) as producer,
        AIOKafkaConsumer(bootstrap_servers=servers, **reading) as consumer,
    ):
        consumer.assign([TopicPartition(reads, 0)])
        yield Side(plain, producer, consumer, writes_to)


async def answer(servers: str) -> None:
    async with open_side(servers, PING, PONG) as side:
        while True:
            await side.write(await side.read())


if __name__ == "__main__":
    uvloop.run(answer(sys.argv[1]))

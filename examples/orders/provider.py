"""Stands for a payment provider: creates the topic `payments`, and writes each argument to it as a record."""

import asyncio
import os
import sys

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic


async def write(servers: str, values: list[str]) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=servers)
    await admin.start()
    try:
        if "payments" not in await admin.list_topics():
            await admin.create_topics([NewTopic("payments", num_partitions=3, replication_factor=1)])
    finally:
        await admin.close()
    async with AIOKafkaProducer(bootstrap_servers=servers) as producer:
        for value in values:
            await producer.send_and_wait("payments", value.encode())


if __name__ == "__main__":
    asyncio.run(write(os.environ["STATEFLOWS_BOOTSTRAP_SERVERS"], sys.argv[1:]))

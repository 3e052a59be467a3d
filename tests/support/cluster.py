"""Kafka as another program sees it: through aiokafka's stock clients, not through ours."""

import json
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import DeleteRecordsRequest

from tests.support.waiting import until


def headers_of(record):
    return {name: value.decode() for name, value in record.headers}


def values_of(records):
    return [json.loads(record.value) for record in records]


class Cluster:
    """Topics are named without their prefix."""

    def __init__(self, servers, prefix):
        self.servers = servers
        self.prefix = prefix

    def name(self, topic):
        return f"{self.prefix}.{topic}"

    def producer(self, **options):
        return AIOKafkaProducer(bootstrap_servers=self.servers, max_request_size=8 << 20, **options)

    @asynccontextmanager
    async def admin(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.servers)
        await admin.start()
        try:
            yield admin
        finally:
            await admin.close()

    @asynccontextmanager
    async def consumer(self, topic, isolation="read_committed"):
        options = {"isolation_level": isolation, "auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
        places = [TopicPartition(self.name(topic), number) for number in range(await self.partitions(topic))]
        async with AIOKafkaConsumer(bootstrap_servers=self.servers, **options) as consumer:
            consumer.assign(places)
            yield consumer, places

    async def produce(self, *records, topic="events", partition=None, **options):
        """Each record is a key, a value and, if wanted, headers. Text is sent as UTF-8 and a dict as JSON."""
        async with self.producer(**options) as producer:
            sent = [await self.send(producer, *record, topic=topic, partition=partition) for record in records]
            return [await future for future in sent]

    async def send(self, producer, key, value, headers=(), *, topic="events", partition=None):
        key, value = (_as_bytes(part) for part in (key, value))
        return await producer.send(self.name(topic), value, key, partition, headers=list(headers))

    async def read(self, topic, isolation="read_committed"):
        """Everything written so far, by partition and then by offset."""
        records = []
        # Kafka confirms a commit before it has written the markers that make it visible.
        async with self.consumer(topic, "read_uncommitted") as (consumer, places):
            ends = await consumer.end_offsets(places)
        async with self.consumer(topic, isolation) as (consumer, _):
            while any([await consumer.position(place) < ends[place] for place in places]):
                for fetched in (await consumer.getmany(timeout_ms=20)).values():
                    records += fetched
        return sorted(records, key=lambda record: (record.partition, record.offset))

    async def expect(self, topic, count):
        """Waits for `count` records, and fails on more."""

        async def enough():
            records = await self.read(topic)
            return records if len(records) >= count else None

        records = await until(enough)
        assert len(records) == count
        return records

    async def bounds(self, topic, isolation="read_uncommitted"):
        """The first offset and the end, summed over the partitions."""
        async with self.consumer(topic, isolation) as (consumer, places):
            starts, ends = await consumer.beginning_offsets(places), await consumer.end_offsets(places)
        return sum(starts.values()), sum(ends.values())

    async def partitions(self, topic):
        async with self.admin() as admin:
            return len((await admin.describe_topics([self.name(topic)]))[0]["partitions"])

    async def create_topic(self, topic, partitions=1, **config):
        async with self.admin() as admin:
            response = await admin.create_topics([NewTopic(self.name(topic), partitions, 1, None, _dotted(config))])
        assert [error[1] for error in response.topic_errors] == [0]
        await self._await_partitions(topic, partitions)

    async def delete_topic(self, topic):
        async with self.admin() as admin:
            await admin.delete_topics([self.name(topic)])
        await self._await_partitions(topic, 0)

    async def add_partitions(self, topic, total):
        async with self.admin() as admin:
            await admin.create_partitions({self.name(topic): NewPartitions(total)})
        await self._await_partitions(topic, total)

    async def _await_partitions(self, topic, count):
        async def seen():
            return await self.partitions(topic) == count

        await until(seen)

    async def config(self, topic):
        async with self.admin() as admin:
            responses = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, self.name(topic))])
        return {entry[0]: entry[1] for entry in responses[0].resources[0][4]}

    async def configure(self, topic, **config):
        """`retention_ms=1` sets `retention.ms`."""
        before = await self.config(topic)
        wanted = {name: before[name] for name in ("cleanup.policy", "retention.ms", "max.message.bytes")}
        wanted |= _dotted(config)
        async with self.admin() as admin:
            await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, self.name(topic), wanted)])

        async def seen():
            return wanted.items() <= (await self.config(topic)).items()

        await until(seen)

    async def delete_records(self, topic, before, partition=0):
        """What retention does, at an exact offset. -1 is the end."""
        async with self.admin() as admin:
            request = DeleteRecordsRequest([(self.name(topic), [(partition, before)])], 10_000)
            response = await admin._client.send(1, request)
        assert response.topics[0][1][0][2] == 0

    async def delete_all(self):
        async def own():
            return [name for name in await admin.list_topics() if name.startswith(self.prefix)]

        async def are_gone():
            return not await own()

        async with self.admin() as admin:
            if names := await own():
                await admin.delete_topics(names)
                await until(are_gone)


def _as_bytes(part):
    text = json.dumps(part) if isinstance(part, dict) else part
    return text.encode() if isinstance(text, str) else text


def _dotted(config):
    return {name.replace("_", "."): str(value) for name, value in config.items()}

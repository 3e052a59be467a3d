"""The app's topics: made to be compacted within seconds, and read back by a consumer that is not ours."""

from unittest.mock import patch

from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import open_log
from stateflows_es.model.topics import Topic
from stateflows_es.settings import Settings
from tests.trials.chaos.workers import PARTITIONS

_EAGER = {"segment_ms": 3000, "delete_retention_ms": 20_000, "min_cleanable_dirty_ratio": 0.01}


async def create(cluster):
    async with open_log(Settings.read(bootstrap_servers=cluster.servers), cluster.prefix) as log:
        await create_topics(log, PARTITIONS)
    for topic in Topic.SNAPSHOTS, Topic.RETAINED:
        await cluster.configure(topic, **_EAGER)
    await cluster.configure(Topic.REPLIES, retention_ms=-1)  # a run may last more than an hour


async def read(cluster, topic):
    """The committed records of each partition."""
    with patch.object(PartitionRecords, "_contains_abort_marker", _is_abort_marker):
        records = await cluster.read(topic)
    partitions = range(await cluster.partitions(topic))
    return [[record for record in records if record.partition == number] for number in partitions]


def _is_abort_marker(_, batch):
    """aiokafka stops at a marker that compaction has emptied, which Kafka's own consumer passes."""
    return any(ControlRecord.parse(record.key) == ABORT_MARKER for record in batch)


def places_of(partitions):
    return {(record.partition, record.offset) for records in partitions for record in records}

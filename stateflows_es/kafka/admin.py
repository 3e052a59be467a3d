"""Creates an app's topics, and writes to its catalog."""

from collections.abc import Iterable, Mapping

from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest

from stateflows_es.kafka import topology
from stateflows_es.kafka.connection import PATIENCE, raise_for
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.producers import Poster
from stateflows_es.kafka.topology import Found, TopologyError
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.wire.catalog import FORMAT, Deployment, Entry, deployment_entry

DEFAULT_PARTITIONS = 8
_MAX_ENTRY_BYTES = 4 << 20


async def create_topics(log: KafkaLog, partitions: int | None = None, replicas: int | None = None) -> Layout:
    """Creates what is missing. It can be run again, also after being interrupted."""
    prefix = log.prefix
    found = await topology.describe_topics(log.connection, prefix)
    is_deployed = Topic.CATALOG in found and (await log.read_catalog(wait=True)).has_deployment
    if is_deployed:
        fixed = topology.own_deployment(prefix, log.app_name, found, log.catalog).partitions
        if partitions not in (None, fixed):
            raise TopologyError(
                f"the {prefix}.* topics have {fixed} partitions, and the partition count cannot be changed, since it "
                f"decides where each instance lives. For {partitions}, set STATEFLOWS_PREFIX to another prefix"
            )
        partitions = fixed
    else:
        partitions = partitions or DEFAULT_PARTITIONS
        await _require_adoptable(log, found, partitions)

    if missing := [topic for topic in Topic if topic not in found]:
        found = await _create(log, missing, partitions, replicas)
    if not is_deployed:
        ids = found[Topic.JOURNAL].facts.id, found[Topic.SNAPSHOTS].facts.id
        await write_catalog(log, [deployment_entry(Deployment(FORMAT, log.app_name or prefix, partitions, *ids))])
    return await log.layout()


async def write_catalog(log: KafkaLog, entries: Iterable[Entry]) -> None:
    poster = Poster(log.settings, Topic.CATALOG.under(log.prefix), _MAX_ENTRY_BYTES)
    try:
        for key, value in entries:
            await poster.post(0, key, value, 2 * PATIENCE)
    finally:
        await poster.close()


async def _require_adoptable(log: KafkaLog, found: Mapping[Topic, Found], partitions: int) -> None:
    faults = list(topology.find_faults(log.prefix, found, partitions))
    for topic, described in found.items():
        name, count = topic.under(log.prefix), described.facts.partitions
        if count > partitions:
            faults.append(f"{name} has {count} partitions, not {partitions}")
        elif any([(await log.bounds((topic, number)))[1] for number in range(count)]):
            faults.append(f"{name} already holds records")
    if faults:
        raise TopologyError(
            f"foreign topics are in the way: {'; '.join(faults)}. Delete them, or set STATEFLOWS_PREFIX to another "
            "prefix"
        )


async def _create(log: KafkaLog, topics: list[Topic], partitions: int, replicas: int | None) -> dict[Topic, Found]:
    connection = log.connection
    replicas = replicas or min(3, len(connection.client.cluster.brokers()))
    # An acknowledged commit must outlive any one broker.
    durability = {"min.insync.replicas": max(1, replicas - 1)}
    specs: list[tuple[object, ...]] = [
        (
            topic.under(log.prefix),
            topology.wanted(topic).get("partitions", partitions),
            replicas,
            [],
            [(name, str(value)) for name, value in (durability | topology.wanted(topic)["config"]).items()],
        )
        for topic in topics
    ]

    async def create() -> None:
        response = await connection.ask_any(CreateTopicsRequest(specs, round(PATIENCE * 1000), False))
        for _, error_code, message in response.topic_errors:
            if error_code != errors.TopicAlreadyExistsError.errno:
                raise_for(error_code, message)

    async def see_them() -> dict[Topic, Found]:
        found = await topology.describe_topics(connection, log.prefix)
        if len(found) < len(Topic):
            raise errors.UnknownTopicOrPartitionError
        return found

    await connection.persist("the creation of topics", create)
    return await connection.persist("a request for the new topics", see_them)

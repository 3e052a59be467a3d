"""Creates an app's topics, and writes to its catalog."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest

from stateflows_es.kafka import topology
from stateflows_es.kafka.connection import PATIENCE, raise_for
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.producers import Poster
from stateflows_es.kafka.reader import LATEST, find_offset
from stateflows_es.kafka.readiness import await_new_topics
from stateflows_es.kafka.topology import Found, TopologyError
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.wire.catalog import FORMAT, Amendment, Deployment, deployment_entry
from stateflows_es.wire.rebuild import rebuild_in

DEFAULT_PARTITIONS = 8
_REPLICAS = 3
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
                f"decides where each instance lives. Ask for {fixed} again or, for {partitions}, run `stateflows "
                f"rebuild --to PREFIX --partitions {partitions}`"
            )
        partitions = fixed
    else:
        partitions = _count_to_adopt(prefix, found, partitions)
        await _require_adoptable(log, found, partitions)

    if missing := [topic for topic in Topic if topic not in found]:
        wanted = {topic.under(prefix): topology.wanted(topic) for topic in missing}
        await create_named(log, wanted, partitions, replicas)
        found = await topology.describe_topics(log.connection, prefix)
    if not is_deployed:
        ids = found[Topic.JOURNAL].facts.id, found[Topic.SNAPSHOTS].facts.id
        await write_catalog(log, [deployment_entry(Deployment(FORMAT, log.app_name or prefix, partitions, *ids))])
    return await log.layout()


async def create_sources(log: KafkaLog, names: Sequence[str], partitions: int, replicas: int | None = None) -> None:
    """With the broker's own settings. One that exists is left as it is."""
    found = await log.connection.describe(names)
    if missing := [name for name in names if name not in found]:
        await create_named(log, {name: {"config": {}} for name in missing}, partitions, replicas)


async def write_catalog(log: KafkaLog, entries: Iterable[Amendment]) -> None:
    poster = Poster(log.settings, Topic.CATALOG.under(log.prefix), _MAX_ENTRY_BYTES)
    try:
        for key, value in entries:
            await poster.post(0, key, cast(bytes, value), 2 * PATIENCE)
    finally:
        await poster.close()


def _count_to_adopt(prefix: str, found: Mapping[Topic, Found], asked: int | None) -> int:
    """A whole set of topics, as Strimzi makes it, has settled the count."""
    counts = {described.facts.partitions for topic, described in found.items() if topic is not Topic.CATALOG}
    if len(found) < len(Topic) or len(counts) > 1:
        return asked or DEFAULT_PARTITIONS
    if asked not in (None, count := counts.pop()):
        raise TopologyError(
            f"the {prefix}.* topics have been made with {count} partitions, not {asked}. Ask for {count} to adopt "
            "them, or have them deleted and made again"
        )
    return count


async def _require_adoptable(log: KafkaLog, found: Mapping[Topic, Found], partitions: int) -> None:
    if Topic.CATALOG in found and rebuild_in(log.catalog):
        topology.check(log.prefix, log.app_name, found, log.catalog)  # It refuses, and names the rebuild.
    faults = list(topology.find_faults(log.prefix, found, partitions))
    for topic, described in found.items():
        name, count = topic.under(log.prefix), described.facts.partitions
        if count > partitions:
            faults.append(f"{name} has {count} partitions, not {partitions}")
        elif any([await find_offset(log.connection, name, number, LATEST) for number in range(count)]):
            faults.append(f"{name} already holds records")
    if faults:
        raise TopologyError(
            f"foreign topics are in the way: {'; '.join(faults)}. Delete them, or set STATEFLOWS_PREFIX to another "
            "prefix"
        )


async def create_named(
    log: KafkaLog, topics: Mapping[str, Mapping[str, Any]], partitions: int, replicas: int | None
) -> None:
    connection = log.connection

    async def create(copies: int) -> None:
        specs: list[tuple[object, ...]] = [
            (name, wanted.get("partitions", partitions), copies, [], list(topology.config_of(wanted, copies).items()))
            for name, wanted in topics.items()
        ]
        response = await connection.ask_any(CreateTopicsRequest(specs, round(PATIENCE * 1000), False))
        for name, error_code, message in response.topic_errors:
            if error_code != errors.TopicAlreadyExistsError.errno:
                raise_for(error_code, message, needs=f"Create on the topic {name}")

    async def create_safely() -> None:
        """Kafka lists no broker that is down, but gives it replicas. So only a refusal shows that there are fewer."""
        try:
            await create(replicas or _REPLICAS)
        except errors.InvalidReplicationFactorError:
            if replicas:
                raise
            await create(min(_REPLICAS, len(connection.client.cluster.brokers())))

    await connection.persist("the creation of topics", create_safely)
    await await_new_topics(connection, list(topics))

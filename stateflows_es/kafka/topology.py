"""Compares an app's topics with what `topology/` and the catalog say they should be."""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from aiokafka.protocol.admin import DescribeConfigsRequest

from stateflows_es.kafka.connection import Connection, raise_for
from stateflows_es.kafka.metadata import TopicMetadata
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.topics import Layout, Topic, TopicFacts
from stateflows_es.runtime.ports import NoSuchApp
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.catalog import FORMAT, Catalog, Deployment
from stateflows_es.wire.rebuild import rebuild_in

_TOPIC_RESOURCE = 2
# Enough for a part of a snapshot image, or for any failure's record.
_LEAST_MESSAGE_BYTES = 300_000
_NEED_ROOM = (Topic.INTERNAL, Topic.JOURNAL, Topic.SNAPSHOTS, Topic.DEAD_LETTERS, Topic.REPLIES)
# With another cleanup policy these would lose records, and nobody would know.
NEED_POLICY = (Topic.EVENTS, Topic.INTERNAL, Topic.CONTROL, Topic.JOURNAL, Topic.SNAPSHOTS, Topic.CATALOG)


class TopologyError(StateflowsError):
    """The topics are missing, someone else's, or unsafe."""


@dataclass(frozen=True)
class Found:
    facts: TopicFacts
    cleanup_policy: str


class Described(NamedTuple):
    metadata: TopicMetadata
    config: Mapping[str, str]


@cache
def wanted(topic: Topic) -> Mapping[str, Any]:
    spec: Mapping[str, Any] = tomllib.loads((files("stateflows_es._topology") / "topics.toml").read_text())[topic]
    return spec


def config_of(spec: Mapping[str, Any], replicas: int) -> dict[str, str]:
    """An acknowledged commit must outlive any one broker."""
    durability = {"min.insync.replicas": replicas // 2 + 1, "unclean.leader.election.enable": "false"}
    return {name: str(value) for name, value in (durability | spec["config"]).items()}


async def describe_in_full(
    connection: Connection, topics: Collection[str], settings: list[str] | None = None
) -> dict[str, Described]:
    """Those that exist, with these settings or else all."""

    async def attempt() -> dict[str, Described]:
        existing = await connection.describe(topics)
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, name, settings) for name in existing])
        configs = {}
        for error_code, message, _, name, entries in (await connection.ask_any(request)).resources:
            raise_for(error_code, message, needs=f"DescribeConfigs on the topic {name}")
            configs[name] = {entry[0]: entry[1] for entry in entries}
        return {name: Described(existing[name], configs[name]) for name in topics if name in existing}

    return await connection.persist("a request for the topics' settings", attempt)


async def describe_topics(connection: Connection, prefix: str) -> dict[Topic, Found]:
    topics = {topic.under(prefix): topic for topic in Topic}
    described = await describe_in_full(connection, topics, ["cleanup.policy", "max.message.bytes"])
    return {
        topics[name]: Found(
            TopicFacts(metadata.id, len(metadata.leaders), int(config["max.message.bytes"])), config["cleanup.policy"]
        )
        for name, (metadata, config) in described.items()
    }


def check(prefix: str, app_name: str | None, found: Mapping[Topic, Found], catalog: Catalog) -> Layout:
    if not found:
        raise TopologyError(f"there are no {prefix}.* topics. Create them with `stateflows topics create`")
    if not catalog.has_deployment and (rebuild := rebuild_in(catalog)):
        raise TopologyError(
            f"the {prefix}.* topics are a rebuild of {rebuild.source}.* that has not finished. Run `stateflows "
            f"rebuild --to {prefix}` again"
        )
    if Topic.CATALOG not in found or not catalog.has_deployment:
        raise TopologyError(
            f"{names(prefix, found)} exist, but no catalog says that they are this app's: they may be foreign. Run "
            "`stateflows topics create`, which adopts empty topics, or set STATEFLOWS_PREFIX to another prefix"
        )
    deployment = own_deployment(prefix, app_name, found, catalog)
    if missing := [topic for topic in Topic if topic not in found]:
        raise TopologyError(f"missing topics: {names(prefix, missing)}. Add them with `stateflows topics create`")
    if faults := list(find_faults(prefix, found, deployment.partitions)):
        raise TopologyError("; ".join(faults))
    facts = {topic: described.facts for topic, described in found.items()}
    return Layout(prefix, deployment.partitions, facts, catalog.accepted_gaps)


def check_neighbour(prefix: str, app_name: str, found: Mapping[Topic, Found], catalog: Catalog) -> Layout:
    advice = "Run `stateflows topics check` for that app or, if it has another prefix, set STATEFLOWS_PREFIXES"
    try:
        return check(prefix, app_name, found, catalog)
    except TopologyError as error:
        # The advice that follows the first sentence is for that app's own workers.
        raise NoSuchApp(app_name, prefix, f"{str(error).partition('. ')[0]}. {advice}") from None


def own_deployment(prefix: str, app_name: str | None, found: Mapping[Topic, Found], catalog: Catalog) -> Deployment:
    try:
        deployment = catalog.deployment
    except UnknownFormat as error:
        raise TopologyError(
            f"cannot read {Topic.CATALOG.under(prefix)}: {error}. Upgrade, or set STATEFLOWS_PREFIX to another prefix"
        ) from None
    if deployment.format > FORMAT:
        raise TopologyError(
            f"the {prefix}.* topics are in format {deployment.format}, newer than {FORMAT}: upgrade stateflows-es"
        )
    if app_name not in (None, deployment.app):
        raise TopologyError(
            f"the {prefix}.* topics are foreign: they belong to the app {deployment.app!r}, not {app_name!r}. "
            "Set STATEFLOWS_PREFIX to another prefix"
        )
    for topic, topic_id in (Topic.JOURNAL, deployment.journal_id), (Topic.SNAPSHOTS, deployment.snapshots_id):
        if topic not in found or found[topic].facts.id != topic_id:
            fate = "was deleted and created again" if topic in found else "is missing"
            raise TopologyError(
                f"{topic.under(prefix)} {fate}, and the stored state with it. To start afresh, delete all "
                f"{prefix}.* topics or set another STATEFLOWS_PREFIX, then run `stateflows topics create`"
            )
    return deployment


def find_faults(prefix: str, found: Mapping[Topic, Found], partitions: int) -> Iterator[str]:
    for topic, described in found.items():
        name, facts, policy = topic.under(prefix), described.facts, wanted(topic)["config"]["cleanup.policy"]
        if facts.partitions < wanted(topic).get("partitions", partitions):
            yield f"{name} has {facts.partitions} partitions and the app has {partitions}: add the rest to it"
        if topic in NEED_POLICY and described.cleanup_policy != policy:
            yield f"{name} would lose records with cleanup.policy={described.cleanup_policy}: set it to {policy}"
        if topic in _NEED_ROOM and facts.max_message_bytes < _LEAST_MESSAGE_BYTES:
            yield f"{name} has max.message.bytes={facts.max_message_bytes}: raise it to at least {_LEAST_MESSAGE_BYTES}"


def names(prefix: str, topics: Any) -> str:
    return ", ".join(sorted(topic.under(prefix) for topic in topics))

"""What `topics check` says of replication and retention, and what `topics create` makes and adopts."""

import asyncio
import json

import pytest
import yaml
from typer.testing import CliRunner

from stateflows_es import StateflowsError
from stateflows_es.cli.main import commands
from stateflows_es.kafka import topology
from stateflows_es.kafka.metadata import TopicMetadata
from stateflows_es.kafka.safety import judge
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import Fenced
from tests.security.cluster import printed
from tests.support.stage import deposit


def described(topic, replicas=3, in_sync=None, leader=1, **config):
    """As `topics create` makes it, but for what is given."""
    metadata = TopicMetadata(0, "", "", {0: leader}, replicas, replicas if in_sync is None else in_sync, True, True)
    changed = {name.replace("_", "."): str(value) for name, value in config.items()}
    return topology.Described(metadata, topology.config_of(topology.wanted(topic), replicas) | changed)


@pytest.mark.parametrize("replicas", [3, 4, 5])
def test_what_is_created_on_three_brokers_or_more_is_safe(replicas):
    assert judge("shop", {topic.under("shop"): described(topic, replicas) for topic in Topic}, replicas) == []


@pytest.mark.parametrize(
    ("topic", "change", "is_finding", "advice"),
    [
        ("journal", {"replicas": 1}, True, "the replication factor is 1"),
        ("journal", {"replicas": 2}, False, "writes stop while any broker is down. Raise it to 3"),
        ("journal", {"replicas": 2, "min_insync_replicas": 1}, True, "Set it to 2"),
        ("journal", {"min_insync_replicas": 1}, True, "Set it to 2"),
        ("journal", {"min_insync_replicas": 3}, False, "is every replica"),
        ("replies", {"unclean_leader_election_enable": "true"}, True, "Set it to false"),
        ("events", {"in_sync": 2}, False, "some replicas are out of sync"),
        ("events", {"in_sync": 1}, True, "too few replicas are in sync"),
        ("events", {"leader": -1}, True, "too few replicas are in sync"),
        ("journal", {"retention_ms": 30 * 86_400_000}, False, "cuts the history"),
        ("journal", {"retention_ms": 3_600_000}, True, "Set it to -1"),
        ("events", {"retention_ms": 86_400_000}, False, "Set it to 604800000"),
        ("control", {"retention_ms": 3_600_000}, True, "loses work"),
        ("internal", {"retention_bytes": 1 << 30}, True, "however new they are"),
        ("dead-letters", {"retention_ms": 3_600_000}, False, "loses what is not read"),
        ("notifications", {"retention_bytes": 0}, False, "Set it to -1"),
        ("notifications", {"cleanup_policy": "compact"}, True, "Set it to delete"),
        ("retained", {"cleanup_policy": "compact,delete"}, True, "Set it to compact"),
        ("snapshots", {"delete_retention_ms": 1000}, True, "bring deleted records back"),
        ("snapshots", {"min_cleanable_dirty_ratio": 0.5}, False, "delays compaction"),
        ("snapshots", {"segment_ms": 604_800_000}, False, "delays compaction"),
    ],
)
def test_each_unsafe_setting(topic, change, is_finding, advice):
    [remark] = judge("shop", {f"shop.{topic}": described(Topic(topic), **change)}, 3)
    assert remark.is_finding is is_finding and remark.text.startswith(f"shop.{topic}: ") and advice in remark.text


def test_kafkas_own_logs_and_what_is_so_of_all_topics():
    topics = {topic.under("shop"): described(topic, 1) for topic in Topic}
    own = dict.fromkeys(("__transaction_state", "__consumer_offsets"), described(Topic.CATALOG, 1))
    ours, transactions, offsets = judge("shop", topics | own, 3)
    assert ours.is_finding and ours.text.startswith("shop.*: the replication factor is 1")
    assert transactions.is_finding and "transaction.state.log.replication.factor" in transactions.text
    assert not offsets.is_finding and "offsets.topic.replication.factor" in offsets.text


async def run(*arguments):
    return await asyncio.to_thread(CliRunner().invoke, commands, ["topics", *map(str, arguments)])


async def test_one_broker_is_a_warning_and_an_unsafe_setting_there_a_finding(stage):
    result = await run("check")
    assert (result.exit_code, result.stdout) == (0, "The topics are in order.\n")
    assert result.stderr.startswith("warning: the cluster has one broker") and result.stderr.count("\n") == 1
    assert (await run("check", "--strict")).exit_code == 1

    await stage.configure("journal", retention_bytes=1 << 30, unclean_leader_election_enable="true")
    result = await run("check", "--json")
    verdict = json.loads(result.stdout)
    assert result.exit_code == 1 and not verdict["ok"] and len(verdict["findings"]) == 2

    again = await run("create", "--partitions", 1, "--replicas", 3)
    assert again.exit_code == 0 and "with 1 replica, not 3" in again.stderr and "retention.bytes" in again.stderr


async def test_strimzis_topics_are_those_of_topics_create_and_are_adopted(bare_stage):
    stage = bare_stage
    resources = printed("topics", "strimzi", "--cluster", "main", "--partitions", 3, "--replicas", 1)
    specs = {Topic(each["spec"]["topicName"].partition(".")[2]): each["spec"] for each in yaml.safe_load_all(resources)}
    await asyncio.gather(*(stage.create_topic(t, spec["partitions"], **spec["config"]) for t, spec in specs.items()))
    with pytest.raises(StateflowsError, match="have been made with 3 partitions, not 8"):
        await stage.create(partitions=8)
    assert [(await stage.create(partitions)).partitions for partitions in (None, 3)] == [3, 3]
    await stage.produce(deposit("a", 1))
    await stage.drain()
    assert await stage.entries() == {"a": [1]}

    adopted = [await stage.config(topic) for topic in Topic]
    stage.prefix, adopter = f"{stage.prefix}-made", stage.prefix
    stage.set(prefix=stage.prefix)
    await stage.create(partitions=1)
    assert [await stage.config(topic) for topic in Topic] == adopted
    stage.prefix = adopter


async def test_a_writer_that_was_fenced_says_so(stage):
    records = {(Topic.NOTIFICATIONS, 0): [(b"key", b"value", ())]}
    async with stage.log() as log:
        layout = await log.layout()
        async with log.writer("one", layout) as old:
            await old.commit(records, 0)
            async with log.writer("one", layout):
                with pytest.raises(Fenced):
                    await old.commit(records, 0)

"""Judges whether Kafka will keep what it has acknowledged, by each topic's replication and retention."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from aiokafka import errors

from stateflows_es.kafka import topology
from stateflows_es.kafka.connection import Connection
from stateflows_es.kafka.topology import Described
from stateflows_es.model.topics import INPUTS, Topic
from stateflows_es.runtime.ports import LogError

_HOUR = 3_600_000
_DAY = 24 * _HOUR
_OWN_LOGS = {"__transaction_state": "transaction.state.log", "__consumer_offsets": "offsets.topic"}


class Remark(NamedTuple):
    is_finding: bool
    """Whether one fault can lose records. A warning is of a cost that someone may have chosen."""
    text: str


async def judge_topics(connection: Connection, prefix: str, *, with_kafkas_own: bool) -> list[Remark]:
    names = [topic.under(prefix) for topic in Topic]
    topics = await topology.describe_in_full(connection, names)
    unseen = []
    for name in _OWN_LOGS if with_kafkas_own else ():
        if (visible := await _if_visible(connection, name)) is None:
            unseen.append(Remark(False, f"{name}: not checked. That needs Describe and DescribeConfigs on it"))
        topics |= visible or {}
    return judge(prefix, topics, len(connection.client.cluster.brokers())) + unseen


async def _if_visible(connection: Connection, name: str) -> Mapping[str, Described] | None:
    try:
        return await topology.describe_in_full(connection, [name])
    except LogError as error:
        if isinstance(error.__cause__, errors.TopicAuthorizationFailedError):
            return None
        raise


def judge(prefix: str, topics: Mapping[str, Described], live_brokers: int) -> list[Remark]:
    """What is so of several topics is said once."""
    ours = {topic.under(prefix): topic for topic in Topic}
    brokers = max([live_brokers, *(described.metadata.replicas for described in topics.values())])
    subjects: defaultdict[Remark, list[str]] = defaultdict(list)
    for name, described in topics.items():
        retention = _judge_retention(ours[name], described.config) if name in ours else ()
        for remark in (*_judge_replication(name, described, brokers), *retention):
            subjects[remark].append(name)
    remarks = [
        Remark(remark.is_finding, f"{_list_of(names, prefix, ours)}: {remark.text}")
        for remark, names in subjects.items()
    ]
    if brokers == 1:
        remarks.append(
            Remark(False, "the cluster has one broker, whose disk is the only copy. For production use three")
        )
    return remarks


def _list_of(names: list[str], prefix: str, ours: Iterable[str]) -> str:
    if set(ours) <= set(names):
        names = [f"{prefix}.*", *(name for name in names if name in _OWN_LOGS)]
    return ", ".join(names)


def _judge_replication(name: str, described: Described, brokers: int) -> Iterator[Remark]:
    replicas, in_sync = described.metadata.replicas, described.metadata.in_sync
    needed = int(described.config["min.insync.replicas"])
    # Nothing depends on the offsets that are copied there.
    matters = name != "__consumer_offsets"
    more = "Raise it to 3 with kafka-reassign-partitions.sh"
    if name in _OWN_LOGS:
        more += f", and set the brokers' {_OWN_LOGS[name]}.replication.factor"
    if described.config["unclean.leader.election.enable"] == "true":
        yield Remark(matters, "unclean.leader.election.enable=true lets a stale replica lead. Set it to false")
    if replicas == 1 < brokers:
        yield Remark(matters, f"the replication factor is 1, so one lost disk loses records. {more}")
    elif replicas > 1 and needed < 2:
        yield Remark(matters, "min.insync.replicas=1 lets one broker alone acknowledge a commit. Set it to 2")
    if replicas > 1 and needed >= replicas:
        cure = more if replicas == 2 else f"Set it to {replicas // 2 + 1}"
        what = "the replication factor is 2" if replicas == 2 else f"min.insync.replicas={needed} is every replica"
        yield Remark(False, f"{what}, so writes stop while any broker is down. {cure}")
    if in_sync < min(needed, replicas) or min(described.metadata.leaders.values()) < 0:
        yield Remark(True, "too few replicas are in sync to take writes. Bring the missing brokers back")
    elif in_sync < replicas:
        yield Remark(False, "some replicas are out of sync. Let them catch up before you stop another broker")


def _judge_retention(topic: Topic, config: Mapping[str, str]) -> Iterator[Remark]:
    wanted = topology.wanted(topic)["config"]
    if (policy := config["cleanup.policy"]) != wanted["cleanup.policy"]:
        if topic not in topology.NEED_POLICY:  # Every command refuses those.
            yield Remark(True, f"cleanup.policy={policy} would lose records. Set it to {wanted['cleanup.policy']}")
    elif policy == "compact":
        yield from _judge_compaction(topic, config, wanted)
    else:
        yield from _judge_deletion(topic, config, wanted["retention.ms"])


def _judge_deletion(topic: Topic, config: Mapping[str, str], usual: int) -> Iterator[Remark]:
    holds_state = topic is Topic.JOURNAL or topic in INPUTS
    kept, size = int(config["retention.ms"]), int(config["retention.bytes"])
    if size >= 0:
        yield Remark(holds_state, f"retention.bytes={size} removes records however new they are. Set it to -1")
    if kept < 0 or kept >= usual >= 0:
        return
    if holds_state and kept < _DAY:
        cost = "loses work if the workers are down for less than a day"
    elif topic is Topic.JOURNAL:
        cost = "cuts the history that replay, verify and rebuild need"
    else:
        cost = "loses what is not read by then"
    yield Remark(holds_state and kept < _DAY, f"retention.ms={kept} {cost}. Set it to {usual}")


def _judge_compaction(topic: Topic, config: Mapping[str, str], wanted: Mapping[str, int]) -> Iterator[Remark]:
    if topic is Topic.SNAPSHOTS and (kept := int(config["delete.retention.ms"])) < wanted["delete.retention.ms"]:
        cost = "lets a restore that takes longer bring deleted records back"
        yield Remark(kept < _HOUR, f"delete.retention.ms={kept} {cost}. Set it to {wanted['delete.retention.ms']}")
    for name in "segment.bytes", "segment.ms", "max.compaction.lag.ms", "min.cleanable.dirty.ratio":
        if name in wanted and float(config[name]) > wanted[name]:
            cost = "delays compaction, so old values linger and are read at each start"
            yield Remark(False, f"{name}={config[name]} {cost}. Set it to {wanted[name]}")

"""Makes the new deployment's topics, or finds how far an earlier run has got with them.

They get their `deployment` record last, so no worker or client uses them before they are whole.
"""

from hashlib import sha256
from pathlib import Path

from stateflows_es.app import App
from stateflows_es.kafka import topology
from stateflows_es.kafka.admin import create_named
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.member import count_workers
from stateflows_es.kafka.topology import TopologyError
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.wire.rebuild import Rebuild, rebuild_in


async def prepare_topics(log: KafkaLog, source: Layout, partitions: int | None, replicas: int | None) -> Layout:
    """Raises unless they are new, empty, or an unfinished rebuild of `source`."""
    prefix = log.prefix
    found = await topology.describe_topics(log.connection, prefix)
    begun = rebuild_in(await log.read_catalog(wait=True)) if Topic.CATALOG in found else None
    existing = next((each.facts.partitions for topic, each in found.items() if topic is not Topic.CATALOG), None)
    count = partitions or (begun.partitions if begun else existing) or source.partitions
    if begun is None or log.catalog.has_deployment:
        await _require_empty(log, found, begun)
    elif begun.journal_id != source.topics[Topic.JOURNAL].id:
        raise TopologyError(f"the {prefix}.* topics are not empty: they hold an unfinished rebuild of {begun.source}.*")
    if (fixed := begun.partitions if begun else existing) not in (None, count):
        raise TopologyError(f"the {prefix}.* topics have {fixed} partitions, not {count}. {start_over(prefix)}")
    if missing := [topic for topic in Topic if topic not in found]:
        await create_named(log, {topic.under(prefix): topology.wanted(topic) for topic in missing}, count, replicas)
        found = await topology.describe_topics(log.connection, prefix)
    if faults := list(topology.find_faults(prefix, found, count)):
        raise TopologyError("; ".join(faults))
    return Layout(prefix, count, {topic: each.facts for topic, each in found.items()}, {})


def start_over(prefix: str) -> str:
    return f"Give another prefix, or delete the {prefix}.* topics"


def fingerprint_of(app: App, *options: object) -> str:
    """Of the files that create its behaviors. What they import is not looked at."""
    paths = {Path(behavior._site.rpartition(":")[0]) for behavior in app._behaviors}
    files = sorted(path.read_bytes() for path in paths if path.is_file())
    return sha256(b"".join([repr(options).encode(), *files])).hexdigest()


async def _require_empty(log: KafkaLog, found: dict[Topic, topology.Found], finished: Rebuild | None) -> None:
    """Those that `topics create` has just made will do."""
    prefix = log.prefix
    if finished is not None:
        raise TopologyError(f"the {prefix}.* topics are not empty: the rebuild from {finished.source}.* has finished")
    if log.catalog.has_deployment and (owner := log.catalog.deployment.app) != log.app_name:
        raise TopologyError(f"the {prefix}.* topics belong to the app {owner!r}. Give another prefix")
    for topic, described in found.items():
        ends = [await log.end((topic, number)) for number in range(described.facts.partitions)]
        if any(ends) and not (topic is Topic.CATALOG and log.catalog.has_deployment):
            raise TopologyError(
                f"the {prefix}.* topics are not empty: {topic.under(prefix)} holds records. {start_over(prefix)}"
            )
    if found and await count_workers(log.connection, prefix):
        raise TopologyError(f"the {prefix}.* topics have workers running. Stop them, or give another prefix")

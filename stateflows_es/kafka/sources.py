"""Fixes where an app's sources begin, the first time that a worker has them."""

from collections.abc import Mapping

from stateflows_es.behaviors.sources import Source
from stateflows_es.kafka.admin import write_catalog
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.reader import EARLIEST, LATEST, find_offset
from stateflows_es.kafka.topology import TopologyError
from stateflows_es.model.topics import Layout, SourceStart, Topic, describe_missing_source
from stateflows_es.wire.catalog import source_start_entry

# On any other, what a source does with a record would give it a further one.
_READABLE = (Topic.NOTIFICATIONS, Topic.RETAINED)


async def begin_sources(log: KafkaLog, sources: Mapping[str, Source]) -> Layout:
    """Raises `TopologyError` for a new source without a topic. One that has lost its topic only waits for it."""
    if own := sources.keys() & {topic.under(log.prefix) for topic in Topic if topic not in _READABLE}:
        raise TopologyError(f"{min(own)} cannot be a source: it is one of the topics that this app runs on")
    begun = (await log.read_catalog(wait=True)).source_starts if sources else {}
    if new := [name for name in sources if name not in begun]:
        found = await log.connection.describe(new)
        if missing := [name for name in new if name not in found]:
            raise TopologyError(describe_missing_source(missing[0]))
        entries = []
        for name in new:
            # The committed end lies before any open transaction, none of whose records may be skipped.
            which = LATEST if sources[name].start == "latest" else EARLIEST
            numbers = range(len(found[name].leaders))
            offsets = [await find_offset(log.connection, name, n, which, committed=True) for n in numbers]
            entries.append(source_start_entry(name, SourceStart(found[name].id, tuple(offsets))))
        await write_catalog(log, entries)
        await log.read_catalog(wait=True)
    log.sources = list(sources)
    return await log.layout()

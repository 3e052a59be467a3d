"""Restores partitions into a temporary cache, one at a time. It never fences, so workers carry on."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stateflows_es.cache import open_temporary_cache
from stateflows_es.model.topics import Layout
from stateflows_es.runtime.gaps import Gap, step_over_gap
from stateflows_es.runtime.ports import Cache, Log
from stateflows_es.runtime.restore import Restored, restore


@asynccontextmanager
async def restored_copy(log: Log, layout: Layout, partition: int) -> AsyncIterator[tuple[Cache, Restored]]:
    with open_temporary_cache() as cache:
        yield cache, await restore(log, cache, layout, partition)


async def find_gaps(log: Log, layout: Layout, partition: int) -> list[Gap]:
    """What would stop the partition's next owner."""
    async with restored_copy(log, layout, partition) as (_, restored):
        in_inputs = [await step_over_gap(log, layout, source) for source in restored.progress.being_read]
        return [gap for gap in (*restored.gaps, *in_inputs) if gap and not gap.is_accepted(layout)]

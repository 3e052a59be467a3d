"""The instances whose mailboxes are paused."""

from stateflows_es.model.outcome import Pause
from stateflows_es.model.topics import Layout
from stateflows_es.replay.inspection import restored_copy
from stateflows_es.runtime.gaps import require_accepted
from stateflows_es.runtime.mailboxes import PAUSES
from stateflows_es.runtime.ports import Log
from stateflows_es.wire.records import home_of
from stateflows_es.wire.stored import decode_pause


async def read_pauses(log: Log, layout: Layout, beside: str | None = None) -> dict[str, Pause]:
    """By key: on all partitions, or on the one that has the key `beside`."""
    pauses: dict[str, Pause] = {}
    for partition in range(layout.partitions) if beside is None else [home_of(beside.encode(), layout.partitions)]:
        async with restored_copy(log, layout, partition) as (cache, restored):
            require_accepted(restored.gaps, layout)
            pauses |= {name.removeprefix(PAUSES): decode_pause(value) for name, value in cache.scan(PAUSES)}
    return pauses

"""The current state of every instance."""

from collections.abc import AsyncGenerator
from typing import Any

from stateflows_es.model.statuses import Lifecycle
from stateflows_es.model.topics import Layout
from stateflows_es.replay.inspection import restored_copy
from stateflows_es.replay.lines import export_line
from stateflows_es.runtime import instances
from stateflows_es.runtime.calls.prepared import locked_by
from stateflows_es.runtime.gaps import require_accepted
from stateflows_es.runtime.mailboxes import PAUSES, SUSPENSIONS
from stateflows_es.runtime.ports import Log
from stateflows_es.wire.stored import decode_instance, decode_pause, decode_suspension


async def export_partition(log: Log, layout: Layout, partition: int) -> AsyncGenerator[dict[str, Any], None]:
    """In the order of the keys, as of one commit."""
    async with restored_copy(log, layout, partition) as (cache, restored):
        require_accepted(restored.gaps, layout)
        for name, value in cache.scan(instances.TABLE):
            instance = decode_instance(value)
            # What has only refused events, or was reset, is stored for its revision alone.
            if instance.lifecycle is Lifecycle.NOT_INITIALIZED:
                continue
            key = name.removeprefix(instances.TABLE)
            line = export_line(key, instance)
            if paused := cache.get(PAUSES + key):
                pause = decode_pause(paused)
                line |= {"held": pause.held} if pause.held else {"waiting": pause.waiting} if pause.waiting else {}
            if suspension := cache.get(SUSPENSIONS + key):
                line["paused"] = decode_suspension(suspension)
            if root := locked_by(cache, key):
                line["locked_by"] = root
            yield line

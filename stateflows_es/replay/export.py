"""The current state of every instance."""

from collections.abc import AsyncGenerator
from typing import Any

from msgspec import Raw

from stateflows_es.model.keys import class_of
from stateflows_es.model.statuses import Lifecycle
from stateflows_es.model.topics import Layout
from stateflows_es.replay.inspection import restored_copy
from stateflows_es.runtime import instances
from stateflows_es.runtime.calls.prepared import locked_by
from stateflows_es.runtime.gaps import require_accepted
from stateflows_es.runtime.mailboxes import PAUSES
from stateflows_es.runtime.ports import Log
from stateflows_es.wire.stored import decode_instance, decode_pause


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
            line = {
                "key": key,
                "status": instance.lifecycle,
                "version": instance.version,
                "revision": instance.revision,
                "states": instance.states,
                "data": Raw(instance.data),
            }
            if instance.state_data and class_of(key).startswith("StateMachine/"):  # An entity's is bookkeeping.
                line["state_data"] = {state: Raw(data) for state, data in instance.state_data.items()}
            if (paused := cache.get(PAUSES + key)) and (held := decode_pause(paused).held):
                line["held"] = held
            if root := locked_by(cache, key):
                line["locked_by"] = root
            yield line

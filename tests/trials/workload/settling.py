"""Finds out through a client when all work is done."""

import asyncio

from stateflows_es.model.events import ContextValuesRequest
from stateflows_es.wire.records import home_of
from tests.trials.workload.ledger import witness


async def settle(sender, cast, lull):
    """Until no instance expects anything more, and none has had a turn for a while."""
    keys = [*cast.ledgers, *cast.followers[:3], *cast.alarms, *cast.tellers, *cast.mills, *cast.witnesses, *cast.purses]
    if sender.foreign:
        keys += _keys_on_other_partitions(keys, sender.foreign.partitions)
    earlier = None
    while True:
        results = await asyncio.gather(*(sender.insist(key, ContextValuesRequest()) for key in keys))
        revisions = [result.revision for result in results]
        data = {key: (result.response or {}).get("data") or {} for key, result in zip(keys, results, strict=True)}
        if revisions == earlier and not _expects_more(cast, data):
            return
        earlier = revisions
        await asyncio.sleep(lull)


def _expects_more(cast, data):
    """What waits for a time may wait long, if a clock has jumped."""
    promises = cast.promises + sum(data[key].get("promises", 0) for key in cast.ledgers)
    is_behind = any(
        head != data[publisher].get("head")
        for key in cast.followers[:3]
        for publisher, head in data[key].get("heads", {}).items()
    )
    return promises > 0 or is_behind or any(data[key].get("ticks") for key in cast.alarms)


def _keys_on_other_partitions(keys, partitions):
    """A partition without instances still has records to forward."""
    found, number = {home_of(key.encode(), partitions): None for key in keys}, 0
    while len(found) < partitions:
        key = witness[f"probe{(number := number + 1)}"].key
        found.setdefault(home_of(key.encode(), partitions), key)
    return [key for key in found.values() if key]

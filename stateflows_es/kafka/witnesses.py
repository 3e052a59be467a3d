"""Finds out whether a broker that has answered as a partition's leader still was one.

A leader that was frozen or cut off answers on until it hears of its successor, and tells of a log that ends too
early. Whatever the successor has acknowledged is on a majority of the replicas, and each of those knows its epoch.
"""

import asyncio
from typing import Any

from aiokafka import errors

from stateflows_es.kafka.metadata import Term, TopicIdsRequest


async def confirm(client: Any, topic: str, partition: int, term: Term) -> None:
    """Raises a retriable error unless enough of the other replicas know of no later term."""
    witnesses = [node for node in term.in_sync if node != term.leader]
    # With the leader they are a majority. Only a replica that is in sync can succeed it.
    needed = min(len(witnesses), len(term.replicas) // 2)
    if not needed:
        return
    asking = {asyncio.create_task(client.send(node, TopicIdsRequest([topic]))) for node in witnesses}
    try:
        while needed > 0:
            answered, asking = await asyncio.wait(asking, return_when=asyncio.FIRST_COMPLETED)
            failures = [failure for task in answered if (failure := task.exception())]
            for task in answered:
                if not task.exception():
                    needed -= 1
                    known = task.result().topics[0].terms.get(partition)
                    if known and known.epoch > term.epoch:
                        raise errors.NotLeaderForPartitionError(f"{topic}[{partition}]")
            if needed > len(asking):
                raise failures[0]
    finally:
        for task in asking:
            task.cancel()

"""How far the workers are behind their inputs, and the projector behind the journal."""

import asyncio
from collections import defaultdict
from typing import Any, Literal

from aiokafka.protocol.commit import OffsetFetchRequest
from fastapi import Response
from pydantic import BaseModel

from stateflows_es.http.console.access import is_unruled
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.kafka.connection import Connection, raise_for
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.member import count_workers, group_of
from stateflows_es.kafka.reader import EARLIEST, LATEST, find_offset
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.topics import INPUTS
from stateflows_es.readmodel.queries import Lag


class _Whose(BaseModel):
    of: Literal["workers", "projector"]


async def measure_lag(visit: Visit) -> Response:
    """One at a time, so that the workers' shows even with no database."""
    whose = visit.query(_Whose).of
    return json_response(await (_of_workers(visit) if whose == "workers" else _of_projector(visit)))


async def _of_projector(visit: Visit) -> Lag:
    lag = await (await visit.site.backend.read_model()).lag()
    if not is_unruled(visit.site):
        # An error may name any tenant's instance.
        for part in [*lag.partitions, *lag.projections]:
            part.error = part.error and "the projector's log says why"  # type: ignore[attr-defined]
    return lag


async def _of_workers(visit: Visit) -> dict[str, Any]:
    channel = await visit.site.backend.channel()
    if not isinstance(log := channel.log, KafkaLog):
        raise StateflowsError("this gateway does not run on Kafka, so its workers have no lag to show")
    inputs = {topic.under(log.prefix): topic.value for topic in INPUTS}
    topics = await log.connection.describe([*inputs, *visit.site.app._sources])
    positions = await _positions(log.connection, group_of(log.prefix))

    async def behind(topic: str, partition: int) -> int:
        position = positions.get((topic, partition), -1)
        if position < 0:
            position = await find_offset(log.connection, topic, partition, EARLIEST)
        return max(0, await find_offset(log.connection, topic, partition, LATEST, committed=True) - position)

    places = [(name, partition) for name, topic in topics.items() for partition in topic.leaders]
    partitions = [defaultdict[str, int](int) for _ in range(channel.layout.partitions)]
    for (topic, partition), count in zip(places, await asyncio.gather(*(behind(*p) for p in places)), strict=True):
        # A partition beyond the app's count is read by the owner of its number modulo that.
        partitions[partition % len(partitions)][inputs.get(topic, "sources")] += count
    return {"workers": await count_workers(log.connection, log.prefix), "partitions": partitions}


async def _positions(connection: Connection, group: str) -> dict[tuple[str, int], int]:
    """The copy that workers write about once a second."""

    async def attempt() -> dict[tuple[str, int], int]:
        coordinator = await connection.find_coordinator(group)
        response = await connection.client.send(coordinator, OffsetFetchRequest(group, None))
        raise_for(response.error_code)
        return {(topic, number): offset for topic, partitions in response.topics for number, offset, *_ in partitions}

    return await connection.persist("a request for the workers' offsets", attempt)

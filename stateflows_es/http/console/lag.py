"""How far the workers are behind their inputs, and the projector behind the journal."""

from typing import Any, Literal

from fastapi import Response
from pydantic import BaseModel

from stateflows_es.http.console.access import is_unruled
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.kafka.lag import workers_lag
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.member import count_workers
from stateflows_es.model.errors import StateflowsError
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
    partitions = await workers_lag(log, channel.layout.partitions, visit.site.app._sources)
    return {"workers": await count_workers(log.connection, log.prefix), "partitions": list(map(dict, partitions))}

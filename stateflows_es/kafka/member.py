"""What anyone can ask Kafka about the members of the workers' group, without joining it."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from aiokafka.protocol.admin import DescribeGroupsRequest

from stateflows_es.kafka.assignor import Claim
from stateflows_es.kafka.connection import Connection, raise_for
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.offers import Offer

_BACKOFF = 0.1


def group_of(prefix: str) -> str:
    return f"{prefix}.workers"


async def count_workers(connection: Connection, prefix: str) -> int:
    return len(await _describe_members(connection, prefix))


async def find_offers(connection: Connection, prefix: str) -> list[Offer]:
    """Kafka tells none while the group is rebalancing."""
    claims = (claim_in(metadata) for *_, metadata, _ in await _describe_members(connection, prefix) if metadata)
    return [claim.offer for claim in claims if claim.offer]


async def await_offers(connection: Connection, prefix: str, timeout: float) -> list[Offer]:
    """Gives workers a while to come up, or to agree."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not (offers := await find_offers(connection, prefix)):
                await asyncio.sleep(_BACKOFF)
            return offers
    raise StateflowsError("no worker is running. Start one with `stateflows worker`, and run this again")


async def _describe_members(connection: Connection, prefix: str) -> list[Any]:
    async def attempt() -> list[Any]:
        coordinator = await connection.find_coordinator(group_of(prefix))
        response = await connection.client.send(coordinator, DescribeGroupsRequest([group_of(prefix)]))
        error_code, _, _, _, _, members, *_ = response.groups[0]
        raise_for(error_code)
        return list(members)

    return await connection.persist("a request for the workers", attempt)


def claim_in(metadata: bytes) -> Claim:
    return msgspec.json.decode(ConsumerProtocolMemberMetadata.decode(metadata).user_data, type=Claim)

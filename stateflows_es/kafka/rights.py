"""Finds a worker's missing ACLs as it starts. One on a topic that is seldom written would show only much later."""

from collections.abc import Sequence

from aiokafka import errors
from aiokafka.client import CoordinationType

from stateflows_es.kafka.acls import acls_of
from stateflows_es.kafka.connection import Connection
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.refusals import describe_denial
from stateflows_es.runtime.ports import LogError


async def require_worker_rights(log: KafkaLog, sources: Sequence[str]) -> None:
    acls = acls_of(["worker"], log.prefix, source=sources)
    needed = {acl.name: acl.operations for acl in acls if acl.resource == "topic"}
    missing = [
        f"{operation} on the topic {name}"
        for name, topic in sorted((await log.connection.describe(needed, with_permissions=True)).items())
        for operation, is_allowed in (("Read", topic.is_readable), ("Write", topic.is_writable))
        if operation in needed[name] and not is_allowed
    ]
    for start in (acl.name for acl in acls if acl.resource == "transactional-id"):
        if not await _may_transact(log.connection, f"{start}0"):
            missing.append(f"Write on the transactional ids that begin with {start}")
    if missing:
        raise LogError(describe_denial(", nor ".join(missing)))


async def _may_transact(connection: Connection, name: str) -> bool:
    """Asks only for its coordinator, since starting a producer would fence the partition's owner."""

    async def attempt() -> bool:
        try:
            await connection.client.coordinator_lookup(CoordinationType.TRANSACTION, name)
        except errors.TransactionalIdAuthorizationFailed:
            return False
        return True

    return await connection.persist("a request for the coordinator of transactions", attempt)

"""Requests to the brokers, with an end to every retry and an error that says what to do."""

import asyncio
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup, CoordinationType

from stateflows_es.kafka.dialer import GRACE, Dialer
from stateflows_es.kafka.metadata import Term, TopicIdsRequest, TopicMetadata
from stateflows_es.kafka.refusals import UNAUTHORIZED, ConnectFailure, Refusal, describe_denial
from stateflows_es.kafka.witnesses import confirm
from stateflows_es.runtime.ports import LogError
from stateflows_es.settings import Settings

T = TypeVar("T")

PATIENCE = 8.0
_BACKOFF = 0.05


def client_options(settings: Settings, dialer: Dialer, request_timeout: float = PATIENCE) -> dict[str, Any]:
    """What every aiokafka client of ours is made with."""
    return {
        "bootstrap_servers": settings.bootstrap_servers,
        "client_id": "stateflows",
        "request_timeout_ms": round(request_timeout * 1000),
        **dialer.options,
    }


def raise_for(error_code: int, detail: str | None = None, *, needs: str | None = None) -> None:
    """`needs` is the operation and the resource that the ACLs must allow."""
    if error_code:
        kind = errors.for_code(error_code)
        detail = needs if kind in UNAUTHORIZED else detail
        raise kind(*([detail] if detail else []))


def explain(error: BaseException) -> str:
    """aiokafka wraps most failures in a plain `KafkaError`, and keeps the real one as its cause."""
    cause = error.__cause__ or error
    if isinstance(cause, ConnectFailure):
        return str(cause)
    if type(cause) in UNAUTHORIZED:
        return describe_denial(cause.args[0] if cause.args else UNAUTHORIZED[type(cause)])
    return " ".join([type(cause).__name__, *map(str, cause.args)])


async def close_client(client: Any) -> None:
    """aiokafka takes a cancellation that arrives meanwhile for that of its own task, and drops it."""
    task = asyncio.current_task()
    assert task is not None
    earlier = task.cancelling()
    await client.close()
    if task.cancelling() > earlier:
        raise asyncio.CancelledError


class _Client(AIOKafkaClient):  # type: ignore[misc]
    # aiokafka has one lock for all brokers, so a silent one would hold up the connections to the others.
    _get_conn_lock = nullcontext()

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._last_to_fail: int | None = None
        self._dialling = defaultdict[int, asyncio.Lock](asyncio.Lock)

    async def _get_conn(self, node_id: int, **options: Any) -> Any:
        async with self._dialling[node_id]:
            return await super()._get_conn(node_id, **options)

    def get_random_node(self) -> int:
        """aiokafka's would wait for a silent broker again and again."""
        nodes: list[int] = [broker.nodeId for broker in self.cluster.brokers()]
        return random.choice([node for node in nodes if node != self._last_to_fail] or nodes)

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        try:
            return await super().send(node_id, request, **options)
        except errors.KafkaError:
            self._last_to_fail = node_id
            raise

    async def ready(self, node_id: int, **options: Any) -> bool:
        """aiokafka's says only that a broker is not ready, whatever the cause."""
        with self._ssl_context.watched() as watch:
            is_ready: bool = await super().ready(node_id, **options)
        if not is_ready and watch.failure:
            raise watch.failure
        return is_ready

    async def _metadata_update(self, cluster: Any, topics: Iterable[str]) -> Any:
        """aiokafka would take no topics for all of them, and each connection would keep the whole cluster's."""
        return await super()._metadata_update(cluster, iter(topics))

    def limit_requests(self, timeout: float) -> None:
        self._request_timeout_ms = round(timeout * 1000)

    async def send_slow(self, node_id: int, request: Any, timeout: float) -> Any:
        """On a socket of its own, since a broker answers in order. Connecting keeps the usual limit."""
        if not await self.ready(node_id, group=ConnectionGroup.COORDINATION):
            raise errors.NodeNotReadyError(node_id)
        self._conns[node_id, ConnectionGroup.COORDINATION]._request_timeout = timeout
        return await self.send(node_id, request, group=ConnectionGroup.COORDINATION)


class Connection:
    def __init__(self, client: Any, servers: str) -> None:
        self.client = client
        self._servers = servers
        self._terms: dict[tuple[str, int], Term] = {}

    async def persist(self, doing: str, attempt: Callable[[], Awaitable[T]]) -> T:
        time, deadline = asyncio.get_running_loop().time, None
        while True:
            try:
                return await attempt()
            except errors.KafkaError as error:
                self._terms.clear()
                if not error.retriable:
                    raise LogError(f"Kafka at {self._servers} refused {doing}: {explain(error)}") from error
                # Counted from the first failure, which may only mean that a handler blocked the event loop.
                deadline = deadline or time() + PATIENCE
                if isinstance(error, Refusal):
                    deadline = min(deadline, time() + GRACE)
                if time() > deadline:
                    if isinstance(error, ConnectFailure):
                        raise LogError(f"cannot reach Kafka at {self._servers} for {doing}: {error}") from error
                    brokers = ", ".join(f"{broker.host}:{broker.port}" for broker in self.client.cluster.brokers())
                    raise LogError(
                        f"Kafka at {self._servers} did not answer {doing} ({explain(error)}); check that its "
                        f"brokers are up and can be reached as {brokers}"
                    ) from error
            await asyncio.sleep(_BACKOFF)

    async def ask_any(self, request: Any) -> Any:
        return await self.client.send(self.client.get_random_node(), request)

    async def ask_leader(self, topic: str, partition: int, request: Any) -> Any:
        return await self.client.send((await self._term_of(topic, partition)).leader, request)

    async def ask_true_leader(self, topic: str, partition: int, request: Any) -> Any:
        """For an answer that must know of all that was written before the call."""
        if (known := self._terms.get((topic, partition))) and len(known.in_sync) < len(known.replicas):
            del self._terms[topic, partition]  # The others may have caught up, and then taken over.
        term = await self._term_of(topic, partition)
        response = await self.client.send(term.leader, request)
        await confirm(self.client, topic, partition, term)
        return response

    async def _term_of(self, topic: str, partition: int) -> Term:
        if (topic, partition) not in self._terms:
            found = (await self.ask_any(TopicIdsRequest([topic]))).topics[0]
            raise_for(found.error_code, topic, needs=f"Describe on the topic {topic}")
            self._terms |= {(topic, number): term for number, term in found.terms.items() if term.leader >= 0}
        if (topic, partition) not in self._terms:
            raise errors.LeaderNotAvailableError(f"{topic}[{partition}]")
        return self._terms[topic, partition]

    async def find_coordinator(self, group: str) -> int:
        try:
            node: int = await self.client.coordinator_lookup(CoordinationType.GROUP, group)
        except errors.GroupAuthorizationFailedError as error:
            raise type(error)(f"Describe on the group {group}, or the Read that a worker needs") from None
        return node

    async def describe(self, names: Iterable[str], *, with_permissions: bool = False) -> dict[str, TopicMetadata]:
        """The topics that exist. Asking never creates one."""

        async def attempt() -> dict[str, TopicMetadata]:
            topics = (await self.ask_any(TopicIdsRequest(list(names), with_permissions))).topics
            existing = [topic for topic in topics if topic.error_code != errors.UnknownTopicOrPartitionError.errno]
            for topic in existing:
                raise_for(topic.error_code, topic.name, needs=f"Describe on the topic {topic.name}")
            return {topic.name: topic for topic in existing}

        return await self.persist("a request for the topics", attempt)


@asynccontextmanager
async def connect(settings: Settings, request_timeout: float = PATIENCE) -> AsyncIterator[Connection]:
    """`request_timeout` holds once a first broker has answered, since that attempt is not repeated."""
    dialer = Dialer(settings)
    client = _Client(**client_options(settings, dialer))
    try:
        try:
            with dialer.watched() as watch:
                await client.bootstrap()
        except (errors.KafkaError, OSError) as error:
            if watch.failure:
                raise LogError(f"cannot reach Kafka at {settings.bootstrap_servers}: {watch.failure}") from error
            raise LogError(
                f"cannot reach Kafka at {settings.bootstrap_servers}. Set STATEFLOWS_BOOTSTRAP_SERVERS to your "
                'brokers, or start one here with `stateflows local up` and `eval "$(stateflows local env)"`'
            ) from error
        client.limit_requests(request_timeout)
        yield Connection(client, settings.bootstrap_servers)
    finally:
        await close_client(client)

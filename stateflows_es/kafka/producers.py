"""Producing, with guards against what aiokafka's producer gets wrong.

- It commits a transaction although a batch was rejected, so every batch is awaited first.
- It cannot recover from a failed batch, and retries others without end, so each call has a deadline and a
  producer that has failed is never used again.
- Its sequence numbers turn negative after 2**31 records, so a producer is retired long before.
- It sends a commit again under the same epoch, so the first may arrive late and commit a part of the next
  transaction. A producer whose commit went unanswered is retired too.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.producer import sender
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.transaction import EndTxnRequest

from stateflows_es.kafka.connection import PATIENCE, client_options, close_client, explain
from stateflows_es.kafka.dialer import Dialer
from stateflows_es.kafka.refusals import UNAUTHORIZED, Refusal
from stateflows_es.model.topics import ForeignTopic, Layout, Place
from stateflows_es.runtime.ports import Fenced, LogError
from stateflows_es.settings import Settings
from stateflows_es.wire.records import Outgoing

RECORDS_PER_PRODUCER = 1 << 30
_BATCH_BYTES = 512 * 1024
_CLOSE_TIMEOUT = 0.5

# A transaction that follows another at once is told to come back, and aiokafka would wait 20 ms each time.
sender.BACKOFF_OVERRIDE = 0.001


@asynccontextmanager
async def _guarded(dialer: Dialer, doing: str, timeout: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout) as limit:
            with dialer.watched(limit) as watch:
                yield
    except TimeoutError:
        if isinstance(watch.failure, Refusal):
            raise LogError(f"{doing} failed: {watch.failure}") from None
        hint = f": {watch.failure}" if watch.failure else ""
        raise LogError(f"Kafka did not confirm {doing} within {timeout:g} s{hint}") from None
    except errors.ProducerFenced as error:
        raise Fenced(f"{doing} was fenced: another process has taken over, or it took too long") from error
    # aiokafka asserts its state, which is not the expected one after its sender has died.
    except (errors.KafkaError, AssertionError) as error:
        is_unconnected = isinstance(error, errors.KafkaConnectionError) and watch.failure
        raise LogError(f"{doing} failed: {watch.failure if is_unconnected else explain(error)}") from error


@contextmanager
def _with_first_cause(producer: Any, topics: Iterable[str]) -> Iterator[None]:
    """Finds a missing ACL or a fencing, also where it has killed the sender and only the sequel is raised."""
    try:
        yield
    except (errors.KafkaError, AssertionError) as error:
        task = producer._sender.sender_task
        fatal = task.exception() if task and task.done() and not task.cancelled() else None
        for cause in error, error.__cause__, fatal, fatal and fatal.__cause__:
            if cause and type(cause) in UNAUTHORIZED:
                raise type(cause)(_needed_by(producer, cause, topics)) from None
            if isinstance(cause, errors.ProducerFenced | errors.InvalidProducerEpoch):
                raise errors.ProducerFenced from None
        raise


def _needed_by(producer: Any, denial: BaseException, topics: Iterable[str]) -> str:
    if isinstance(denial, errors.TransactionalIdAuthorizationFailed):
        return f"Write on the transactional id {producer._txn_manager.transactional_id}"
    if isinstance(denial, errors.ClusterAuthorizationFailedError):
        return f"Write on the topic {', '.join(topics)}, nor IdempotentWrite on the cluster"
    [named] = denial.args or [topics]
    return f"Write on the topic {named if isinstance(named, str) else ', '.join(sorted(named))}"


class _Batches(set[Any]):
    """aiokafka removes a batch twice when it fails while it waits for a retry, and asyncio logs the `KeyError`."""

    def remove(self, batch: Any) -> None:
        self.discard(batch)


async def _start(settings: Settings, dialer: Dialer, topics: list[str], timeout: float, **options: Any) -> Any:
    # No request times out before its call does, so only a broken connection has one repeated.
    producer = AIOKafkaProducer(**client_options(settings, dialer, timeout + 1), retry_backoff_ms=5, **options)
    producer._message_accumulator._pending_batches = _Batches()
    try:
        async with _guarded(dialer, "the start of a producer", timeout):
            with _with_first_cause(producer, topics):
                await producer.start()
                await producer.client.set_topics(topics)
    except BaseException:
        await _discard(producer)
        raise
    return producer


async def _discard(producer: Any) -> None:
    """`stop()` alone would flush, and so wait for as long as a broker is away."""
    task, accumulator = producer._sender.sender_task, producer._message_accumulator
    try:
        for _ in range(2):  # a request loses a cancellation that comes together with its answer
            if running := _tasks_of(producer._sender):
                for each in running:
                    each.cancel()
                    each.add_done_callback(_hush)
                await asyncio.wait(running, timeout=_CLOSE_TIMEOUT)
        accumulator.fail_all(errors.ProducerClosed())
    finally:
        producer._closed = True
        await close_client(producer.client)
    manager = producer._txn_manager
    batches = chain(accumulator._pending_batches, *accumulator._batches.values())
    of_batches = (future for batch in batches for future in (batch.future, batch._drain_waiter))
    for future in (task, manager and manager.wait_for_transaction_end(), *of_batches):
        if future is not None and future.done():
            _hush(future)


def _tasks_of(own_sender: Any) -> list[asyncio.Task[Any]]:
    """Its loop and its requests. The loop alone knows those, and leaves them running when it ends."""

    def is_own(coroutine: Any) -> bool:
        """A task factory may have wrapped it in others."""
        while (frame := getattr(coroutine, "cr_frame", None)) and frame.f_globals is not vars(sender):
            coroutine = coroutine.cr_await
        return frame is not None and frame.f_locals.get("self") is own_sender

    return [task for task in asyncio.all_tasks() if task is own_sender.sender_task or is_own(task.get_coro())]


def _hush(future: asyncio.Future[Any]) -> None:
    """For a failure that nobody is left to hear of, which asyncio would log as unhandled."""
    if not future.cancelled():
        future.exception()


class KafkaWriter:
    """Transactions under one transactional id."""

    def __init__(self, producer: Any, dialer: Dialer, layout: Layout, timeout: float) -> None:
        self._dialer = dialer
        self._producer = producer
        self._layout = layout
        self._timeout = timeout
        self._records_left = RECORDS_PER_PRODUCER
        self._has_stray_commit = False
        self._request, producer.client.send = producer.client.send, self._watch_request

    async def commit(self, records: Mapping[Place, Sequence[Outgoing]], now: int) -> Mapping[Place, int]:
        # Zero until this commit is known to have succeeded.
        records_left, self._records_left = self._records_left, 0
        if self._has_stray_commit:
            raise LogError("a connection broke during the commit before, so a new producer is needed")
        if records_left <= 0:
            raise LogError("the producer is due for renewal")
        foreign = ", ".join(sorted({topic.name for topic, _ in records if isinstance(topic, ForeignTopic)}))
        topics = (topic.under(self._layout.prefix) for topic, _ in records)
        doing = f"the commit (also to {foreign})" if foreign else "the commit"
        async with _guarded(self._dialer, doing, self._timeout):
            with _with_first_cause(self._producer, topics):
                ends = await self._transact(records, now)
        self._records_left = records_left - max(map(len, records.values()), default=0)
        return dict(zip(records, ends, strict=True))

    async def _watch_request(self, node: int, request: Any, **options: Any) -> Any:
        try:
            return await self._request(node, request, **options)
        except errors.KafkaError as error:
            was_sent = not isinstance(error, errors.NodeNotReadyError)
            self._has_stray_commit |= was_sent and isinstance(request, EndTxnRequest)
            raise

    async def _transact(self, records: Mapping[Place, Sequence[Outgoing]], now: int) -> list[int]:
        await self._producer.begin_transaction()
        ending = self._producer._txn_manager.wait_for_transaction_end()
        ending.add_done_callback(_hush)
        sends = [asyncio.create_task(self._send(place, batch, now)) for place, batch in records.items()]
        try:
            ends = await asyncio.gather(*sends)
        except BaseException as error:
            for send in sends:
                send.cancel()
            if not isinstance(error, errors.KafkaError | AssertionError):
                raise
            # When one topic is refused, aiokafka still sends to the others, whose failures say nothing of the cause.
            cause = (ending.done() and ending.exception()) or error
            await self._abort()
            raise cause from cause.__cause__
        await self._producer.commit_transaction()
        return ends

    async def _send(self, place: Place, records: Sequence[Outgoing], now: int) -> int:
        topic, partition = place
        size = min(_BATCH_BYTES, self._layout.max_message_bytes(topic))
        end = 0
        for batch in _batches(records, size, now):
            count = batch.record_count()
            sent = await self._producer.send_batch(batch, topic.under(self._layout.prefix), partition=partition)
            # The batch may fail after this task was cancelled for another's failure.
            sent.add_done_callback(_hush)
            if (offset := (await asyncio.shield(sent)).offset) < 0:
                raise errors.KafkaError("the broker did not tell where it wrote a repeated batch")
            end = offset + count
        return end + 1  # the transaction's marker

    async def _abort(self) -> None:
        """Spares readers the wait for the transaction's timeout, if the producer is still able to."""
        with suppress(errors.KafkaError, AssertionError, TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await self._producer.abort_transaction()


def _batches(records: Sequence[Outgoing], size: int, now: int) -> Iterator[Any]:
    """Calls the compiled builder itself, since aiokafka's wrapper costs more than the work."""
    batch, count, no_headers = BatchBuilder(size, 0, is_transactional=True), 0, list[Any]()
    append = batch._builder.append
    for key, value, headers in records:
        # The first record of a batch is taken whatever its size.
        while append(count, now, key, value, headers or no_headers) is None:
            batch._relative_offset = count
            yield batch
            batch, count = BatchBuilder(size, 0, is_transactional=True), 0
            append = batch._builder.append
        count += 1
    batch._relative_offset = count
    yield batch


@asynccontextmanager
async def open_writer(settings: Settings, layout: Layout, name: str) -> AsyncIterator[KafkaWriter]:
    timeout, dialer = settings.transaction_timeout, Dialer(settings)
    producer = await _start(
        settings,
        dialer,
        [topic.under(layout.prefix) for topic in layout.topics],
        max(timeout, 2 * PATIENCE),
        transactional_id=f"{layout.prefix}.{name}",
        transaction_timeout_ms=round(timeout * 1000),
    )
    try:
        yield KafkaWriter(producer, dialer, layout, timeout)
    finally:
        await _discard(producer)


class Poster:
    """Single records, in the order given, from an idempotent producer that is replaced when it fails."""

    def __init__(self, settings: Settings, topic: str, max_record_bytes: int) -> None:
        self._settings = settings
        self._dialer = Dialer(settings)
        self._topic = topic
        self._max_record_bytes = max_record_bytes
        self._producer: Any = None
        self._records_left = 0
        self._turnstile = asyncio.Lock()

    async def post(self, partition: int, key: bytes, value: bytes, timeout: float) -> None:
        """After a `LogError` the record may or may not have been written."""
        producer = None
        try:
            async with _guarded(self._dialer, "the record", timeout):
                async with self._turnstile:
                    if self._records_left <= 0:
                        await self._renew(timeout)
                    self._records_left -= 1
                    producer = self._producer
                    with _with_first_cause(producer, [self._topic]):
                        sent = await producer.send(self._topic, value, key, partition)
                with _with_first_cause(producer, [self._topic]):
                    await sent
        except LogError:
            if producer is self._producer:
                self._records_left = 0
            raise

    async def close(self) -> None:
        if (producer := self._producer) is not None:
            self._producer, self._records_left = None, 0
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT):
                    await producer.flush()
            await _discard(producer)

    async def _renew(self, timeout: float) -> None:
        await self.close()
        self._producer = await _start(
            self._settings,
            self._dialer,
            [self._topic],
            timeout,
            enable_idempotence=True,
            max_request_size=self._max_record_bytes,
            max_batch_size=min(64 * 1024, self._max_record_bytes),
        )
        self._records_left = RECORDS_PER_PRODUCER

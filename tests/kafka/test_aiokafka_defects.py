"""The adapter is safe from aiokafka's defects.

Most tests first show the defect in the stock client. When that half fails, aiokafka has been mended and the
workaround can go.
"""

import asyncio
import gc
import json
import time
from contextlib import asynccontextmanager

import pytest
import uvloop
from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.conn import create_conn
from aiokafka.producer import message_accumulator
from aiokafka.producer.sender import SendProduceReqHandler
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder, _DefaultRecordBatchBuilderPy

from stateflows_es.kafka import producers
from stateflows_es.kafka.dialer import Dialer
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import LogError
from stateflows_es.runtime.reading import read_through
from stateflows_es.settings import Settings
from tests.support.compaction import compact, has_empty_control_batch, leave_aborted
from tests.support.faults import frozen
from tests.support.stage import deposit
from tests.support.waiting import until
from tests.trials.chaos.relay import Relay

JOURNAL, NOTIFICATIONS = (Topic.JOURNAL, 0), (Topic.NOTIFICATIONS, 0)
SMALL, TOO_LARGE = (b"key", b"small", ()), (b"key", 2**21 * b"x", ())


@asynccontextmanager
async def our_writer(stage):
    async with stage.log() as log, log.writer("test", await log.layout()) as writer:
        yield lambda records: writer.commit(records, time.time_ns() // 10**6)


async def read_with_our_reader(stage, topic):
    async with stage.log() as log:
        fetches = read_through(log, await log.layout(), (topic, 0), *await log.bounds((topic, 0)))
        return [record async for fetched in fetches for record in fetched.records]


async def test_a_commit_succeeds_after_a_rejected_batch(stage):
    async with stage.producer(transactional_id=stage.name("stock")) as stock:
        async with stock.transaction():
            await stage.send(stock, b"key", b"half of a transaction", topic="journal")
            rejected = await stage.send(stock, *TOO_LARGE, topic="notifications")
        assert isinstance(rejected.exception(), errors.MessageSizeTooLargeError)
    assert len(await stage.read("journal")) == 1

    async with our_writer(stage) as commit:
        with pytest.raises(LogError, match="MessageSizeTooLarge"):
            await commit({JOURNAL: [SMALL], NOTIFICATIONS: [TOO_LARGE]})
    async with our_writer(stage) as commit:
        await commit({JOURNAL: [(b"key", b"next", ())]})
    assert [record.value for record in await stage.expect("journal", 2)] == [b"half of a transaction", b"next"]


async def test_a_control_batch_that_compaction_emptied_stops_a_consumer(stage):
    await stage.produce((b"kept", b"committed"), topic="snapshots")
    await leave_aborted(stage, "snapshots", b"kept", b"aborted")
    await compact(stage, "snapshots", has_empty_control_batch, lambda: stage.produce(SMALL, topic="snapshots"))

    with pytest.raises(errors.KafkaError, match="Control batch did not contain any records"):
        await stage.read("snapshots")

    latest = {record.key: record.value for record in await read_with_our_reader(stage, Topic.SNAPSHOTS)}
    assert latest == {b"kept": b"committed", b"key": b"small"}


async def test_a_producer_is_broken_for_good_by_one_failed_batch(stage):
    async with stage.producer(enable_idempotence=True) as stock:
        await (await stage.send(stock, *SMALL, topic="notifications"))
        with pytest.raises(errors.MessageSizeTooLargeError):
            await (await stage.send(stock, *TOO_LARGE, topic="notifications"))
        with pytest.raises(errors.OutOfOrderSequenceNumber):
            await (await stage.send(stock, *SMALL, topic="notifications"))

    async with stage.log() as log:
        poster = producers.Poster(log.settings, stage.name("replies"), 8 << 20)
        await poster.post(0, b"key", b"first", 10)
        with pytest.raises(LogError, match="MessageSizeTooLarge"):
            await poster.post(0, *TOO_LARGE[:2], 10)
        await poster.post(0, b"key", b"second", 10)
        await poster.close()
    assert [record.value for record in await stage.read("replies")] == [b"first", b"second"]

    async with our_writer(stage) as commit:
        with pytest.raises(LogError, match="MessageSizeTooLarge"):
            await commit({NOTIFICATIONS: [TOO_LARGE]})
        with pytest.raises(LogError, match="due for renewal"):
            await commit({JOURNAL: [SMALL]})


async def test_a_commit_is_retried_without_end(stage, broker):
    stage.set(transaction_timeout=1)
    stock = stage.producer(transactional_id=stage.name("stock"), request_timeout_ms=500)
    async with stock, our_writer(stage) as commit:
        await stock.begin_transaction()
        await (await stage.send(stock, *SMALL, topic="notifications"))
        with frozen(broker):
            stock_commit = asyncio.create_task(stock.commit_transaction())
            with pytest.raises(LogError, match="did not confirm the commit within 1 s"):
                await commit({JOURNAL: [SMALL]})
            _, still_trying = await asyncio.wait([stock_commit], timeout=1)
        await stock_commit
    assert still_trying


async def test_sequence_numbers_turn_negative(stage, monkeypatch, caplog):
    manager, place = TransactionManager("stock", 1000), TopicPartition("topic", 0)
    manager.increment_sequence_number(place, 2**31)
    assert manager.sequence_number(place) < 0 < producers.RECORDS_PER_PRODUCER < 2**31

    monkeypatch.setattr(producers, "RECORDS_PER_PRODUCER", 5)
    async with stage.worker():
        for cents in range(6):
            await stage.produce(deposit("a", cents))
            await stage.expect("notifications", cents + 1)
    assert "due for renewal" in caplog.text
    assert await stage.entries() == {"a": list(range(6))}


async def test_a_header_name_that_is_not_utf_8_stops_a_consumer(stage, monkeypatch):
    class Latin1(str):
        def encode(self, *_):
            return super().encode("latin-1")

    # The builder in C would write any name as UTF-8.
    monkeypatch.setattr(message_accumulator, "DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy)
    key, value = deposit("a", 1)
    async with stage.producer() as producer:
        batch = producer.create_batch()
        headers = [(Latin1("gr\xf6\xdfe"), b"1")]
        batch.append(timestamp=None, key=key.encode(), value=json.dumps(value).encode(), headers=headers)
        await (await producer.send_batch(batch, stage.name("events"), partition=0))
    monkeypatch.setattr(message_accumulator, "DefaultRecordBatchBuilder", DefaultRecordBatchBuilder)
    await stage.produce(deposit("a", 2))
    with pytest.raises(UnicodeDecodeError):
        await stage.read("events")

    await stage.drain()
    assert await stage.entries() == {"a": [1, 2]}


async def test_a_commit_that_fails_midway_leaves_asyncio_nothing_to_log(stage, caplog):
    """The journal's second batch is rejected after the commit has stopped waiting for it."""
    gc.collect()  # what earlier tests left of the stock client
    caplog.clear()
    async with our_writer(stage) as commit:
        with pytest.raises(LogError, match="MessageSizeTooLarge"):
            await commit({JOURNAL: [SMALL, (b"key", 2**25 * b"x", ())], NOTIFICATIONS: [TOO_LARGE]})
    del commit
    await asyncio.sleep(0)
    gc.collect()
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


async def survives_cancellation_on_leaving(context):
    async def leave():
        async with context:
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    task = asyncio.create_task(leave())
    await asyncio.wait([task])
    assert task.cancelling() == 1
    return not task.cancelled()


async def test_closing_a_client_swallows_a_cancellation(stage):
    """A partition that was taken away during its restore would run on, and its worker could never stop."""

    @asynccontextmanager
    async def stock_client(servers):
        client = AIOKafkaClient(bootstrap_servers=servers)
        await client.bootstrap()
        yield
        await client.close()

    async with stage.log() as log:
        assert await survives_cancellation_on_leaving(stock_client(log.settings.bootstrap_servers))
        assert not await survives_cancellation_on_leaving(log.reader(JOURNAL))
        assert not await survives_cancellation_on_leaving(log.writer("test", await log.layout()))


async def test_a_batch_that_fails_while_it_waits_for_a_retry_leaves_asyncio_nothing_to_log(stage, monkeypatch, caplog):
    """As when all brokers are down until the commit is given up."""

    def retry_for_ever(handler, response):
        handler._to_reenqueue += handler._batches.values()
        handler._sender.client.cluster.leader_for_partition = lambda partition: -1

    async def logged_by_asyncio():
        gc.collect()
        caplog.clear()
        async with stage.log() as log, log.writer("test", await log.layout()) as writer:
            queues = writer._producer._message_accumulator._batches
            commit = asyncio.create_task(writer.commit({JOURNAL: [SMALL]}, 1))
            await until(lambda: any(batch.retry_count for queue in queues.values() for batch in queue))
            commit.cancel()
            await asyncio.wait([commit])
        await asyncio.sleep(0)
        return [record.exc_info[0] for record in caplog.records if record.name == "asyncio"]

    stage.set(transaction_timeout=60)
    monkeypatch.setattr(SendProduceReqHandler, "handle_response", retry_for_ever)
    assert await logged_by_asyncio() == []
    monkeypatch.setattr(producers, "_Batches", set)
    assert KeyError in await logged_by_asyncio()


def wrapping(loop, coroutine, **options):
    async def wrapper():
        return await coroutine

    return asyncio.Task(wrapper(), loop=loop, **options)


@pytest.mark.parametrize("task_factory", [None, wrapping])
async def test_a_producer_that_is_fenced_leaves_its_requests_running(stage, monkeypatch, task_factory):
    """One that waits for a silent broker would outlive it, and could connect again."""
    requests = []

    async def never_answered(handler, node):
        requests.append(asyncio.current_task())
        await asyncio.Event().wait()

    async def fence_during_a_request(producer, name):
        await producer.begin_transaction()
        await stage.send(producer, *SMALL, topic="journal")
        await until(lambda: requests)
        async with stage.producer(transactional_id=stage.name(name)):
            await stage.send(producer, *SMALL, topic="notifications")
            await until(producer._sender.sender_task.done)
        return requests.pop()

    monkeypatch.setattr(SendProduceReqHandler, "do", never_answered)
    asyncio.get_running_loop().set_task_factory(task_factory)
    async with stage.producer(transactional_id=stage.name("stock")) as stock:
        request = await fence_during_a_request(stock, "stock")
    assert request.cancel()

    async with stage.log() as log, log.writer("test", await log.layout()) as writer:
        request = await fence_during_a_request(writer._producer, "test")
    assert request.cancelled()
    del stock, writer, request
    gc.collect()  # so that the futures which nobody has awaited are logged here


def test_a_request_to_a_socket_that_has_just_been_reset_is_no_kafka_error_on_uvloop(broker):
    async def failures_with(connect):
        """The connection hears of the reset some steps of the event loop after its socket."""
        relay, failures = Relay(int(broker.address().rpartition(":")[2]), lambda request: None), set()
        await relay.open()
        host, _, port = relay.address.rpartition(":")
        for steps in range(5):
            connection = await connect(host, int(port))
            socket = connection._writer.transport
            relay.reset()
            await until(socket.is_closing, pause=0)
            for _ in range(steps):
                await asyncio.sleep(0)
            with pytest.raises((RuntimeError, errors.KafkaConnectionError)) as failure:
                await connection.send(MetadataRequest([]))
            failures.add(failure.type)
            connection.close()
        relay.close()
        return failures

    assert RuntimeError in uvloop.run(failures_with(create_conn))
    assert uvloop.run(failures_with(Dialer(Settings.read()).dial)) == {errors.KafkaConnectionError}


async def test_a_client_with_no_topics_keeps_the_metadata_of_all(stage):
    """It is fetched every five minutes, and a worker has several connections for each partition."""
    async with stage.admin() as stock, stage.log() as log:
        for client in stock._client, log.connection.client:
            assert await client.force_metadata_update()
        assert stage.name("events") in stock._client.cluster.topics()
        assert log.connection.client.cluster.brokers() and not log.connection.client.cluster.topics()

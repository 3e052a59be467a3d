"""Each port's implementations, with the little that a test needs besides the port."""

import asyncio
import time
from contextlib import asynccontextmanager
from random import Random

import pytest
from aiokafka import AIOKafkaProducer

from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import open_log
from stateflows_es.kafka.producers import Poster
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import LogError
from stateflows_es.testing.log import READ_WAIT_MS, MemoryLog, MemoryPoster
from tests.support.cluster import Cluster
from tests.support.stage import Stage
from tests.trials.simulation.log import SimulatedLog, SimulatedPoster, SimulatedWriter
from tests.trials.simulation.network import Network

PARTITIONS = 2


class Bench:
    @asynccontextmanager
    async def open_transaction(self, writer, records):
        """Within the block the records are written and not committed. It gives the task that goes on to commit."""
        written, released = asyncio.Event(), asyncio.Event()

        async def hold():
            written.set()
            await released.wait()

        self.before_next_commit(hold)
        committing = asyncio.create_task(writer.commit(records, self.now))
        await written.wait()
        yield committing
        released.set()
        await asyncio.wait([committing])

    async def abandon(self, writer, records):
        """Leaves a transaction open, as a process that dies does."""

        async def die():
            raise LogError("dead")

        self.before_next_commit(die)
        with pytest.raises(LogError, match="dead"):
            await writer.commit(records, self.now)


class MemoryBench(Bench):
    def __init__(self):
        self.now = 1_900_000_000_000
        self.log = MemoryLog("contract", PARTITIONS, lambda: self.now, transaction_timeout_ms=60_000)
        self.layout = self.log.topology
        self.poster = MemoryPoster(self.log)

    def before_next_commit(self, action):
        async def once(records):
            self.log.before_commit = usual
            await action()

        usual, self.log.before_commit = self.log.before_commit, once

    async def delete_before(self, place, offset):
        self.log.delete_before(place, offset)

    @asynccontextmanager
    async def other_app(self, name, partitions):
        yield MemoryLog(name, partitions, lambda: self.now, cluster=self.log.cluster)

    def shorten_read_wait(self):
        asyncio.get_running_loop().call_soon(self._pass, READ_WAIT_MS)

    def shorten_transaction_timeout(self):
        pass

    def outlast_transactions(self):
        self._pass(60_000)

    def _pass(self, milliseconds):
        self.now += milliseconds
        self.log.note_time()


class SimulatedBench(Bench):
    """The simulator's brokers and network with no fault, in real time."""

    def __init__(self, monkeypatch):
        self.now = 1_900_000_000_000
        self._stored = MemoryLog("contract", PARTITIONS, lambda: self.now)
        self._network = Network(self._stored, Random(0), transaction_timeout=60, latency=0.001)
        self.log, self.layout = SimulatedLog(self._network), self._stored.topology
        self.poster = SimulatedPoster(self.log)
        self._monkeypatch = monkeypatch

    def before_next_commit(self, action):
        before_next(SimulatedWriter, "end", action, self._monkeypatch)

    async def delete_before(self, place, offset):
        self._stored.delete_before(place, offset)

    @asynccontextmanager
    async def other_app(self, name, partitions):
        yield MemoryLog(name, partitions, lambda: self.now, cluster=self._stored.cluster)

    def shorten_read_wait(self):
        self._monkeypatch.setattr("tests.trials.simulation.log.READ_WAIT", 0.05)

    def shorten_transaction_timeout(self):
        self._network.brokers.transaction_timeout = 1

    def outlast_transactions(self):
        """Real time passes while the test waits to read."""


def before_next(owner, method, action, monkeypatch):
    async def once(*arguments):
        monkeypatch.setattr(owner, method, usual)
        await action()
        await usual(*arguments)

    usual = getattr(owner, method)
    monkeypatch.setattr(owner, method, once)


class KafkaBench(Bench):
    def __init__(self, stage, log, layout, monkeypatch):
        self.now = time.time_ns() // 1_000_000
        self.log, self.layout = log, layout
        self.poster = Poster(log.settings, stage.name(Topic.EVENTS), layout.topics[Topic.EVENTS].max_message_bytes)
        self._stage = stage
        self._monkeypatch = monkeypatch

    def before_next_commit(self, action):
        before_next(AIOKafkaProducer, "commit_transaction", action, self._monkeypatch)

    async def delete_before(self, place, offset):
        await self._stage.delete_records(place[0], offset, place[1])

    @asynccontextmanager
    async def other_app(self, name, partitions):
        other = Cluster(self._stage.servers, f"{self._stage.prefix}-{name}")
        self.log.settings = self.log.settings.model_copy(update={"prefixes": {name: other.prefix}})
        async with open_log(self.log.settings.model_copy(update={"prefix": other.prefix}), name) as log:
            await create_topics(log, partitions)
            yield log
        await other.delete_all()

    def shorten_read_wait(self):
        self._monkeypatch.setattr("stateflows_es.kafka.reader._WAIT_MS", 50)

    def shorten_transaction_timeout(self):
        self.log.settings = self.log.settings.model_copy(update={"transaction_timeout": 4})

    def outlast_transactions(self):
        """Real time passes while the test waits to read."""


@pytest.fixture
def kafka_address(request):
    """The broker starts only if a test asks for Kafka."""
    return request.getfixturevalue("broker").address() if request.node.callspec.params["bench"] == "kafka" else None


@pytest.fixture(params=["memory", "simulated", "kafka"])
async def bench(request, kafka_address, tmp_path, monkeypatch):
    if kafka_address is None:
        yield MemoryBench() if request.param == "memory" else SimulatedBench(monkeypatch)
        return
    async with Stage(kafka_address, tmp_path, monkeypatch) as stage:
        stage.set(transaction_timeout=60)
        await stage.create(PARTITIONS)
        async with stage.log() as log:
            bench = KafkaBench(stage, log, await log.layout(), monkeypatch)
            yield bench
            await bench.poster.close()

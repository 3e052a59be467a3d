"""What the adapter must not assume of three brokers. Each test first shows the harm that its guard prevents."""

import asyncio
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

import pytest
import pytest_asyncio
from aiokafka.protocol.offset import OffsetRequest

from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import open_log
from stateflows_es.kafka.reader import LATEST, KafkaReader
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import Fetched, LogError
from stateflows_es.runtime.reading import read_through
from stateflows_es.settings import Settings
from tests.support.waiting import until
from tests.trials.chaos.brokers import run_brokers
from tests.trials.chaos.site import expect
from tests.trials.chaos.tap import END_TRANSACTION
from tests.trials.mutations.rewriting import rewritten

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(600), pytest.mark.asyncio(loop_scope="module")]

JOURNAL = Topic.JOURNAL, 0


class LateCommit:
    """A tap that breaks the connection under a commit, which then arrives in place of the next abort."""

    def __init__(self):
        self.is_armed = False
        self.in_transit = None
        self._later = ExitStack()

    def see(self, broker, request):
        if int.from_bytes(request[:2]) != END_TRANSACTION:
            return
        if self.is_armed:
            self.is_armed, self.in_transit = False, ExitStack()
            self.in_transit.enter_context(broker.relay.holding())
            broker.relay.hang_up_on_clients()
        elif self.in_transit and not request[-1]:
            self._later.enter_context(broker.relay.holding())
            self.in_transit.close()

    def deliver_all(self):
        self.in_transit.close()
        self._later.close()


@pytest.fixture(scope="module")
def tap():
    return LateCommit()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def brokers(tmp_path_factory, tap):
    async with run_brokers(tmp_path_factory.mktemp("brokers"), tap) as brokers:
        await expect("the brokers serve", brokers.are_whole)
        yield brokers


@asynccontextmanager
async def log_of(servers, prefix):
    async with open_log(Settings.read(bootstrap_servers=servers, transaction_timeout=60), prefix) as log:
        yield log


def record(value):
    return b"key", value, ()


async def journal_after_a_late_commit(brokers, tap, prefix):
    async with log_of(brokers.servers, prefix) as log:
        layout = await create_topics(log, 1)
        async with log.writer("test", layout) as writer:
            tap.is_armed = True
            await writer.commit({JOURNAL: [record(b"whole")]}, 1)
            assert not tap.is_armed
            # The first batch is acknowledged before the second is rejected.
            with pytest.raises(LogError) as failure:
                await writer.commit({JOURNAL: [record(b"half"), record(2**25 * b"x")]}, 2)
        tap.deliver_all()
    async with log_of(brokers.direct.servers, prefix) as log:
        fetches = read_through(log, layout, JOURNAL, *await log.bounds(JOURNAL))
        return [each.value async for fetched in fetches for each in fetched.records], str(failure.value)


async def test_a_commit_that_was_sent_twice_cannot_commit_a_part_of_the_next_transaction(brokers, tap):
    with rewritten("kafka.producers:KafkaWriter.commit", "if self._has_stray_commit:", "if False:"):
        values, _ = await journal_after_a_late_commit(brokers, tap, "unguarded")
    assert values == [b"whole", b"half"]

    values, failure = await journal_after_a_late_commit(brokers, tap, "guarded")
    assert values == [b"whole"]
    assert "a connection broke during the commit before" in failure


@contextmanager
def frozen(*nodes):
    for node in nodes:
        node.freeze()
    yield
    for node in nodes:
        node.thaw()


async def commit_without(leader, others, layout):
    """Gives where the journal then ends."""
    servers = ",".join(node.relay.address for node in others)

    async def has_committed():
        with suppress(LogError):
            async with log_of(servers, layout.prefix) as log, log.writer("test", layout) as writer:
                return (await writer.commit({JOURNAL: 5 * [record(b"later")]}, 1))[JOURNAL]

    with frozen(leader):
        # Clients are turned away at once, and need not wait for their requests to time out.
        with leader.relay.refusing():
            end = await until(has_committed, 120)
        for node in others:
            node.freeze()
    return end


async def test_a_deposed_leader_is_not_believed(brokers):
    """It cannot hear of its successor, because the other two are frozen by the time that it wakes."""
    async with log_of(brokers.servers, "deposed") as log, log_of(brokers.servers, "deposed") as other:
        layout, topic = await create_topics(log, 1), "deposed.journal"
        await expect("the brokers are in sync", brokers.are_whole)
        for each in log, other:
            each.connection.client.limit_requests(60)
            assert await each.end(JOURNAL) == 0
        term = (await log.connection.describe([topic]))[topic].terms[0]
        [leader] = [node for node in brokers.nodes if node.number == term.leader]
        others = [node for node in brokers.nodes if node is not leader]
        end = await commit_without(leader, others, layout)

        ending = asyncio.create_task(log.end(JOURNAL))
        reading = asyncio.create_task(KafkaReader(other.connection, topic, 0).read(end - 2))
        for each in log, other:
            await asyncio.sleep(0)
            answer = await each.connection.ask_leader(topic, 0, OffsetRequest(-1, 0, [(topic, [(0, LATEST)])]))
            assert answer.topics[0][1] == [(0, 0, -1, 0)], "the former leader says that the journal is empty"
        for node in others:
            node.thaw()
        # The brokers may take longer to agree than a call waits. That fails it, and misleads nobody.
        told, fetched = await asyncio.gather(ending, reading, return_exceptions=True)
        assert type(told) is LogError or told >= end - 1
        assert type(fetched) in (LogError, Fetched)

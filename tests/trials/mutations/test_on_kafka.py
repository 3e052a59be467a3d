"""The checkers also catch a broken Kafka adapter, which the simulator does not run."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError

from stateflows_es.model.topics import Topic
from tests.support.waiting import until
from tests.trials.chaos import topics
from tests.trials.chaos.foreign import Foreign
from tests.trials.checkers import Evidence, check
from tests.trials.mutations.rewriting import rewritten
from tests.trials.workload.app import build
from tests.trials.workload.traffic import SMALL, Traffic

pytestmark = pytest.mark.acceptance

PARTITIONS = 2
_SIZE = SMALL._replace(pause=0.02, lull=0.5, least_share=1)


class Trial:
    def __init__(self, stage, monkeypatch):
        self.stage = stage
        self.traffic = Traffic(0, _SIZE)
        self._monkeypatch = monkeypatch

    @asynccontextmanager
    async def under_traffic(self):
        stage, traffic, is_over = self.stage, self.traffic, asyncio.Event()
        stage.use(build(2), "tests.trials.workload.serve:second")
        await stage.create(PARTITIONS)
        foreign = Foreign(stage.servers, stage.prefix, PARTITIONS)
        async with stage.worker(), stage.client() as client:
            await traffic.prepare(client)
            async with aclosing(foreign), asyncio.TaskGroup() as group:
                group.create_task(traffic.run(client, foreign, lambda: not is_over.is_set()))
                yield
                is_over.set()
            await traffic.finish(client)

    async def reject_notifications(self):
        """Their batches grow on the way, beyond what the broker takes."""
        send, sent = AIOKafkaProducer.send_batch, []

        async def send_too_much(producer, batch, topic, *, partition):
            if topic == self.stage.name(Topic.NOTIFICATIONS):
                batch = producer.create_batch()
                batch.append(timestamp=None, key=b"key", value=2**21 * b"x")
                sent.append(future := await send(producer, batch, topic, partition=partition))
                return future
            return await send(producer, batch, topic, partition=partition)

        with self._monkeypatch.context() as patch:
            patch.setattr(AIOKafkaProducer, "send_batch", send_too_much)
            await until(lambda: sum(map(_was_rejected, sent)) >= 3)

    async def await_an_abort(self):
        async def is_written():
            committed, written = [
                await self.stage.read(Topic.EVENTS, f"read_{how}") for how in ("committed", "uncommitted")
            ]
            end = {record.partition: record.offset for record in committed}
            return sum(record.offset <= end.get(record.partition, -1) for record in written) > len(committed)

        await until(is_written)

    async def violations(self):
        records = {topic: await topics.read(self.stage, topic) for topic in Topic}
        return check(Evidence(PARTITIONS, records, self.traffic.told))


def _was_rejected(sent):
    return sent.done() and not sent.cancelled() and isinstance(sent.exception(), MessageSizeTooLargeError)


@pytest.fixture
def trial(bare_stage, monkeypatch):
    return Trial(bare_stage, monkeypatch)


async def test_the_sound_adapter_passes_both_faults(trial):
    async with trial.under_traffic():
        await trial.await_an_abort()
        await trial.reject_notifications()
    assert await trial.violations() == []


async def test_a_send_that_is_not_awaited_is_caught(trial):
    offset = "(await asyncio.shield(sent)).offset"
    with rewritten("kafka.producers:KafkaWriter._send", offset, f"0 if topic == 'notifications' else {offset}"):
        async with trial.under_traffic():
            await trial.reject_notifications()
    assert "lost" in {each.rule for each in await trial.violations()}


async def test_a_reader_that_keeps_aborted_records_is_caught(trial):
    with rewritten("kafka.reader:committed_batches", "batch.producer_id in aborting", "False"):
        async with trial.under_traffic():
            await trial.await_an_abort()
    assert "aborted read" in {each.rule for each in await trial.violations()}

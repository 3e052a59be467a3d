"""Faust's Kafka consumer, made fit for topics that are written in transactions.

It overrides private methods of Faust 0.15 and aiokafka 0.14, which is why the extra allows no others.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread, Consumer
from faust.types import TP, AppT, Message

from stateflows_es.faust.recovery import RecoveringConsumer
from stateflows_es.faust.topic import NotificationTopic
from stateflows_es.model.errors import StateflowsError, UsageError


def read_committed(app: AppT) -> None:
    """Faust has no setting for this but `exactly_once`."""
    if app.conf.processing_guarantee.value == "exactly_once":
        raise UsageError(
            "Faust's exactly_once commits output and offsets apart, and so does not keep its promise. "
            "Leave processing_guarantee at its default: notifications() reads committed records without it"
        )
    if app.conf.broker_consumer[0].scheme not in ("kafka", "aiokafka") or app.transport.Consumer not in _KNOWN:
        raise UsageError("committed reads can be assured only with Faust's own aiokafka driver: use a kafka:// broker")
    if not isinstance(app._consumer, _CommittedConsumer | None):
        raise UsageError(
            "this Faust app has already made a consumer, which would read aborted records. "
            "Call notifications() before the app starts"
        )
    app.transport.Consumer = _CommittedConsumer
    PartitionRecords._contains_abort_marker = _contains_abort_marker


def _contains_abort_marker(records: PartitionRecords, batch: Any) -> bool:
    """aiokafka's raises at a control batch that compaction has emptied."""
    return any(ControlRecord.parse(record.key) == ABORT_MARKER for record in batch)


class _CommittedThread(AIOKafkaConsumerThread):  # type: ignore[misc]
    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> AIOKafkaConsumer:
        consumer = super()._create_consumer(loop)
        consumer._isolation_level = "read_committed"  # It is first used when the consumer starts.
        return consumer

    async def subscribe(self, topics: Iterable[str]) -> None:
        # Subscribing to a missing topic would have some brokers create it, with the wrong settings.
        ours = {str(each) for each in self.app.topics if isinstance(each, NotificationTopic) and not each.internal}
        if missing := ours - await self.call_thread(self._ensure_consumer().topics):
            raise StateflowsError(
                f"the topic {min(missing)} does not exist. Correct the prefix, or run `stateflows topics create`. "
                "If it does exist, the ACLs do not allow Read on it"
            )
        await super().subscribe(topics)


class _CommittedConsumer(RecoveringConsumer):
    """Commits up to the first record that is still in an agent's hands.

    Faust commits runs of consecutive offsets, and guesses at the holes that markers and aborted records leave.
    At some it stops committing for good.
    """

    def __init__(self, transport: Any, callback: Any, **options: Any) -> None:
        self._handed_out: defaultdict[TP, deque[Message]] = defaultdict(deque)

        async def hand_out(message: Message) -> None:
            if self.app.topics.acks_enabled_for(message.topic):
                self._handed_out[message.tp].append(message)
            await callback(message)

        super().__init__(transport, callback=hand_out, **options)

    def _new_consumer_thread(self) -> _CommittedThread:
        return _CommittedThread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """Faust calls this after each rebalance, to go back to the committed offsets."""
        self._handed_out.clear()
        await super().perform_seek()

    async def _add_gap(self, tp: TP, offset_from: int, offset_to: int) -> None:
        """Holes need no record."""

    def _new_offset(self, tp: TP) -> int | None:
        self._acked[tp].clear()
        self._acked_index[tp].clear()
        messages, following = self._handed_out[tp], None
        while messages and messages[0].acked:
            following = messages.popleft().offset + 1
        return following


_KNOWN = (Consumer, _CommittedConsumer)

"""Reads committed records of one partition, with plain fetch requests.

aiokafka's consumer fails for good on a control batch that compaction has emptied and on a header name that is
not UTF-8, and drops all its positions when a partition is added or removed. Only its record parser is used.
"""

import struct
from collections.abc import Iterator
from typing import Any

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest, FetchRequest_v10
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy

from stateflows_es.kafka.connection import Connection, raise_for
from stateflows_es.kafka.metadata import TopicIdsRequest
from stateflows_es.runtime.ports import Fetched, LogError, OutOfRange, Record

EARLIEST, LATEST = -2, -1
_UNCOMMITTED, _COMMITTED = 0, 1
_WAIT_MS = 5000
_FETCH_BYTES = 512 * 1024
_BATCH_PREFIX = struct.Struct(">qi")
_BATCH_HEADER_BYTES = 61


async def find_offset(
    connection: Connection, topic: str, partition: int, which: int, *, committed: bool = False
) -> int:
    async def attempt() -> int:
        request = OffsetRequest(-1, _COMMITTED if committed else _UNCOMMITTED, [(topic, [(partition, which)])])
        ask = connection.ask_true_leader if which == LATEST else connection.ask_leader
        response = await ask(topic, partition, request)
        _, error_code, _, offset, *_ = response.topics[0][1][0]
        raise_for(error_code, needs=f"Describe on the topic {topic}")
        return int(offset)

    return await connection.persist(f"a request for the offsets of {topic}[{partition}]", attempt)


class KafkaReader:
    """Needs a connection of its own, because a broker answers in order and a fetch may wait."""

    def __init__(self, connection: Connection, topic: str, partition: int, topic_id: str | None = None) -> None:
        self._connection = connection
        self._topic_id = topic_id
        self._topic = topic
        self._partition = partition

    async def read(self, offset: int) -> Fetched:
        name = f"{self._topic}[{self._partition}]"

        async def attempt() -> Fetched:
            wanted = [(self._topic, [(self._partition, offset, _FETCH_BYTES)])]
            request = FetchRequest(_WAIT_MS, 1, _FETCH_BYTES, _COMMITTED, wanted)
            # From version 11 on a former leader goes on answering, with what it has as a follower.
            request._CLASSES = (FetchRequest_v10,)
            response = await self._connection.ask_leader(self._topic, self._partition, request)
            if _is_out_of_range(response):
                response = await self._connection.ask_true_leader(self._topic, self._partition, request)
            if _is_out_of_range(response):
                raise OutOfRange(f"{name} does not hold offset {offset}")
            if not response.topics:  # held back by a quota
                return Fetched(iter(()), offset, offset)
            _, error_code, _, stable, _, aborted, *_, data = response.topics[0][1][0]
            raise_for(error_code, needs=f"Read on the topic {self._topic}")
            batches, position = committed_batches(data or b"", aborted or [], offset)
            if self._topic_id is not None and position > offset:
                await self._require_same_topic()
            return Fetched(_records_in(batches, offset), position, stable)

        return await self._connection.persist(f"a fetch from {name}", attempt)

    async def _require_same_topic(self) -> None:
        """A fetch goes by name, so it would take a new topic's records for the old one's."""
        response = await self._connection.ask_leader(self._topic, self._partition, TopicIdsRequest([self._topic]))
        raise_for(response.topics[0].error_code, self._topic, needs=f"Read on the topic {self._topic}")
        if response.topics[0].id != self._topic_id:
            raise OutOfRange(f"{self._topic} was deleted and created again")


def _is_out_of_range(response: Any) -> bool:
    return bool(response.topics) and response.topics[0][1][0][1] == errors.OffsetOutOfRangeError.errno


def committed_batches(data: bytes, aborted: list[tuple[int, int]], position: int) -> tuple[list[bytes], int]:
    """Drops markers and aborted batches. `aborted` has each such transaction's producer and first offset."""
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting: set[int] = set()
    kept = []
    for raw in _split(data):
        batch = DefaultRecordBatch(raw)
        if batch.magic != 2 or not batch.validate_crc():
            raise LogError(f"the batch at offset {batch.base_offset} is damaged, or from before Kafka 0.11")
        position = batch.next_offset
        while upcoming and upcoming[-1][1] < position:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            marker = next(iter(batch), None)
            if marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER:
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            kept.append(raw)
    return kept, position


def _split(data: bytes) -> Iterator[bytes]:
    """The last batch of a response may be cut short. The next fetch begins with it."""
    start = 0
    while start + _BATCH_PREFIX.size <= len(data):
        offset, length = _BATCH_PREFIX.unpack_from(data, start)
        end = start + _BATCH_PREFIX.size + length
        if end - start < _BATCH_HEADER_BYTES:  # aiokafka's parser would read past it, and crash the process.
            raise LogError(f"the batch at offset {offset} is damaged, or from before Kafka 0.11")
        if end > len(data):
            return
        yield data[start:end]
        start = end


def _records_in(batches: list[bytes], offset: int) -> Iterator[Record]:
    for raw in batches:
        try:
            records = list(DefaultRecordBatch(raw))
        except UnicodeDecodeError:
            records = _parse_leniently(raw)
        if records and records[0].offset < offset:
            records = [record for record in records if record.offset >= offset]
        yield from records


class _LenientBuffer(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return super().decode(encoding, "replace")


def _parse_leniently(raw: bytes) -> list[Record]:
    batch = _DefaultRecordBatchPy(raw)
    batch._maybe_uncompress()
    batch._buffer = _LenientBuffer(batch._buffer)
    return list(batch)

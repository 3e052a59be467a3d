"""The log port in memory, with Kafka's rules for offsets, transactions and fencing.

tests/contract holds it to the same behavior as a real broker. It has no retention or compaction of its own.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from stateflows_es.behaviors.sources import Source
from stateflows_es.kafka.topology import wanted
from stateflows_es.model.envelope import Headers
from stateflows_es.model.topics import ForeignTopic, Layout, Place, SourceFacts, SourceStart, Topic, TopicFacts
from stateflows_es.runtime.ports import Clock, Fetched, LogError, NoSuchApp, OutOfRange
from stateflows_es.wire.records import Outgoing, size_of

READ_WAIT_MS = 5000
_FETCH_OFFSETS = 2000

Records = Mapping[Place, Sequence[Outgoing]]


@dataclass(slots=True)
class MemoryRecord:
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers
    sequence: int
    """Orders the records of all partitions."""


class _Shelf:
    """One partition of one topic."""

    def __init__(self) -> None:
        self.start = 0
        self.slots: list[MemoryRecord | None] = []
        """By offset. A marker and an aborted record take one each, and no reader gets them."""
        self.open_at: list[int] = []
        """The first offset of each open transaction, in order."""
        self.waiting: dict[asyncio.Future[None], int] = {}
        """The reads that found nothing, each with the time at which it gives up."""

    @property
    def stable(self) -> int:
        return self.open_at[0] if self.open_at else len(self.slots)

    def wake(self, until: float = float("inf")) -> None:
        for read in [read for read, deadline in self.waiting.items() if deadline <= until]:
            del self.waiting[read]
            if not read.done():
                read.set_result(None)

    def mark(self, span: range, *, commit: bool) -> None:
        """Ends the open transaction that wrote these offsets."""
        stable = self.stable
        if not commit:
            self.slots[span.start : span.stop] = [None] * len(span)
        self.slots.append(None)
        self.open_at.remove(span.start)
        if self.waiting and self.stable > stable:
            self.wake()


@dataclass(slots=True, eq=False)
class _Transaction:
    deadline: int
    spans: dict[Place, range] = field(default_factory=dict)


async def _pause(records: Records) -> None:
    await asyncio.sleep(0)


class MemoryCluster:
    """The topics that the logs of several apps share."""

    def __init__(self) -> None:
        self.apps: dict[str, Layout] = {}
        self.topics: dict[str, TopicFacts] = {}
        self.shelves: dict[tuple[str, int], _Shelf] = {}
        self.sequence = count()

    def provide(self, name: str, facts: TopicFacts) -> None:
        """Creates a topic, or adds partitions to it."""
        self.topics[name] = facts
        for number in range(facts.partitions):
            self.shelves.setdefault((name, number), _Shelf())


class MemoryLog:
    def __init__(
        self,
        prefix: str,
        partitions: int,
        clock: Clock,
        transaction_timeout_ms: int = 10_000,
        cluster: MemoryCluster | None = None,
    ) -> None:
        facts = {
            topic: TopicFacts(
                topic.under(prefix),
                wanted(topic).get("partitions", partitions),
                wanted(topic)["config"]["max.message.bytes"],
            )
            for topic in Topic
        }
        self.topology = Layout(prefix, partitions, facts, {})
        self.cluster = cluster or MemoryCluster()
        self.cluster.apps[prefix] = self.topology
        for topic in Topic:
            self.cluster.provide(topic.under(prefix), facts[topic])
        self.before_commit: Callable[[Records], Awaitable[None]] = _pause
        """Awaited while a transaction is written and still open. If it raises, the transaction stays open."""
        self._clock = clock
        self._transaction_timeout_ms = transaction_timeout_ms
        self._being_read: dict[Place, _Shelf] = {}
        self._writers: dict[str, MemoryWriter] = {}
        self._open: dict[str, _Transaction] = {}
        self._source_starts: dict[str, SourceStart] = {}

    async def layout(self) -> Layout:
        return self.topology

    async def neighbour(self, app: str) -> Layout:
        if app not in self.cluster.apps:
            raise NoSuchApp(app, app, "the test host does not run it; pass it in neighbours=")
        return replace(self.cluster.apps[app], is_neighbour=app != self.topology.prefix)

    async def bounds(self, place: Place) -> tuple[int, int]:
        return self._shelf(place).start, await self.end(place)

    async def end(self, place: Place) -> int:
        return len(self._shelf(place).slots)

    @asynccontextmanager
    async def reader(self, place: Place) -> AsyncIterator["MemoryReader"]:
        yield MemoryReader(self, place)

    @asynccontextmanager
    async def writer(self, name: str, layout: Layout) -> AsyncIterator["MemoryWriter"]:
        self._fence(name)
        writer = self._writers[name] = MemoryWriter(self, name)
        try:
            yield writer
        finally:
            writer.is_usable = False

    def begin_sources(self, sources: Mapping[str, Source]) -> None:
        """A topic that is missing is made like `events`."""
        found = {}
        for name, source in sources.items():
            if name not in self.cluster.topics:
                self.cluster.provide(name, replace(self.topology.topics[Topic.EVENTS], id=name))
            facts = self.cluster.topics[name]
            shelves = (self._shelf((ForeignTopic(name), number)) for number in range(facts.partitions))
            offsets = tuple(shelf.stable if source.start == "latest" else shelf.start for shelf in shelves)
            start = self._source_starts.setdefault(name, SourceStart(facts.id, offsets))
            found[name] = SourceFacts(facts.id, facts.partitions, start)
        self.topology = replace(self.topology, sources=found)

    def append(self, place: Place, record: Outgoing) -> None:
        """Writes outside any transaction."""
        self._write(place, [record], self._clock())
        self._shelf(place).wake()

    def stable(self, place: Place) -> int:
        return self._shelf(place).stable

    def is_awaited(self, place: Place) -> bool:
        """Whether a reader has had all there is, and waits for more."""
        return bool(self._shelf(place).waiting)

    def committed(self, topic: Topic) -> list[MemoryRecord]:
        """What readers can get from all partitions of a topic, in the order of writing."""
        shelves = (self._shelf((topic, number)) for number in range(self.topology.topics[topic].partitions))
        records = (record for shelf in shelves for record in shelf.slots[shelf.start : shelf.stable] if record)
        return sorted(records, key=lambda record: record.sequence)

    def delete_before(self, place: Place, offset: int) -> None:
        """What retention does."""
        shelf = self._shelf(place)
        shelf.start = max(shelf.start, min(offset, len(shelf.slots)))

    def note_time(self) -> None:
        """Call when the clock has moved. It ends the transactions and the waiting reads whose time is up."""
        now = self._clock()
        for name in [name for name, transaction in self._open.items() if transaction.deadline <= now]:
            self._fence(name)
        for shelf in self._being_read.values():
            shelf.wake(until=now)

    def _shelf(self, place: Place) -> _Shelf:
        if (shelf := self.cluster.shelves.get((place[0].under(self.topology.prefix), place[1]))) is None:
            raise LogError(f"there is no {self.topology.describe(place)}")
        return shelf

    def _write(self, place: Place, records: Sequence[Outgoing], now: int) -> range:
        slots, limit = self._shelf(place).slots, self.topology.max_message_bytes(place[0])
        for record in records:
            if (size := size_of(*record)) > limit:
                where = self.topology.describe(place)
                raise LogError(f"a record for {where} is too large: {size:,} bytes, and the limit is {limit:,}")
        first = len(slots)
        for key, value, headers in records:
            slots.append(MemoryRecord(len(slots), now, key, value, tuple(headers), next(self.cluster.sequence)))
        return range(first, len(slots))

    def _begin(self, name: str, records: Records, now: int) -> None:
        transaction = self._open[name] = _Transaction(self._clock() + self._transaction_timeout_ms)
        try:
            for place, batch in records.items():
                span = transaction.spans[place] = self._write(place, batch, now)
                self._shelf(place).open_at.append(span.start)
        except LogError:
            self._end(name, commit=False)
            raise

    def _end(self, name: str, *, commit: bool) -> dict[Place, int]:
        ends = {}
        for place, span in self._open.pop(name).spans.items():
            self._shelf(place).mark(span, commit=commit)
            ends[place] = span.stop + 1
        return ends

    def _fence(self, name: str) -> None:
        if (writer := self._writers.pop(name, None)) is not None:
            writer.is_usable = False
        if name in self._open:
            self._end(name, commit=False)


class MemoryReader:
    def __init__(self, log: MemoryLog, place: Place) -> None:
        self._log = log
        self._place = place

    async def read(self, offset: int) -> Fetched:
        log = self._log
        shelf = log._being_read[self._place] = log._shelf(self._place)
        if not shelf.start <= offset <= len(shelf.slots):
            raise OutOfRange(f"{log.topology.describe(self._place)} does not hold offset {offset}")
        if offset >= shelf.stable:
            read = asyncio.get_running_loop().create_future()
            shelf.waiting[read] = log._clock() + READ_WAIT_MS
            try:
                await read
            finally:
                shelf.waiting.pop(read, None)
        position = max(offset, min(shelf.stable, offset + _FETCH_OFFSETS))
        records: Iterator[MemoryRecord] = filter(None, shelf.slots[offset:position])
        return Fetched(records, position, shelf.stable)


class MemoryWriter:
    def __init__(self, log: MemoryLog, name: str) -> None:
        self._log = log
        self._name = name
        self.is_usable = True

    async def commit(self, records: Records, now: int) -> Mapping[Place, int]:
        self._require_usable()
        try:
            self._log._begin(self._name, records, now)
            await self._log.before_commit(records)
            self._require_usable()
        except BaseException:
            self.is_usable = False
            raise
        return self._log._end(self._name, commit=True)

    def _require_usable(self) -> None:
        if not self.is_usable:
            raise LogError("the commit was fenced: another writer has taken over, or this one has failed before")


class MemoryPoster:
    def __init__(self, log: MemoryLog) -> None:
        self._log = log

    async def post(self, partition: int, key: bytes, value: bytes, timeout: float) -> None:
        self._log.append((Topic.EVENTS, partition), (key, value, ()))

"""The brokers' side of the in-memory log: a transaction coordinator whose markers take time, and a log cleaner."""

import asyncio
from collections import Counter, defaultdict
from contextvars import Context
from dataclasses import dataclass, field

from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import Fenced
from stateflows_es.testing.log import MemoryLog


@dataclass
class TransactionalId:
    epoch: int = 0
    spans: list = field(default_factory=list)
    """What its open transaction has written, and where."""
    expiry: asyncio.TimerHandle | None = None
    markers_left: int = 0
    waiting: list = field(default_factory=list)
    """Requests that have to wait for those markers."""


class Brokers:
    """Like Kafka's, a request names only the id and its epoch. So a late one acts on whatever transaction is open."""

    def __init__(self, log: MemoryLog, transaction_timeout, delay_of_marker):
        self.log = log
        self.transaction_timeout = transaction_timeout
        self.ids = defaultdict(TransactionalId)
        self.readers = Counter()
        """By place, how many are open."""
        self.catalog = []
        self.commits = self.aborts = 0
        self._delay_of_marker = delay_of_marker
        self._loop = asyncio.get_running_loop()
        self._context = Context()

    def at(self, time, action, *arguments):
        """It happens whatever becomes of the process that has asked for it."""
        return self._loop.call_at(time, action, *arguments, context=self._context)

    def later(self, delay, action, *arguments):
        return self.at(self._loop.time() + delay, action, *arguments)

    def shelf(self, place):
        return self.log._shelf(place)

    @property
    def has_open_transaction(self):
        return any(each.spans or each.markers_left for each in self.ids.values())

    def start_producer(self, name, answer):
        if not self._must_wait(name, self.start_producer, answer):
            self.fence(name)
            epoch = self.ids[name].epoch
            if not self._must_wait(name, lambda _: answer(epoch)):
                answer(epoch)

    def produce(self, name, epoch, place, records, now, answer):
        if self._must_wait(name, self.produce, epoch, place, records, now, answer):
            return
        if not self.admits(name, epoch):
            answer(Fenced("the commit was fenced"))
            return
        state = self.ids[name]
        span = self.log._write(place, records, now)
        self.shelf(place).open_at.append(span.start)
        state.spans.append((place, span))
        state.expiry = state.expiry or self.later(self.transaction_timeout, self.fence, name)
        answer(span.stop + 1)

    def end(self, name, epoch, commit, answer):
        """Answers before any marker is written, as Kafka does."""
        if not self.admits(name, epoch):
            answer(Fenced("the commit was fenced"))
            return
        self._write_markers(name, commit)
        answer(None)

    def admits(self, name, epoch):
        return epoch == self.ids[name].epoch

    def fence(self, name):
        self.ids[name].epoch += 1
        self._write_markers(name, commit=False)

    def repeat_marker(self, name, place):
        """A coordinator that has not heard of a marker's being written writes it again."""
        if not self.ids[name].spans:
            self.shelf(place).slots.append(None)
            self.shelf(place).wake()

    def compact(self, place, share, *, drop_tombstones):
        """Cleans that share of what is stable. Returns how many records went."""
        shelf = self.shelf(place)
        records = [record for record in shelf.slots[: round(shelf.stable * share)] if record]
        latest = {record.key: record for record in records}
        # A tombstone stays for a day, which is taken to be longer than any restore.
        drop_tombstones = drop_tombstones and not self.readers[place]
        gone = [r for r in records if latest[r.key] is not r or (drop_tombstones and r.value is None)]
        for record in gone:
            shelf.slots[record.offset] = None
        return len(gone)

    def committed(self):
        counts = {topic: self.log.topology.topics[topic].partitions for topic in Topic}
        shelves = {topic: [self.shelf((topic, number)) for number in range(count)] for topic, count in counts.items()}
        return {topic: [list(filter(None, s.slots[: s.stable])) for s in each] for topic, each in shelves.items()}

    def _must_wait(self, name, request, *arguments):
        if (state := self.ids[name]).markers_left:
            state.waiting.append((request, arguments))
        return bool(state.markers_left)

    def _write_markers(self, name, commit):
        state = self.ids[name]
        if not state.spans:
            return
        self.commits += commit
        self.aborts += not commit
        spans, state.spans, state.markers_left = state.spans, [], len(state.spans)
        state.expiry = state.expiry.cancel()
        for place, span in spans:
            self.later(self._delay_of_marker(name, place, len(spans)), self._mark, name, place, span, commit)

    def _mark(self, name, place, span, commit):
        self.shelf(place).mark(span, commit=commit)
        state = self.ids[name]
        state.markers_left -= 1
        if not state.markers_left:
            waiting, state.waiting = state.waiting, []
            for request, arguments in waiting:
                request(name, *arguments)

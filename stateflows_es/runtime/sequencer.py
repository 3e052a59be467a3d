"""Takes a partition's records in order, and decides for each: refuse, forward, wait in a mailbox, or run.

Everything here is synchronous, so a commit never sees a position without the outcome that moved it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.envelope import Arrival, Envelope
from stateflows_es.model.keys import class_of
from stateflows_es.model.statuses import Status
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.driver import Driver
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Write
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.ports import Clock, Record, Unrecoverable
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.incoming import Undecodable, decode_event
from stateflows_es.wire.records import home_of, size_of
from stateflows_es.wire.stored import decode_arrival

# A slice is what runs between two rounds of the event loop.
_SLICE_MS = 4
_SLICE_TURNS = 256
# Full mailboxes get this long to drain by half. If they do, the backlog is better off waiting in the log.
CONGESTION_MS = 100


class Fetch(NamedTuple):
    source: Input
    records: Iterator[Record]
    position: int
    on_consumed: Callable[[], None]


class Sequencer:
    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        layout: Layout,
        partition: int,
        clock: Clock,
        live: Instances,
        mailboxes: Mailboxes,
        driver: Driver,
        recorder: Recorder,
    ) -> None:
        self._pipelines = pipelines
        self._layout = layout
        self._partition = partition
        self._clock = clock
        self._live = live
        self._mailboxes = mailboxes
        self._driver = driver
        self._recorder = recorder
        self.fetches: deque[Fetch] = deque()
        self.congested_since: int | None = None
        self.draining = False
        """Running turns finish, and no other starts."""

    @property
    def has_work(self) -> bool:
        waiting = self._mailboxes.ready or (self.fetches and self.congested_since is None)
        return bool(self._driver.finished or (waiting and self._may_start))

    @property
    def _may_start(self) -> bool:
        return not self.draining and self._driver.has_room

    def run_slice(self) -> None:
        finished, mailboxes = self._driver.finished, self._mailboxes
        while finished:
            envelope, before, outcome, began = finished.popleft()
            self._recorder.record(envelope, before, outcome, began, mailboxes.finish_head(envelope.key))

        until = self._clock() + _SLICE_MS
        for _ in range(_SLICE_TURNS):
            if not (mailboxes.ready and self._may_start) or (now := self._clock()) >= until:
                break
            self._run(mailboxes.head(mailboxes.ready.popleft()), now, in_mailbox=True)

        self._relieve_congestion()
        if self.fetches and self._may_start and self.congested_since is None:
            self._read(self.fetches.popleft())

    def _relieve_congestion(self) -> None:
        fill = self._mailboxes.fill
        if self.congested_since is None:
            if fill >= 1:
                self.congested_since = self._clock()
        elif fill <= 0.5 or self._clock() - self.congested_since >= CONGESTION_MS:
            self._mailboxes.park_fullest(down_to=0.5)
            self.congested_since = None

    def _read(self, fetch: Fetch) -> None:
        source, clock = fetch.source, self._clock
        suspended = self._driver.suspended
        is_forwarded = source.origin.topic == Topic.INTERNAL
        now = clock()
        until, turns = now + _SLICE_MS, _SLICE_TURNS
        for record in fetch.records:
            offset = record.offset
            if source.take(offset):
                if is_forwarded:
                    arrival = self._unwrap(source, record)
                else:
                    arrival = Arrival(source.origin, offset, record.timestamp, record.key, record.value, record.headers)
                self._route(arrival, source, offset, now)
            if (now := clock()) >= until or not (turns := turns - 1) or (suspended and not self._driver.has_room):
                self.fetches.append(fetch)
                return
        source.position = max(source.position, fetch.position)
        fetch.on_consumed()

    def _unwrap(self, source: Input, record: Record) -> Arrival:
        try:
            return decode_arrival(record.value)
        except UnknownFormat as error:
            raise Unrecoverable(
                f"cannot read {self._layout.describe(source.place)} at offset {record.offset}: {error}. Only workers "
                "may write there. Upgrade this worker, or delete the records up to that one and run "
                "`stateflows topics accept-gap`"
            ) from None

    def _route(self, arrival: Arrival, source: Input, offset: int, now: int) -> None:
        recorder = self._recorder
        size = size_of(arrival.key, arrival.value, arrival.headers)
        try:
            envelope = decode_event(arrival)
        except Undecodable as error:
            cause = str(error) if size <= recorder.event_limit else self._too_large(size)
            recorder.turn_away(arrival, None, error.attributes, Status.INVALID, cause, now)
            return
        key = envelope.key
        if size > recorder.event_limit:
            recorder.turn_away(arrival, key, envelope.attributes, Status.INVALID, self._too_large(size), now)
        elif key not in self._live and (home := home_of(key.encode(), self._layout.partitions)) != self._partition:
            recorder.forward(envelope, home)
        elif key in self._mailboxes.by_key or not self._run(envelope, now, in_mailbox=False):
            self._mailboxes.add(envelope, source, offset, size, now)

    def _too_large(self, size: int) -> str:
        return f"the record is too large: {size:,} bytes, and the limit is {self._recorder.event_limit:,}"

    def _run(self, envelope: Envelope, now: int, *, in_mailbox: bool) -> bool:
        """Returns False if the turn suspended."""
        key = envelope.key
        pipeline = self._pipelines.get(class_of(key))
        extra: Sequence[Write]
        if pipeline is None:
            cause = f"unknown behavior {class_of(key)}; this app has {', '.join(self._pipelines) or 'none'}"
            extra = self._mailboxes.finish_head(key) if in_mailbox else ()
            self._recorder.turn_away(envelope.arrival, key, envelope.attributes, Status.UNDELIVERED, cause, now, extra)
            return True
        before = self._live.get(key)
        outcome = self._driver.start(pipeline, envelope, before, now)
        if outcome is None:
            return False
        extra = self._mailboxes.finish_head(key) if in_mailbox else ()
        self._recorder.record(envelope, before, outcome, now, extra)
        return True

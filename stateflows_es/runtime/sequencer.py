"""Takes a partition's records and occurrences in order, and decides for each: refuse, forward, queue, or run.

Everything here is synchronous, so a commit never sees a position without the outcome that moved it.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from stateflows_es.model.envelope import Arrival, Envelope
from stateflows_es.model.events import Finalize, wire_name
from stateflows_es.model.notifications import ROLE
from stateflows_es.model.statuses import Status
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.alarms import Alarms
from stateflows_es.runtime.calls.control import Control
from stateflows_es.runtime.deadlines import Deadlines
from stateflows_es.runtime.driver import Driver
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.express import Express
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.mailboxes import PAUSES, Mailboxes
from stateflows_es.runtime.ports import Clock, Fetched, Record, Unrecoverable
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.resources.permits import Permits
from stateflows_es.runtime.runner import Runner
from stateflows_es.runtime.streams.streams import Streams
from stateflows_es.runtime.timers import Timers
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.control import decode_message
from stateflows_es.wire.incoming import Undecodable, decode_event
from stateflows_es.wire.records import home_of, size_of
from stateflows_es.wire.stored import decode_arrival

T = TypeVar("T")

# A slice is what runs between two rounds of the event loop.
_SLICE_MS = 4
_SLICE_TURNS = 256
_BACKLOG_RECORDS = 256
# Full mailboxes get this long to drain by half. If they do, the backlog is better off waiting in the log.
_CONGESTION = 0.1
# The wall clock may jump while the partition sleeps.
_LONGEST_SLEEP = 1.0
# While draining, turns that wait for calls get this long. Then they are left to the next owner, since a callee on this
# worker will never answer, and all of the worker's instances wait meanwhile.
_PATIENCE_WITH_CALLS = 0.25
_FINALIZE = wire_name(Finalize)


class Fetch(NamedTuple, Generic[T]):
    source: Input
    records: Iterator[T]
    position: int
    on_consumed: Callable[[], None]
    put_back: T | None = None


_Events = Fetch[Record | Envelope]


class Sequencer:
    def __init__(
        self,
        layout: Layout,
        partition: int,
        clock: Clock,
        live: Instances,
        mailboxes: Mailboxes,
        driver: Driver,
        recorder: Recorder,
        runner: Runner,
        endings: Endings,
        timers: Timers,
        alarms: Alarms,
        deadlines: Deadlines,
        control: Control,
        post: Post,
        streams: Streams,
        permits: Permits,
        express: Express,
    ) -> None:
        self._express = express
        self._permits = permits
        self._layout = layout
        self._partition = partition
        self._clock = clock
        self._live = live
        self._mailboxes = mailboxes
        self._driver = driver
        self._recorder = recorder
        self._notifier = recorder.notifier
        self._runner = runner
        self._endings = endings
        self._timers = timers
        self._alarms = alarms
        self._deadlines = deadlines
        self._control = control
        self._post = post
        self._streams = streams
        self._loop_time = asyncio.get_running_loop().time
        self.fetches: deque[_Events] = deque()
        self.messages: deque[Fetch[Record]] = deque()
        """From `control`, which is read whatever the pressure: running turns wait for it."""
        self.congested_since: float | None = None
        self.draining = False
        """Running turns finish, and no other starts."""
        self._draining_since = math.inf

    def add(self, source: Input, fetched: Fetched, on_consumed: Callable[[], None]) -> None:
        if source.origin.topic == Topic.CONTROL:
            self.messages.append(Fetch(source, fetched.records, fetched.position, on_consumed))
        else:
            items = self._express.decode_ahead(source, fetched.records)
            self.fetches.append(Fetch(source, items, fetched.position, on_consumed))

    def drain(self) -> None:
        self.draining = True
        self._streams.drain()
        self._permits.drain()
        self._draining_since = min(self._draining_since, self._loop_time())

    @property
    def has_work(self) -> bool:
        if (
            self._driver.finished
            or self.messages
            or self._permits.has_work
            or self._streams.has_work
            or self._deadlines.earliest <= self._clock()
        ):
            return True
        can_read = self.congested_since is None and any(map(self._can_go_on, self.fetches))
        can_start = (self._notifier.has_work or self.is_due) and self._may_start
        return bool(can_read or can_start or (self._mailboxes.ready and self._may_go_on))

    def has_backlog(self) -> bool:
        """Whether many records are waiting, and the next slice will go on with them."""
        behind = (fetch for fetch in self.fetches if fetch.source.end - fetch.source.position >= _BACKLOG_RECORDS)
        return self.congested_since is None and any(map(self._can_go_on, behind))

    @property
    def is_due(self) -> bool:
        return self._alarms.next_time <= self._clock()

    @property
    def longest_rest(self) -> float | None:
        """How many seconds it may be left alone, if nothing wakes it."""
        rest = math.inf if self.congested_since is None and not self.draining else _CONGESTION
        if (due := min(self._deadlines.earliest, self._alarms.next_time if self._may_start else math.inf)) < math.inf:
            rest = min(rest, (due - self._clock()) / 1000, _LONGEST_SLEEP)
        return None if rest == math.inf else rest

    @property
    def _may_start(self) -> bool:
        return not self.draining and self._driver.has_room and self._permits.has_room

    @property
    def _may_go_on(self) -> bool:
        """Calls come by `internal` and through mailboxes too, so these go on when new events no longer do."""
        return not self.draining and self._driver.has_reserve

    def _may_read(self, source: Input) -> bool:
        if source.origin.topic == Topic.INTERNAL:
            return self._may_go_on and self._permits.has_reserve
        return self._may_start

    def _can_go_on(self, fetch: _Events) -> bool:
        if not self._may_read(fetch.source):
            return False
        if (item := fetch.put_back) is None:
            return True
        return not self._alarms.holds_back(item.time if isinstance(item, Envelope) else item.timestamp, self._clock())

    def run_slice(self) -> None:
        mailboxes = self._mailboxes
        self._driver.conclude_all(self._control.conclude)
        if self.messages:
            self._read_messages(self.messages.popleft())
        self._deadlines.run_due(self._clock())
        if self.draining and self._loop_time() - self._draining_since >= _PATIENCE_WITH_CALLS:
            self._control.abandon_waiting_turns()
            self._streams.abandon(only_waiting=True)
        for now in self._moments_while(lambda: self._permits.has_work):
            self._permits.step(now)
        if self._streams.has_work:
            self._streams.run_slice()

        if self.is_due:
            self._ring()

        for now in self._moments_while(lambda: mailboxes.ready and self._may_go_on):
            key = mailboxes.ready.popleft()
            if not (key in self._control.claimed and self._control.take_turn(key, now)):
                self._runner.run_next(key, now)

        for now in self._moments_while(lambda: self._notifier.has_work and self._may_start):
            self._notifier.step(now, self._deliver_pending)

        self._relieve_congestion()
        if self.fetches and self.congested_since is None:
            fetch = self.fetches.popleft()
            (self._read if self._may_read(fetch.source) else self.fetches.append)(fetch)
            self._relieve_congestion()  # This may have filled the mailboxes, and no further slice need follow.

    def _moments_while(self, condition: Callable[[], object]) -> Iterator[int]:
        """The time for each step of one kind of work, until that has had its share of a slice."""
        until = self._clock() + _SLICE_MS
        for _ in range(_SLICE_TURNS):
            if not condition() or (now := self._clock()) >= until:
                break
            yield now

    def _ring(self) -> None:
        for now in self._moments_while(lambda: self._may_start):
            if not (due := self._alarms.take(now)):
                break
            if due[1].startswith(PAUSES):
                self._mailboxes.retry(due[1].removeprefix(PAUSES))
                continue
            if not self._notifier.ring(due[1]):
                for arrival in self._timers.occurrences(*due):
                    self._deliver_pending(decode_event(arrival), now)

    def _deliver_pending(self, envelope: Envelope, now: int) -> None:
        """For an event that a stored record stands for, rather than an offset."""
        self._deliver(envelope, None, 0, len(envelope.arrival.value or b""), now)

    def _relieve_congestion(self) -> None:
        fill = self._mailboxes.fill
        if self.congested_since is None:
            if fill >= 1:
                self.congested_since = self._loop_time()
        elif fill <= 0.5 or self._loop_time() - self.congested_since >= _CONGESTION:
            self._mailboxes.park_fullest(down_to=0.5)
            self.congested_since = None

    def _read(self, fetch: _Events) -> None:
        source, clock, express = fetch.source, self._clock, self._express
        suspended = self._driver.suspended
        is_forwarded = source.origin.topic == Topic.INTERNAL
        now = clock()
        until, turns = now + _SLICE_MS, _SLICE_TURNS
        backlogs, items = self._alarms.backlogs, fetch.records
        if fetch.put_back is not None:
            items = chain([fetch.put_back], items)
            fetch = fetch._replace(put_back=None)
        for item in items:
            record = item.arrival if isinstance(item, Envelope) else item
            if backlogs:
                self._alarms.note_next(source, record.timestamp)
                if self._alarms.holds_back(record.timestamp, now):
                    self.fetches.append(fetch._replace(put_back=item))
                    return
            offset = record.offset
            if source.take(offset) and not (isinstance(item, Envelope) and express.take(item, source, now)):
                if is_forwarded:
                    arrival = self._unwrap(source, record, decode_arrival)
                else:
                    arrival = Arrival(source.origin, offset, record.timestamp, record.key, record.value, record.headers)
                self._route(arrival, source, offset, now)
            if (now := clock()) >= until or not (turns := turns - 1) or (suspended and not self._may_read(source)):
                self.fetches.append(fetch)
                return
        source.position = max(source.position, fetch.position)
        self._alarms.note_read(source, fetch.position)
        fetch.on_consumed()

    def _read_messages(self, fetch: Fetch[Record]) -> None:
        source, until = fetch.source, self._clock() + _SLICE_MS
        for count, record in enumerate(fetch.records, 1):
            if source.take(record.offset):
                self._receive(source, record)
            if count >= _SLICE_TURNS or self._clock() >= until:
                self.messages.append(fetch)
                return
        source.position = max(source.position, fetch.position)
        fetch.on_consumed()

    def _receive(self, source: Input, record: Record) -> None:
        message = self._unwrap(source, record, decode_message)
        if not isinstance(message, Arrival):
            key = record.key or b""
            if home_of(key, self._layout.partitions) == self._partition:
                self._control.receive(key.decode(), message)
            else:  # Its sender went by the partition count of an earlier deployment.
                self._post.signal(key.decode(), record.value or b"")
        elif self.draining:
            source.unfinished.add(record.offset)
        else:
            self._route(message, source, record.offset, self._clock())

    def _unwrap(self, source: Input, record: Record | Arrival, decode: Callable[[bytes | None], T]) -> T:
        try:
            return decode(record.value)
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
            self._endings.turn_away(envelope, Status.INVALID, self._too_large(size), now)
        elif (
            key not in self._live.young and (home := home_of(key.encode(), self._layout.partitions)) != self._partition
        ):
            recorder.forward(key.encode(), arrival, home)
        elif ROLE in envelope.marks:
            self._notifier.take(envelope, now, self._deliver_pending)
        elif not (envelope.marks and self._control.admit(envelope, source, offset, now)):
            self._deliver(envelope, source, offset, size, now)

    def _too_large(self, size: int) -> str:
        return f"the record is too large: {size:,} bytes, and the limit is {self._recorder.event_limit:,}"

    def _deliver(self, envelope: Envelope, source: Input | None, offset: int, size: int, now: int) -> None:
        if envelope.key in self._mailboxes.by_key:
            if envelope.key in self._mailboxes.waiting and self._runner.waits.turns_away(envelope, now):
                return
            if envelope.type == _FINALIZE:
                self._runner.signal_if_immediate(envelope, now)
        elif self._runner.run(envelope, now, queued=False):
            return
        self._mailboxes.add(envelope, source, offset, size, now)

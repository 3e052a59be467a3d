"""A partition's live streams, and what becomes of the events that reach the head of their mailboxes.

A batch is admitted by an ordinary turn, and a read is answered from the last checkpoint. An event that ends, restarts,
migrates or repairs the activity waits in the mailbox until the stream has run dry. Any other joins the backlog, to run
within the stream.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Literal

from stateflows_es.behaviors import embedding
from stateflows_es.behaviors.activities.engine import ActivityEngine, wants_output
from stateflows_es.behaviors.pipeline import Pipeline, starts_afresh
from stateflows_es.model import events, scheduling
from stateflows_es.model.envelope import CHECKPOINT, STREAM, Envelope
from stateflows_es.model.events import wire_name
from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance
from stateflows_es.model.statuses import Status
from stateflows_es.model.tokens import TokensInput
from stateflows_es.runtime import instances
from stateflows_es.runtime.calls.flights import Flights
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.ledger import Write
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.releases import Releases
from stateflows_es.runtime.resources.permits import Permits
from stateflows_es.runtime.streams.backlog import Backlog, Role, restore_backlogs
from stateflows_es.runtime.streams.stream import Stream, Tools
from stateflows_es.runtime.versions import Versions

logger = logging.getLogger("stateflows")

MAX_RUNNING = 1000
MAX_REGULAR_EVENTS = 1000

_SLICE_MS = 4
_SLICE_STEPS = 256
_FINALIZE, _RESET, _INPUT = wire_name(events.Finalize), wire_name(events.Reset), wire_name(TokensInput)
_BARE_CHECKPOINT = wire_name(events.ActivityCheckpoint)
_LEAVE_THE_INSTANCE = {wire_name(each) for each in (*events.READS, *events.MAILBOX_COMMANDS)}
_OPERATIONS = {wire_name(each) for each in events.OPERATIONS}

Verdict = Literal["ended", "waits", "runs"]


class Streams:
    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        clock: Clock,
        tools: Tools,
        mailboxes: Mailboxes,
        flights: Flights,
        endings: Endings,
        releases: Releases,
        versions: Versions,
        permits: Permits,
        wake: Callable[[], None],
    ) -> None:
        self._permits = permits
        self._pipelines = pipelines
        self._clock = clock
        self._tools = tools
        self._mailboxes = mailboxes
        self._flights = flights
        self._endings = endings
        self._releases = releases
        self._wake = wake
        self.by_key: dict[str, Stream] = {}
        self._ready: dict[str, None] = {}
        self._running: set[str] = set()
        """Each holds its permit, from the start of a lap to its checkpoint."""
        self._without_permit: set[str] = set()
        self._queued: dict[str, None] = {}
        """Those that wait for room to run."""
        self._awaiting_commit: dict[str, int] = {}
        """With the number of commits after which its checkpoint is among them."""
        self._heads: dict[str, Callable[[], bool]] = {}
        """For each mailbox that is kept waiting, whether it may go on."""
        self.draining = False
        self._unknown = 0
        for key, backlog in restore_backlogs(tools.ledger).items():
            if class_of(key) in pipelines:
                stream = self._open(key, backlog)
                if versions.behind:
                    self._leave_if_later(stream, versions)
            else:
                self._unknown += 1
                logger.error("the stream of %s waits for a worker that can run it: this app has no such behavior", key)

    @property
    def has_work(self) -> bool:
        return bool(self._ready or self._tools.regulars.finished)

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    @property
    def stalled(self) -> int:
        """How many wait for another worker."""
        return self._unknown + sum(stream.waits_for == "another worker" for stream in self.by_key.values())

    @property
    def is_quiet(self) -> bool:
        return not self.has_work and all(map(self.is_waiting, self.by_key))

    def is_waiting(self, key: str) -> bool:
        """Whether it can do nothing until a call is answered, an event comes, or another worker takes over."""
        if (stream := self.by_key.get(key)) is None:
            return False
        flight, lap = self._flights.by_key.get(key), stream.lap
        awaits_call = flight is not None and flight.is_waiting and not (lap and lap.stretch.can_start)
        return awaits_call or stream.is_resting or stream.waits_for == "another worker" or key in self._without_permit

    def held_calls(self, key: str) -> Collection[str]:
        """The ids of the calls to it that only a checkpoint will answer."""
        return self.by_key[key].backlog.calls.values() if key in self.by_key else ()

    def take(self, envelope: Envelope, now: int, queued: bool) -> Verdict:
        """For the event at the head of a live stream's mailbox. `runs` leaves it to an ordinary turn."""
        stream, kind, role = self.by_key[envelope.key], envelope.type, _role_of(envelope)
        if stream.needs_the_instance:
            return self._keep_waiting(stream, lambda: not stream.needs_the_instance)
        if stream.backlog.events >= MAX_REGULAR_EVENTS:
            return self._keep_waiting(stream, lambda: stream.backlog.events < MAX_REGULAR_EVENTS)
        if kind in _OPERATIONS:
            return self._take_operation(stream, envelope, queued)
        if role != "reset" and not scheduling.is_asked_for(envelope):
            if kind in _LEAVE_THE_INSTANCE and CHECKPOINT not in envelope.flags:
                return "runs"
            if kind in (_FINALIZE, _RESET) or starts_afresh(envelope) or embedding.version_to_start(envelope):
                stream.must_run_dry = True
                return self._keep_waiting(stream, lambda: False)
            if STREAM in envelope.flags:
                return self._take_batch(stream, envelope, now, queued)
            if kind == _INPUT and wants_output(envelope):
                return "runs"
        self._admit_event(stream, envelope, queued)
        return "ended"

    def writes_to_admit(self, batch: Envelope) -> list[Write]:
        stream = self.by_key.get(batch.key)
        return (stream.backlog if stream else Backlog(self._tools.ledger, batch.key)).writes_to_add(batch, "batch")

    def note_admitted(self, key: str) -> None:
        stream = self.by_key.get(key) or self._open(key, Backlog(self._tools.ledger, key))
        stream.backlog.note_added("batch")
        self.wake(key)

    def takes_over(self, turn: Finished, queued: bool) -> bool:
        """The stream has the data. If an interceptor has changed it in an ordinary turn, that runs again in there."""
        stream, after = self.by_key[turn.envelope.key], turn.outcome.instance
        if after is None or after.data == turn.before[0].data:
            return False
        self._admit_event(stream, turn.envelope, queued)
        return True

    def wake(self, key: str) -> None:
        if key in self.by_key:
            self._ready[key] = None
            self._wake()

    def note_commit(self) -> None:
        for key, commits in list(self._awaiting_commit.items()):
            self._awaiting_commit[key] = commits - 1
            if commits == 1 or not self._tools.ledger.is_uncommitted(instances.TABLE + key):
                del self._awaiting_commit[key]
                self.by_key[key].waits_for = None
                self.wake(key)

    def drain(self) -> None:
        """Each takes a checkpoint, and leaves the rest to the next owner."""
        self.draining = True
        self._ready |= dict.fromkeys(self._running)

    def abandon(self, *, only_waiting: bool = False) -> None:
        for key in list(self._running):
            if not only_waiting or self.is_waiting(key):
                self.by_key[key].abandon()
                self._note_running(key, False)

    def run_slice(self) -> None:
        self._tools.regulars.conclude_all(self._note_end_of_event)
        until = self._clock() + _SLICE_MS
        for _ in range(_SLICE_STEPS):
            if not self._ready or (now := self._clock()) >= until:
                break
            del self._ready[key := next(iter(self._ready))]
            self._step(self.by_key[key], now)

    def _note_end_of_event(self, turn: Finished) -> None:
        if (key := turn.envelope.key) in self._running:
            self.by_key[key].note_end_of_event(turn, self._clock())
            self._ready[key] = None

    def _note_running(self, key: str, is_running: bool) -> None:
        if is_running and key not in self._running:
            self._running.add(key)
            self._permits.hold(key)
        elif key in self._running and not is_running:
            self._running.remove(key)
            self._permits.release(key)

    def _waits_for_room(self, stream: Stream) -> bool:
        """For one that is not running."""
        key = stream.key
        if len(self._running) >= MAX_RUNNING:
            self._queued[key] = None
            return True
        if key not in self._without_permit and stream.has_something_to_run and not self._permits.may_start(key):
            self._without_permit.add(key)
            self._permits.wait(key, partial(self._go_on_with_permit, stream))
        return key in self._without_permit

    def _go_on_with_permit(self, stream: Stream, now: int) -> None:
        self._without_permit.remove(stream.key)
        self._step(stream, now)

    def _step(self, stream: Stream, now: int) -> None:
        key = stream.key
        if stream.left_because or (key not in self._running and self._waits_for_room(stream)):
            return
        if stream.step(now, is_draining=self.draining):
            self._ready[key] = None
        self._note_running(key, stream.is_running)
        if self._queued and len(self._running) < MAX_RUNNING:
            # Ahead of this one, which would otherwise take the room again.
            del self._queued[first := next(iter(self._queued))]
            self._ready = {first: None} | self._ready
        if stream.waits_for == "commit":
            self._awaiting_commit.setdefault(key, 2)
        if stream.is_over:
            self._close(stream)
        if key in self._heads and (key not in self.by_key or self._heads[key]()):
            del self._heads[key]
            self._mailboxes.go_on(key)

    def _open(self, key: str, backlog: Backlog) -> Stream:
        stream = Stream(key, self._pipelines[class_of(key)], backlog, self._tools, partial(self.wake, key))
        self.by_key[key], self._ready[key] = stream, None
        return stream

    def _leave_if_later(self, stream: Stream, versions: Versions) -> None:
        """Only an earlier owner can have put something in it that this code lacks."""
        key, backlog = stream.key, stream.backlog
        instance = self._tools.live.get(key)[0]
        bare = Instance(version=instance.version)
        admitted = (versions.loss(key, bare, backlog.read(entry)) for entry in backlog.waiting)
        if reason := versions.loss(key, instance) or next(filter(None, admitted), ""):
            logger.warning("the stream of %s waits: %s", key, reason)
            stream.left_because, stream.waits_for = reason, "another worker"

    def _close(self, stream: Stream) -> None:
        key = stream.key
        stream.backlog.close()
        del self.by_key[key]
        self._ready.pop(key, None)
        self._queued.pop(key, None)
        self._flights.end_stream(key)

    def _keep_waiting(self, stream: Stream, may_go_on: Callable[[], bool]) -> Verdict:
        self._heads[stream.key] = may_go_on
        self.wake(stream.key)
        return "waits"

    def _take_operation(self, stream: Stream, operation: Envelope, queued: bool) -> Verdict:
        """It waits until the stream has run dry. A clogged one does not, and must not lose its batches for it."""

        def is_stuck() -> bool:
            return stream.is_resting or stream.waits_for == "another worker"

        if not is_stuck():
            return self._keep_waiting(stream, is_stuck)
        cause = "the activity's stream has batches that wait for an event or a time; try again after that"
        self._endings.decline(operation, Status.REJECTED, cause, queued)
        return "ended"

    def _take_batch(self, stream: Stream, batch: Envelope, now: int, queued: bool) -> Verdict:
        instance = self._tools.live.get(stream.key)[0]
        engine = self._pipelines[class_of(stream.key)].engines.get(instance.version)
        if not isinstance(engine, ActivityEngine) or batch.type != _INPUT:
            return "runs"
        if stream.is_ending:
            return self._keep_waiting(stream, lambda: not stream.is_ending)
        limit = engine.graph.max_queued_stream_events
        # In the mailbox, it would keep out the events that a clogged stream waits for.
        has_room = stream.batches < limit or (stream.is_clogged and not batch.is_awaited(now))
        if has_room or not self._releases.would_run(batch, now):
            if not stream.backlog.stored["offer"]:
                return "runs"
            # It must not overtake an offer, and may be a copy of one that has no receipt yet.
            self._admit_event(stream, batch, queued)
            return "ended"
        if not batch.is_awaited(now):
            return self._keep_waiting(stream, lambda: stream.batches < limit or stream.is_clogged)
        reason = f"the stream has {limit:,} batches that are not finished, which is its limit"
        self._permits.note_full_stream(stream.key, reason)
        self._endings.decline(batch, Status.OVERLOADED, f"{reason}; send this again", queued)
        return "ended"

    def _admit_event(self, stream: Stream, envelope: Envelope, queued: bool) -> None:
        stream.backlog.add(envelope, _role_of(envelope))
        self.wake(stream.key)
        self._endings.move_on(stream.key, [], queued)


def _role_of(envelope: Envelope) -> Role:
    if scheduling.is_asked_for(envelope):
        return "event"
    if STREAM in envelope.flags:
        return "offer"
    if envelope.type == _BARE_CHECKPOINT:
        return "checkpoint"
    if CHECKPOINT in envelope.flags:
        return "reset" if envelope.type == _RESET else "barrier"
    return "event"

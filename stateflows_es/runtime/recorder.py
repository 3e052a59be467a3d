"""Turns an outcome into records, and adds them to the next commit only once all are known to fit."""

import logging
from collections.abc import Mapping, Sequence

from stateflows_es.model.envelope import Arrival, Envelope
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.topics import WRAPPING_BYTES, Layout, Topic
from stateflows_es.runtime import instances
from stateflows_es.runtime.instances import MAX_INSTANCE_BYTES, Instances, Stored
from stateflows_es.runtime.ledger import Ledger, Write, changes_of
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.timers import OverLimit, Timers
from stateflows_es.wire import outgoing
from stateflows_es.wire.incoming import own_event
from stateflows_es.wire.journal import RELEASE, encode_refusal, encode_turn
from stateflows_es.wire.records import Outgoing, size_of
from stateflows_es.wire.stored import encode_arrival, encode_instance

logger = logging.getLogger("stateflows")

# Room for the revision's digits, which grow even in a turn that fails.
_REVISION_BYTES = 10
# Room for the writes that end a mailbox's head or a joined call.
_EXTRA_BYTES = 16 * 1024

_Published = tuple[list[Outgoing], dict[bytes, Outgoing]]
_Plan = tuple[bytes, Sequence[Write], bytes | None, Sequence[Arrival], _Published | None]
"""A turn's journal record, writes, stored instance, sends and notifications."""


class Recorder:
    def __init__(
        self,
        layout: Layout,
        partition: int,
        ledger: Ledger,
        live: Instances,
        receipts: Receipts,
        timers: Timers,
        post: Post,
    ) -> None:
        self._post = post
        self._prefix = layout.prefix
        self._partition = partition
        self._ledger = ledger
        self._live = live
        self._receipts = receipts
        self._timers = timers
        self._limits = {topic: facts.max_message_bytes for topic, facts in layout.topics.items()}
        self._journal_limit = self._limits[Topic.JOURNAL]
        self.event_limit = layout.max_event_bytes

    def check(self, envelope: Envelope, before: Stored, outcome: Outcome, now: int) -> None:
        """Raises `OverLimit` if `record` would, given a few small `extra` writes. It adds nothing."""
        self._plan(envelope, before, outcome, now, (), self._journal_limit - _EXTRA_BYTES)

    def record(self, envelope: Envelope, before: Stored, outcome: Outcome, now: int, extra: Sequence[Write]) -> None:
        """Raises `OverLimit`, having added nothing, unless all of it fits."""
        turn, writes, new, sends, published = self._plan(envelope, before, outcome, now, extra, self._journal_limit)
        key = envelope.key
        if outcome.instance is None:
            if writes:
                self._ledger.upkeep(writes)
            return
        if published:
            self._publish(*published)
        for arrival, send in zip(sends, outcome.sends, strict=True) if sends else ():
            self._send(arrival, send.app)
        self._ledger.journal(key.encode(), turn, writes)
        if new is None:
            self._live.forget(key)
        else:
            self._live.remember(key, outcome.instance, new)

    def _plan(
        self, envelope: Envelope, before: Stored, outcome: Outcome, now: int, extra: Sequence[Write], journal_limit: int
    ) -> _Plan:
        key, after = envelope.key, outcome.instance
        if outcome.response is not None:
            _check("the response", len(outcome.response), self._limits[Topic.REPLIES] - WRAPPING_BYTES)
        if outcome.schedules:
            extra = [*extra, *self._schedule_writes(key, outcome)]
        if after is None:
            return b"", extra, None, (), None

        new = None if outcome.deletes or outcome.stateless else encode_instance(after)
        if new is not None and len(new) > MAX_INSTANCE_BYTES and len(new) > len(before[1] or b"") + _REVISION_BYTES:
            _check("the instance's state", len(new), MAX_INSTANCE_BYTES)
        writes = [(instances.TABLE + key, before[1], new), *extra]
        if after.timers is not before[0].timers:
            writes += self._timers.timer_writes(key, before[0].timers, after.timers)
        if outcome.receipt is not None:
            writes += self._receipts.keep(envelope, outcome.receipt, now)
        turn = encode_turn(envelope, outcome, after, now, changes_of(writes))
        _check("the turn's journal record", size_of(key.encode(), turn, ()), journal_limit)
        sends = self._sends(outcome, now) if outcome.sends else ()
        published = self._notifications(envelope, outcome, now) if outcome.publications or outcome.info else None
        return turn, writes, new, sends, published

    def _send(self, arrival: Arrival, app: str | None) -> None:
        self._post.send(arrival, app)

    def amend(self, key: str, change: Outcome) -> list[Write]:
        """The writes for timers and schedules that change outside any turn. The caller must journal them."""
        before, old = self._live.get(key)
        writes = self._timers.schedule_writes(key, change.schedules) if change.schedules else []
        if change.instance is not None and change.instance is not before:
            new = encode_instance(change.instance)
            writes += [(instances.TABLE + key, old, new)]
            writes += self._timers.timer_writes(key, before.timers, change.instance.timers)
            self._live.remember(key, change.instance, new)
        return writes

    def release(self, command: Envelope, event_id: str, now: int, writes: Sequence[Write]) -> None:
        name = command.type.rpartition(".")[2]
        record = {"time": now, "key": command.key, "command": name, "event_id": event_id, "source": command.source}
        self._ledger.journal(None, RELEASE.encode(record | {"changes": changes_of(writes)}), writes)
        logger.info("%s of %r at the head of %s", name.lower(), event_id, command.key)

    def reply(self, envelope: Envelope, outcome: Outcome) -> None:
        if "replyto" in envelope.attributes:
            self._emit(Topic.REPLIES, outgoing.reply(envelope.arrival, envelope.key, envelope.attributes, outcome))

    def turn_away(
        self,
        arrival: Arrival,
        key: str | None,
        attributes: Mapping[str, str],
        status: Status,
        cause: str,
        now: int,
        extra: Sequence[Write] = (),
    ) -> None:
        """Dead-letters a record that reaches no instance."""
        outcome = Outcome(status, 0, errors=[problem(cause)])
        refusal = encode_refusal(arrival, status, outcome.errors[0].message, now, changes_of(extra))
        self._ledger.journal(None, refusal, extra)
        if "replyto" in attributes:
            self._emit(Topic.REPLIES, outgoing.reply(arrival, key, attributes, outcome))
        self.dead_letter(arrival, outcome, now)

    def forward(self, key: bytes, arrival: Arrival, home: int) -> None:
        self._ledger.emit((Topic.INTERNAL, home), (key, encode_arrival(arrival), ()))

    def dead_letter(self, arrival: Arrival, outcome: Outcome, now: int, *, held: bool = False) -> None:
        whole = size_of(arrival.key, arrival.value, arrival.headers) <= self.event_limit
        letter = outgoing.dead_letter(arrival, self._prefix, outcome, now, whole=whole, held=held)
        self._emit(Topic.DEAD_LETTERS, letter)
        logger.warning(
            "dead letter: %s[%d] offset %d, key %r, ended %s: %r%s%s",
            arrival.origin.topic,
            arrival.origin.partition,
            arrival.offset,
            (arrival.key or b"")[:200].decode(errors="replace"),
            outcome.status,
            "; ".join(map(str, outcome.errors)),
            ". The instance is held until `stateflows resume` or `stateflows dead-letters discard`" if held else "",
            f"\n{outcome.traceback.rstrip()}" if outcome.traceback else "",
        )

    def _schedule_writes(self, key: str, outcome: Outcome) -> list[Write]:
        changes = outcome.schedules or {}
        for scheduled in filter(None, changes.values()):
            self._check_event(scheduled.type, self._timers.occurrence_of(key, scheduled))
        return self._timers.schedule_writes(key, changes)

    def _sends(self, outcome: Outcome, now: int) -> list[Arrival]:
        origin = self._timers.origin
        arrivals = [
            own_event(origin, send.key, send.type, send.data, send.attributes, now, send.marks)
            for send in outcome.sends
        ]
        for send, arrival in zip(outcome.sends, arrivals, strict=True):
            self._check_event(send.type, arrival)
        return arrivals

    def _check_event(self, type_name: str, arrival: Arrival) -> None:
        _check(type_name, size_of(arrival.key, arrival.value, arrival.headers), self.event_limit)

    def _notifications(self, envelope: Envelope, outcome: Outcome, now: int) -> _Published:
        publications = [*outcome.publications, outcome.info] if outcome.info else outcome.publications
        records: list[Outgoing] = []
        retained: dict[bytes, Outgoing] = {}
        for index, publication in enumerate(publications):
            _, data, headers = record = outgoing.notification(publication, envelope, outcome.revision, index, now)
            records.append(record)
            size = size_of(*record)
            _check(publication.type, size, self._limits[Topic.NOTIFICATIONS])
            if publication.retain:
                key = outgoing.retained_key(envelope.key, publication.type)
                retained[key] = (key, None, ()) if outcome.deletes else (key, data, headers)
                _check(publication.type, size + len(key) - len(envelope.key), self._limits[Topic.RETAINED])
        return records, retained

    def _publish(self, records: list[Outgoing], retained: dict[bytes, Outgoing]) -> None:
        for record in records:
            self._emit(Topic.NOTIFICATIONS, record)
        self._ledger.batch.retained.update(retained)

    def _emit(self, topic: Topic, record: Outgoing) -> None:
        self._ledger.emit((topic, self._partition), record)


def _check(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise OverLimit(f"{what} is too large: {size:,} bytes, and the limit is {limit:,}")

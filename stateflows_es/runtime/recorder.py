"""Turns an outcome into records, and adds them to the next commit only once all are known to fit."""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal

from stateflows_es.model.entries import is_stop
from stateflows_es.model.envelope import Arrival, Envelope
from stateflows_es.model.notifications import ROLE, is_delivery
from stateflows_es.model.outcome import Outcome, Publication, Send, problem
from stateflows_es.model.statuses import NOT_INITIALIZED, Status
from stateflows_es.model.topics import WRAPPING_BYTES, Layout, Topic
from stateflows_es.runtime import instances
from stateflows_es.runtime.causes import cause_of
from stateflows_es.runtime.instances import MAX_INSTANCE_BYTES, Instances, Stored
from stateflows_es.runtime.ledger import Ledger, Write, changes_of
from stateflows_es.runtime.letters import obstacles
from stateflows_es.runtime.letters.letters import Letters
from stateflows_es.runtime.limits import check_size
from stateflows_es.runtime.meter import Meter
from stateflows_es.runtime.notifications.notifier import RESET, Notifier
from stateflows_es.runtime.notifications.publisher import Prepared
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.timers import Timers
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
_SURELY_FITS = 1024
_LARGEST_NUMBER = 2**63

Fate = Literal["open", "outrun", "raw", "held", "discarded"]
"""Of a dead letter. The first three stay open: one is `outrun` if its instance has moved on already, and a source's own
record is `raw`."""

_Plan = tuple[bytes, Sequence[Write], bytes | None, Sequence[Arrival], Prepared | None]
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
        notifier: Notifier,
        meter: Meter | None,
    ) -> None:
        self._meter = meter
        self.notifier = notifier
        self.letters = Letters(layout, partition, ledger, live, receipts)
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

    def check_effect(self, cause: Envelope, effect: Publication | Send, now: int) -> None:
        """Raises `OverLimit` if a turn that had it would."""
        if isinstance(effect, Send):
            self._sends([effect], now)
        elif len(effect.data) > _SURELY_FITS or effect.headers:
            self.notifier.publisher.record_of(effect, cause, _LARGEST_NUMBER, _LARGEST_NUMBER, now)

    def record(self, envelope: Envelope, before: Stored, outcome: Outcome, now: int, extra: Sequence[Write]) -> None:
        """Raises `OverLimit`, having added nothing, unless all of it fits."""
        turn, writes, new, sends, published = self._plan(envelope, before, outcome, now, extra, self._journal_limit)
        key, notifier = envelope.key, self.notifier
        notifier.note_end(envelope)
        if self._meter is not None:
            self._meter.note_turn(key, envelope.type, outcome.status, outcome.seconds)
        if outcome.instance is None:
            # A stateless action has nothing to reset but its subscriptions.
            if envelope.type == RESET and before[0].lifecycle is NOT_INITIALIZED:
                notifier.note_reset(envelope, before[0], outcome, now)
            if writes:
                self._ledger.upkeep(writes)
            return
        if published:
            notifier.publish(key, outcome, published, now)
        for arrival, send in zip(sends, outcome.sends, strict=True) if sends else ():
            if ROLE in send.marks:
                notifier.take_send(key, send, now)
            else:
                self._post.send(arrival, send.app)
        if outcome.instance.lifecycle is NOT_INITIALIZED or (envelope.marks and is_stop(envelope)):
            notifier.note_reset(envelope, before[0], outcome, now)
        self._ledger.journal(key.encode(), turn, writes)
        if new is None:
            self._live.forget(key)
            if outcome.deletes:
                self.letters.note_deletion(key, outcome.instance.revision)
        else:
            self._live.remember(key, outcome.instance, new)

    def _plan(
        self, envelope: Envelope, before: Stored, outcome: Outcome, now: int, extra: Sequence[Write], journal_limit: int
    ) -> _Plan:
        key, after = envelope.key, outcome.instance
        if outcome.response is not None:
            check_size("the response", len(outcome.response), self._limits[Topic.REPLIES] - WRAPPING_BYTES)
        if outcome.schedules:
            extra = [*extra, *self._schedule_writes(key, outcome)]
        if after is None:
            return b"", extra, None, (), None

        new = None if outcome.deletes or outcome.stateless else encode_instance(after)
        if new is not None and len(new) > MAX_INSTANCE_BYTES and len(new) > len(before[1] or b"") + _REVISION_BYTES:
            check_size("the instance's state", len(new), MAX_INSTANCE_BYTES)
        writes = [(instances.TABLE + key, before[1], new), *extra]
        if after.timers is not before[0].timers:
            writes += self._timers.timer_writes(key, before[0].timers, after.timers)
        if outcome.receipt is not None:
            writes += self._receipts.keep(envelope, outcome.receipt, now)
        turn = encode_turn(envelope, outcome, after, now, changes_of(writes))
        check_size("the turn's journal record", size_of(key.encode(), turn, ()), journal_limit)
        sends = self._sends(outcome.sends, now) if outcome.sends else ()
        publishes = outcome.publications or outcome.info
        published = self.notifier.publisher.prepare(envelope, outcome, now) if publishes else None
        return turn, writes, new, sends, published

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
        logger.info("%s for %s%s, from %r", name, command.key, event_id and f", event {event_id!r}", command.source)

    def reply(self, envelope: Envelope, outcome: Outcome) -> None:
        """For an event that has ended."""
        if envelope.marks and is_delivery(envelope):
            self.notifier.inboxes.end(envelope)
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
        *,
        fate: Fate = "open",
    ) -> None:
        """Dead-letters a record that reaches no instance."""
        outcome = Outcome(status, 0, None, self._live.get(key)[0].version if key else 0, errors=[problem(cause)])
        refusal = encode_refusal(arrival, status, outcome.errors[0].message, now, changes_of(extra))
        self._ledger.journal(None, refusal, extra)
        if "replyto" in attributes:
            self._emit(Topic.REPLIES, outgoing.reply(arrival, key, attributes, outcome))
        self.dead_letter(arrival, outcome, now, fate)

    def forward(self, key: bytes, arrival: Arrival, home: int) -> None:
        self._ledger.emit((Topic.INTERNAL, home), (key, encode_arrival(arrival), ()))

    def dead_letter(self, arrival: Arrival, outcome: Outcome, now: int, fate: Fate = "open") -> None:
        held, number = fate == "held", None
        if fate not in ("held", "discarded"):
            obstacle = obstacles.RAW_RECORD if fate == "raw" else ""
            number = self.letters.open(arrival, outcome, now, obstacle, is_outrun=fate == "outrun")
        whole = size_of(arrival.key, arrival.value, arrival.headers) <= self.event_limit
        letter = outgoing.dead_letter(arrival, self._prefix, outcome, now, whole=whole, held=held, number=number)
        self._emit(Topic.DEAD_LETTERS, letter)
        if self._meter:
            self._meter.note_dead_letter(arrival, outcome.status)
        key = (arrival.key or b"")[:200].decode(errors="replace")
        logger.warning(
            "dead letter: %s[%d] offset %d, key %r, ended %s: %s%s%s",
            arrival.origin.topic,
            arrival.origin.partition,
            arrival.offset,
            key,
            outcome.status,
            cause_of(outcome, "the letter"),
            ". The instance is held until `stateflows resume` or `stateflows dead-letters discard`" if held else "",
            f"\n{outcome.traceback.rstrip()}" if outcome.traceback else "",
            extra={"partition": arrival.origin.partition, "key": key},
        )

    def _schedule_writes(self, key: str, outcome: Outcome) -> list[Write]:
        changes = outcome.schedules or {}
        for scheduled in filter(None, changes.values()):
            self._check_event(scheduled.type, self._timers.occurrence_of(key, scheduled))
        return self._timers.schedule_writes(key, changes)

    def _sends(self, sends: Sequence[Send], now: int) -> list[Arrival]:
        origin = self._timers.origin
        arrivals = [
            own_event(origin, send.key, send.type, send.data, send.attributes, now, send.marks) for send in sends
        ]
        for send, arrival in zip(sends, arrivals, strict=True):
            self._check_event(send.type, arrival)
        return arrivals

    def _check_event(self, type_name: str, arrival: Arrival) -> None:
        check_size(type_name, size_of(arrival.key, arrival.value, arrival.headers), self.event_limit)

    def _emit(self, topic: Topic, record: Outgoing) -> None:
        self._ledger.emit((topic, self._partition), record)

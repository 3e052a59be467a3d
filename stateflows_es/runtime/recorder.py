"""Turns an outcome into records, and adds them to the next commit only once all are known to fit."""

import logging
from collections.abc import Mapping, Sequence

from stateflows_es.behaviors.lifecycle import refuse
from stateflows_es.model.envelope import Arrival, Envelope
from stateflows_es.model.events import BUILT_INS, Completion
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.statuses import FAULTS, REFUSALS, Status
from stateflows_es.model.topics import WRAPPING_BYTES, Layout, Topic
from stateflows_es.runtime import instances
from stateflows_es.runtime.instances import MAX_INSTANCE_BYTES, Instances, Stored
from stateflows_es.runtime.ledger import Ledger, Write, changes_of
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.wire import outgoing
from stateflows_es.wire.journal import encode_refusal, encode_turn
from stateflows_es.wire.records import Outgoing, size_of
from stateflows_es.wire.stored import encode_arrival, encode_instance

logger = logging.getLogger("stateflows")

_UNRUN = FAULTS | REFUSALS
# For these a refusal is an answer, and nothing is lost by it.
_COMMANDS = frozenset(name for name, event in BUILT_INS.items() if event is not Completion)


class _TooLarge(Exception):
    def __init__(self, what: str, size: int, limit: int) -> None:
        super().__init__(f"{what} is too large: {size:,} bytes, and the limit is {limit:,}")


class Recorder:
    def __init__(self, layout: Layout, partition: int, ledger: Ledger, live: Instances, receipts: Receipts) -> None:
        self._prefix = layout.prefix
        self._partition = partition
        self._ledger = ledger
        self._live = live
        self._receipts = receipts
        self._limits = {topic: facts.max_message_bytes for topic, facts in layout.topics.items()}
        self._journal_limit = self._limits[Topic.JOURNAL]
        self.event_limit = layout.max_event_bytes

    def record(self, envelope: Envelope, before: Stored, outcome: Outcome, now: int, extra: Sequence[Write]) -> None:
        try:
            self._stage(envelope, before[1], outcome, now, extra)
        except _TooLarge as error:
            failure = refuse(before[0], Status.FAILED, problem(str(error)))
            failure.version = outcome.version
            outcome = failure
            self._stage(envelope, before[1], outcome, now, extra)
        if envelope.attributes and "replyto" in envelope.attributes:
            self._emit(Topic.REPLIES, outgoing.reply(envelope.arrival, envelope.key, envelope.attributes, outcome))
        if outcome.status in _UNRUN and (outcome.status in FAULTS or envelope.type not in _COMMANDS):
            self._dead_letter(envelope.arrival, outcome, now, whole=True)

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
        whole = size_of(arrival.key, arrival.value, arrival.headers) <= self.event_limit
        self._dead_letter(arrival, outcome, now, whole=whole)

    def forward(self, envelope: Envelope, home: int) -> None:
        self._ledger.emit((Topic.INTERNAL, home), (envelope.key.encode(), encode_arrival(envelope.arrival), ()))

    def _stage(self, envelope: Envelope, old: bytes | None, outcome: Outcome, now: int, extra: Sequence[Write]) -> None:
        if outcome.response is not None:
            _check("the response", len(outcome.response), self._limits[Topic.REPLIES] - WRAPPING_BYTES)
        after = outcome.instance
        if after is None:
            if extra:
                self._ledger.upkeep(extra)
            return

        new = encode_instance(after)
        if len(new) > MAX_INSTANCE_BYTES and outcome.status not in _UNRUN:
            raise _TooLarge("the instance's state", len(new), MAX_INSTANCE_BYTES)
        writes = [(instances.TABLE + envelope.key, old, new), *extra]
        if outcome.receipt is not None:
            writes += self._receipts.keep(envelope, outcome.receipt, now)
        key = envelope.key.encode()
        turn = encode_turn(envelope, outcome, after, now, changes_of(writes))
        _check("the turn's journal record", size_of(key, turn, ()), self._journal_limit)
        if outcome.publications or outcome.info:
            self._publish(envelope, outcome, now)
        self._ledger.journal(key, turn, writes)
        self._live.remember(envelope.key, after, new)

    def _publish(self, envelope: Envelope, outcome: Outcome, now: int) -> None:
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
                retained[key] = key, data, headers
                _check(publication.type, size + len(key) - len(envelope.key), self._limits[Topic.RETAINED])
        for record in records:
            self._emit(Topic.NOTIFICATIONS, record)
        self._ledger.batch.retained.update(retained)

    def _dead_letter(self, arrival: Arrival, outcome: Outcome, now: int, *, whole: bool) -> None:
        self._emit(Topic.DEAD_LETTERS, outgoing.dead_letter(arrival, self._prefix, outcome, now, whole=whole))
        logger.warning(
            "dead letter: %s[%d] offset %d, key %r, ended %s: %r%s",
            arrival.origin.topic,
            arrival.origin.partition,
            arrival.offset,
            (arrival.key or b"")[:200].decode(errors="replace"),
            outcome.status,
            "; ".join(map(str, outcome.errors)),
            "",
        )

    def _emit(self, topic: Topic, record: Outgoing) -> None:
        self._ledger.emit((topic, self._partition), record)


def _check(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise _TooLarge(what, size, limit)

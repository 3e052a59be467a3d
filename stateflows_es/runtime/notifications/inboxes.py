"""Deliveries on their subscriber's partition: a stored queue for each pair of publisher and subscriber.

Only the head of an inbox is ever in the subscriber's mailbox, and it leaves the mailbox when it fails, so a retry holds
back this pair alone. Like an occurrence, it runs only while it is pending: a takeover may hand it over a second time.
"""

import logging
from collections.abc import Callable
from datetime import timedelta

from stateflows_es.behaviors.policy import Retry
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.notifications import RETAIN, TOKEN, is_delivery
from stateflows_es.model.outcome import Outcome
from stateflows_es.model.statuses import REFUSALS, Status
from stateflows_es.model.times import LATEST
from stateflows_es.runtime.causes import cause_of
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.notifications.subscriptions import Subscriptions, pair_of
from stateflows_es.runtime.notifications.tables import Queues
from stateflows_es.runtime.schedule import Schedule
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.stored import decode_arrival, encode_arrival

logger = logging.getLogger("stateflows")

TABLE, REDELIVERIES = "inbox/", "redelivery/"

_REDELIVERY = Schema("Redelivery")
_RETRY = Retry(attempts=10, max_delay=timedelta(minutes=1))
# Not Cancelled, whose changes stand.
_UNCONFIRMED = REFUSALS | {Status.FAILED, Status.UNDELIVERED, Status.ABORTED}

Deliver = Callable[[Envelope, int], None]
"""Runs an event at a time, or puts it in its instance's mailbox."""


class Inboxes:
    def __init__(self, ledger: Ledger, due: Schedule, subscriptions: Subscriptions) -> None:
        self._ledger = ledger
        self._due = due
        self._subscriptions = subscriptions
        self._queues = Queues(ledger, TABLE)
        self.ready = dict.fromkeys(self._queues)
        """The pairs whose head is to be looked at."""
        self.retries = {
            name.removeprefix(REDELIVERIES): _REDELIVERY.decode(value)
            for name, value in ledger.cache.scan(REDELIVERIES)
        }
        self._handed_over: dict[str, Envelope] = {}
        self._unstored: Envelope | None = None
        """One that found its inbox empty, and is not stored unless it has to wait."""

    def accept(self, delivery: Envelope, now: int, deliver: Deliver) -> None:
        if (pair := pair_of(delivery)) in self._queues:
            self._store(delivery)
            self.review(pair)
        else:
            self._unstored = self._handed_over[pair] = delivery
            deliver(delivery, now)
            self._store_unstored()

    def review(self, pair: str) -> None:
        """For when something may have cancelled its head."""
        if pair in self._queues:
            self.ready[pair] = None

    def step(self, now: int, deliver: Deliver) -> None:
        del self.ready[pair := next(iter(self.ready))]
        if pair in self._handed_over or pair not in self._queues:
            return
        head = self._head(pair)
        if self._is_cancelled(head, now):
            self._pop(pair)
        elif not self._is_waiting(pair):
            self._handed_over[pair] = head
            deliver(head, now)

    def ring(self, pair: str) -> None:
        self._note_retry(pair, self.retries[pair]["attempts"], 0)

    def is_stale(self, envelope: Envelope, now: int) -> bool:
        """For any event that is about to run: whether it is a delivery that must not."""
        if not is_delivery(envelope):
            return False
        if not self._is_head(envelope) or self._is_waiting(pair := pair_of(envelope)):
            return True
        if self._is_cancelled(envelope, now):
            self.end(envelope)
            return True
        self._handed_over[pair] = envelope
        return False

    def postpone(self, delivery: Envelope, outcome: Outcome, retry: Retry | None, now: int) -> bool:
        """Returns False if that was its last attempt, which is left to end like any other event's."""
        if outcome.status not in _UNCONFIRMED:
            return False
        self._store_unstored()
        if not self._is_head(delivery):
            return True
        pair, retry = pair_of(delivery), retry or _RETRY
        attempts = 1 + (self.retries[pair]["attempts"] if pair in self.retries else 0)
        if (wait := retry._wait_after(attempts, outcome.error or StateflowsError())) is None:
            return False
        self._note_retry(pair, attempts, max(1, min(now + wait, _expiry_of(delivery))))
        self._handed_over.pop(pair, None)
        logger.warning(
            "attempt %d of %d at delivering %s from %s to %s ended %s, and the next is in %g s: %s%s",
            *(attempts, retry.attempts, delivery.type, delivery.source, delivery.key, outcome.status, wait / 1000),
            cause_of(outcome),
            f"\n{outcome.traceback}".rstrip() if attempts == 1 else "",
            extra={"key": delivery.key},
        )
        return True

    def end(self, delivery: Envelope) -> None:
        if self._is_head(delivery):
            self._handed_over.pop(pair := pair_of(delivery), None)
            if delivery is self._unstored:
                self._unstored = None
            else:
                self._pop(pair)

    def _store_unstored(self) -> None:
        if (delivery := self._unstored) is not None:
            self._unstored = None
            self._store(delivery)

    def _store(self, delivery: Envelope) -> None:
        is_news = RETAIN in delivery.marks and self._subscriptions.wants(delivery)
        newest = [self._subscriptions.write_of_newest(delivery)] if is_news else []
        self._queues.push(pair_of(delivery), encode_arrival(delivery.arrival), *newest)

    def _head(self, pair: str) -> Envelope:
        return decode_event(decode_arrival(self._queues.head(pair)))

    def _is_head(self, delivery: Envelope) -> bool:
        pair = pair_of(delivery)
        head = self._handed_over.get(pair) or (self._head(pair) if pair in self._queues else None)
        return head is not None and (head.id, head.marks[TOKEN]) == (delivery.id, delivery.marks[TOKEN])

    def _is_waiting(self, pair: str) -> bool:
        return pair in self.retries and self.retries[pair]["until"] > 0

    def _is_cancelled(self, head: Envelope, now: int) -> bool:
        if _expiry_of(head) <= now or not self._subscriptions.wants(head):
            return True
        # A newer retained value cancels retries, and never a first attempt.
        return RETAIN in head.marks and pair_of(head) in self.retries and not self._subscriptions.is_newest(head)

    def _pop(self, pair: str) -> None:
        self._queues.pop(pair, *self._writes_to_forget_retry(pair))
        self.retries.pop(pair, None)
        self.review(pair)

    def _note_retry(self, pair: str, attempts: int, until: int) -> None:
        if forgetting := self._writes_to_forget_retry(pair):
            self._ledger.upkeep(forgetting)
        name = REDELIVERIES + pair
        retry = self.retries[pair] = {"attempts": attempts, "until": until}
        self._ledger.upkeep(
            [(name, None, _REDELIVERY.encode(retry)), *([self._due.entry(until, name)] if until else [])]
        )
        self.review(pair)

    def _writes_to_forget_retry(self, pair: str) -> list[Write]:
        if pair not in self.retries:
            return []
        name, until = REDELIVERIES + pair, self.retries[pair]["until"]
        return [(name, self._ledger.get(name), None), *([self._due.removal(until, name)] if until else [])]


def _expiry_of(delivery: Envelope) -> int:
    return min(delivery.time + delivery.ttl_ms, LATEST) if delivery.ttl_ms else LATEST

"""Sends notifications to their subscribers, a few at a time between turns.

Each publisher has an outbox. An entry is a notification for all subscribers, or a retained value for a new one.
"""

from itertools import islice

from stateflows_es.model.envelope import Origin
from stateflows_es.model.notifications import Interest, Notice
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.notifications.subscribers import Subscriber, Subscribers
from stateflows_es.runtime.notifications.tables import Queues
from stateflows_es.runtime.post import Post
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.notifications import NOTICE, decode_notice, delivery, encode_notice

TABLE, FANOUTS = "outbox/", "fanout/"

_FANOUT, _WELCOME = Schema("Fanout"), Schema("Welcome")
_STEP_DELIVERIES = 64
_STEP_BYTES = 256 * 1024


class Outboxes:
    def __init__(self, ledger: Ledger, subscribers: Subscribers, post: Post, origin: Origin) -> None:
        self._ledger = ledger
        self._subscribers = subscribers
        self._post = post
        self._origin = origin
        self._queues = Queues(ledger, TABLE)
        self.ready = dict.fromkeys(self._queues)
        """The publishers take turns."""
        self._uncommitted: dict[str, None] = {}

    @property
    def awaits_commit(self) -> bool:
        return bool(self._uncommitted)

    def broadcast(self, notice: Notice, *also: Write) -> None:
        if notice.key not in self._queues:
            self._uncommitted[notice.key] = None
        self._queues.push(notice.key, encode_notice(notice), *also)

    def welcome(self, notice: Notice, interest: Interest) -> None:
        """At once, unless that would overtake an earlier notification."""
        subscriber = Subscriber(
            interest.subscriber, interest.subscribers_app, 0, interest.token, interest.publishers_app
        )
        if notice.key in self._queues:
            self._queues.push(notice.key, _WELCOME.encode({"notice": encode_notice(notice), **subscriber._asdict()}))
        else:
            self._send(notice, subscriber)

    def note_commit(self) -> bool:
        """Returns whether any is ready."""
        self.ready |= self._uncommitted
        self._uncommitted = {}
        return bool(self.ready)

    def step(self, now: int) -> None:
        del self.ready[publisher := next(iter(self.ready))]
        # Subscribers are read from the cache, which has all that came before a committed notification.
        if not self._queues.is_head_committed(publisher):
            self._uncommitted[publisher] = None
            return
        if NOTICE.wrote(value := self._queues.head(publisher)):
            self._fan_out(decode_notice(value), now)
        else:
            fields = _WELCOME.decode(value)
            self._send(decode_notice(fields.pop("notice")), Subscriber(since=0, **fields))
            self._queues.pop(publisher)
        if publisher in self._queues:
            self.ready[publisher] = None

    def _fan_out(self, notice: Notice, now: int) -> None:
        old = self._ledger.get(name := FANOUTS + notice.key)
        after = "" if old is None else _FANOUT.decode(old)["last"]
        size = len(notice.data) + sum(map(len, notice.attributes.values()))
        count = max(1, min(_STEP_DELIVERIES, _STEP_BYTES // size))
        remaining = () if notice.has_expired(now) else self._subscribers.committed(notice.key, notice.type, after)
        subscribers = list(islice(remaining, count))
        if len(subscribers) == count:
            self._ledger.upkeep([(name, old, _FANOUT.encode({"last": subscribers[-1].address}))])
        else:
            self._queues.pop(notice.key, *([] if old is None else [(name, old, None)]))
        for subscriber in subscribers:
            if subscriber.since < notice.sequence:
                self._send(notice, subscriber)

    def _send(self, notice: Notice, subscriber: Subscriber) -> None:
        arrival = delivery(self._origin, notice, subscriber.key, subscriber.token, subscriber.publishers_app)
        self._post.send(arrival, subscriber.app or None)

"""Makes the records of publications, and puts each wherever it has to go."""

from msgspec.structs import replace

from stateflows_es.model.envelope import Envelope, Origin
from stateflows_es.model.notifications import RELAY, RETAIN, Notice
from stateflows_es.model.outcome import Outcome, Publication
from stateflows_es.model.times import LATEST
from stateflows_es.model.topics import WRAPPING_BYTES, Layout, Topic
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.limits import check_size
from stateflows_es.runtime.notifications.kept import Kept
from stateflows_es.runtime.notifications.outboxes import Outboxes
from stateflows_es.runtime.notifications.subscribers import Subscribers
from stateflows_es.runtime.notifications.tables import Numbers
from stateflows_es.runtime.post import Post
from stateflows_es.wire import outgoing
from stateflows_es.wire.incoming import own_event
from stateflows_es.wire.notifications import attributes_in, marks_for
from stateflows_es.wire.records import Outgoing, size_of

Prepared = list[tuple[Publication, Outgoing]]

# Room for what a delivery, a stored record or the answer to a query adds: a subscriber's key, marks and names.
_ADDED_BYTES = 16 * 1024
_SURELY_FITS = 1024


class Publisher:
    def __init__(
        self,
        layout: Layout,
        origin: Origin,
        ledger: Ledger,
        numbers: Numbers,
        kept: Kept,
        subscribers: Subscribers,
        outboxes: Outboxes,
        post: Post,
    ) -> None:
        self._origin = origin
        self._place = Topic.NOTIFICATIONS, origin.partition
        self._ledger = ledger
        self._numbers = numbers
        self._kept = kept
        self._subscribers = subscribers
        self._outboxes = outboxes
        self._post = post
        limit = layout.max_message_bytes
        self._limit = min(limit(Topic.NOTIFICATIONS), layout.max_event_bytes - _ADDED_BYTES)
        answerable = min(limit(Topic.RETAINED), limit(Topic.REPLIES) - WRAPPING_BYTES) - _ADDED_BYTES
        self._limit_if_kept = min(self._limit, answerable)
        self.surely_fitting = self._limit_if_kept - _ADDED_BYTES
        """The data and headers of a notification, or of an event, whose limit is higher."""

    def prepare(self, envelope: Envelope, outcome: Outcome, now: int) -> Prepared:
        """Raises `OverLimit`, which depends on nothing but its arguments, and changes nothing."""
        publications = [*outcome.publications, outcome.info] if outcome.info else outcome.publications
        prepared: Prepared = []
        for index, publication in enumerate(publications):
            if prepared and not outcome.stateless and _is_like(prepared[-1][0], publication):
                data, like = publication.data, prepared[-1][1]
                prepared.append(
                    (publication, outgoing.notification_like(like, data, envelope, outcome.revision, index, now))
                )
            elif not publication.immediate:
                # A stateless action's revision and time may be the same in many turns.
                number = f"{index}.{envelope.derive(_position_of(envelope))}" if outcome.stateless else index
                prepared.append((publication, self.record_of(publication, envelope, outcome.revision, number, now)))
        return prepared

    def record_of(
        self, publication: Publication, cause: Envelope, revision: int, number: int | str, now: int
    ) -> Outgoing:
        record = outgoing.notification(publication, cause, revision, number, now)
        has_extras = publication.headers or publication.cause or cause.attributes
        if not has_extras and len(publication.data) <= self.surely_fitting - _ADDED_BYTES:
            return record
        limit = self._limit_if_kept if publication.retain or publication.ttl_ms else self._limit
        if size_of(*record) > limit:
            record = outgoing.untraced(record)
            check_size(publication.type, size_of(*record), limit)
        return record

    def publish(
        self, key: str, publication: Publication, record: Outgoing, time: int, *, is_info: bool = False
    ) -> None:
        """Info is not kept, as it can be derived from the instance."""
        time = publication.time or time
        if publication.publisher is not None:
            attributes, marks = attributes_in(record[2]), marks_for(RELAY, publication.retain)
            relay = own_event(
                self._origin, publication.publisher, publication.type, publication.data, attributes, time, marks
            )
            self._post.send(relay)
            return
        self._ledger.emit(self._place, record)
        if publication.retain:
            retained_key = outgoing.retained_key(key, publication.type)
            self._ledger.batch.retained[retained_key] = retained_key, record[1], record[2]
        is_kept = not is_info and (publication.retain or publication.ttl_ms > 0)
        is_awaited = self._subscribers.may_exist and self._subscribers.exist(key, publication.type)
        if is_kept or is_awaited:
            sequence, counted = self._numbers.take()
            expires = publication.ttl_ms and min(time + publication.ttl_ms, LATEST)
            what = key, publication.type, publication.data, time, expires, publication.retain
            notice, writes = Notice(*what, attributes_in(record[2]), sequence), [counted]
            if is_kept:
                self._kept.keep(notice, writes.pop())
            if is_awaited:
                self._outboxes.broadcast(notice, *writes)

    def relay(self, envelope: Envelope) -> None:
        """For what another instance has published under this one's key."""
        publication = Publication(envelope.type, envelope.data, RETAIN in envelope.marks, envelope.ttl_ms)
        self.publish(envelope.key, publication, outgoing.relayed(envelope), envelope.time)


def _is_like(first: Publication, second: Publication) -> bool:
    """An output pin publishes runs of these. They are so small and plain that the second needs no check."""
    return len(second.data) <= _SURELY_FITS and not second.headers and replace(first, data=second.data) == second


def _position_of(envelope: Envelope) -> str:
    """Tells apart the events that share an identity, because nothing deduplicates them."""
    arrival = envelope.arrival
    return f"{arrival.origin.topic_id}:{arrival.origin.partition}:{arrival.offset}"

"""All that the rest of a partition knows of notifications.

A subscription is stored twice. The subscriber's partition changes its copy with the turn that asks for it, and tells
the publisher's, which adds the subscriber and sends it the retained values. Neither runs a turn for this, so a busy or
held instance does not delay it.
"""

import logging
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from stateflows_es.behaviors.notices import Notices
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model import notifications
from stateflows_es.model.envelope import OWN_TOPIC, Envelope, Origin
from stateflows_es.model.events import Reset, wire_name
from stateflows_es.model.keys import class_of
from stateflows_es.model.notifications import ROLE, SUBSCRIBE, UNSUBSCRIBE, Interest, Page
from stateflows_es.model.outcome import Instance, Outcome, Publication, Send
from stateflows_es.model.statuses import NOT_INITIALIZED, Status
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.notifications import immediates, inboxes, kept
from stateflows_es.runtime.notifications.immediates import Immediates
from stateflows_es.runtime.notifications.inboxes import Deliver, Inboxes
from stateflows_es.runtime.notifications.kept import Kept
from stateflows_es.runtime.notifications.outboxes import Outboxes
from stateflows_es.runtime.notifications.publisher import Prepared, Publisher
from stateflows_es.runtime.notifications.subscribers import Subscribers
from stateflows_es.runtime.notifications.subscriptions import Subscriptions, pair_in
from stateflows_es.runtime.notifications.tables import Numbers
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.schedule import Schedule
from stateflows_es.wire.incoming import own_event
from stateflows_es.wire.outgoing import retained_key

logger = logging.getLogger("stateflows")

RESET = wire_name(Reset)

_read_interest = msgspec.json.Decoder(Interest).decode


class Notifier(Notices):
    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        layout: Layout,
        partition: int,
        ledger: Ledger,
        due: Schedule,
        live: Instances,
        post: Post,
        wake: Callable[[], None],
    ) -> None:
        self._pipelines = pipelines
        self._ledger = ledger
        self._live = live
        self._post = post
        self._wake = wake
        self._origin = origin = Origin(OWN_TOPIC, layout.topics[Topic.JOURNAL].id, partition)
        self._numbers = numbers = Numbers(ledger)
        self._kept = Kept(ledger, due, live, pipelines)
        self._subscribers = subscribers = Subscribers(ledger, numbers)
        self._subscriptions = Subscriptions(ledger, numbers)
        self._immediates = Immediates(ledger, due)
        self.outboxes = Outboxes(ledger, subscribers, post, origin)
        self.inboxes = Inboxes(ledger, due, self._subscriptions)
        self.publisher = Publisher(layout, origin, ledger, numbers, self._kept, subscribers, self.outboxes, post)

    @property
    def has_work(self) -> bool:
        return bool(self.outboxes.ready or self.inboxes.ready or self._subscriptions.sweeps)

    def has_class(self, class_key: str) -> bool:
        return class_key in self._pipelines

    def query(self, key: str, names: Sequence[str], since: int | None, after: int, now: int) -> Page:
        return self._kept.query(key, names, since, after, now)

    def publish_now(self, turn: Turn, publication: Publication) -> None:
        envelope, now = turn.envelope, turn.clock()
        sequence, counted = self._numbers.take()
        self._ledger.upkeep([counted])
        revision = self._live.get(envelope.key)[0].revision + 1
        record = self.publisher.record_of(publication, envelope, revision, f"i{sequence}", now)
        if self._immediates.is_new(turn, publication.type):
            self.publisher.publish(envelope.key, publication, record, now)
        self._wake()

    def note_end(self, envelope: Envelope) -> None:
        """For every run of an event that is recorded, be it a read."""
        if envelope.key in self._immediates.by_key:
            self._immediates.note_end(envelope)

    def publish(self, key: str, outcome: Outcome, prepared: Prepared, now: int) -> None:
        info = outcome.info
        for publication, record in prepared:
            is_info = publication is info or (
                info is not None
                and publication.data == info.data
                and publication.type in self._kept.info_names(key, outcome.version, info)
            )
            self.publisher.publish(key, publication, record, now, is_info=is_info)

    def note_reset(self, envelope: Envelope, before: Instance, outcome: Outcome, now: int) -> None:
        """For a turn that leaves its instance not initialized, once its sends and publications are out."""
        key = envelope.key
        if outcome.deletes:
            for type_name in self._kept.info_names(key, outcome.version, outcome.info) if outcome.info else ():
                name = retained_key(key, type_name)
                self._ledger.batch.retained[name] = name, None, ()
            if self._numbers.last:
                self._kept.remove_retained(key)
        if self._subscriptions.may_exist and _ends_subscriptions(envelope, before, outcome):
            self._remove_subscriptions(self._subscriptions.end_all(key), now)

    def take_send(self, sender: str, send: Send, now: int) -> None:
        """For a staged `SUBSCRIBE` or `UNSUBSCRIBE`, which is addressed to the publisher."""
        interest = _read_interest(send.data)
        if interest.subscriber == sender:
            self._change_subscription(send.type, interest, now)
        else:
            what = interest.subscriber, send.type, send.data, send.attributes
            self._post.send(own_event(self._origin, *what, now, send.marks))

    def take(self, envelope: Envelope, now: int, deliver: Deliver) -> None:
        """For an event that has the mark `ROLE`."""
        role = envelope.marks[ROLE]
        if role == notifications.DELIVERY:
            self.inboxes.accept(envelope, now, deliver)
        elif role == notifications.RELAY:
            self.publisher.relay(envelope)
        elif role == notifications.TO_SUBSCRIBER:
            self._change_subscription(envelope.type, _read_interest(envelope.data), now)
        else:
            self._change_subscriber(envelope.type, _read_interest(envelope.data), now)

    def step(self, now: int, deliver: Deliver) -> None:
        if self.outboxes.ready:
            self.outboxes.step(now)
        if self.inboxes.ready:
            self.inboxes.step(now, deliver)
        if self._subscriptions.sweeps:
            self._remove_subscriptions(self._subscriptions.sweep(), now)

    def ring(self, name: str) -> bool:
        """For a record that is due. Returns False if it has nothing to do with notifications."""
        if name.startswith((kept.RETAINED, kept.HISTORY)):
            self._kept.remove(name)
        elif name.startswith(inboxes.REDELIVERIES):
            self.inboxes.ring(name.removeprefix(inboxes.REDELIVERIES))
        elif name.startswith(immediates.TABLE):
            self._immediates.remove(name)
        else:
            return False
        return True

    def _remove_subscriptions(self, interests: list[Interest], now: int) -> None:
        for interest in interests:
            self._change_subscription(UNSUBSCRIBE, interest, now)

    def _change_subscription(self, command: str, interest: Interest, now: int) -> None:
        changed = (self._subscriptions.add if command == SUBSCRIBE else self._subscriptions.remove)(interest)
        if not changed.types:
            return
        self.inboxes.review(pair_in(interest))
        app = interest.publishers_app
        data = msgspec.json.encode(replace(changed, subscribers_app=app and self._post.app))
        attributes = {"id": f"{interest.subscriber}@{self._numbers.last}", "source": interest.subscriber}
        marks = {ROLE: notifications.TO_PUBLISHER}
        self._post.send(own_event(self._origin, interest.publisher, command, data, attributes, now, marks), app or None)

    def _change_subscriber(self, command: str, interest: Interest, now: int) -> None:
        publisher = interest.publisher
        for type_name in interest.types:
            (self._subscribers.add if command == SUBSCRIBE else self._subscribers.remove)(interest, type_name)
        if command == SUBSCRIBE:
            if not self.has_class(class_of(publisher)):
                logger.warning(
                    "%s has subscribed to %s, a behavior that this app lacks", interest.subscriber, publisher
                )
            for notice in self._kept.retained(publisher, interest.types, now):
                self.outboxes.welcome(notice, interest)


def _ends_subscriptions(envelope: Envelope, before: Instance, outcome: Outcome) -> bool:
    if envelope.type == RESET:
        return outcome.status is Status.CONSUMED and Reset.model_validate_json(envelope.data).mode == "Full"
    return before.lifecycle is not NOT_INITIALIZED or (bool(outcome.sends) and not outcome.stateless)

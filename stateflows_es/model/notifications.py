"""Notifications once they are published, the answer to a query, and the messages that subscriptions are made of."""

from collections.abc import Mapping

from msgspec import Raw, Struct

from stateflows_es.model.envelope import Envelope

SUBSCRIBE, UNSUBSCRIBE = "stateflows.Subscribe", "stateflows.Unsubscribe"

# The mark of each message that notifications need, and its values.
ROLE = "notify"
TO_SUBSCRIBER, TO_PUBLISHER, RELAY, DELIVERY = "subscriber", "publisher", "relay", "delivery"
RETAIN, TOKEN, PUBLISHERS_APP = "notify-retain", "notify-token", "notify-app"

INFO_SEQUENCE = 10**14
"""An instance's info is derived when it is asked for, and so comes after all that is stored, from here on."""


class Notice(Struct, frozen=True, gc=False):
    """A notification that is kept, or waits to go to its subscribers."""

    key: str
    type: str
    data: bytes
    time: int
    expires: int
    """0 for never."""
    retain: bool
    attributes: Mapping[str, str]
    sequence: int
    """Orders the notifications and subscriptions of one partition."""

    def has_expired(self, now: int) -> bool:
        return 0 < self.expires <= now


class Interest(Struct, frozen=True, omit_defaults=True):
    """The data of a `SUBSCRIBE` or an `UNSUBSCRIBE`."""

    subscriber: str
    publisher: str
    types: tuple[str, ...]
    publishers_app: str = ""
    """Both apps are empty if they are the same."""
    subscribers_app: str = ""
    token: int = 0
    """Tells this subscription's deliveries from those of one that has ended."""


class Found(Struct, frozen=True):
    id: str
    type: str
    time: str
    sequence: int
    data: Raw


class Page(Struct, frozen=True):
    """The response to a `NotificationsRequest`."""

    notifications: list[Found]
    next: int | None
    """If there may be more, the `after` to ask with."""


def is_delivery(envelope: Envelope) -> bool:
    return envelope.marks.get(ROLE) == DELIVERY

"""A publisher's side of its subscriptions. They are stored apart from the instance, and so outlive a reset."""

from collections.abc import Iterator
from typing import NamedTuple

from stateflows_es.model.notifications import Interest
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.notifications.tables import Numbers, has_records, part
from stateflows_es.wire.avro import Schema

TABLE, AUDIENCES = "subscriber/", "audience/"

_SUBSCRIBER, _AUDIENCE = Schema("Subscriber"), Schema("Audience")


class Subscriber(NamedTuple):
    key: str
    app: str
    since: int
    token: int
    publishers_app: str

    @property
    def address(self) -> str:
        return f"{self.key}|{self.app}"


class Subscribers:
    def __init__(self, ledger: Ledger, numbers: Numbers) -> None:
        self._ledger = ledger
        self._numbers = numbers
        self.may_exist = has_records(ledger, AUDIENCES)
        """Spares a partition without subscribers a lookup for each notification."""

    def exist(self, publisher: str, type_name: str) -> bool:
        return self._ledger.get(AUDIENCES + _subject(publisher, type_name)) is not None

    def add(self, interest: Interest, type_name: str) -> None:
        since, counted = self._numbers.take()
        fields = {"since": since, "token": interest.token, "publishers_app": interest.publishers_app}
        self._change(interest, type_name, _SUBSCRIBER.encode(fields), counted)
        self.may_exist = True

    def remove(self, interest: Interest, type_name: str) -> None:
        self._change(interest, type_name, None)

    def committed(self, publisher: str, type_name: str, after: str) -> Iterator[Subscriber]:
        """In the order of their addresses."""
        prefix = f"{TABLE}{_subject(publisher, type_name)}|"
        for name, value in self._ledger.cache.scan(prefix, f"{prefix}{after}\0"):
            key, app = name.removeprefix(prefix).split("|")
            yield Subscriber(key, app, **_SUBSCRIBER.decode(value))

    def _change(self, interest: Interest, type_name: str, new: bytes | None, *also: Write) -> None:
        subject = _subject(interest.publisher, type_name)
        name = f"{TABLE}{subject}|{interest.subscriber}|{interest.subscribers_app}"
        if (old := self._ledger.get(name)) == new:
            return
        audience = self._ledger.get(AUDIENCES + subject)
        count = (0 if audience is None else _AUDIENCE.decode(audience)["subscribers"]) + (old is None) - (new is None)
        recounted = _AUDIENCE.encode({"subscribers": count}) if count else None
        self._ledger.upkeep([(name, old, new), (AUDIENCES + subject, audience, recounted), *also])


def _subject(publisher: str, type_name: str) -> str:
    return f"{publisher}|{part(type_name)}"

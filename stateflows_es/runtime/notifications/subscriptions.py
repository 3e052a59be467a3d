"""A subscriber's side of its subscriptions, which has the last word on whether a delivery is still wanted."""

from collections.abc import Iterator
from itertools import groupby
from urllib.parse import unquote

from msgspec.structs import replace

from stateflows_es.model.envelope import Envelope
from stateflows_es.model.notifications import PUBLISHERS_APP, TOKEN, Interest
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.notifications.tables import Numbers, has_records, part, scan
from stateflows_es.wire.avro import Schema

TABLE = "subscription/"

_SUBSCRIPTION = Schema("Subscription")


def pair_of(delivery: Envelope) -> str:
    return f"{delivery.key}|{delivery.source}|{delivery.marks[PUBLISHERS_APP]}"


def pair_in(interest: Interest) -> str:
    return f"{interest.subscriber}|{interest.publisher}|{interest.publishers_app}"


class Subscriptions:
    def __init__(self, ledger: Ledger, numbers: Numbers) -> None:
        self._ledger = ledger
        self._numbers = numbers
        self.may_exist = has_records(ledger, TABLE)

    def add(self, interest: Interest) -> Interest:
        """Gives the part of it that is new."""
        pair = pair_in(interest)
        types = tuple(name for name in interest.types if self._ledger.get(_name(pair, name)) is None)
        if not types:
            return replace(interest, types=())
        token, counted = self._numbers.take()
        value = _SUBSCRIPTION.encode({"token": token, "newest": ""})
        self._ledger.upkeep([counted])
        for type_name in types:
            self._ledger.upkeep([(_name(pair, type_name), None, value)])
        self.may_exist = True
        return replace(interest, types=types, token=token)

    def remove(self, interest: Interest) -> Interest:
        """Gives the part of it that existed."""
        ended = []
        for type_name in interest.types:
            if (old := self._ledger.get(name := _name(pair_in(interest), type_name))) is not None:
                self._ledger.upkeep([(name, old, None)])
                ended.append(type_name)
        return replace(interest, types=tuple(ended))

    def of(self, subscriber: str) -> Iterator[Interest]:
        names = [name.split("|")[1:] for name, _ in scan(self._ledger, f"{TABLE}{subscriber}|")]
        for (publisher, app), group in groupby(names, lambda parts: parts[:2]):
            yield Interest(subscriber, publisher, tuple(unquote(parts[2]) for parts in group), app)

    def wants(self, delivery: Envelope) -> bool:
        value = self._ledger.get(_name(pair_of(delivery), delivery.type))
        return value is not None and _SUBSCRIPTION.decode(value)["token"] == int(delivery.marks[TOKEN])

    def is_newest(self, delivery: Envelope) -> bool:
        """For a retained value that is wanted, and has been queued."""
        newest: str = _SUBSCRIPTION.decode(self._ledger.get(_name(pair_of(delivery), delivery.type)))["newest"]
        return newest == delivery.id

    def write_of_newest(self, delivery: Envelope) -> Write:
        name = _name(pair_of(delivery), delivery.type)
        value = _SUBSCRIPTION.encode({"token": int(delivery.marks[TOKEN]), "newest": delivery.id})
        return name, self._ledger.get(name), value


def _name(pair: str, type_name: str) -> str:
    return f"{TABLE}{pair}|{part(type_name)}"

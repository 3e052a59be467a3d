"""A subscriber's side of its subscriptions, which has the last word on whether a delivery is still wanted."""

from itertools import groupby, islice
from urllib.parse import unquote

from msgspec.structs import replace

from stateflows_es.model.envelope import Envelope
from stateflows_es.model.notifications import PUBLISHERS_APP, TOKEN, Interest
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.notifications.tables import SEQUENCE, Numbers, has_records, part, scan
from stateflows_es.wire.avro import Schema

TABLE, ENDED = "subscription/", "ended/"

_SUBSCRIPTION = Schema("Subscription")
_STEP = 64


def pair_of(delivery: Envelope) -> str:
    return f"{delivery.key}|{delivery.source}|{delivery.marks[PUBLISHERS_APP]}"


def pair_in(interest: Interest) -> str:
    return f"{interest.subscriber}|{interest.publisher}|{interest.publishers_app}"


class Subscriptions:
    def __init__(self, ledger: Ledger, numbers: Numbers) -> None:
        self._ledger = ledger
        self._numbers = numbers
        self.may_exist = has_records(ledger, TABLE)
        self._ended: dict[str, int] = {
            name.removeprefix(ENDED): SEQUENCE.decode(value)["last"] for name, value in ledger.cache.scan(ENDED)
        }
        """For each subscriber whose ended subscriptions are still being removed, the last of their tokens."""
        self.sweeps = dict.fromkeys(self._ended, "")
        """For each of those, the name to go on from. They take turns."""

    def add(self, interest: Interest) -> Interest:
        """Gives the part of it that is new."""
        pair = pair_in(interest)
        types = tuple(name for name in interest.types if not self._token(interest.subscriber, _name(pair, name)))
        if not types:
            return replace(interest, types=())
        token, counted = self._numbers.take()
        value = _SUBSCRIPTION.encode({"token": token, "newest": ""})
        self._ledger.upkeep([counted])
        for type_name in types:
            name = _name(pair, type_name)
            self._ledger.upkeep([(name, self._ledger.get(name), value)])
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

    def end_all(self, subscriber: str) -> list[Interest]:
        """They end at once, however many they are. Gives the first few to remove, and `sweep` gives the others."""
        self._ended[subscriber] = self._numbers.last
        return self._next_to_remove(subscriber, "")

    def sweep(self) -> list[Interest]:
        return self._next_to_remove(*next(iter(self.sweeps.items())))

    def wants(self, delivery: Envelope) -> bool:
        return self._token(delivery.key, _name(pair_of(delivery), delivery.type)) == int(delivery.marks[TOKEN])

    def is_newest(self, delivery: Envelope) -> bool:
        """For a retained value that is wanted, and has been queued."""
        newest: str = _SUBSCRIPTION.decode(self._ledger.get(_name(pair_of(delivery), delivery.type)))["newest"]
        return newest == delivery.id

    def write_of_newest(self, delivery: Envelope) -> Write:
        name = _name(pair_of(delivery), delivery.type)
        value = _SUBSCRIPTION.encode({"token": int(delivery.marks[TOKEN]), "newest": delivery.id})
        return name, self._ledger.get(name), value

    def _token(self, subscriber: str, name: str) -> int | None:
        """None unless that subscription is in force."""
        value = self._ledger.get(name)
        token = 0 if value is None else _SUBSCRIPTION.decode(value)["token"]
        return token if token > self._ended.get(subscriber, 0) else None

    def _next_to_remove(self, subscriber: str, start: str) -> list[Interest]:
        names = [name for name, _ in islice(scan(self._ledger, f"{TABLE}{subscriber}|", start), _STEP + 1)]
        ended = [name.split("|")[1:] for name in names[:_STEP] if not self._token(subscriber, name)]
        self.sweeps.pop(subscriber, None)
        if len(names) > _STEP:
            self.sweeps[subscriber], mark = names[-1], SEQUENCE.encode({"last": self._ended[subscriber]})
        else:
            mark = None
            del self._ended[subscriber]
        if (old := self._ledger.get(ENDED + subscriber)) != mark:
            self._ledger.upkeep([(ENDED + subscriber, old, mark)])
        return [
            Interest(subscriber, publisher, tuple(unquote(parts[2]) for parts in group), app)
            for (publisher, app), group in groupby(ended, lambda parts: parts[:2])
        ]


def _name(pair: str, type_name: str) -> str:
    return f"{TABLE}{pair}|{part(type_name)}"

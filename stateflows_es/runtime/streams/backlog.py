"""The events that a stream has admitted, and no checkpoint has covered. After a crash they run again."""

from bisect import insort
from collections import Counter, deque
from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

from stateflows_es.model.envelope import Envelope
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.wire.control import call_of
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.stored import decode_arrival, encode_arrival

TABLE = "admitted/"
LIVE = "streaming/"
"""A record for each instance that has a backlog or ready work."""

Role = Literal["batch", "offer", "event", "barrier", "checkpoint", "reset"]
"""An `offer` is a batch that is not accepted yet: an interceptor writes the data, so its admission is a regular event.

A `barrier` is an event with the flag `Checkpoint`, a `checkpoint` asks for nothing else, and a `reset` has the flag.
"""


class Admitted(NamedTuple):
    number: int
    role: Role


class Backlog:
    def __init__(self, ledger: Ledger, key: str) -> None:
        self._ledger = ledger
        self._key = key
        self._next = 0
        self._batches: deque[Admitted] = deque()
        self._events: deque[Admitted] = deque()
        """Both are of those that have not begun."""
        self.stored: Counter[Role] = Counter()
        """Begun or not."""
        self.calls: dict[int, str] = {}
        """The ids of the calls that this owner has added."""

    @property
    def batches(self) -> int:
        return len(self._batches)

    @property
    def events(self) -> int:
        return len(self._events)

    @property
    def first(self) -> Admitted | None:
        return min((queue[0] for queue in (self._batches, self._events) if queue), default=None)

    @property
    def first_event(self) -> Admitted | None:
        return self._events[0] if self._events else None

    @property
    def waiting(self) -> list[Admitted]:
        return [*self._batches, *self._events]

    def add(self, envelope: Envelope, role: Role) -> None:
        self._ledger.upkeep(self.writes_to_add(envelope, role))
        if envelope.marks and (call := call_of(envelope)):
            self.calls[self._next] = call.stamp.id
        self.note_added(role)

    def writes_to_add(self, envelope: Envelope, role: Role) -> list[Write]:
        writes: list[Write] = [(self._name(Admitted(self._next, role)), None, encode_arrival(envelope.arrival))]
        return [*writes, (LIVE + self._key, None, b"")] if self._ledger.get(LIVE + self._key) is None else writes

    def note_added(self, role: Role, number: int | None = None) -> None:
        """Once those writes are journaled."""
        entry = Admitted(self._next if number is None else number, role)
        self._queue_of(entry).append(entry)
        self._next = entry.number + 1
        self.stored[role] += 1

    def read(self, entry: Admitted) -> Envelope:
        return decode_event(decode_arrival(self._ledger.get(self._name(entry))))

    def begin(self, entry: Admitted) -> None:
        self._queue_of(entry).remove(entry)

    def put_back(self, entries: Sequence[Admitted]) -> None:
        for entry in entries:
            insort(self._queue_of(entry), entry)

    def cover(self, entries: Sequence[Admitted], accepted: Sequence[Admitted] = ()) -> None:
        """Drops entries that have begun. Those of them that are `accepted` offers stay in their places, as batches."""
        values = {entry: self._ledger.get(self._name(entry)) for entry in entries}
        batches = {entry._replace(role="batch"): values[entry] for entry in accepted}
        writes: list[Write] = [(self._name(entry), value, None) for entry, value in values.items()]
        if writes:
            self._ledger.upkeep([*writes, *((self._name(entry), None, value) for entry, value in batches.items())])
        for number, role in entries:
            self.stored[role] -= 1
            self.calls.pop(number, None)
        if batches:
            self.stored["batch"] += len(batches)
            self.put_back(list(batches))

    def drop(self, entry: Admitted) -> None:
        """For one that is waiting."""
        self.begin(entry)
        self.cover([entry])

    def close(self) -> None:
        self._ledger.upkeep([(LIVE + self._key, b"", None)])

    def _queue_of(self, entry: Admitted) -> deque[Admitted]:
        return self._batches if entry.role == "batch" else self._events

    def _name(self, entry: Admitted) -> str:
        return f"{TABLE}{self._key}/{entry.number:015d}/{entry.role}"


def restore_backlogs(ledger: Ledger) -> dict[str, Backlog]:
    keys = [name.removeprefix(LIVE) for name, _ in ledger.cache.scan(LIVE)]
    backlogs = {key: Backlog(ledger, key) for key in keys}
    for name, _ in ledger.cache.scan(TABLE):
        key, number, role = name.removeprefix(TABLE).rsplit("/", 2)
        backlogs[key].note_added(cast(Role, role), int(number))
    return backlogs

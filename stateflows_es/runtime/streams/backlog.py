"""The events that a stream has admitted, and no checkpoint has covered. After a crash they run again."""

from collections import deque
from collections.abc import Iterable
from typing import Literal, NamedTuple, cast

from stateflows_es.model.envelope import Envelope
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.stored import decode_arrival, encode_arrival

TABLE = "admitted/"
LIVE = "streaming/"
"""A record for each instance that has a backlog or ready work."""

Role = Literal["batch", "event", "barrier", "checkpoint"]
"""A `barrier` is an event with the flag `Checkpoint`, and a `checkpoint` asks for nothing else."""


class Admitted(NamedTuple):
    number: int
    role: Role


class Backlog:
    def __init__(self, ledger: Ledger, key: str) -> None:
        self._ledger = ledger
        self._key = key
        self._next = 0
        self.waiting: deque[Admitted] = deque()
        """Those that have not begun."""
        self.batches = 0
        """Of those."""
        self.size = 0
        """Of all that are stored."""

    @property
    def events(self) -> int:
        return len(self.waiting) - self.batches

    def writes_to_add(self, envelope: Envelope, role: Role) -> list[Write]:
        writes: list[Write] = [(self._name(Admitted(self._next, role)), None, encode_arrival(envelope.arrival))]
        return [*writes, (LIVE + self._key, None, b"")] if self._ledger.get(LIVE + self._key) is None else writes

    def note_added(self, role: Role, number: int | None = None) -> None:
        """Once those writes are journaled."""
        self.waiting.append(entry := Admitted(self._next if number is None else number, role))
        self._next = entry.number + 1
        self.batches += role == "batch"
        self.size += 1

    def read(self, entry: Admitted) -> Envelope:
        return decode_event(decode_arrival(self._ledger.get(self._name(entry))))

    def begin(self, entry: Admitted) -> None:
        self.waiting.remove(entry)
        self.batches -= entry.role == "batch"

    def cover(self, entries: Iterable[Admitted]) -> None:
        names = list(map(self._name, entries))
        self.size -= len(names)
        if names:
            self._ledger.upkeep([(name, self._ledger.get(name), None) for name in names])

    def close(self) -> None:
        self._ledger.upkeep([(LIVE + self._key, b"", None)])

    def _name(self, entry: Admitted) -> str:
        return f"{TABLE}{self._key}/{entry.number:015d}/{entry.role}"


def restore_backlogs(ledger: Ledger) -> dict[str, Backlog]:
    keys = [name.removeprefix(LIVE) for name, _ in ledger.cache.scan(LIVE)]
    backlogs = {key: Backlog(ledger, key) for key in keys}
    for name, _ in ledger.cache.scan(TABLE):
        key, number, role = name.removeprefix(TABLE).rsplit("/", 2)
        backlogs[key].note_added(cast(Role, role), int(number))
    return backlogs

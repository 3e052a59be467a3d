"""The events of busy instances. An instance with nothing running or waiting has no mailbox.

A mailbox is its parked events, which are stored records, followed by those in memory, which are unfinished
offsets. Its head stays in it while it runs, so that order holds through parking and through a takeover.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from stateflows_es.model.envelope import Envelope
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.progress import Input
from stateflows_es.wire.incoming import decode_event
from stateflows_es.wire.stored import decode_arrival, encode_arrival

TABLE = "parked/"
MAX_BYTES = 16 << 20


class _Waiting(NamedTuple):
    envelope: Envelope
    source: Input
    offset: int
    size: int
    since: int


@dataclass(slots=True)
class _Mailbox:
    first_parked: int = 0
    next_parked: int = 0
    in_memory: deque[_Waiting] = field(default_factory=deque)


class Mailboxes:
    def __init__(self, ledger: Ledger, max_waiting: int) -> None:
        self._ledger = ledger
        self._max_waiting = max_waiting
        self._events = self._bytes = 0
        self.by_key: dict[str, _Mailbox] = {}
        for name, _ in ledger.cache.scan(TABLE):
            key, _, number = name.removeprefix(TABLE).rpartition("/")
            self.by_key.setdefault(key, _Mailbox(int(number))).next_parked = int(number) + 1
        self.ready = deque(self.by_key)
        """The keys whose head is not running."""

    @property
    def fill(self) -> float:
        """The share of the memory bound that is used. One event for each mailbox is free."""
        return max((self._events - len(self.by_key)) / self._max_waiting, self._bytes / MAX_BYTES)

    def add(self, envelope: Envelope, source: Input, offset: int, size: int, now: int) -> None:
        """Opens a mailbox if there is none, in which case the event is taken to be running."""
        mailbox = self.by_key.get(envelope.key)
        if mailbox is None:
            mailbox = self.by_key[envelope.key] = _Mailbox()
        mailbox.in_memory.append(_Waiting(envelope, source, offset, size, now))
        source.unfinished.add(offset)
        self._events += 1
        self._bytes += size

    def head(self, key: str) -> Envelope:
        mailbox = self.by_key[key]
        if mailbox.first_parked < mailbox.next_parked:
            return decode_event(decode_arrival(self._ledger.get(_name(key, mailbox.first_parked))))
        return mailbox.in_memory[0].envelope

    def finish_head(self, key: str) -> list[Write]:
        """Returns the writes that must be journaled with the head's outcome."""
        mailbox = self.by_key[key]
        writes: list[Write] = []
        if mailbox.first_parked < mailbox.next_parked:
            name = _name(key, mailbox.first_parked)
            writes.append((name, self._ledger.get(name), None))
            mailbox.first_parked += 1
        else:
            self._release(mailbox.in_memory.popleft())
        if mailbox.in_memory or mailbox.first_parked < mailbox.next_parked:
            self.ready.append(key)
        else:
            del self.by_key[key]
        return writes

    def park_fullest(self, down_to: float) -> None:
        for key in sorted(self.by_key, key=lambda key: -len(self.by_key[key].in_memory)):
            if self.fill <= down_to:
                break
            self._park(key)

    def park_older_than(self, time: int) -> None:
        """An unfinished offset is at the mercy of retention, and must be read again after a takeover."""
        for key, mailbox in self.by_key.items():
            if mailbox.in_memory and mailbox.in_memory[0].since <= time:
                self._park(key)

    def _park(self, key: str) -> None:
        mailbox = self.by_key[key]
        while mailbox.in_memory:
            waiting = mailbox.in_memory.popleft()
            self._ledger.upkeep([(_name(key, mailbox.next_parked), None, encode_arrival(waiting.envelope.arrival))])
            mailbox.next_parked += 1
            self._release(waiting)

    def _release(self, waiting: _Waiting) -> None:
        waiting.source.unfinished.remove(waiting.offset)
        self._events -= 1
        self._bytes -= waiting.size


def _name(key: str, number: int) -> str:
    return f"{TABLE}{key}/{number:015d}"

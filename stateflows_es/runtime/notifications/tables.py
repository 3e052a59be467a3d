"""Shapes of stored records that the tables of notifications share.

They change in journal records of their own, beside the turn that causes the change and in the same commit. So a turn's
record has the same size however many subscribers there are, and nothing that they do can make it fail.
"""

import heapq
from collections.abc import Iterator
from urllib.parse import quote

from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.wire.avro import Schema

SEQUENCE = Schema("Sequence")
SEQUENCE_NAME = "sequence/"


def part(type_name: str) -> str:
    """A type as part of a name, in which `|` separates. Keys and apps' names never have one."""
    return quote(type_name, safe="")


def has_records(ledger: Ledger, table: str) -> bool:
    return any(True for _ in ledger.cache.scan(table))


def scan(ledger: Ledger, prefix: str, start: str = "") -> Iterator[tuple[str, bytes]]:
    """Like the cache's, but it also sees what is not committed."""
    recent = {name for name in ledger.uncommitted() if name.startswith(prefix) and name >= start}
    changed = [(name, value) for name in sorted(recent) if (value := ledger.get(name)) is not None]
    return heapq.merge((record for record in ledger.cache.scan(prefix, start) if record[0] not in recent), changed)


class Numbers:
    """Numbers that only grow, through takeovers too."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        stored = ledger.get(SEQUENCE_NAME)
        self.last: int = 0 if stored is None else SEQUENCE.decode(stored)["last"]

    def take(self) -> tuple[int, Write]:
        """The caller must journal the write before it takes another."""
        self.last += 1
        return self.last, (SEQUENCE_NAME, self._ledger.get(SEQUENCE_NAME), SEQUENCE.encode({"last": self.last}))


class Queues:
    """Named queues of stored values. Only the two ends of each are in memory, and an empty one is nowhere."""

    def __init__(self, ledger: Ledger, table: str) -> None:
        self._ledger = ledger
        self._table = table
        self._ends: dict[str, list[int]] = {}
        for name, _ in ledger.cache.scan(table):
            queue, _, number = name.removeprefix(table).rpartition("|")
            self._ends.setdefault(queue, [int(number), 0])[1] = int(number) + 1

    def __contains__(self, queue: str) -> bool:
        return queue in self._ends

    def __iter__(self) -> Iterator[str]:
        return iter(self._ends)

    def head(self, queue: str) -> bytes | None:
        return self._ledger.get(self._name(queue, self._ends[queue][0]))

    def is_head_committed(self, queue: str) -> bool:
        return not self._ledger.is_uncommitted(self._name(queue, self._ends[queue][0]))

    def push(self, queue: str, value: bytes, *also: Write) -> None:
        ends = self._ends.setdefault(queue, [0, 0])
        self._ledger.upkeep([(self._name(queue, ends[1]), None, value), *also])
        ends[1] += 1

    def pop(self, queue: str, *also: Write) -> None:
        ends = self._ends[queue]
        self._ledger.upkeep([(self._name(queue, ends[0]), self.head(queue), None), *also])
        ends[0] += 1
        if ends[0] == ends[1]:
            del self._ends[queue]

    def _name(self, queue: str, number: int) -> str:
        return f"{self._table}{queue}|{number:015d}"

"""A partition's stored records, and everything that is waiting for its next commit.

A record is `table/key -> bytes`. Reads see uncommitted writes; only committed ones reach the cache.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from stateflows_es.model.envelope import Arrival
from stateflows_es.model.topics import Place, Topic
from stateflows_es.runtime.ports import Cache, Mark
from stateflows_es.wire.delta import Change, change_between
from stateflows_es.wire.journal import UPKEEP
from stateflows_es.wire.records import Outgoing

Write = tuple[str, bytes | None, bytes | None]
"""A record's name, its value now, and its next value."""

# Larger snapshot images are split into parts of this size.
PART_BYTES = 256 * 1024

_FULL_RECORDS = 10_000
_FULL_BYTES = 4 << 20


class Parcel(NamedTuple):
    """A record for another app. Its partition is found just before the commit."""

    app: str
    topic: Topic
    key: bytes
    value: bytes
    event: Arrival | None


class Batch:
    """The content of one transaction."""

    def __init__(self) -> None:
        self.journal: list[Outgoing] = []
        self.outputs: defaultdict[Place, list[Outgoing]] = defaultdict(list)
        self.abroad: list[Parcel] = []
        self.retained: dict[bytes, Outgoing] = {}
        self.writes: dict[str, bytes | None] = {}
        self.were_split: dict[str, int] = {}
        """The greatest size that each large record had before, so that no part of an old image is left."""
        self.bytes = 0

    @property
    def is_empty(self) -> bool:
        return not (self.journal or self.outputs or self.abroad)

    @property
    def is_full(self) -> bool:
        return len(self.journal) >= _FULL_RECORDS or self.bytes >= _FULL_BYTES

    def records(self, partition: int) -> dict[Place, Sequence[Outgoing]]:
        own = {
            (Topic.JOURNAL, partition): self.journal,
            (Topic.RETAINED, partition): [*self.retained.values()],
        }
        return {place: records for place, records in (own | self.outputs).items() if records}


class Ledger:
    def __init__(self, cache: Cache, count: int) -> None:
        self.cache = cache
        self.count = count
        """How many records there are. Recovery checks that it has found them all."""
        self.batch = Batch()
        self._committing: dict[str, bytes | None] = {}
        self._spoiled: BaseException | None = None

    def get(self, name: str) -> bytes | None:
        if name in self.batch.writes:
            return self.batch.writes[name]
        if name in self._committing:
            return self._committing[name]
        return self.cache.get(name)

    @property
    def has_nothing_to_commit(self) -> bool:
        return self.batch.is_empty and self._spoiled is None

    def is_uncommitted(self, name: str) -> bool:
        return name in self.batch.writes or name in self._committing

    def uncommitted(self) -> Iterator[str]:
        """The names that a scan of the cache may miss."""
        return chain(self.batch.writes, self._committing)

    def journal(self, key: bytes | None, value: bytes, writes: Sequence[Write]) -> None:
        """Adds a journal record, whose changes must be those of `writes`."""
        batch = self.batch
        batch.journal.append((key, value, ()))
        batch.bytes += len(value)
        for name, old, new in writes:
            if new is not None and name not in batch.writes:
                batch.bytes += len(new)
            batch.writes[name] = new
            self.count += (old is None) - (new is None)
            if old is not None and len(old) > PART_BYTES:
                batch.were_split[name] = max(len(old), batch.were_split.get(name, 0))

    def journal_put(self, key: bytes | None, value: bytes, name: str, is_new: bool, new: bytes) -> None:
        """As `journal`, for one write of a record that is small and was."""
        batch = self.batch
        batch.journal.append((key, value, ()))
        batch.bytes += len(value) + len(new)
        batch.writes[name] = new
        self.count += is_new

    def upkeep(self, writes: Sequence[Write]) -> None:
        """Journals writes that belong to no turn."""
        self.journal(None, UPKEEP.encode({"changes": changes_of(writes)}), writes)

    def emit(self, place: Place, record: Outgoing) -> None:
        self.batch.outputs[place].append(record)
        self.batch.bytes += len(record[0] or b"") + len(record[1] or b"") + 50 * len(record[2])

    def emit_abroad(self, parcel: Parcel) -> None:
        self.batch.abroad.append(parcel)
        self.batch.bytes += len(parcel.key) + len(parcel.value)

    def spoil(self, cause: BaseException) -> None:
        """Makes sure that the batch is never committed."""
        self._spoiled = cause

    def seal(self) -> Batch:
        """Takes the batch to commit. The previous one must be in the cache by now."""
        if self._spoiled is not None:
            raise self._spoiled
        sealed, self.batch = self.batch, Batch()
        self._committing = sealed.writes
        return sealed

    def note_commit(self, mark: Mark) -> None:
        self.cache.write(self._committing, mark)
        self._committing = {}


def changes_of(writes: Sequence[Write]) -> list[Change]:
    return [change_between(name, old, new) for name, old, new in writes]

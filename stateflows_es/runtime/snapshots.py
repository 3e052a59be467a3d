"""Snapshots: images of the changed records, then a marker that says how much journal they replace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct, msgpack

from stateflows_es.runtime.ledger import PART_BYTES, Batch
from stateflows_es.runtime.ports import Cache, CacheError, Record
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.primitives import common_long, long, sized
from stateflows_es.wire.records import Outgoing

IMAGE = Schema("Image")
MARKER = Schema("Marker")
MARKER_KEY = b"marker"

_SLICE_RECORDS = 1000
_SLICE_BYTES = 2 << 20


class Changed(Struct):
    """The records that are due for the next pass."""

    position: int = 0
    """It accounts for the journal before this offset."""
    names: set[str] = set()
    were_split: dict[str, int] = {}

    @classmethod
    def left_in(cls, cache: Cache, covered: int) -> "Changed":
        """As the cache's last owner left it, unless the snapshots have overtaken that."""
        left = msgpack.decode(memo, type=cls) if (memo := cache.memo()) else cls()
        return left if left.position > covered else cls(covered)

    def note_size(self, name: str, size: int) -> None:
        if size > self.were_split.get(name, PART_BYTES):
            self.were_split[name] = size

    def add(self, names: Iterable[str], sizes: Mapping[str, int]) -> None:
        self.names.update(names)
        for name, size in sizes.items():
            self.note_size(name, size)


class Snapshotter:
    """Writes a pass in slices that ride ordinary commits, so the partition never stops for it."""

    def __init__(self, cache: Cache, changed: Changed, covered: int, turns: int, period_ms: int, now: int) -> None:
        self._cache = cache
        self._turns = turns
        self._period_ms = period_ms
        self._due_at = now + period_ms
        self._remaining: list[str] = []
        self._began_at: int | None = None
        self._changed = changed
        self._uncommitted: dict[str, int] = {}
        """The latest slice's records, each with its size from `were_split`."""
        self.covered = covered

    @property
    def is_busy(self) -> bool:
        return self._began_at is not None or self._due_at == 0

    def hurry(self) -> None:
        """The journal must be ahead of the snapshots, or be about to get ahead."""
        self._due_at = 0

    def next_slice(self, position: int, pending_writes: int, now: int) -> list[Outgoing]:
        """The cache must reflect the journal before `position`, and no more."""
        if self._began_at is None:
            behind = position - self.covered
            if behind < (1 if now >= self._due_at else self._turns):
                return []
            self._began_at, self._due_at = position, now + self._period_ms
            self._remaining, self._changed.names = sorted(self._changed.names, reverse=True), set()

        records: list[Outgoing] = []
        size, whole = 0, _head_of_image(position, self.covered, 0, 1)
        # Each slice outweighs the batch that it rides with, so that a pass ends however busy the partition is.
        most = max(_SLICE_RECORDS, 2 * pending_writes)
        while self._remaining and len(records) < most and size < _SLICE_BYTES:
            name = self._remaining.pop()
            value = self._cache.get(name)
            was = self._uncommitted[name] = self._changed.were_split.pop(name, 0)
            size += (length := len(value or b""))
            if value is None or was or length > PART_BYTES:
                records += images_of(name, value, position, self.covered, was)
            else:
                records.append((name.encode(), whole + common_long(length) + value, ()))
        if not self._remaining:
            self.covered, self._began_at = self._began_at, None
            records.append((MARKER_KEY, MARKER.encode({"covered": self.covered}), ()))
        return records

    def note_commit(self, batch: Batch, position: int) -> None:
        self._uncommitted.clear()
        self._changed.position = position
        self._changed.add(batch.writes, batch.were_split)

    def leave(self) -> None:
        """Tells the cache's next owner what is still due, which it would otherwise read the journal again to learn."""
        self._changed.add([*self._remaining, *self._uncommitted], self._uncommitted)
        with suppress(CacheError):  # It must not hide why the tenure has ended.
            self._cache.set_memo(msgpack.encode(self._changed))


def images_of(name: str, value: bytes | None, position: int, covered: int, was: int = 0) -> Iterator[Outgoing]:
    """`was` is the greatest size that an image of it may still have."""
    parts = 0 if value is None else _parts_in(len(value))
    for part in range(max(parts, _parts_in(was))):
        key = (f"+{part}/{name}" if part else name).encode()
        if value is None or part >= parts:
            yield key, None, ()
        else:
            piece = value[part * PART_BYTES : (part + 1) * PART_BYTES]
            yield key, _head_of_image(position, covered, part, parts) + sized(piece), ()


def _head_of_image(offset: int, covered: int, part: int, parts: int) -> bytes:
    return IMAGE.header + long(offset) + long(covered) + long(part) + long(parts)


def name_in(image: Record) -> str:
    key = (image.key or b"").decode(errors="replace")
    return key.partition("/")[2] if key.startswith("+") else key


def _parts_in(size: int) -> int:
    return (size - 1) // PART_BYTES + 1 if size else 1


class Assembler:
    """Reads a snapshots partition back, whatever compaction has done to it."""

    def __init__(self) -> None:
        self.covered = 0
        self._ahead: dict[str, int] = {}
        self._pieces: dict[str, tuple[int, list[bytes]]] = {}

    @property
    def ahead(self) -> Mapping[str, int]:
        """The journal offsets of the images that are newer than the marker."""
        return self._ahead

    def add(self, record: Record, into: dict[str, bytes | None]) -> None:
        if record.key == MARKER_KEY:
            self._cover(MARKER.decode(record.value)["covered"])
            return
        name = (record.key or b"").decode(errors="replace")
        if record.value is None:
            # The journal after the marker ends in the same deletion, or never mentions the record.
            if not name.startswith("+"):
                into[name] = None
                self._ahead.pop(name, None)
            return
        image = IMAGE.decode(record.value)
        # Compaction removes old markers. Each image repeats the one before it, which keeps `_ahead` small.
        self._cover(image["covered"])
        value: bytes | None = image["value"]
        if image["parts"] > 1:
            name = name.partition("/")[2] if image["part"] else name
            value = self._join(name, image["offset"], image["part"], image["parts"], image["value"])
        if value is not None:
            into[name] = value
            self._ahead[name] = image["offset"]

    def _join(self, name: str, offset: int, part: int, parts: int, piece: bytes) -> bytes | None:
        """An image that compaction has left incomplete has a successor further on."""
        if not part:
            self._pieces[name] = offset, []
        begun, pieces = self._pieces.get(name, (None, []))
        if (begun, len(pieces)) != (offset, part):
            return None
        pieces.append(piece)
        return b"".join(self._pieces.pop(name)[1]) if len(pieces) == parts else None

    def _cover(self, covered: int) -> None:
        if covered > self.covered:
            self.covered = covered
            self._ahead = {name: offset for name, offset in self._ahead.items() if offset > covered}

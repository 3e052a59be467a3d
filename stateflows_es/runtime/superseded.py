"""Drops the superseded images that Kafka has not yet compacted, before a restore pays for decoding and storing them."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing

from stateflows_es.runtime.ledger import PART_BYTES
from stateflows_es.runtime.ports import Fetched, Record
from stateflows_es.runtime.snapshots import MARKER_KEY

# What Python needs for a record, apart from its key and value.
_OVERHEAD_BYTES = 260
_RELEASED_AT_ONCE = 3000


class LatestImages:
    """Holds back the latest image of as many records as fit. Those of different records may be read in any order."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._held: dict[bytes, Record] = {}

    def sift(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yields those that it does not hold: markers, deletions, parts of a split image, and any beyond its room."""
        held = self._held
        for record in records:
            key, value = record.key or b"", record.value
            size = PART_BYTES if value is None else len(value)
            if (earlier := held.get(key)) is not None:
                if size == (earlier_size := len(earlier.value or b"")):
                    held[key] = record
                    continue
                del held[key]
                self._room += _OVERHEAD_BYTES + len(key) + earlier_size
            needed = _OVERHEAD_BYTES + len(key) + size
            if size < PART_BYTES and needed <= self._room and key != MARKER_KEY and not key.startswith(b"+"):
                held[key] = record
                self._room -= needed
            else:
                yield record

    def release(self) -> list[Record]:
        """Some of those that it holds, until none is left."""
        return [self._held.popitem()[1] for _ in range(min(_RELEASED_AT_ONCE, len(self._held)))]


async def without_superseded(fetches: AsyncGenerator[Fetched, None], room: int) -> AsyncGenerator[Fetched, None]:
    latest = LatestImages(room)
    async with aclosing(fetches):
        async for fetched in fetches:
            yield fetched._replace(records=latest.sift(fetched.records))
    while records := latest.release():
        yield fetched._replace(records=iter(records))
        await asyncio.sleep(0)  # other partitions are running

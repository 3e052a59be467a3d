"""The deployment that is being written: its stored records, and what waits for its next commit."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing

from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.topics import Layout, Place, Topic
from stateflows_es.replay.following import apply, read_journal
from stateflows_es.replay.scratch import Scratch, Within
from stateflows_es.runtime.ports import Log, Writer
from stateflows_es.wire.catalog import Entry
from stateflows_es.wire.delta import Change, change_between
from stateflows_es.wire.journal import UPKEEP, changes_in
from stateflows_es.wire.records import Outgoing, home_of, size_of

_FULL_BYTES = 4 << 20


class Target:
    def __init__(self, layout: Layout, writer: Writer, scratch: Scratch) -> None:
        self.layout = layout
        self.journal_ends: dict[int, int] = {}
        self._writer = writer
        self._scratch = scratch
        self._stores = [Within(scratch, f"{number}/") for number in range(layout.partitions)]
        self._records: defaultdict[Place, list[Outgoing]] = defaultdict(list)
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes >= _FULL_BYTES

    async def restore(self, log: Log) -> None:
        """What earlier runs have written."""
        for partition, store in enumerate(self._stores):
            async with aclosing(read_journal(log, self.layout, partition)) as portions:
                async for portion in portions:
                    for change in (change for record in portion.records for change in changes_in(record.value)):
                        apply(store, change)

    def home_of(self, key: str) -> int:
        return home_of(key.encode(), self.layout.partitions)

    def get(self, partition: int, name: str) -> bytes | None:
        return self._stores[partition].get(name)

    def scan(self, partition: int, table: str = "") -> Iterator[tuple[str, bytes]]:
        skipped = len(prefix := f"{partition}/")
        return ((name[skipped:], value) for name, value in self._scratch.scan(prefix + table))

    def journal(
        self,
        partition: int,
        writes: Mapping[str, bytes | None],
        key: str | None = None,
        encode: Callable[[list[Change]], bytes] = lambda changes: UPKEEP.encode({"changes": changes}),
    ) -> None:
        store, changes = self._stores[partition], []
        for name, value in writes.items():
            changes.append(change_between(name, store.get(name), value))
            store.put(name, value)
        self.emit((Topic.JOURNAL, partition), (None if key is None else key.encode(), encode(changes), ()))

    def emit(self, place: Place, record: Outgoing) -> None:
        if (size := size_of(*record)) > (limit := self.layout.max_message_bytes(place[0])):
            whose = f" of {record[0].decode()}" if record[0] else ""
            raise StateflowsError(
                f"a record{whose} has {size:,} bytes, and the limit of {self.layout.describe(place)} is {limit:,}: "
                "raise its max.message.bytes, and run this again"
            )
        self._records[place].append(record)
        self._bytes += size

    async def commit(self, *catalog: tuple[bytes, bytes | None] | Entry) -> None:
        for key, value in catalog:
            self._records[Topic.CATALOG, 0].append((key, value, ()))
        records, self._records, self._bytes = self._records, defaultdict(list), 0
        if records:
            ends = await self._writer.commit(records, time.time_ns() // 1_000_000)
            self.journal_ends |= {number: end for (topic, number), end in ends.items() if topic is Topic.JOURNAL}

"""Sends rows in transactions that also record how far the load has got, so that no row is sent twice."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from itertools import islice

from stateflows_es.kafka.log import KafkaLog
from stateflows_es.loading.rows import Row, UnreadableFile
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.keys import instance_key
from stateflows_es.model.topics import Layout, Place, Topic
from stateflows_es.runtime.ports import LogError, Writer
from stateflows_es.wire.catalog import LoadProgress, load_entry
from stateflows_es.wire.incoming import encode_event
from stateflows_es.wire.records import Outgoing, home_of, size_of

_ROWS_PER_COMMIT = 10_000
_BYTES_PER_COMMIT = 4 << 20

_Event = tuple[bytes, bytes]


class Load:
    def __init__(self, log: KafkaLog, name: str, class_key: str) -> None:
        self._log = log
        self._name = name
        self._class_key = class_key
        self._digest = sha256()
        self.earlier = 0
        """Rows that earlier runs sent."""
        self.sent = 0
        """Rows that this run has sent."""

    async def run(self, rows: Iterable[Row], on_progress: Callable[[], None]) -> None:
        layout = await self._log.layout()
        events = self._encode(rows, layout)
        # Fencing comes first: an earlier run may still be alive, or have died in a transaction.
        async with self._log.writer(f"load-{sha256(self._name.encode()).hexdigest()[:32]}", layout) as writer:
            if done := (await self._log.read_catalog(wait=True)).load(self._name):
                self._skip(events, done, on_progress)
            while await self._send_some(events, writer, layout):
                on_progress()

    def _encode(self, rows: Iterable[Row], layout: Layout) -> Iterator[_Event]:
        limit = layout.max_event_bytes
        for row in rows:
            try:
                key = instance_key(self._class_key, row.instance).encode()
            except UsageError as error:
                raise UnreadableFile(f"Line {row.line}: {error}.") from None
            value = encode_event(row.type, row.data, {})
            if (size := size_of(key, value, ())) > limit:
                raise UnreadableFile(f"Line {row.line}: the event has {size:,} bytes, and the limit is {limit:,}.")
            self._digest.update(b"%b %d %b" % (key, len(value), value))
            yield key, value

    def _skip(self, events: Iterator[_Event], done: LoadProgress, on_progress: Callable[[], None]) -> None:
        self.earlier = done.rows
        for number, _ in enumerate(islice(events, done.rows)):
            if number % _ROWS_PER_COMMIT == 0:
                on_progress()
        if self._digest.hexdigest() != done.sha256:
            raise StateflowsError(
                f"A load named {self._name!r} has already sent {done.rows:,} rows, and this file's first rows differ "
                "from them. Put the changed rows back to resume it, or use --name to send all of this file as a "
                "new load."
            )

    async def _send_some(self, events: Iterator[_Event], writer: Writer, layout: Layout) -> int:
        records: defaultdict[Place, list[Outgoing]] = defaultdict(list)
        count = size = 0
        unreadable = None
        try:
            for key, value in islice(events, _ROWS_PER_COMMIT):
                records[Topic.EVENTS, home_of(key, layout.partitions)].append((key, value, ()))
                count += 1
                if (size := size + len(key) + len(value)) >= _BYTES_PER_COMMIT:
                    break
        except UnreadableFile as error:
            unreadable = error
        if count:
            progress = LoadProgress(self.earlier + self.sent + count, self._digest.hexdigest())
            records[Topic.CATALOG, 0].append((*load_entry(self._name, progress), ()))
            try:
                await writer.commit(records, time.time_ns() // 1_000_000)
            except LogError as error:
                raise LogError(f"The last {count:,} rows may not have been sent, as {error}.") from error
            self.sent += count
        if unreadable:
            raise unreadable
        return count

"""Recovery: brings a cache up to the end of the journal. It applies recorded changes and runs no user code."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import islice

from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime import progress
from stateflows_es.runtime.gaps import Gap
from stateflows_es.runtime.ports import Cache, Log, Mark, Record
from stateflows_es.runtime.progress import Progress
from stateflows_es.runtime.reading import read_through, unreadable
from stateflows_es.runtime.snapshots import MARKER_KEY, Assembler, Changed, name_in
from stateflows_es.runtime.superseded import without_superseded
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.delta import Change, WrongBase, apply_patch
from stateflows_es.wire.journal import TURN, changes_in
from stateflows_es.wire.turn_reader import decode_turn

# A cache is worth catching up until its tail is longer than this, and than the state itself.
_LONGEST_CHEAP_TAIL = 100_000
_COUNTED_AT_ONCE = 10_000
# One fetch of small patches can touch gigabytes of records.
_PATCHED_BYTES = 4 << 20
# For all of the app's partitions, which one worker may restore at once.
_HELD_IMAGE_BYTES = 64 << 20
# The length of the tail is not known until the snapshots have been read.
_SNAPSHOTS_SHARE = 0.8

OnSnapshot = Callable[[Record, int], None]
"""Gets each readable record of the snapshots, and how much of the journal they cover by then."""


@dataclass
class Gauge:
    """How far a restore has got, from 0 to 1."""

    done: float = 0.0

    def show(self, span: tuple[float, float], start: int, position: int, end: int) -> None:
        self.done = span[0] + (span[1] - span[0]) * min(1, (position - start) / (end - start))


@dataclass
class Restored:
    source: str
    mark: Mark
    progress: Progress
    count: int
    changed: Changed
    replayed: int
    gaps: list[Gap] = field(default_factory=list)


async def restore(log: Log, cache: Cache, layout: Layout, partition: int, gauge: Gauge | None = None) -> Restored:
    """An owner must fence first. Without that, the result is the state as of some recent commit."""
    return await _Recovery(log, cache, layout, partition, gauge=gauge).run()


async def restore_as_it_is(
    log: Log, cache: Cache, layout: Layout, partition: int, damaged: dict[str, str], on_snapshot: OnSnapshot
) -> int:
    """Snapshots and tail into an empty cache, with no falling back on the whole journal. Gives the position reached.

    `damaged` is told, by record, what would have stopped a worker.
    """
    return await _Recovery(log, cache, layout, partition, damaged).run_as_it_is(on_snapshot)


class _Recovery:
    def __init__(
        self,
        log: Log,
        cache: Cache,
        layout: Layout,
        partition: int,
        damaged: dict[str, str] | None = None,
        gauge: Gauge | None = None,
    ) -> None:
        self._gauge = gauge or Gauge()
        self._damaged = damaged
        self._log = log
        self._cache = cache
        self._layout = layout
        self._partition = partition
        self._journal = (Topic.JOURNAL, partition)
        self._snapshots = (Topic.SNAPSHOTS, partition)
        self._consistent = True
        self._journal_had_progress = False

    async def run(self) -> Restored:
        restored = await self._from_cache() or await self._from_snapshots()
        if not restored.gaps:
            self._cache.write({}, restored.mark)
        return restored

    async def run_as_it_is(self, on_snapshot: OnSnapshot) -> int:
        snapshots = await self._load_snapshots(on_snapshot)
        end = await self._log.end(self._journal)
        covered = snapshots.covered
        if covered > end and self._damaged is not None:
            self._damaged[MARKER_KEY.decode()] = f"it covers the journal up to offset {covered}, which ends at {end}"
        return (await self._replay("", Mark(covered, covered), covered, end, snapshots.ahead)).mark.position

    async def _from_cache(self) -> Restored | None:
        mark = self._cache.mark()
        if mark is None:
            return None
        start, end = await self._log.bounds(self._journal)
        worth_it = end - mark.position <= max(_LONGEST_CHEAP_TAIL, self._read_progress().records)
        if not (start <= mark.position <= end and worth_it):
            return None
        # Reading may start before the cache's position, to learn which records the snapshots lack.
        changed = Changed.left_in(self._cache, mark.covered)
        restored = await self._replay("its cache", mark, max(start, changed.position), end, {}, changed, resumable=True)
        if mark.covered < start:
            restored.changed.names.update(name for name, _ in self._cache.scan(""))
        return restored if self._consistent else None

    async def _from_snapshots(self) -> Restored:
        self._cache.clear()
        snapshots = await self._load_snapshots()
        covered = snapshots.covered
        # Taken after the snapshots were read, so that no image is ahead of it.
        start, end = await self._log.bounds(self._journal)
        restored = await self._replay("snapshots", Mark(covered, covered), max(start, covered), end, snapshots.ahead)
        await self._count_records(restored)
        journal = self._layout.describe(self._journal)
        if covered < start:
            lost = f"retention removed offsets {covered} to {start - 1} of {journal} before a snapshot covered them"
            restored.gaps.append(Gap(self._journal, covered, start, lost + self._describe_repeats(restored)))
        elif not self._consistent and start == 0:
            self._cache.clear()
            restored = await self._replay("the whole journal", Mark(0, 0), 0, end, {})
            await self._count_records(restored)
        if not self._consistent and not restored.gaps:
            lost = f"{self._layout.describe(self._snapshots)} has lost stored state that {journal} cannot give back"
            restored.gaps.append(Gap(self._snapshots, 0, covered, lost))
        return restored

    def _describe_repeats(self, restored: Restored) -> str:
        if self._journal_had_progress:
            return ""
        inputs = (
            f"offset {i.first_unfinished} of {self._layout.describe(i.place)}" for i in restored.progress.being_read
        )
        return (
            f", and with them the record of progress: events that had run from {' and '.join(inputs)} on would run "
            "again, and publish again"
        )

    async def _load_snapshots(self, on_snapshot: OnSnapshot | None = None) -> Assembler:
        assembler = Assembler()
        start, end = await self._log.bounds(self._snapshots)
        fetches = read_through(self._log, self._layout, self._snapshots, start, end, compacted=True)
        if on_snapshot is None:
            fetches = without_superseded(fetches, _HELD_IMAGE_BYTES // self._layout.partitions)
        async with aclosing(fetches):
            async for fetched in fetches:
                records: dict[str, bytes | None] = {}
                for record in fetched.records:
                    try:
                        assembler.add(record, records)
                    except UnknownFormat as error:
                        if self._damaged is None:
                            raise unreadable(self._layout, self._snapshots, record.offset, error) from None
                        where = f"offset {record.offset} of {self._layout.describe(self._snapshots)}"
                        self._damaged[name_in(record)] = f"its snapshot at {where} cannot be read: {error}"
                    else:
                        if on_snapshot is not None:
                            on_snapshot(record, assembler.covered)
                self._cache.write(records, None)
                self._gauge.show((0, _SNAPSHOTS_SHARE), start, fetched.position, end)
        return assembler

    async def _replay(
        self,
        source: str,
        mark: Mark,
        start: int,
        end: int,
        ahead: Mapping[str, int],
        changed: Changed | None = None,
        *,
        resumable: bool = False,
    ) -> Restored:
        """Applies the journal's changes from `mark.position` on, except to images that already have them."""
        self._consistent = mark.position <= end
        changed, replayed, position = changed or Changed(), 0, end
        records: dict[str, bytes | None] = {}
        size = 0

        def flush(position: int) -> None:
            nonlocal size
            reached = Mark(max(position, mark.position), mark.covered)
            self._cache.write(records, reached if resumable and self._consistent else None)
            records.clear()
            size = 0

        async with aclosing(read_through(self._log, self._layout, self._journal, start, end)) as fetches:
            async for fetched in fetches:
                for record in fetched.records:
                    try:
                        for change in _changes_in(record.value or b""):
                            name = change["record"]
                            changed.names.add(name)
                            changed.note_size(name, change["was"])
                            if record.offset >= ahead.get(name, mark.position):
                                self._apply(change, records)
                                size += change["was"]
                    except UnknownFormat as error:
                        raise unreadable(self._layout, self._journal, record.offset, error) from None
                    replayed += 1
                    if size >= _PATCHED_BYTES:
                        flush(record.offset + 1)
                        await asyncio.sleep(0)
                position = fetched.position
                flush(position)
                self._gauge.show((_SNAPSHOTS_SHARE if source == "snapshots" else 0, 1), start, position, end)
        changed.position = position
        found = self._read_progress()
        count = found.records + (self._cache.get(progress.RECORD) is not None)
        return Restored(source, Mark(position, min(mark.covered, position)), found, count, changed, replayed)

    def _apply(self, change: Change, records: dict[str, bytes | None]) -> None:
        name = change["record"]
        if change["operation"] != "Patch":
            records[name] = change["value"] if change["operation"] == "Put" else None
            self._journal_had_progress |= name == progress.RECORD
            return
        # With no base the record has since been deleted, and its image with it.
        if (base := records[name] if name in records else self._cache.get(name)) is not None:
            try:
                records[name] = apply_patch(base, change["value"])
            except WrongBase:
                self._consistent = False

    async def _count_records(self, restored: Restored) -> None:
        count, records = 0, self._cache.scan("")
        while counted := sum(1 for _ in islice(records, _COUNTED_AT_ONCE)):
            count += counted
            await asyncio.sleep(0)  # other partitions are running
        self._consistent &= count == restored.count
        restored.count = count

    def _read_progress(self) -> Progress:
        stored = self._cache.get(progress.RECORD) if self._damaged is None else None
        return Progress(stored, self._layout, self._partition)


def _changes_in(value: bytes) -> list[Change]:
    return decode_turn(value)["changes"] if TURN.wrote(value) else changes_in(value)

"""The last pass: all that is stored beside the history goes to the partition of its instance.

It brings the target in line with what is wanted, whatever an interrupted pass has left there.
"""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from itertools import groupby

from stateflows_es.app import App
from stateflows_es.model.keys import class_of
from stateflows_es.model.topics import Layout, Place, Topic
from stateflows_es.replay.following import FOLLOWED
from stateflows_es.replay.owners import Owners, subject_of
from stateflows_es.replay.rebuilding.target import Target
from stateflows_es.replay.scratch import Scratch, Within
from stateflows_es.runtime import instances, progress, timers
from stateflows_es.runtime.calls import recipients
from stateflows_es.runtime.crashes import search
from stateflows_es.runtime.notifications.tables import SEQUENCE, SEQUENCE_NAME
from stateflows_es.runtime.ports import Log, Record
from stateflows_es.runtime.progress import Input, Progress
from stateflows_es.runtime.reading import read_through
from stateflows_es.runtime.snapshots import MARKER, MARKER_KEY, images_of
from stateflows_es.wire import control
from stateflows_es.wire.stored import decode_instance, decode_scheduled

_WRITES_PER_RECORD, _BYTES_PER_RECORD = 200, 128 * 1024


class Carrier:
    def __init__(self, app: App, target: Target, scratch: Scratch) -> None:
        self._app = app
        self._target = target
        self._scratch = scratch
        self._wanted = [Within(scratch, f"{number}/") for number in range(target.layout.partitions)]
        self._shared: dict[str, bytes] = {}
        """Every partition gets these."""
        self._sources: list[Input] = []
        self._time = 0
        self.instances = self.changed = 0

    def gather(self, stored: Scratch, read: Progress, owners: Owners) -> None:
        """From one partition of the old deployment, as its journal has it."""
        self._sources += read.all_sources
        self._time = max(self._time, read.time)
        for name, value in stored.scan():
            if name.startswith(instances.TABLE):
                key = name.removeprefix(instances.TABLE)
                if self._target.get(self._target.home_of(key), name) != value:
                    self.changed += 1
                    self._scratch.put(f"changed/{key}", b"+")
            if subject_of(name).startswith((*FOLLOWED, timers.COUNTS, progress.RECORD, search.TABLE)):
                continue
            if (owner := owners.of(name)) is not None:
                self._wanted[self._target.home_of(owner)].put(name, value)
            else:
                self._shared[name] = _merged(name, self._shared.get(name, value), value)

    async def write_records(self) -> None:
        target = self._target
        for partition, wanted in enumerate(self._wanted):
            for name, value in self._shared.items():
                wanted.put(name, value)
            for name, value in self._due_times(partition):
                wanted.put(name, value)
            for writes in _in_lots(self._outdated(partition)):
                target.journal(partition, writes)
                await self._commit_if_full()
            records = sum(name != progress.RECORD for name, _ in target.scan(partition))
            sources = [each for each in self._sources if each.origin.partition % len(self._wanted) == partition]
            target.journal(partition, {progress.RECORD: progress.encode(self._time, records, sources)})
        await target.commit()

    async def write_snapshots(self, log: Log) -> None:
        """So that the first workers need not read the whole journal."""
        target = self._target
        await self._clear(log, Topic.SNAPSHOTS)
        for partition, end in target.journal_ends.items():
            for name, value in target.scan(partition):
                for image in images_of(name, value, end, 0):
                    target.emit((Topic.SNAPSHOTS, partition), image)
                await self._commit_if_full()
            target.emit((Topic.SNAPSHOTS, partition), (MARKER_KEY, MARKER.encode({"covered": end}), ()))
        await target.commit()

    async def copy_retained(self, source: Log, layout: Layout, log: Log) -> None:
        """As they were published, but for the info of an instance that has changed."""
        await self._clear(log, Topic.RETAINED)
        async with aclosing(_read_all(source, layout, Topic.RETAINED)) as records:
            async for _, record in records:
                key, _, name = (record.key or b"").decode().partition("|")
                home, value = self._target.home_of(key), record.value
                if value is not None and self._scratch.get(f"changed/{key}"):
                    value = self._info_of(key, home, name) or value
                self._target.emit((Topic.RETAINED, home), (record.key, value, record.headers))
                await self._commit_if_full()
        await self._target.commit()

    def _info_of(self, key: str, home: int, name: str) -> bytes | None:
        stored, pipeline = self._target.get(home, instances.TABLE + key), self._app._pipelines.get(class_of(key))
        if stored is None or pipeline is None:
            return None
        instance = decode_instance(stored)
        engine = pipeline.engines.get(instance.version)
        info = engine and engine.announce(key, instance)
        return info.data if engine and info and name in (info.type, engine.customs.second_info) else None

    def _due_times(self, partition: int) -> Iterator[tuple[str, bytes]]:
        """They follow from the replayed timers and schedules."""
        for name, value in self._target.scan(partition, instances.TABLE):
            self.instances += 1
            yield from timers.records_for_timers(
                name.removeprefix(instances.TABLE), decode_instance(value).timers
            ).items()
        stored = ((name.split("/", 5), value) for name, value in self._target.scan(partition, timers.TABLE))
        for key, group in groupby(stored, lambda each: "/".join(each[0][1:5])):
            schedules = {name[5]: decode_scheduled(value) for name, value in group}
            yield from timers.records_for_schedules(key, schedules).items()

    def _outdated(self, partition: int) -> Iterator[tuple[str, bytes | None]]:
        for name, _ in self._target.scan(partition):
            if not name.startswith((*FOLLOWED, progress.RECORD)) and self._wanted[partition].get(name) is None:
                yield name, None
        for name, value in self._scratch.scan(prefix := f"{partition}/"):
            if self._target.get(partition, name := name.removeprefix(prefix)) != value:
                yield name, value

    async def _clear(self, log: Log, topic: Topic) -> None:
        async with aclosing(_read_all(log, self._target.layout, topic)) as records:
            async for place, record in records:
                if record.value is not None and record.key != MARKER_KEY:
                    self._target.emit(place, (record.key, None, ()))
                    await self._commit_if_full()

    async def _commit_if_full(self) -> None:
        if self._target.is_full:
            await self._target.commit()


async def _read_all(log: Log, layout: Layout, topic: Topic) -> AsyncGenerator[tuple[Place, Record], None]:
    """What it has as each partition is begun."""
    for place in ((topic, number) for number in range(layout.partitions)):
        start, end = await log.bounds(place)
        async with aclosing(read_through(log, layout, place, start, end)) as fetches:
            async for fetched in fetches:
                for record in fetched.records:
                    if record.offset < end:
                        yield place, record


def _merged(name: str, first: bytes, second: bytes) -> bytes:
    if name == SEQUENCE_NAME:
        return max(first, second, key=lambda value: SEQUENCE.decode(value)["last"])
    if name.startswith(recipients.TABLE):
        return control.encode(control.Recipients(control.decode_recipients(first) | control.decode_recipients(second)))
    return second


def _in_lots(writes: Iterable[tuple[str, bytes | None]]) -> Iterator[dict[str, bytes | None]]:
    lot: dict[str, bytes | None] = {}
    size = 0
    for name, value in writes:
        if lot and (len(lot) >= _WRITES_PER_RECORD or size + len(value or b"") > _BYTES_PER_RECORD):
            yield lot
            lot, size = {}, 0
        lot[name] = value
        size += len(name) + len(value or b"")
    if lot:
        yield lot

"""Goes through a partition's journal from its start, and keeps the instances and their schedules as they were."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Any, NamedTuple

from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.replay.recorded import Amendment, Recorded
from stateflows_es.replay.scratch import Store
from stateflows_es.runtime import instances, timers
from stateflows_es.runtime.ports import Log, OutOfRange, Record
from stateflows_es.runtime.reading import read_through, unreadable
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.delta import Change, WrongBase, apply_patch
from stateflows_es.wire.journal import RELEASE, changes_in
from stateflows_es.wire.stored import decode_scheduled
from stateflows_es.wire.turn_reader import decode_turn

FOLLOWED = (instances.TABLE, timers.TABLE)
_PART_BYTES = 8 << 20
_NO_SCHEDULES: dict[str, Scheduled | None] = {}


class JournalCut(StateflowsError):
    """Retention has removed the start of a journal."""


class Release(NamedTuple):
    """An operator's command, as in the schema Release."""

    fields: dict[str, Any]


class Memory(dict[str, bytes | None]):
    """A store for a few records."""

    def put(self, name: str, value: bytes | None) -> None:
        self[name] = value


class Portion(NamedTuple):
    records: Iterator[Record]
    position: int
    end: int

    def in_parts(self) -> Iterator[tuple[list[Record], int]]:
        """Each with the position after it. A fetch is bounded only while it is compressed."""
        part, size = [], 0
        for record in self.records:
            part.append(record)
            if (size := size + len(record.value or b"")) >= _PART_BYTES:
                yield part, record.offset + 1
                part, size = [], 0
        yield part, self.position


async def describe_cut(log: Log, layout: Layout, partition: int) -> str:
    """What the journal has lost, or nothing."""
    start, _ = await log.bounds(place := (Topic.JOURNAL, partition))
    return f"retention has removed offsets 0 to {start - 1} of {layout.describe(place)}" if start else ""


async def require_whole(log: Log, layout: Layout, partitions: Iterable[int], consequence: str) -> None:
    for partition in partitions:
        if cut := await describe_cut(log, layout, partition):
            raise JournalCut(f"{cut}, so {consequence}")


async def read_journal(
    log: Log, layout: Layout, partition: int, offset: int | None = None
) -> AsyncGenerator[Portion, None]:
    """From `offset`, or all that it still has, up to a commit that is no older than this call."""
    first, end = await log.bounds(place := (Topic.JOURNAL, partition))
    start = first if offset is None else offset
    try:
        async with aclosing(read_through(log, layout, place, start, end)) as fetches:
            async for records, position, _ in fetches:
                yield Portion(records, position, max(end, position))
    except OutOfRange:
        raise JournalCut(f"retention removed records of {layout.describe(place)} while they were read") from None


def apply(store: Store, change: Change) -> tuple[bytes | None, bytes | None, bool]:
    """Gives the value before and after, and whether it had what the change rests on."""
    name, operation = change["record"], change["operation"]
    old = store.get(name) if change["was"] else None
    new = change["value"] if operation == "Put" else None
    is_whole = len(old or b"") == change["was"]
    if operation == "Patch" and is_whole:
        try:
            new = apply_patch(old or b"", change["value"])
        except WrongBase:
            is_whole = False
    if new is not None or change["was"] or store.get(name) is not None:
        store.put(name, new)
    return old, new, is_whole


def keys_concerned(value: bytes, changes: list[Change]) -> Iterable[str]:
    """The instances for which a `Follower` makes anything of this record, which is no turn."""
    released = {RELEASE.decode(value)["key"]: None} if RELEASE.wrote(value) else {}
    return released | _keys_in(change for change in changes if change["record"].startswith(FOLLOWED))


def _keys_in(changes: Iterable[Change]) -> dict[str, None]:
    return dict.fromkeys("/".join(change["record"].split("/")[1:5]) for change in changes)


class Follower:
    """With `key`, it passes over all other instances. With `keeps_all`, `store` gets the other tables too."""

    def __init__(
        self, layout: Layout, partition: int, store: Store, key: str | None = None, *, keeps_all: bool = False
    ) -> None:
        self._keeps_all = keeps_all
        self._layout = layout
        self._place = Topic.JOURNAL, partition
        self._store = store
        self._key = key
        self._wanted = None if key is None else key.encode()

    def follow(self, records: Iterable[Record]) -> Iterator[Recorded | Amendment | Release]:
        wanted = self._wanted
        for record in records:
            key, value = record.key, record.value or b""
            try:
                if key is None:
                    if wanted is None or wanted in value:
                        yield from self._between_turns(value)
                elif wanted is None or key == wanted:
                    name, fields = key.decode(), decode_turn(value)
                    before, after, schedules, is_whole = self._change(name, fields["changes"])
                    yield Recorded(name, fields, before, after, schedules, is_whole, value)
            except UnknownFormat as error:
                raise unreadable(self._layout, self._place, record.offset, error) from None

    def _between_turns(self, value: bytes) -> Iterator[Amendment | Release]:
        if RELEASE.wrote(value) and self._key in (None, (release := Release(RELEASE.decode(value))).fields["key"]):
            yield release
        changes = self._followed(changes_in(value))
        for key in _keys_in(changes):
            if self._key in (None, key):
                yield Amendment(key, *self._change(key, changes))

    def _followed(self, changes: list[Change]) -> list[Change]:
        for change in changes if self._keeps_all else ():
            if not change["record"].startswith(FOLLOWED):
                apply(self._store, change)
        return [change for change in changes if change["record"].startswith(FOLLOWED)]

    def _change(
        self, key: str, changes: list[Change]
    ) -> tuple[bytes | None, bytes | None, dict[str, Scheduled | None], bool]:
        own, schedules, is_whole = instances.TABLE + key, _NO_SCHEDULES, True
        if len(changes) == 1 and changes[0]["record"] == own:
            before, after, is_whole = apply(self._store, changes[0])
            return before, after, schedules, is_whole
        before = after = self._store.get(own)
        prefix = f"{timers.TABLE}{key}/"
        for change in self._followed(changes):
            if (name := change["record"]) == own:
                before, after, had_base = apply(self._store, change)
            elif name.startswith(prefix):
                _, new, had_base = apply(self._store, change)
                schedules = schedules | {name.removeprefix(prefix): None if new is None else decode_scheduled(new)}
            else:
                continue
            is_whole &= had_base
        return before, after, schedules, is_whole

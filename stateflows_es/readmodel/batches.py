"""Folds journal records into what one SQL transaction writes. Of many changes to one record, only the result is."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from stateflows_es.model.times import to_datetime
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.readmodel.columns import as_jsonb, as_text, key_columns
from stateflows_es.readmodel.database import MOST_BYTES
from stateflows_es.readmodel.records import MIRRORED, RUNTIME_DATA, Name
from stateflows_es.replay.following import keys_concerned
from stateflows_es.runtime import instances
from stateflows_es.runtime.letters import records as letters
from stateflows_es.runtime.ports import Record
from stateflows_es.runtime.reading import unreadable
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.delta import Change, WrongBase, apply_patch
from stateflows_es.wire.journal import GAP, RELEASE, changes_in
from stateflows_es.wire.turn_reader import decode_turn

JOURNAL_COLUMNS = (
    *("key", "long_key", "partition", "position"),
    *("revision", "time", "type", "status", "states", "data"),
    *("record", "image", "is_anchor"),
)

_FOLLOWED = (instances.TABLE, *MIRRORED)
_MOST_RECORDS = 20_000
# How often decoding lets the previous batch's statements and the heartbeat go on.
_RECORDS_PER_PAUSE = 256
_FEWEST_PATCHES, _MOST_PATCHES, _IMAGE_BYTES_PER_TURN = 16, 1024, 1024
_CLOSED_AS = {"Redrive": "redriven", "DiscardLetter": "discarded"}
_NO_TURN = (None,) * 6

_moment = lru_cache(maxsize=256)(to_datetime)
_name = lru_cache(maxsize=1024)(as_text)


class Diverged(Exception):
    """The journal alone does not lead to the state that the workers went on from."""


class Decoded(NamedTuple):
    record: Record
    turn: dict[str, Any] | None
    changes: list[Change]


class Position(NamedTuple):
    """As in the table `positions`."""

    position: int
    state_from: int
    history_from: int


@dataclass(slots=True)
class LetterRound:
    """Letters are opened first, and then closed."""

    opened: dict[str, bytes] = field(default_factory=dict)
    closed: dict[str, tuple[str, int]] = field(default_factory=dict)
    """How, and when."""


class Changes:
    """What is to become of the stored records. None deletes one."""

    def __init__(self) -> None:
        self.instances: dict[str, bytes | None] = {}
        self.created: dict[str, int] = {}
        self.updated: dict[str, int] = {}
        self.records: dict[str, bytes | None] = {}
        self.with_runtime_data: set[str] = set()
        """The keys that may have got their first, or lost their last."""
        self.letters = [LetterRound()]

    def put(self, name: str, value: bytes | None, closing: tuple[str, int] = ("", 0)) -> None:
        if name.startswith(instances.TABLE):
            self.instances[name.removeprefix(instances.TABLE)] = value
            return
        self.records[name] = value
        if name.startswith(RUNTIME_DATA):
            self.with_runtime_data.add(Name.parse(name).key)
        elif name.startswith(letters.TABLE):
            if name in self.letters[-1].closed:  # Its number is in use again.
                self.letters.append(LetterRound())
            if value is None:
                self.letters[-1].closed[name] = closing
            else:
                self.letters[-1].opened[name] = value

    def find(self, name: str) -> bytes | None:
        if name.startswith(instances.TABLE):
            return self.instances.get(name.removeprefix(instances.TABLE))
        return self.records.get(name)


async def decode(
    records: Iterable[Record], end: int, layout: Layout, partition: int
) -> AsyncIterator[tuple[list[Decoded], int]]:
    """One fetch in parts, each with the position after it. Small patches can stand for gigabytes."""
    part: list[Decoded] = []
    size, patched = 0, set[str]()
    for count, record in enumerate(records, 1):
        if size >= MOST_BYTES or len(part) >= _MOST_RECORDS:
            yield part, record.offset
            part, size, patched = [], 0, set()
        value = record.value or b""
        try:
            turn = None if record.key is None else decode_turn(value)
            changes = changes_in(value) if turn is None else turn["changes"]
        except UnknownFormat as error:
            if part:
                yield part, record.offset
            raise unreadable(layout, (Topic.JOURNAL, partition), record.offset, error) from None
        size += len(value)
        for change in changes:
            if change["operation"] == "Patch" and change["record"] not in patched:
                patched.add(change["record"])
                size += change["was"]
        part.append(Decoded(record, turn, changes))
        if not count % _RECORDS_PER_PAUSE:
            await asyncio.sleep(0)
    yield part, end


def bases_needed(part: list[Decoded], state_from: int) -> set[str]:
    """The records whose first change is a patch."""
    is_patched_first = {
        change["record"]: change["operation"] == "Patch"
        for record, _, changes in reversed(part)
        if record.offset >= state_from
        for change in reversed(changes)
    }
    return {name for name, is_patch in is_patched_first.items() if is_patch and name.startswith(_FOLLOWED)}


class Batch:
    def __init__(self, partition: int, start: Position, end: int, bases: Mapping[str, bytes | None]) -> None:
        self.partition = partition
        self.start = start
        self.end = start._replace(position=end)
        self.changes = Changes()
        self.rows: list[tuple[object, ...]] = []
        self.turns = 0
        self.time: int | None = None
        self._bases = bases

    async def fold(self, part: list[Decoded]) -> None:
        """Raises `Diverged`."""
        for count, (record, turn, changes) in enumerate(part, 1):
            if turn is None:
                self._add_other(record, changes)
            else:
                self._add_turn(record, turn, changes)
                self.turns += 1
            if not count % _RECORDS_PER_PAUSE:
                await asyncio.sleep(0)
        self.time = part[-1].record.timestamp if part else None

    def _add_turn(self, record: Record, turn: dict[str, Any], changes: list[Change]) -> None:
        key, time, revision = (record.key or b"").decode(), turn["time"], turn["revision"]
        own, is_anchor, image = instances.TABLE + key, False, None
        for change in changes:
            after = self._apply(record, change)
            if change["record"] == own:
                if not change["was"]:
                    self.changes.created[key] = time
                if change["operation"] == "Patch" and after is not None and _is_image_due(revision, len(after)):
                    image = after
                is_anchor = change["operation"] != "Patch" or image is not None
        self.changes.updated[key] = time
        what = _name(turn["type"]), turn["status"], [*map(_name, turn["states"])], as_jsonb(turn["data"])
        place = *key_columns(key), self.partition, record.offset
        self.rows.append((*place, revision, _moment(time), *what, record.value, image, is_anchor))

    def _add_other(self, record: Record, changes: list[Change]) -> None:
        value, closing = record.value or b"", ("expired", record.timestamp)
        if RELEASE.wrote(value):
            release = RELEASE.decode(value)
            closing = _CLOSED_AS.get(release["command"], "discarded"), release["time"]
        elif GAP.wrote(value) and record.offset >= self.start.state_from:
            gap = GAP.decode(value)
            if gap["topic"] in (Topic.JOURNAL, Topic.SNAPSHOTS):
                raise Diverged(f"a worker went on past a gap: {gap['description']}")
        for change in changes:
            self._apply(record, change, closing)
        for key in keys_concerned(value, changes):
            self.rows.append((*key_columns(key), self.partition, record.offset, *_NO_TURN, value, None, False))

    def _apply(self, record: Record, change: Change, closing: tuple[str, int] | None = None) -> bytes | None:
        name, operation = change["record"], change["operation"]
        if record.offset < self.start.state_from or not name.startswith(_FOLLOWED):
            return None
        value: bytes | None = change["value"]
        if operation == "Delete":
            if not change["was"]:  # as in each turn of a stateless action
                return None
            value = None
        elif operation == "Patch":
            try:
                value = apply_patch(self.changes.find(name) or self._bases.get(name) or b"", change["value"])
            except WrongBase:
                raise Diverged(f"the change to {name} at offset {record.offset} rests on another value") from None
        self.changes.put(name, value, closing or ("redriven", record.timestamp))
        return value


def _is_image_due(revision: int, size: int) -> bool:
    """Images bound the patches that a reader must apply. A larger instance gets fewer, so each turn pays the same."""
    period = 1 << (size // _IMAGE_BYTES_PER_TURN).bit_length()
    return revision % min(max(period, _FEWEST_PATCHES), _MOST_PATCHES) == 0

"""Checks that what a new owner would restore is what the whole journal comes to, and that no earlier one was misled."""

import heapq
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import msgspec

from stateflows_es.cache import open_temporary_cache
from stateflows_es.model.keys import class_of
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.replay.comparison import compare_states
from stateflows_es.replay.following import apply, read_journal, require_whole
from stateflows_es.replay.owners import Owners
from stateflows_es.replay.scratch import Scratch, open_scratch
from stateflows_es.runtime import instances
from stateflows_es.runtime.ledger import PART_BYTES
from stateflows_es.runtime.ports import Log, Record
from stateflows_es.runtime.reading import unreadable
from stateflows_es.runtime.restore import restore_as_it_is
from stateflows_es.runtime.snapshots import IMAGE, MARKER_KEY, name_in
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.journal import RELEASE, TURN, changes_in
from stateflows_es.wire.stored import decode_instance

_MOST_CHANGES = 5
_MISLEADING = "misleading/"


@dataclass(frozen=True, slots=True)
class Mismatch:
    """A stored record on which the snapshots and the journal disagree. `key` is its instance, if it has one."""

    key: str | None
    partition: int
    record: str
    problem: str

    def __str__(self) -> str:
        is_instance = self.record == instances.TABLE + (self.key or "")
        where = self.key if is_instance else f"{self.key or f'partition {self.partition}'}, record {self.record}"
        return f"{where}: {self.problem}"


@dataclass
class Checked:
    records: int = 0
    instances: int = 0


class _Claim(NamedTuple):
    """What one part of an image says of the journal."""

    resumes_at: int
    name: str
    written_at: int
    offset: int
    part: int
    digest: bytes


class _Images:
    """Checks every image, also a superseded one: a turn that began from it hides it from the final comparison.

    Each part stands alone, since compaction may have removed the others.
    """

    def __init__(self, claims: Scratch, notes: Scratch, topic: str) -> None:
        self._claims, self._notes, self._topic = claims, notes, topic
        self._left: Iterator[_Claim] = iter(())
        self._next: _Claim | None = None

    def add(self, record: Record, covered: int) -> None:
        if record.key == MARKER_KEY or record.value is None:
            return
        image = IMAGE.decode(record.value)
        # A restore takes the image to hold every change before this, even if its own offset is older.
        resumes_at = max(image["offset"], covered)
        digest = _digest(image["parts"] - 1, image["value"])
        claim = _Claim(resumes_at, name_in(record), record.offset, image["offset"], image["part"], digest)
        self._claims.put(f"{resumes_at:020d}/{record.offset:020d}", msgspec.msgpack.encode(claim))

    def begin(self) -> None:
        self._left = (_Claim(*msgspec.msgpack.decode(value)) for _, value in self._claims.scan())
        self._next = next(self._left, None)

    def check_up_to(self, position: int, whole: Scratch) -> None:
        """`whole` must have the journal's changes before `position`, and no others."""
        while (claim := self._next) is not None and claim.resumes_at <= position:
            value, start = whole.get(claim.name), claim.part * PART_BYTES
            last_part = max(len(value or b"") - 1, 0) // PART_BYTES
            if value is None or _digest(last_part, value[start : start + PART_BYTES]) != claim.digest:
                self._blame(
                    claim,
                    f"is not what the journal had at offset {claim.resumes_at}, so a worker that restored it went on "
                    "from a wrong state",
                )
            self._next = next(self._left, None)

    def finish(self, end: int, whole: Scratch) -> None:
        self.check_up_to(end, whole)
        while (claim := self._next) is not None:
            # Otherwise it is the marker that is beyond the end, which has been told.
            if claim.offset > end:
                self._blame(
                    claim,
                    f"claims the journal up to offset {claim.offset}, which ends at {end}, so a restore from it skips "
                    "later changes",
                )
            self._next = next(self._left, None)

    def _blame(self, claim: _Claim, problem: str) -> None:
        if self._notes.get(name := _MISLEADING + claim.name) is None:
            self._notes.put(name, f"its snapshot at offset {claim.written_at} of {self._topic} {problem}".encode())


def _digest(last_part: int, piece: bytes) -> bytes:
    return sha256(b"%d/%b" % (last_part, piece)).digest()[:16]


async def require_verifiable(log: Log, layout: Layout) -> None:
    await require_whole(
        log, layout, range(layout.partitions), "there is no whole journal to check the snapshots against"
    )


async def verify_partition(
    log: Log, layout: Layout, partition: int, checked: Checked, on_progress: Callable[[float], None] = lambda _: None
) -> AsyncGenerator[Mismatch, None]:
    """The journal must be whole. Both sides are as of one commit, whatever workers write meanwhile."""
    with (
        open_temporary_cache() as restored,
        open_scratch() as whole,
        open_scratch(is_hot=False) as notes,
        open_scratch(is_hot=False) as claims,
    ):
        damaged: dict[str, str] = {}
        owners, images = Owners(notes), _Images(claims, notes, layout.describe((Topic.SNAPSHOTS, partition)))
        position = await restore_as_it_is(log, restored, layout, partition, damaged, images.add)
        images.begin()
        async with aclosing(read_journal(log, layout, partition)) as portions:
            async for portion in portions:
                for record in (record for record in portion.records if record.offset < position):
                    images.check_up_to(record.offset, whole)
                    try:
                        _apply(record, whole, owners, damaged)
                    except UnknownFormat as error:
                        raise unreadable(layout, (Topic.JOURNAL, partition), record.offset, error) from None
                on_progress(portion.position / portion.end)
                if portion.position >= position:
                    break
        images.finish(position, whole)
        for name, problem in damaged.items():
            yield Mismatch(owners.of(name), partition, name, problem)
        for name, expected, found in _side_by_side(whole.scan(), restored.scan("")):
            checked.records += 1
            checked.instances += name.startswith(instances.TABLE)
            if expected != found and name not in damaged:
                notes.put(_MISLEADING + name, None)
                yield Mismatch(owners.of(name), partition, name, _describe(name, expected, found))
        for note, told in notes.scan(_MISLEADING):
            if (name := note.removeprefix(_MISLEADING)) not in damaged:
                yield Mismatch(owners.of(name), partition, name, told.decode())


def _apply(record: Record, whole: Scratch, owners: Owners, damaged: dict[str, str]) -> None:
    if record.key is None and not RELEASE.wrote(record.value):
        changes = changes_in(record.value)
    else:
        fields = (RELEASE if record.key is None else TURN).decode(record.value)
        owners.note(fields["key"] if record.key is None else record.key.decode(errors="replace"), fields)
        changes = fields["changes"]
    for change in changes:
        if not apply(whole, change)[2]:
            problem = f"the journal's change at offset {record.offset} does not follow from those before it"
            damaged.setdefault(change["record"], problem)


def _side_by_side(*sides: Iterator[tuple[str, bytes]]) -> Iterator[tuple[str, bytes | None, bytes | None]]:
    first, second = ((name, 0, value) for name, value in sides[0]), ((name, 1, value) for name, value in sides[1])
    for name, found in groupby(heapq.merge(first, second), itemgetter(0)):
        values = {side: value for _, side, value in found}
        yield name, values.get(0), values.get(1)


def _describe(name: str, expected: bytes | None, found: bytes | None) -> str:
    if expected is None:
        return "the snapshots have it, and the journal does not"
    if found is None:
        return "the journal has it, and the snapshots have lost it"
    details = ""
    if name.startswith(instances.TABLE):
        try:
            journal, snapshot = decode_instance(expected), decode_instance(found)
            kind = class_of(name.removeprefix(instances.TABLE)).partition("/")[0]
            changes = islice(compare_states(journal, snapshot, None, kind), _MOST_CHANGES)
            told = [(each.what, each.replayed, each.recorded) for each in changes]
            told += [
                (n, a, b) for n in ("revision", "version") if (a := getattr(snapshot, n)) != (b := getattr(journal, n))
            ]
            details = ", ".join(
                f"{what} is {ours or 'absent'} and not {right or 'absent'}" for what, ours, right in told
            )
        except (UnknownFormat, ValueError) as error:
            details = f"it cannot be read: {error}"
    return f"its snapshot differs from the journal{f': {details}' if details else ''}"

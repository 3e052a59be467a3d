"""Finds each instance's first difference. Until then its state is the recorded one, so each turn starts from that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance
from stateflows_es.replay.differences import Difference
from stateflows_es.replay.following import Release
from stateflows_es.replay.judge import MIGRATE, Code, Judge, Verdict, difference_of, schedule_name
from stateflows_es.replay.recorded import Amendment, Decoded, Recorded, Schedules
from stateflows_es.replay.rerun.stretches import Covered, Streams
from stateflows_es.replay.scratch import Store, Within
from stateflows_es.wire.stored import encode_scheduled

_Entry = Recorded | Amendment | Release
_AHEAD_BYTES, _ENTRY_BYTES = 64 << 10, 512


@dataclass
class Tally:
    replayed: int = 0
    imposed: int = 0
    """The runtime decided these, so they are taken as they are."""
    baseless: int = 0
    """Retention has removed what these began from."""
    gone: Counter[tuple[str, int]] = field(default_factory=Counter)
    """By class and version, those whose code has been removed."""

    @property
    def turns(self) -> int:
        return self.replayed + self.imposed + self.baseless + self.gone.total()

    def add(self, other: "Tally") -> None:
        self.replayed += other.replayed
        self.imposed += other.imposed
        self.baseless += other.baseless
        self.gone += other.gone


class Review:
    def __init__(self, code: Code, scratch: Store, tally: Tally) -> None:
        self._schedules, self._differing = Within(scratch, "replayed/"), Within(scratch, "differs/")
        self._judge = Judge(code, lambda _, name: self._schedules.get(name))
        self._newest = code.newest
        self._tally = tally
        self._streams = Streams()
        self._decoded = Decoded()
        self._any_differs = False

    async def take(self, entries: Iterable[_Entry]) -> list[Difference]:
        """It must run on a `RestingLoop`."""
        found = []
        for entry in _read_ahead(entries):
            if isinstance(entry, Recorded):
                if self._any_differs and self._differing.get(entry.key):
                    continue
                if difference := await (self._streamed if entry.is_streamed else self._turn)(entry):
                    found.append(difference)
                    self._any_differs = True
                    self._differing.put(entry.key, b"+")
            elif isinstance(entry, Amendment):
                self._keep(entry.key, entry.schedules)
        return found

    async def _turn(self, recorded: Recorded) -> Difference | None:
        difference = None
        if self._can_run(recorded, recorded.is_whole, recorded.is_imposed):
            verdict = await self._judge.turn(
                recorded, self._decoded.get(recorded.key, recorded.before), recorded.before
            )
            difference = self._conclude(recorded, verdict)
        else:
            self._judge.turns.pass_over(recorded)
            if self._newest and recorded.fields["type"] == MIGRATE and recorded.is_whole:
                changes = self._judge.lost_migration(recorded)
                difference = difference_of(recorded, changes) if changes else None
        self._streams.note(recorded)
        if recorded.schedules:
            self._keep(recorded.key, recorded.schedules)
        return difference

    async def _streamed(self, recorded: Recorded) -> Difference | None:
        if (covered := self._streams.gather(recorded)) is None:
            return None
        difference = await self._checkpoint(covered)
        for record in covered.records:
            self._keep(record.key, record.schedules)
        return difference

    async def _checkpoint(self, covered: Covered) -> Difference | None:
        records, before = covered.records, covered.records[0].before
        is_whole = None not in covered.batches and all(record.is_whole for record in records)
        if not self._can_run(covered.last, is_whole, any(record.is_imposed for record in records), len(records)):
            return None
        _, verdict = await self._judge.checkpoint(covered, self._decoded.get(covered.last.key, before), before)
        return self._conclude(covered.last, verdict)

    def _can_run(self, recorded: Recorded, is_whole: bool, is_imposed: bool, count: int = 1) -> bool:
        tally = self._tally
        if not is_whole:
            tally.baseless += count
        elif is_imposed:
            tally.imposed += count
        elif self._judge.lacks_code(recorded):
            before: Instance = self._decoded.get(recorded.key, recorded.before)
            tally.gone[class_of(recorded.key), before.version or recorded.fields["version"]] += count
        else:
            tally.replayed += count
            return True
        return False

    def _conclude(self, recorded: Recorded, verdict: Verdict) -> Difference | None:
        outcome, stored, changes = verdict
        if changes:
            return difference_of(recorded, changes)
        if outcome.instance is not None and stored is not None:
            self._decoded.keep(recorded.key, outcome.instance, stored)
        return None

    def _keep(self, key: str, schedules: Schedules) -> None:
        for schedule_id, scheduled in schedules.items():
            value = None if scheduled is None else encode_scheduled(scheduled)
            self._schedules.put(schedule_name(key, schedule_id), value)


def _read_ahead(entries: Iterable[_Entry]) -> Iterator[_Entry]:
    """Reading a few turns and then running them is measurably faster than changing between the two for each."""
    ahead, size = [], 0
    for entry in entries:
        ahead.append(entry)
        size += _ENTRY_BYTES
        if not isinstance(entry, Release):
            size += len(entry.before or b"") + len(entry.after or b"")
        if isinstance(entry, Recorded):
            size += len(entry.value)
        if size >= _AHEAD_BYTES:
            yield from ahead
            ahead, size = [], 0
    yield from ahead

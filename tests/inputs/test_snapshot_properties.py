"""Whatever is written, wherever a pass stands and whatever Kafka has cleaned, a restore gives the committed records."""

import asyncio
from random import Random
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stateflows_es import runtime
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import progress, snapshots
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.ports import Mark
from stateflows_es.runtime.restore import restore
from stateflows_es.runtime.snapshots import MARKER_KEY, Snapshotter
from stateflows_es.testing.cache import MemoryCache
from stateflows_es.testing.log import MemoryLog

PART_BYTES = 300
JOURNAL, SNAPSHOTS = (Topic.JOURNAL, 0), (Topic.SNAPSHOTS, 0)
NAMES = ["i/a", "i/b/+1/c", "i/ë", "marker/", "t/1"]
SIZES = [0, 1, PART_BYTES - 1, PART_BYTES, PART_BYTES + 1, 2 * PART_BYTES, 1000]

writes = st.tuples(st.sampled_from(NAMES), st.sampled_from(["delete", "edit", "edit", *SIZES]))
events = st.sampled_from(["", "", "pass", "pass", "compact", "retention", "move", "kill", "wipe", "lose the commit"])
commits = st.lists(st.tuples(st.lists(writes, max_size=3), events), min_size=4, max_size=25)


class Owner:
    """Commits as a partition does. `truth` is what it has committed."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.log = MemoryLog("app", 1, lambda: 0)
        self.cache = MemoryCache()
        self.truth = {}

    async def restore(self, cache):
        restored = await restore(self.log, cache, self.log.topology, 0)
        # A fall back on the whole journal would hide a fault of the snapshots.
        assert restored.source in ("snapshots", "its cache") and not restored.gaps
        assert dict(cache.scan("")) == self.truth
        return restored

    async def take_over(self):
        restored = await self.restore(self.cache)
        self.ledger, self.position = Ledger(self.cache, restored.count), restored.mark.position
        self.snapshotter = Snapshotter(self.cache, restored.changed, restored.mark.covered, 10**9, 10**9, 0)

    def write(self, name, how):
        old = self.ledger.get(name)
        if how == "edit":
            at = self.random.randint(0, len(old or b""))
            new = old and old[:at] + self.random.randbytes(5) + old[at + self.random.randint(0, 9) :]
        else:
            new = None if how == "delete" else self.random.randbytes(how)
        if new != old:
            self.ledger.upkeep([(name, old, new)])

    async def commit(self, is_lost=False):
        if self.ledger.batch.journal:
            old = self.ledger.get(progress.RECORD)
            self.ledger.upkeep([(progress.RECORD, old, progress.encode(0, self.ledger.count - (old is not None), []))])
        for image in self.snapshotter.next_slice(self.position, 0, 0):
            self.ledger.emit(SNAPSHOTS, image)
        batch = self.ledger.seal()
        if not is_lost:
            async with self.log.writer("owner", self.log.topology) as writer:
                self.position = (await writer.commit(batch.records(0), 0)).get(JOURNAL, self.position)
            self.ledger.note_commit(Mark(self.position, self.snapshotter.covered))
            self.snapshotter.note_commit(batch, self.position)
            self.truth = {name: value for name, value in (self.truth | batch.writes).items() if value is not None}

    def compact(self, share):
        """Removes that share of what has a successor, and of the tombstones that no longer hide anything."""
        slots, seen = self.log._shelf(SNAPSHOTS).slots, set()
        latest = {record.key: record for record in slots if record}
        for record in list(filter(None, slots)):
            is_idle = record.value is None and record.key not in seen
            if (latest[record.key] is not record or is_idle) and self.random.random() < share:
                slots[record.offset] = None
            else:
                seen.add(record.key)

    async def undergo(self, event):
        if event == "compact":
            self.compact(self.random.choice([0.5, 1]))
        elif event == "retention":
            self.log.delete_before(JOURNAL, self.snapshotter.covered)
        elif event in ("move", "lose the commit"):
            self.snapshotter.leave()
        elif event == "wipe":
            self.cache = MemoryCache()
        if event in ("move", "lose the commit", "kill", "wipe"):
            await self.take_over()

    async def finish_passes(self):
        while self.snapshotter.covered < self.position:
            self.snapshotter.hurry()
            await self.commit()


async def live(commits, seed):
    owner = Owner(seed)
    await owner.take_over()
    for changes, event in commits:
        for name, how in changes:
            owner.write(name, how)
        if event in ("pass", "lose the commit"):
            owner.snapshotter.hurry()
        await owner.commit(is_lost=event == "lose the commit")
        await owner.undergo(event)
        await owner.restore(MemoryCache())
    await owner.finish_passes()
    owner.compact(1)
    await owner.undergo("retention")
    await owner.restore(MemoryCache())
    return owner


@pytest.fixture(autouse=True, scope="module")
def small_parts():
    with pytest.MonkeyPatch.context() as patcher:
        for module in vars(runtime).values():
            if hasattr(module, "PART_BYTES"):
                patcher.setattr(module, "PART_BYTES", PART_BYTES)
        yield


@settings(max_examples=200)
@given(commits, st.integers(0, 99), st.integers(1, 4))
def test_a_restore_gives_the_committed_records_and_no_image_outlives_its_record(commits, seed, slice_records):
    with patch.object(snapshots, "_SLICE_RECORDS", slice_records):
        owner = asyncio.run(live(commits, seed))
    left = {record.key.decode() for record in owner.log.committed(Topic.SNAPSHOTS) if record.key != MARKER_KEY}
    further_parts = {
        f"+{start // PART_BYTES}/{name}"
        for name, value in owner.truth.items()
        for start in range(PART_BYTES, len(value), PART_BYTES)
    }
    assert left == owner.truth.keys() | further_parts

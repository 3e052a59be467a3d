"""One tenure of one partition: fence, restore, then read, run and commit side by side.

Any error but a failed read ends the tenure, and with it all that was not committed.
"""

import asyncio
import logging
from contextlib import aclosing
from functools import partial

from stateflows_es.model.envelope import Arrival
from stateflows_es.model.outcome import Outcome
from stateflows_es.model.topics import Layout, Place, Topic
from stateflows_es.runtime.cadence import Cadence
from stateflows_es.runtime.gaps import require_accepted, step_over_gap
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.ledger import Batch, Ledger
from stateflows_es.runtime.letters.obstacles import ABROAD
from stateflows_es.runtime.pace import Signal
from stateflows_es.runtime.parts import Parts, in_ms
from stateflows_es.runtime.ports import Cache, Mark, Writer
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.reading import follow
from stateflows_es.runtime.reports import PartitionReport
from stateflows_es.runtime.restore import Gauge, Restored, restore
from stateflows_es.runtime.snapshots import Snapshotter
from stateflows_es.runtime.sources import Sources
from stateflows_es.wire.journal import GAP, origin_fields

logger = logging.getLogger("stateflows")

# How often an idle partition looks for upkeep, and commits a position that moved without a turn.
_TICK_MS = 1000
_EXPIRIES_PER_COMMIT = 2000


async def take_over(host: Host, layout: Layout, number: int, cache: Cache, writer: Writer, gauge: Gauge) -> "Partition":
    """Holding `writer` has fenced the previous owner, so the journal can no longer grow."""
    began = host.clock()
    restored = await restore(host.log, cache, layout, number, gauge)
    for source in restored.progress.inputs:
        if gap := await step_over_gap(host.log, layout, source):
            restored.gaps.append(gap)
        source.end_at_takeover = await host.log.end(source.place)
        # On a silent topic the first fetch would take seconds to tell this.
        source.note_end(source.end_at_takeover, began)
    for source in restored.progress.sources:
        if gap := await step_over_gap(host.log, layout, source):
            restored.gaps.append(gap)
        source.end = await host.log.end(source.place)
    require_accepted(restored.gaps, layout)
    logger.info(
        "partition %d restored from %s and %d journal records in %.2f s: %d stored records",
        number,
        restored.source,
        restored.replayed,
        (host.clock() - began) / 1000,
        restored.count,
    )
    return Partition(host, layout, number, cache, writer, restored)


class Partition:
    def __init__(
        self, host: Host, layout: Layout, number: int, cache: Cache, writer: Writer, restored: Restored
    ) -> None:
        settings = host.settings
        self.layout = layout
        self._host = host
        self._number = number
        self._writer = writer
        self._progress = restored.progress
        self._position = restored.mark.position
        self._latest = restored.progress.time
        self._ticked = self._now()
        self._committing = False
        self._more_is_due = self._is_woken = False
        self._work, self._room, self._commit_wanted = Signal(), Signal(), Signal()

        self._ledger = ledger = Ledger(cache, restored.count)
        parts = Parts(host, layout, number, ledger, self._progress.inputs, self._now, self.wake, self._work.set)
        self._due, self._deadlines, self._receipts = parts.due, parts.deadlines, parts.receipts
        self._driver, self._mailboxes, self._sequencer = parts.driver, parts.mailboxes, parts.sequencer
        self._post, self._notifier, self._control, self._outside = (
            parts.post,
            parts.notifier,
            parts.control,
            parts.outside,
        )
        self._streams, self._waits, self._letters = parts.streams, parts.waits, parts.recorder.letters
        self._permits = parts.permits
        self._search, self._has_cache = parts.search, restored.source == "its cache"
        self._cadence = Cadence(
            ledger, self._sequencer.has_backlog, self._is_commit_awaited, is_first=not self._position
        )
        self._lanes = parts.pending.lanes({source: source.end for source in self._progress.being_read}, self._now())
        self._sources = Sources(host, self._now, restored.progress, ledger, parts.recorder, parts.post, self._make_way)
        self._snapshots = Snapshotter(
            cache,
            restored.changed,
            restored.mark.covered,
            settings.snapshot_turns,
            in_ms(settings.snapshot_period),
            self._now(),
        )
        self.committed_positions = self._first_unfinished()

        for gap in restored.gaps:
            logger.warning("partition %d goes on past an accepted gap: %s", number, gap.description)
            loss = {"lost_from": gap.lost_from, "resumed_at": gap.resume_at, "description": gap.description}
            ledger.journal(None, GAP.encode({"time": self._now()} | origin_fields(gap.origin(layout)) | loss), ())
        # Owners may come and go faster than the snapshot period.
        if restored.gaps or restored.mark.covered < restored.mark.position:
            self._snapshots.hurry()

    @property
    def positions(self) -> dict[Place, int]:
        return {source.place: source.position for source in self._progress.being_read}

    @property
    def inputs(self) -> list[Input]:
        return self._progress.being_read

    @property
    def is_quiet(self) -> bool:
        """Everything that has been read or is due has run and is committed, or waits for a pause or another turn."""
        sequencer = self._sequencer
        busy = self._committing or sequencer.fetches or sequencer.messages or self._snapshots.is_busy
        busy = busy or self._permits.has_work
        busy = busy or not (self._streams.is_quiet and all(map(self._is_waiting, self._mailboxes.busy)))
        is_due = self._more_is_due or self._notifier.has_work or self.next_due <= self._now()
        return not (busy or is_due) and self._ledger.has_nothing_to_commit

    @property
    def next_due(self) -> float:
        """No timer, scheduled event, retry or deadline is due before this."""
        return min(self._due.earliest, self._deadlines.earliest)

    @property
    def has_waits(self) -> bool:
        """Whether a call or a lock is under way."""
        return self._control.has_waits

    @property
    def has_retries(self) -> bool:
        """Whether an event will be tried again without anyone's help."""
        mailboxes = self._mailboxes
        has_retries = any(map(mailboxes.will_move, mailboxes.retrying)) or self._notifier.inboxes.retries
        return bool(has_retries) or self._waits.for_schemas

    def is_retrying(self, key: str) -> bool:
        return key in self._mailboxes.retrying and self._mailboxes.will_move(key)

    def is_held(self, key: str) -> bool:
        """Or paused by an operator."""
        return key in self._mailboxes.by_key and not self._mailboxes.will_move(key)

    def report(self) -> PartitionReport:
        mailboxes, overdue = self._mailboxes, max(0, self._now() - self._due.earliest) / 1000
        held, paused = len(mailboxes.held), len(mailboxes.suspended)
        waiting = len(mailboxes.waiting) + self._streams.stalled
        return PartitionReport(self._number, "running", overdue=overdue, held=held, paused=paused, waiting=waiting)

    def _note_loss(self, now: int, arrival: Arrival, outcome: Outcome) -> None:
        self._letters.open(arrival, outcome, now, ABROAD)
        if meter := self._host.meter:
            meter.note_dead_letter(arrival, outcome.status)

    def wake(self) -> None:
        """For a clock that has been moved by hand, and for what a running turn adds to the batch."""
        self._is_woken = True
        self._work.set()
        self._commit_wanted.set()

    def drain(self) -> None:
        """Makes `run` return once the running turns are committed. Waiting events stay for the next owner."""
        self._sequencer.drain()
        self.wake()

    async def run(self) -> None:
        try:
            self._search.begin(self._lanes, now := self._now(), has_cache=self._has_cache)
            if self._ledger.is_uncommitted(self._search.record):
                self._progress.save(self._ledger, now)
                await self._commit(now)
            with self._search.running():
                await self._run_jobs()
        finally:
            self._search.end()
            self._snapshots.leave()

    async def _run_jobs(self) -> None:
        jobs = [
            self._commit_forever(),
            self._sequence_forever(),
            *map(self._fetch_forever, self._progress.inputs),
            *map(self._sources.follow, self._progress.sources),
        ]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            self._permits.close()
            self._driver.abandon()
            self._streams.abandon()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _is_waiting(self, key: str) -> bool:
        return self._control.is_waiting(key) or self._streams.is_waiting(key) or key in self._permits.waiting

    def _now(self) -> int:
        if (now := self._host.clock()) > self._latest:
            self._latest = now
        return self._latest

    def _first_unfinished(self) -> dict[Place, int]:
        return {source.place: source.first_unfinished for source in self._progress.being_read}

    async def _fetch_forever(self, source: Input) -> None:
        """Keeps one fetch in hand while the one before it is being run."""
        offset = source.first_unfinished
        consumed = Signal()
        consumed.set()
        async with aclosing(follow(self._host.log, source.place, offset)) as fetches:
            async for fetched in fetches:
                source.note_end(fetched.stable, self._now())
                if fetched.position > offset:
                    await consumed.wait()
                    self._sequencer.add(source, fetched, consumed.set)
                    self._work.set()
                    offset = fetched.position

    async def _make_way(self) -> None:
        self._commit_wanted.set()
        while self._ledger.batch.is_full:
            await self._room.wait()

    async def _sequence_forever(self) -> None:
        sequencer, pace, time = self._sequencer, self._host.pace, asyncio.get_running_loop().time
        while True:
            if not sequencer.has_work:
                await self._work.wait(sequencer.longest_rest)
            while self._ledger.batch.is_full:
                await self._room.wait()
            await pace.breathe()
            began = time()
            try:
                sequencer.run_slice()
            except BaseException as error:
                # The slice may have moved a position past a record that it did not finish.
                self._ledger.spoil(error)
                raise
            pace.note_slice(time() - began)
            if not self._ledger.batch.is_empty or sequencer.draining:
                self._commit_wanted.set()

    async def _commit_forever(self) -> None:
        while True:
            if self._ledger.batch.is_empty and not self._snapshots.is_busy and not self._more_is_due:
                await self._commit_wanted.wait(_TICK_MS / 1000)
            await self._cadence.wait(self._commit_wanted)
            now = self._now()
            is_running = self._driver.suspended or self._driver.finished or self._streams.is_running
            is_last = self._sequencer.draining and not (is_running or self._permits.has_work)
            is_tick = is_last or not 0 <= self._host.clock() - self._ticked < _TICK_MS
            if is_tick:
                self._ticked = self._host.clock()
                self._mailboxes.park_older_than(now - in_ms(self._host.settings.mailbox_wait))
                if self._search.is_watching and not is_last:
                    self._search.review(now)
            self._expire_receipts(now)
            if not self._ledger.batch.is_empty or (is_tick and self._progress.has_moved):
                self._progress.save(self._ledger, now)
            for image in self._snapshots.next_slice(self._position, len(self._ledger.batch.writes), now):
                self._ledger.emit((Topic.SNAPSHOTS, self._number), image)
            if not self._ledger.batch.is_empty:
                self._cadence.note_commit(await self._commit(now))
            if is_last:
                return

    def _is_commit_awaited(self) -> bool:
        has_turns = self._driver.suspended or self._streams.by_key or self._is_woken
        has_upkeep = self._more_is_due or self._notifier.outboxes.awaits_commit
        return bool(has_turns or has_upkeep or self._search.is_watching or self._sequencer.draining)

    def _expire_receipts(self, now: int) -> None:
        # A duplicate that was sent in time may still be in the backlog.
        caught_up = min(source.caught_up_to() for source in self._progress.inputs)
        self._more_is_due = self._receipts.expire(min(now, caught_up), _EXPIRIES_PER_COMMIT)

    async def _commit(self, now: int) -> Batch:
        batch, self._is_woken = self._ledger.seal(), False
        positions = self._first_unfinished() if batch.journal else self.committed_positions
        self._room.set()
        self._committing, meter = True, self._host.meter
        if meter:
            meter.tally()
        began = meter.timer() if meter else 0.0
        with self._host.pace.committing():
            if batch.abroad:
                await self._post.address(batch, now, partial(self._note_loss, now))
            ends = await self._writer.commit(batch.records(self._number), now)
        if meter:
            meter.commits.note(meter.timer() - began)
        self._position = ends.get((Topic.JOURNAL, self._number), self._position)
        self._ledger.note_commit(Mark(self._position, self._snapshots.covered))
        self._outside.note_commit()
        self._streams.note_commit()
        if self._notifier.outboxes.note_commit():
            self._work.set()
        self._snapshots.note_commit(batch, self._position)
        self.committed_positions = positions
        self._committing = False
        return batch

"""Replays and rebuilds of a test host's log."""

import json
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime, timedelta

from stateflows_es.behaviors.services import Services
from stateflows_es.replay.export import export_partition
from stateflows_es.replay.following import Follower, read_journal
from stateflows_es.replay.judge import Code
from stateflows_es.replay.lines import as_text
from stateflows_es.replay.owners import Owners
from stateflows_es.replay.past import read_history
from stateflows_es.replay.rebuilding.carrying import Carrier
from stateflows_es.replay.rebuilding.consent import Consent
from stateflows_es.replay.rebuilding.rewriting import Rewriter
from stateflows_es.replay.rebuilding.target import Target
from stateflows_es.replay.replaying import replay_partition
from stateflows_es.replay.rerun.thread import open_resting_loop
from stateflows_es.replay.review import Tally
from stateflows_es.replay.scratch import open_scratch
from stateflows_es.replay.verification import Checked, verify_partition
from stateflows_es.runtime.progress import RECORD, Progress
from stateflows_es.testing import TestHost

START = datetime(2030, 1, 7, 9, tzinfo=UTC)
SECOND, HOUR, DAY = timedelta(seconds=1), timedelta(hours=1), timedelta(days=1)


def app_of(host):
    return host._apps[host._name]


async def differences(host, app=None, *, services=(), tally=None, **options):
    """It fails unless turns were replayed, so that finding nothing means something."""
    log, tally = host._log, tally or Tally()
    code = Code(app or app_of(host), Services(services), **options)
    found = [
        difference
        for partition in range(log.topology.partitions)
        async for difference in replay_partition(log, log.topology, partition, code, tally)
    ]
    assert tally.replayed
    return sorted(found, key=lambda difference: difference.key)


async def changes(host, app, **options):
    """Those of the one instance that differs."""
    [difference] = await differences(host, app, **options)
    return [(change.what, change.recorded, change.replayed) for change in difference.changes]


async def mismatches(host):
    layout = host._log.topology
    return [each for n in range(layout.partitions) async for each in verify_partition(host._log, layout, n, Checked())]


async def history(host, target):
    entries = read_history(host._log, host._log.topology, target.key)
    return [json.loads(as_text(entry)) async for entry in entries if isinstance(entry, dict)]


async def save(host, path, *targets):
    entries = [entry for target in targets async for entry in read_history(host._log, host._log.topology, target.key)]
    path.write_text("".join(f"{as_text(entry)}\n" for entry in entries if isinstance(entry, dict)))
    return path


async def export(host):
    layout = host._log.topology
    lines = [line for n in range(layout.partitions) async for line in export_partition(host._log, layout, n)]
    return {line["key"]: json.loads(as_text(line)) for line in lines}


@asynccontextmanager
async def rebuilt(old, app=None, *, partitions=5, accept=False, as_recorded=False, services=None, **options):
    """A host on a log that a rebuild has written. It must pass `verify`, and `replay` with its own code."""
    await old.settle()
    app, source = app or app_of(old), old._log
    new = TestHost(app, now=old.now, partitions=partitions, services=services)
    new._log._source_starts = source._source_starts
    for name in app._sources:
        new._log.cluster.topics[name] = source.cluster.topics[name]
    new._log.cluster.shelves |= {at: shelf for at, shelf in source.cluster.shelves.items() if at[0] in app._sources}
    log = new._log
    with open_scratch() as written, open_scratch() as notes, open_scratch() as wanted:
        async with log.writer("rebuild", log.topology) as writer, open_resting_loop() as apart:
            target, owners = Target(log.topology, writer, written), Owners(notes)
            carrier = Carrier(app, target, wanted)
            rewriter = Rewriter(Code(app, **options), target, owners, Consent(accept), as_recorded=as_recorded)
            for partition in range(source.topology.partitions):
                with open_scratch() as recorded:
                    follower = Follower(source.topology, partition, recorded, keeps_all=True)
                    async with aclosing(read_journal(source, source.topology, partition)) as portions:
                        async for portion in portions:
                            await apart(rewriter.rewrite(follower.follow(portion.records)))
                    carrier.gather(recorded, Progress(recorded.get(RECORD), source.topology, partition), owners)
            await carrier.write_records()
            await carrier.write_snapshots(log)
            await carrier.copy_retained(source, source.topology, log)
    assert await mismatches(new) == []
    assert as_recorded or await differences(new, **options) == []
    async with new:
        yield new
        await new.settle()
        assert await mismatches(new) == []

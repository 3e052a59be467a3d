"""One run of a rebuild. It copies the history so far, and finishes if the old deployment has come to rest."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import NamedTuple

from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.member import count_workers
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.model.topics import PREFIX_RULE, Layout, Topic, is_prefix
from stateflows_es.replay.following import Follower, read_journal, require_whole
from stateflows_es.replay.judge import Code
from stateflows_es.replay.owners import Owners
from stateflows_es.replay.rebuilding.carrying import Carrier
from stateflows_es.replay.rebuilding.consent import Consent
from stateflows_es.replay.rebuilding.rewriting import Rewriter
from stateflows_es.replay.rebuilding.site import fingerprint_of, prepare_topics, start_over
from stateflows_es.replay.rebuilding.target import Target
from stateflows_es.replay.replaying import find_stranded
from stateflows_es.replay.rerun.thread import open_resting_loop
from stateflows_es.replay.scratch import open_scratch
from stateflows_es.runtime import progress
from stateflows_es.runtime.calls import prepared
from stateflows_es.runtime.gaps import step_over_gap
from stateflows_es.runtime.progress import Input, Progress
from stateflows_es.runtime.reading import read_through
from stateflows_es.versions.compatibility import describe_app, described_in
from stateflows_es.wire.catalog import FORMAT, Deployment, Entry, deployment_entry
from stateflows_es.wire.rebuild import REBUILD_KEY, Rebuild, rebuild_entry, rebuild_in

MAX_PARTITIONS = 4096

_CARRIED_ENTRIES = (b"load/", b"source/")


@dataclass(frozen=True, slots=True)
class Rebuilt:
    """How far a rebuild has got. Until it is finished, `waiting_for` says what keeps it from that."""

    prefix: str
    partitions: int
    turns: int
    accepted: int
    """The turns that needed `accept_changes`."""
    waiting_for: str | None = None
    instances: int = 0
    changed: int = 0
    """The instances whose state differs from what the old deployment has."""


class Plan(NamedTuple):
    to: str
    partitions: int | None
    replicas: int | None
    accepts_changes: bool
    as_recorded: bool


async def rebuild_deployment(
    source: KafkaLog, code: Code, plan: Plan, on_progress: Callable[[float], None] = lambda _: None
) -> Rebuilt:
    to, partitions, replicas, accepts_changes, as_recorded = plan
    if as_recorded and (accepts_changes or code.newest):
        raise UsageError("--as-recorded runs no code, so it goes with neither --accept-changes nor --newest")
    if not is_prefix(to) or to == source.prefix:
        raise UsageError(f"a rebuild needs a prefix other than {source.prefix}, of {PREFIX_RULE}; not {to!r}")
    if partitions is not None and not (type(partitions) is int and 0 < partitions <= MAX_PARTITIONS):
        raise UsageError(f"partitions= takes a whole number from 1 to {MAX_PARTITIONS}, not {partitions!r}")
    old = await source.layout()
    numbers = list(range(old.partitions))
    await require_whole(source, old, numbers, "instances cannot be replayed from their start, as a rebuild must")
    log = KafkaLog(source.connection, source.settings, to, code.app.name)
    new = await prepare_topics(log, old, partitions, replicas)
    if not as_recorded:
        code = replace(code, stranded=await find_stranded(source, old, code.app, numbers))
    # Fencing comes first: an earlier run may still be alive, or have died in a transaction.
    async with log.writer("rebuild", new) as writer:
        with open_scratch() as written, open_scratch(is_hot=False) as notes, open_scratch(is_hot=False) as wanted:
            target = Target(new, writer, written)
            job = _Job(source, old, log, target, code, plan, Owners(notes), Carrier(code.app, target, wanted))
            await job.begin()
            for partition in numbers:
                await job.copy_history(partition, lambda done: on_progress(done / old.partitions))
            return await job.finish()


class _Job:
    def __init__(
        self,
        source: KafkaLog,
        old: Layout,
        log: KafkaLog,
        target: Target,
        code: Code,
        plan: Plan,
        owners: Owners,
        carrier: Carrier,
    ) -> None:
        self._source, self._old, self._log, self._target = source, old, log, target
        self._code, self._plan = code, plan
        self._owners = owners
        self._carrier = carrier
        self._inputs: list[Input] = []
        self._locked: str | None = None
        origin = old.prefix, old.topics[Topic.JOURNAL].id
        mark = "as recorded" if plan.as_recorded else fingerprint_of(code.app, code.newest)
        self._state = Rebuild(*origin, target.layout.partitions, mark, [0] * old.partitions)

    async def begin(self) -> None:
        catalog = await self._log.read_catalog(wait=True)
        earlier, prefix = rebuild_in(catalog), self._log.prefix
        if earlier is not None and catalog.has_deployment:
            raise StateflowsError(f"the {prefix}.* topics are not empty: another run has finished the rebuild")
        if earlier is not None and earlier.turns:
            if earlier.code != self._state.code:
                raise StateflowsError(
                    f"the {prefix}.* topics hold {earlier.turns:,} turns that other code, or other options, replayed. "
                    f"{start_over(prefix)}"
                )
            self._state = earlier
            await self._target.restore(self._log)
        await self._target.commit(
            rebuild_entry(self._state), *((key, None) for key in catalog.entries if key != REBUILD_KEY)
        )

    async def copy_history(self, partition: int, on_progress: Callable[[float], None]) -> None:
        consent = Consent(self._plan.accepts_changes)
        rewriter = Rewriter(self._code, self._target, self._owners, consent, as_recorded=self._plan.as_recorded)
        rewriter.turns, consent.count = self._state.turns, self._state.accepted
        done = self._state.positions[partition]
        with open_scratch() as recorded:
            follow = Follower(self._old, partition, recorded, keeps_all=True).follow
            async with open_resting_loop() as apart, aclosing(read_journal(self._source, self._old, partition)) as read:
                async for portion in read:
                    for records, position in portion.in_parts():
                        rewriter.catch_up(follow(record for record in records if record.offset < done))
                        await apart(rewriter.rewrite(follow(record for record in records if record.offset >= done)))
                        if position > done and rewriter.is_between_checkpoints:
                            self._state.positions[partition] = position
                            self._state = self._state._replace(turns=rewriter.turns, accepted=consent.count)
                            await self._target.commit(rebuild_entry(self._state))
                    on_progress(partition + portion.position / portion.end)
            read_to = Progress(recorded.get(progress.RECORD), self._old, partition)
            self._inputs += read_to.inputs
            self._locked = self._locked or next(
                (self._owners.of(name) for name, _ in recorded.scan(prepared.TABLE)), None
            )
            self._carrier.gather(recorded, read_to, self._owners)

    async def finish(self) -> Rebuilt:
        new, state, carrier = self._target.layout, self._state, self._carrier
        rebuilt = Rebuilt(new.prefix, new.partitions, state.turns, state.accepted)
        if not (unrest := await self._find_unrest()):
            await carrier.write_records()
            await carrier.write_snapshots(self._log)
            await carrier.copy_retained(self._source, self._old, self._log)
            unrest = await self._find_unrest()  # That has taken a while.
        if unrest:
            return replace(rebuilt, waiting_for=unrest)
        await self._target.commit(*await self._catalog())
        return replace(rebuilt, instances=carrier.instances, changed=carrier.changed)

    async def _catalog(self) -> list[Entry]:
        new, old = self._target.layout, await self._source.read_catalog(wait=True)
        ids = new.topics[Topic.JOURNAL].id, new.topics[Topic.SNAPSHOTS].id
        definitions = described_in(old) if self._plan.as_recorded else describe_app(self._code.app)
        return [
            *(entry for entry in old.entries.items() if entry[0].startswith(_CARRIED_ENTRIES)),
            *(each.entry for each in definitions.values()),
            deployment_entry(Deployment(FORMAT, self._code.app.name, new.partitions, *ids)),
        ]

    async def _find_unrest(self) -> str:
        """What the old deployment has yet to finish, or nothing."""
        source, old = self._source, self._old
        if count := await count_workers(source.connection, old.prefix):
            return f"{old.prefix}.* still has {count} worker{'s' * (count > 1)}"
        for partition, position in enumerate(self._state.positions):
            if await source.end(place := (Topic.JOURNAL, partition)) != position:
                return f"{old.describe(place)} has grown meanwhile"
        for each in self._inputs:
            if gap := await step_over_gap(source, old, replace(each, unfinished=set(each.unfinished))):
                return f"there is a gap, which a worker must be let past: {gap.description}"
            if each.unfinished or await self._has_unread(each):
                return f"no worker has run {old.describe(each.place)} from offset {each.first_unfinished} on"
        return f"{self._locked} is locked by a transaction that has not ended" if self._locked else ""

    async def _has_unread(self, source: Input) -> bool:
        end = await self._source.end(source.place)
        async with aclosing(read_through(self._source, self._old, source.place, source.position, end)) as fetches:
            async for fetched in fetches:
                if next(fetched.records, None) is not None:
                    return True
        return False

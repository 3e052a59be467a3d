"""One run: traffic under faults with an upgrade part-way, and then the verdict."""

import asyncio
from collections import Counter
from contextlib import aclosing

from stateflows_es import Client, Status
from stateflows_es.model.events import Migrate
from stateflows_es.model.topics import Topic
from tests.trials.chaos import topics
from tests.trials.chaos.foreign import Foreign
from tests.trials.chaos.nemesis import Nemesis
from tests.trials.chaos.report import Timeline, table
from tests.trials.chaos.site import PATIENCE, expect, open_site
from tests.trials.chaos.workers import PARTITIONS, TIMEOUT
from tests.trials.checkers import check
from tests.trials.checkers.evidence import Evidence
from tests.trials.workload.app import build
from tests.trials.workload.traffic import LARGE, Traffic

_UPGRADE_BEGINS, _UPGRADE_ENDS = 0.4, 0.55
"""As shares of the run."""


class Run:
    def __init__(self, site, plan):
        self._site = site
        self._plan = plan
        self._traffic = Traffic(plan.seed, LARGE)
        self._nemesis = Nemesis(site, self._traffic)
        self._has_faults_left = True

    async def perform(self):
        """Returns what is wrong."""
        site = self._site
        await site.start()
        servers = site.brokers.servers
        async with Client(build(2), bootstrap_servers=servers, timeout=TIMEOUT) as client:
            await _in_time("the preparation", self._traffic.prepare(client))
            async with aclosing(Foreign(servers, "trial", PARTITIONS)) as foreign, asyncio.TaskGroup() as group:
                sending = group.create_task(self._traffic.run(client, foreign, lambda: self._has_faults_left))
                await self._make_faults()
                await _in_time("the last sends", sending)
            site.say("the faults have stopped")
            await _in_time("the work", self._traffic.finish(client))
            compacted = len(self._early_snapshots - await self._snapshots())
            site.say("the work is done, and all workers lose their disks")
            site.workers.restart_with_empty_disks()
            await site.await_health()
            await _in_time("the work, after the last recovery,", self._traffic.finish(client))
        await asyncio.gather(*(worker.finish(ask=True) for worker in site.workers.all))
        for worker in site.workers.all:
            worker.read_log()
        return self._judge(await _in_time("the reading of the topics", self._read_topics()), compacted)

    async def _make_faults(self):
        await self._nemesis.await_work()
        await expect("there are snapshots", self._snapshots)
        self._early_snapshots = await self._snapshots()
        for progress, faults in self._plan.rounds():
            await self._upgrade(progress)
            await self._nemesis.play(faults)
        self._has_faults_left = False

    async def _upgrade(self, progress):
        """At first only faults replace workers, so both releases run side by side. The rest then leave in turn."""
        workers = self._site.workers.all
        if progress >= _UPGRADE_BEGINS:
            for worker in workers:
                worker.next_release = 2
        if progress >= _UPGRADE_ENDS and not self._traffic.may_migrate:
            for worker in workers:
                if worker.release == 1:
                    self._site.say(f"upgrade {worker.name}")
                    await worker.finish(ask=True)
                    worker.start()
                    await self._nemesis.await_work()
            self._traffic.may_migrate = True

    async def _snapshots(self):
        return topics.places_of(await topics.read(self._site.brokers.direct, Topic.SNAPSHOTS))

    async def _read_topics(self):
        return {topic: await topics.read(self._site.brokers.direct, topic) for topic in Topic}

    def _judge(self, records, compacted):
        rounds, timeline = self._nemesis.rounds, Timeline(records[Topic.JOURNAL])
        faults = sum(len(played.names) for played in rounds)
        restores = sum((worker.restores for worker in self._site.workers.all), start=Counter())
        migrated = sum(
            (attempt.type, attempt.status) == (Migrate.__markers__.name, Status.CONSUMED)
            for attempt in self._traffic.told
        )
        print(
            *table(rounds, timeline),
            f"faults: {faults}, each inside a transaction; pairs that overlapped: {sum(r.overlapped for r in rounds)}",
            f"commits between faults: {sum(map(timeline.commits_after, rounds))}",
            f"operations: {self._traffic.operations} begun, {self._traffic.answered} answered",
            f"migrations: {migrated}",
            f"committed records: {sum(len(each) for partitions in records.values() for each in partitions)}",
            f"restores, by their source: {dict(restores)}",
            f"compaction removed {compacted} of the first {len(self._early_snapshots)} snapshot records",
            sep="\n",
            flush=True,
        )
        wrongs = [f"{rule}: {detail}" for rule, detail in check(Evidence(PARTITIONS, records, self._traffic.told))]
        wrongs += [alarm for worker in self._site.workers.all for alarm in worker.alarms]
        wrongs += [f"nothing committed after {r.names}" for r in rounds if not timeline.commits_after(r)]
        if faults < self._plan.least_faults:
            wrongs.append(f"only {faults} of {self._plan.least_faults} faults were made")
        if not compacted:
            wrongs.append("compaction has removed nothing")
        if not migrated:
            wrongs.append("no instance was migrated")
        return wrongs


async def _in_time(what, awaitable):
    try:
        return await asyncio.wait_for(awaitable, PATIENCE)
    except TimeoutError:
        raise AssertionError(f"{what} did not end within {PATIENCE} s") from None


async def run(plan, directory):
    async with open_site(directory) as site, asyncio.TaskGroup() as group:
        guard = group.create_task(site.guard())
        wrongs = await Run(site, plan).perform()
        guard.cancel()
    return wrongs

"""A machine with a disk and a clock of its own, on which one process after another runs the production runtime."""

import asyncio
from functools import cache
from itertools import count

from stateflows_es.behaviors.services import Services
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.ownership import Owner
from stateflows_es.runtime.pace import Pace
from stateflows_es.runtime.versions import Versions
from stateflows_es.versions.additions import Comparer
from stateflows_es.versions.admission import admit
from tests.trials.simulation.disk import Disk
from tests.trials.simulation.group import Member
from tests.trials.simulation.log import SimulatedLog
from tests.trials.simulation.loop import Process
from tests.trials.workload.app import build

_comparisons = {}
_admissions = {}


@cache
def app_of(release):
    return build(release)


class Machine:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.disk = Disk(world.network)
        self.skew_ms = 0
        self.process = self.owner = None
        self.release = 0
        self._lives = count(1)

    @property
    def is_up(self):
        return not self.process.is_dead

    def start(self):
        world = self.world
        self.process, self.owner, self.release = Process(f"{self.name}.{next(self._lives)}"), None, world.release
        self.member, self._stop = None, asyncio.Event()
        world.processes.append(self.process)
        world.note(f"{self.process.name} starts, with release {self.release}")
        self.task = world.spawn(self.process, self._work())

    def stop(self):
        """As SIGTERM does. The process then dies by itself."""
        self._stop.set()

    def kill(self):
        if self.is_up:
            self.world.loop.kill(self.process)
            if self.member:
                self.world.coordinator.miss(self.member)

    def clock(self):
        """Reading it may take time, so that a slice of turns can end anywhere."""
        loop = self.world.loop
        loop.now += self.world.plan.clock_seconds
        return self.world.clock() + self.skew_ms

    async def _work(self):
        world, process, app = self.world, self.process, app_of(self.release)
        log = SimulatedLog(world.network, process, world.plan.fetch_offsets)
        offer = await _admit(self.release, log)
        member = self.member = Member(world.coordinator, log, offer)
        versions = Versions(offer, log.catalog, lambda catalog: _compare(app, catalog), log.read_catalog)
        host = Host(app._pipelines, world.plan.settings, log, self.clock, Pace(), Services(), app.name, {}, versions)
        self.owner = Owner(host, world.layout, member, self.disk.open_cache)
        world.spawn(process, member.beat_forever())
        await self.owner.run(self._stop, until_idle=False)
        world.note(f"{process.name} has stopped")
        world.loop.kill(process)
        world.brokers.later(0, world.coordinator.dismiss, member)


async def _admit(release, log):
    """Describing an app is slow, so each answer is kept for later runs. Releases only go up."""
    written = log.brokers.catalog
    for key, value in written:
        log.catalog.note(key, value)
    if (case := (release, *written)) not in _admissions:
        _admissions[case] = await admit(app_of(release), log.catalog, None, None)
    written += _admissions[case].amendments
    return _admissions[case].offer


def _compare(app, catalog):
    if (case := (app, *catalog.entries.items())) not in _comparisons:
        _comparisons[case] = Comparer(app).additions_in(catalog)
    return _comparisons[case]

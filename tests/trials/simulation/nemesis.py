"""Strikes between two steps of a process. It counts steps and not time, so it strikes where the work is."""

from contextvars import Context
from functools import partial

from stateflows_es.model.topics import INPUTS, Topic

ON_REQUESTS = [
    "commit that happened unheard",
    "commit that did not happen",
    "delayed commit",
    "late batch",
    "rejected batch",
    "late marker",
    "repeated marker",
    "late fencing",
    "failed read",
    "slow read",
    "lagging leader",
    "failed cache read",
    "failed cache write",
    "post that happened unheard",
    "post that did not happen",
]
_READ = [Topic.JOURNAL, Topic.JOURNAL, Topic.SNAPSHOTS, *INPUTS]
_SECONDS_OF_SKEW = 100
_STRIKES = {}


def _fault(name):
    return partial(_STRIKES.setdefault, name)


class Nemesis:
    def __init__(self, world):
        self.world, self.random, self.plan = world, world.random, world.plan
        self._left = self.plan.faults

    def begin(self):
        steps = self.random.expovariate(1 / self.plan.steps_between_faults)
        self.world.loop.strike_after(round(steps), self._strike)

    def end(self):
        """Faults that are under way end by themselves."""
        self._left = 0
        self.world.network.armed.clear()

    def pause(self):
        """On either side of the timeouts."""
        limit = self.random.choice([0.05, self.plan.settings.session_timeout, self.plan.settings.transaction_timeout])
        return round(limit * self.random.uniform(0.5, 1.5), 3)

    def _strike(self, process):
        if not self._left:
            return
        world = self.world
        machine = next((each for each in world.machines if each.process is process and each.is_up), None)
        if machine is None:
            world.loop.strike_after(1, self._strike)
            return
        self._left -= 1
        kind = self.random.choice(self.plan.kinds_of_fault)
        if kind in ON_REQUESTS:
            world.network.armed[kind] += 1
        elif done := world.apart(_STRIKES[kind], self, machine):
            world.network.struck[kind] += 1
            world.note(f"{kind}: {done}")
        self.begin()

    @_fault("crash")
    def _crash(self, machine):
        machine.kill()
        self.world.restart(machine, self.pause())
        return machine.process.name

    @_fault("crash with a lost cache")
    def _crash_and_wipe(self, machine):
        machine.disk.wipe()
        return self._crash(machine)

    @_fault("crash with a stale cache")
    def _crash_and_go_back(self, machine):
        machine.disk.go_back()
        return self._crash(machine)

    @_fault("crash of all workers")
    def _crash_all(self, machine):
        return " ".join([self._crash_and_wipe(each) for each in self.world.machines if each.is_up])

    @_fault("graceful restart")
    def _restart(self, machine):
        self.world.restart_gracefully(machine, self.pause())
        return machine.process.name

    @_fault("freeze")
    def _freeze(self, machine):
        world, process, seconds = self.world, machine.process, 2 * self.pause()
        world.loop.freeze(process)
        world.brokers.later(seconds, world.loop.thaw, process)
        self._silence(machine, seconds)
        return f"{process.name} for {seconds} s"

    @_fault("cut link")
    def _cut(self, machine):
        seconds = self.pause()
        self.world.network.cut_until[machine.process] = self.world.loop.now + seconds
        self._silence(machine, seconds)
        return f"{machine.process.name} for {seconds} s"

    @_fault("outage")
    def _outage(self, machine):
        seconds = self.pause()
        self.world.network.cut_until[None] = self.world.loop.now + seconds
        return f"no broker answers for {seconds} s"

    @_fault("rebalance")
    def _rebalance(self, machine):
        self.world.coordinator.rebalance(shuffle=True)
        return f"generation {self.world.coordinator.generation}"

    @_fault("eviction")
    def _evict(self, machine):
        if machine.member:
            self.world.coordinator.dismiss(machine.member)
        return machine.member and machine.process.name

    @_fault("clock jump")
    def _jump(self, machine):
        before = machine.skew_ms
        machine.skew_ms = round(self.random.choice([-1, 1]) * 10 ** self.random.uniform(1, 4.6))
        self.world.skews_ms.add(machine.skew_ms)
        self.world.loop.call_later(_SECONDS_OF_SKEW, setattr, machine, "skew_ms", 0, context=Context())
        return f"{machine.name} by {machine.skew_ms - before} ms"

    @_fault("compaction")
    def _compact(self, machine):
        places = [(topic, n) for topic in (Topic.SNAPSHOTS, Topic.RETAINED) for n in range(self.plan.partitions)]
        share, tombstones = min(1, self.random.uniform(0.3, 1.5)), self.random.random() < 0.5
        removed = sum(self.world.brokers.compact(place, share, drop_tombstones=tombstones) for place in places)
        return removed and f"{removed} records"

    @_fault("stray transaction")
    def _stray(self, machine):
        """As a killed tool leaves one. It hides all that is committed behind it, until it times out."""
        brokers, place = self.world.brokers, (self.random.choice(_READ), self.random.randrange(self.plan.partitions))
        brokers.produce("stray", brokers.ids["stray"].epoch, place, [(b"stray", b"", ())], 0, lambda end: None)
        return f"on {self.world.layout.describe(place)}"

    def _silence(self, machine, seconds):
        if machine.member and seconds > self.plan.settings.session_timeout:
            self.world.coordinator.miss(machine.member)


KINDS = [*_STRIKES, *ON_REQUESTS]

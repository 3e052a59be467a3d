"""A worker: the runtime, wired to memory and a virtual clock."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, nullcontext

from stateflows_es.app import App
from stateflows_es.behaviors.services import Services
from stateflows_es.hosting import open_services
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.offers import Offer
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.payloads import open_payloads
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.ownership import Owner
from stateflows_es.runtime.pace import Pace
from stateflows_es.runtime.partition import Partition
from stateflows_es.runtime.ports import Cache, LogError, Mark
from stateflows_es.runtime.versions import Versions, offer_of
from stateflows_es.settings import Settings
from stateflows_es.testing.cache import MemoryCache
from stateflows_es.testing.clock import VirtualClock
from stateflows_es.testing.group import SoleMember
from stateflows_es.testing.log import MemoryLog, Records
from stateflows_es.tracing.switch import find_tracer
from stateflows_es.versions.additions import Comparer
from stateflows_es.versions.admission import acceptance, admit
from stateflows_es.wire.catalog import Catalog
from stateflows_es.wire.journal import TURN


class _Crash(LogError):
    pass


class _CueingCache(MemoryCache):
    """A write to the cache is the last thing that a commit does."""

    def __init__(self, clock: VirtualClock) -> None:
        super().__init__()
        self._clock = clock

    def write(self, records: Mapping[str, bytes | None], mark: Mark | None) -> None:
        super().write(records, mark)
        self._clock.cue()


class MemoryWorker:
    """Can be started again after it has stopped, and then has nothing but the log.

    The workers of several apps share a clock, so they rest, step and fail together.
    """

    def __init__(self, log: MemoryLog, clock: VirtualClock, settings: Settings, services: Services | None) -> None:
        self.log = log
        self.clock = clock
        self.peers = {log.topology.prefix: self}
        """By app, this one included."""
        self._settings = settings
        self._services = services
        self._owner: Owner | None = None
        self._task: asyncio.Task[None] | None = None
        self._failure: BaseException | None = None
        self._failure_was_raised = False
        self.caches: list[MemoryCache] = []
        self.catalog = Catalog()
        self.commits = 0
        self.will_crash = False
        log.before_commit = self._before_commit

    async def start(self, app: App) -> None:
        self.log.begin_sources(app._sources)
        count = self.log.topology.partitions
        self.caches = [_CueingCache(self.clock) for _ in range(count)]
        self._group = SoleMember(count)
        self._stop = asyncio.Event()
        self._failure, self._failure_was_raised = None, False
        self._task = asyncio.create_task(self._run(app))
        await self.clock.until(lambda: self._failure is not None or len(self._partitions) == count)
        self._raise_own_failure()

    async def deploy(self, running: App, app: App, *, accept: bool) -> None:
        """Raises where a worker with the new app would refuse to start, once the others have stopped."""

        async def nobody() -> list[Offer]:
            return []

        # Describing an app takes a while, so a host that never changes its code does without.
        for each in running, app:
            is_accepted = accept and each is app
            amendments = (
                acceptance(each, self.catalog)
                if is_accepted
                else (await admit(each, self.catalog, nobody, self.stored)).amendments
            )
            for key, value in amendments:
                self.catalog.note(key, value)

    async def stored(self) -> AsyncIterator[Cache]:
        for cache in self.caches:
            yield cache

    async def stop(self) -> None:
        """Turns that are still running are lost, as if the process was killed."""
        if (task := self._task) is not None:
            self._task = None
            self._stop.set()
            if self._owner is None:  # still in the lifespan's start
                task.cancel()
            self._owner = None
            await asyncio.wait([task])
            if not self._failure_was_raised:
                self._raise_own_failure()

    def raise_failure(self) -> None:
        for peer in self.peers.values():
            peer._raise_own_failure()

    def _raise_own_failure(self) -> None:
        if self._failure is not None:
            self._failure_was_raised = True
            raise self._failure

    def is_at_rest(self) -> bool:
        """Nothing more will happen until an event is sent or time passes."""
        peers = self.peers.values()
        return any(peer._failure is not None for peer in peers) or all(peer._is_quiet() for peer in peers)

    def _is_quiet(self) -> bool:
        partitions, stable = self._partitions, self.log.stable
        return (
            len(partitions) == len(self.caches)
            and all(partition.is_quiet for partition in partitions)
            and all(offset >= stable(place) for each in partitions for place, offset in each.positions.items())
        )

    def will_retry(self, key: str) -> bool:
        """Or will stop waiting, for a call or a lock."""
        waits = (partition.has_waits for peer in self.peers.values() for partition in peer._partitions)
        return any(partition.is_retrying(key) for partition in self._partitions) or (
            any(waits) and not self.is_held(key)
        )

    def is_held(self, key: str) -> bool:
        return any(partition.is_held(key) for partition in self._partitions)

    def step(self, limit: float = math.inf) -> bool:
        """Moves the clock of a worker at rest to the next due time, unless that is after `limit`."""
        partitions = [partition for peer in self.peers.values() for partition in peer._partitions]
        due = min(partition.next_due for partition in partitions)
        if due > limit or due == math.inf:
            return False
        self.clock.now = max(self.clock.now, int(due))
        for partition in partitions:
            if partition.next_due <= due:
                partition.wake()
        return True

    def move_clock(self, time: int) -> None:
        """Unlike `step`, this also lets the upkeep that has no due time of its own see that time has passed."""
        self.clock.now = max(self.clock.now, time)
        for peer in self.peers.values():
            peer.log.note_time()
            for partition in peer._partitions:
                partition.wake()

    @property
    def _partitions(self) -> list[Partition]:
        return [] if self._owner is None else list(self._owner.partitions)

    async def _run(self, app: App) -> None:
        try:
            async with (
                open_services(app) if self._services is None else nullcontext(self._services) as services,
                open_payloads(app, self._settings, self.catalog) as payloads,
            ):
                host = Host(
                    app._pipelines, self._settings, self.log, self.clock, Pace(), services, app.name, app._sources,
                    Versions(offer_of(app._pipelines), self.catalog, Comparer(app).additions_in), payloads,
                    tracer=find_tracer(self._settings.turn_timeout),
                )  # fmt: skip
                owner = self._owner = Owner(host, self.log.topology, self._group, self._open_cache)
                await owner.run(self._stop, until_idle=False)
        except Exception as error:
            self._fail(error)

    @contextmanager
    def _open_cache(self, layout: Layout, number: int) -> Iterator[Cache]:
        """A tenure lasts as long as this block, so whatever ends one passes through here."""
        try:
            yield self.caches[number]
        except _Crash:
            raise
        except Exception as error:
            stopped = StateflowsError(f"partition {number} has stopped: {error!r}")
            stopped.__cause__ = error
            self._fail(stopped)
            raise

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self.clock.cue()

    async def _before_commit(self, records: Records) -> None:
        if self.will_crash:
            for (topic, number), batch in records.items():
                if topic is Topic.JOURNAL and any(TURN.wrote(value) for _, value, _ in batch):
                    self.will_crash = False
                    self._group.reassign(number)
                    raise _Crash("the test asked for a crash before the commit")
        self.commits += 1
        await asyncio.sleep(0)

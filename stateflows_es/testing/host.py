"""The test host."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar, cast

from stateflows_es.app import App
from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.services import Services
from stateflows_es.client.client import Client, ClientInterceptor
from stateflows_es.hosting import start_default_instances
from stateflows_es.model import times
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Migrate
from stateflows_es.model.keys import Target, class_of
from stateflows_es.model.results import Refused
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.topics import ForeignTopic, Topic
from stateflows_es.runtime import instances
from stateflows_es.settings import Settings
from stateflows_es.testing.client import MemoryClient, open_memory_channel
from stateflows_es.testing.clock import VirtualClock
from stateflows_es.testing.log import MemoryCluster, MemoryLog
from stateflows_es.testing.outputs import DeadLetter, read_dead_letters, read_published
from stateflows_es.testing.worker import MemoryWorker
from stateflows_es.versions.moving import Selection
from stateflows_es.wire.records import home_of, size_of
from stateflows_es.wire.stored import decode_instance

D = TypeVar("D")
E = TypeVar("E")

MAX_PARTITIONS = 1000
# A restart waits this many real seconds for a handler that is still running.
_RESTART_GRACE = 1.0


class TestHost:
    """Runs an app on the production runtime, with a log in memory and a virtual clock. Use it with `async with`.

    `services` take the place of the app's lifespan. The clock starts at `now`, which is in UTC if it has no zone.
    `turn_timeout` is in real seconds. `neighbours` are other apps, which run on the same log and clock.
    """

    __test__ = False

    def __init__(
        self,
        app: App,
        *,
        neighbours: Iterable[App] = (),
        services: Iterable[object] | Mapping[Any, object] | None = None,
        now: datetime | None = None,
        partitions: int = 3,
        turn_timeout: float = 60,
        interceptors: Sequence[ClientInterceptor] = (),
    ) -> None:
        if type(partitions) is not int or not 0 < partitions <= MAX_PARTITIONS:
            raise UsageError(f"partitions= takes a whole number from 1 to {MAX_PARTITIONS}, not {partitions!r}")
        if not isinstance(turn_timeout, int | float) or not turn_timeout > 0:
            raise UsageError(f"turn_timeout= takes a positive number of seconds, not {turn_timeout!r}")
        if not isinstance(services, Iterable | None):
            raise UsageError(f"services= takes a list, or a mapping from class to service, not {services!r}")
        self._apps = _by_name(app, neighbours)
        self._name = app.name
        self._clock = VirtualClock(time.time_ns() // 1_000_000 if now is None else _start_time(now))
        cluster = MemoryCluster()
        # Unlike the constructor, this leaves the environment unread.
        settings = Settings.model_construct(turn_timeout=turn_timeout, shutdown_timeout=0)
        fakes = None if services is None else Services(services, are_fakes=True)
        self._workers: dict[str, MemoryWorker] = {}
        for name in self._apps:
            log = MemoryLog(name, partitions, self._clock, cluster=cluster)
            self._workers[name] = MemoryWorker(log, self._clock, settings, fakes)
            self._workers[name].peers = self._workers
        self._worker = self._workers[app.name]
        self._log = self._worker.log
        self._exit_stack = AsyncExitStack()
        self._client = MemoryClient(app, self._worker, interceptors)
        self._is_running = False

    async def __aenter__(self) -> Self:
        if self._is_running:
            raise UsageError("the host is already running")
        async with AsyncExitStack() as stack:
            self._is_running = True
            stack.callback(self._note_end)
            await stack.enter_async_context(self._client)
            stack.push_async_callback(self._stop)
            await self._start()
            self._exit_stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._exit_stack.aclose()

    @property
    def client(self) -> Client:
        """It stays the same through restarts."""
        self._require_running()
        return self._client

    @property
    def now(self) -> datetime:
        """The virtual time, in UTC."""
        return times.to_datetime(self._clock.now)

    async def settle(self) -> None:
        """Returns once all that can run without time passing has run and is committed."""
        await self._clock.until(lambda: not self._is_running or self._worker.is_at_rest())
        self._require_running()
        self._worker.raise_failure()

    async def advance(self, duration: timedelta) -> None:
        """Lets time pass. The clock stops at each timer, schedule and retry on the way, and runs it."""
        until = self._time_after(duration, "advance()")
        await self.settle()
        while self._worker.step(until):
            await self.settle()
        self._worker.move_clock(until)
        await self.settle()

    async def restart(self, app: App | None = None, *, after: timedelta = timedelta(0), accept: bool = False) -> None:
        """Replaces each worker by one that has only the log, `after` a downtime. `app` replaces its namesake.

        Where a worker would refuse the new code, this raises `DefinitionError` and the old goes on. `accept` is
        `stateflows versions accept`.
        """
        self._require_running()
        if app is not None and _require_app(app).name not in self._apps:
            raise UsageError(f"the log belongs to the app {self._name!r}, not {app.name!r}: keep the name")
        until = self._time_after(after, "after=")
        await self._finish_what_moves()
        if app is not None:
            await self._workers[app.name].deploy(self._apps[app.name], app, accept=accept)
        await self._stop()
        self._worker.move_clock(until)
        if app is not None:
            self._apps[app.name] = app
        self._client._app = self._apps[self._name]
        await self._start()

    async def migrate(self, behavior: Behavior) -> int:
        """Moves all instances of the behavior to this version of it, as `stateflows migrate` does, and counts them.

        Raises `Refused` for the first that cannot be moved.
        """
        if not isinstance(behavior, Behavior):
            raise UsageError(f"migrate() takes the version of a behavior to move to, not {behavior!r}")
        await self.settle()
        apps = (app for app in self._apps.values() if behavior._class_key in app._pipelines)
        app = next(apps, self._apps[self._name])
        selection = Selection.of(app, None, behavior._class_key, None, behavior.version)
        moves = [(key, to) for cache in self._workers[app.name].caches for key, _, to in selection.among(cache)]
        for key, to in sorted(moves, key=lambda move: (selection.depth(move[0]), move)):
            result = await self.client[Target(key, app.name)].send(Migrate(to=to))
            if result.status not in (Status.CONSUMED, Status.NOT_CONSUMED):
                raise Refused(f"the migration of {key}", result)
            await self.settle()
        return len(moves)

    def crash_before_commit(self, app: App | None = None) -> None:
        """The next commit that holds a turn is lost. Its partition recovers, and the handler runs again.

        That is a commit of the host's own app, unless `app` is a neighbour.
        """
        self._workers[self._hosted(None if app is None else _require_app(app).name)].will_crash = True

    async def post_raw(
        self, key: str | bytes | None, value: str | bytes | None, *, headers: Mapping[str, str | bytes] | None = None
    ) -> None:
        """Writes a record to the events topic, as a program in another language would."""
        self._produce(Topic.EVENTS.under(self._name), key, value, headers)

    async def feed(
        self,
        topic: str,
        value: str | bytes | None,
        *,
        key: str | bytes | None = None,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> None:
        """Writes a record to a source's topic. Those with the same key, or with none, keep their order."""
        self._require_running()
        if topic not in self._log.cluster.topics:
            raise UsageError(f"no app here has a source on the topic {topic!r}")
        self._produce(topic, key, value, headers)

    def data(self, target: Target[D]) -> D:
        """A copy of an instance's committed data."""
        key, app = _key_of(target), self._hosted(target.app)
        self._worker.raise_failure()
        caches = self._workers[app].caches
        value = caches[home_of(key.encode(), len(caches))].get(instances.TABLE + key) if caches else None
        if value is None or (instance := decode_instance(value)).lifecycle is Lifecycle.NOT_INITIALIZED:
            raise UsageError(f"{key} is not initialized, so it has no data. After a post(), await host.settle()")
        pipeline = self._apps[app]._pipelines.get(class_of(key))
        if pipeline is None or (engine := pipeline.engines.get(instance.version)) is None:
            raise UsageError(f"{key} is on version {instance.version}, which the app does not have")
        return cast(D, engine.data_codec and engine.data_codec.load(instance.data))

    def published(self, event_type: type[E], by: Target | None = None) -> list[E]:
        """The committed notifications of one type, in order: all of them, or those of one instance."""
        if not isinstance(event_type, type):
            raise UsageError(f"published() takes the class of an event or a token, not {event_type!r}")
        self._worker.raise_failure()
        if by is not None:
            key = _key_of(by)
            return read_published(self._workers[self._hosted(by.app)].log, event_type, key)
        return [event for worker in self._workers.values() for event in read_published(worker.log, event_type, None)]

    def dead_letters(self) -> list[DeadLetter]:
        """The committed dead letters, in order."""
        self._worker.raise_failure()
        return [letter for worker in self._workers.values() for letter in read_dead_letters(worker.log)]

    def _produce(
        self, topic: str, key: str | bytes | None, value: str | bytes | None, headers: Mapping[str, str | bytes] | None
    ) -> None:
        self._require_running()
        record = _utf8(key), _utf8(value), [(name, _utf8(text)) for name, text in (headers or {}).items()]
        facts = self._log.cluster.topics[topic]
        if (size := size_of(*record)) > (limit := facts.max_message_bytes):
            raise UsageError(f"Kafka would refuse the record: it has {size:,} bytes, and the limit is {limit:,}")
        self._log.append((ForeignTopic(topic, limit), home_of(record[0] or b"", facts.partitions)), record)

    def _hosted(self, app: str | None) -> str:
        if app is not None and app not in self._apps:
            raise UsageError(f"the host does not run the app {app!r}: pass it in neighbours=")
        return app or self._name

    def _note_end(self) -> None:
        self._is_running = False
        self._clock.cue()

    async def _start(self) -> None:
        for name, worker in self._workers.items():
            await worker.start(self._apps[name])
        for name, worker in self._workers.items():
            async with open_memory_channel(worker, moves_clock=False) as channel:
                await start_default_instances(self._apps[name], channel)
        await self._finish_what_moves()
        self._worker.raise_failure()

    async def _stop(self) -> None:
        async with AsyncExitStack() as stack:
            for worker in self._workers.values():
                stack.push_async_callback(worker.stop)

    async def _finish_what_moves(self) -> None:
        """Settles, but gives up on handlers that hang: a test may want to restart in the middle of one."""
        commits = None
        while commits != (so_far := sum(worker.commits for worker in self._workers.values())):
            commits = so_far
            with suppress(TimeoutError):
                async with asyncio.timeout(_RESTART_GRACE):
                    await self._clock.until(self._worker.is_at_rest)
                return

    def _time_after(self, duration: timedelta, what: str) -> int:
        if not isinstance(duration, timedelta) or duration < timedelta(0):
            raise UsageError(f"{what} takes a timedelta that is not negative, not {duration!r}")
        if (until := self._clock.now + times.from_timedelta(duration)) > times.LATEST:
            raise UsageError(f"{what} would take the clock past the year 9999")
        return until

    def _require_running(self) -> None:
        if not self._is_running:
            raise UsageError("the host is not running: use it inside `async with TestHost(app) as host`")


def _require_app(app: object) -> App:
    if not isinstance(app, App):
        raise UsageError(f'a test host runs an App, such as App("shop", [order]), not {app!r}')
    return app


def _by_name(app: App, neighbours: Iterable[App]) -> dict[str, App]:
    if isinstance(neighbours, App) or not isinstance(neighbours, Iterable):
        raise UsageError(f"neighbours= takes a list of apps, not {neighbours!r}")
    apps: dict[str, App] = {}
    for each in map(_require_app, [app, *neighbours]):
        if each.name in apps:
            raise UsageError(f"two apps are named {each.name!r}, and would share their topics")
        apps[each.name] = each
    return apps


def _start_time(now: object) -> int:
    if not isinstance(now, datetime) or (start := times.from_text(now.isoformat())) < 0:
        raise UsageError(f"now= takes a datetime from 1970 on, not {now!r}")
    return start


def _key_of(target: object) -> str:
    if not isinstance(target, Target):
        raise UsageError(f'expected an instance, such as behavior["42"], not {target!r}')
    return target.key


def _utf8(text: str | bytes | None) -> bytes | None:
    if not isinstance(text, str | bytes | None):
        raise UsageError(f"a record is made of text or bytes, not {text!r}")
    return text.encode() if isinstance(text, str) else text

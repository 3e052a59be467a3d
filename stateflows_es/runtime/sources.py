"""Reads a partition's share of the sources' topics.

A record's events go to their instances' `internal` partitions in the commit that moves the position past it. They are
outside events, with the record's position as their origin and none of the powers of our own.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from stateflows_es.behaviors.sources import Record, Routed, Source, Unroutable
from stateflows_es.model.envelope import NO_DEDUPLICATION, Arrival, Origin
from stateflows_es.model.errors import describe
from stateflows_es.model.statuses import Status
from stateflows_es.model.times import LATEST, from_datetime, to_datetime
from stateflows_es.runtime import ports
from stateflows_es.runtime.crashes.search import trial
from stateflows_es.runtime.crashes.witness import watchers
from stateflows_es.runtime.driver import Overdue
from stateflows_es.runtime.host import Host
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.ports import Clock, NoSuchApp
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.progress import Input, Progress
from stateflows_es.runtime.reading import follow
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.wire.incoming import encode_event, trace_in
from stateflows_es.wire.records import size_of

logger = logging.getLogger("stateflows")

_SLICE = 0.004
# A source stays a few times this many events ahead of the turns at most.
_LEAD = 1000
_LEAD_PAUSE = 0.005


class Sources:
    def __init__(
        self,
        host: Host,
        clock: Clock,
        progress: Progress,
        ledger: Ledger,
        recorder: Recorder,
        post: Post,
        make_way: Callable[[], Awaitable[None]],
    ) -> None:
        """`make_way` asks for a commit, and returns when the next one has room."""
        self._sources = host.sources
        self._log = host.log
        self._clock = clock
        self._pace = host.pace
        self._timeout = host.settings.turn_timeout
        self._internal = progress.internal
        self._ledger = ledger
        self._recorder = recorder
        self._post = post
        self._make_way = make_way
        self._lead = self._awaited = 0
        self._batch = ledger.batch

    async def follow(self, partition: Input) -> None:
        topic, number = partition.place[0].under(""), partition.origin.partition
        source, time = self._sources[topic], asyncio.get_running_loop().time
        async with aclosing(follow(self._log, partition.place, partition.position)) as fetches:
            async for fetched in fetches:
                await self._rest()
                began = time()
                for record in fetched.records:
                    waited = await self._take(source, partition, _for_user(record, topic, number))
                    if (spent := time() - began) >= _SLICE or self._ledger.batch.is_full:
                        if not waited:
                            self._pace.note_slice(spent)
                        await self._rest()
                        began = time()
                partition.position = max(partition.position, fetched.position)
                await self._make_way()

    async def _rest(self) -> None:
        """A backlog is better off in its own topic than on `internal`, where every send and call would wait behind it.

        This partition's `internal` stands for all. The goal is fixed beforehand, so no traffic can starve a source.
        """
        await self._make_way()
        while self._lead >= _LEAD:
            if self._ledger.batch is self._batch or self._internal.position < self._awaited:
                await asyncio.sleep(_LEAD_PAUSE)
            else:
                self._lead, self._awaited, self._batch = 0, self._internal.end, self._ledger.batch
        await self._pace.breathe()

    async def _take(self, source: Source, partition: Input, record: Record) -> bool:
        """Returns whether other work may have run meanwhile."""
        events: list[Routed] | Awaitable[list[Routed]] | BaseException
        waited = False
        if watchers:
            events, waited = await self._on_trial(source, partition, record)
        elif not isinstance(events := _attempt(source, record), list | BaseException):
            events, waited = await self._in_time(events), True
        parcels: list[tuple[Arrival, str | None]] = []
        try:
            for index, event in enumerate(events) if isinstance(events, list) else ():
                if (app := event.target.app) is not None and not self._post.has_reached(app):
                    waited = True
                    await self._post.reach(app)
                parcels.append((self._arrival(event, partition.origin, record, index), app))
        except (Unroutable, NoSuchApp) as error:
            events = error
        # No commit may come between the events and the position.
        try:
            if isinstance(events, BaseException):
                self._turn_away(source, partition.origin, record, events)
            else:
                for arrival, app in parcels:
                    self._post.send(arrival, app)
                self._lead += len(parcels)
            partition.take(record.offset)
        except BaseException as error:
            self._ledger.spoil(error)
            raise
        return waited

    async def _on_trial(
        self, source: Source, partition: Input, record: Record
    ) -> tuple[list[Routed] | BaseException, bool]:
        with trial(f"{partition.origin}@{record.offset}") as verdict:
            events = verdict or _attempt(source, record)
            return (events, False) if isinstance(events, list | BaseException) else (await self._in_time(events), True)

    async def _in_time(self, routing: Awaitable[list[Routed]]) -> list[Routed] | BaseException:
        """In a task of its own, because a function may ignore its cancellation."""
        task = asyncio.create_task(_outcome_of(routing))
        try:
            await self._make_way()  # the records before this one need not wait for it
            await asyncio.wait([task], timeout=self._timeout)
        finally:
            is_late = task.cancel()
        if is_late:
            return Overdue(f"it was still running after its deadline of {self._timeout:g} s")
        return asyncio.CancelledError() if task.cancelled() else task.result()

    def _arrival(self, event: Routed, origin: Origin, record: Record, index: int) -> Arrival:
        own = self._post.app
        attributes = {
            "id": f"{origin.topic_id}:{origin.partition}:{record.offset}:{index}",
            # Another app may make events of the same record itself, which must not have the same identity.
            "source": record.topic if event.target.app in (None, own) else f"{own}:{record.topic}",
            # The position deduplicates, so no receipt is needed.
            "flags": NO_DEDUPLICATION,
        }
        key, value = event.target.key.encode(), encode_event(event.type, event.data, attributes)
        if (size := size_of(key, value, ())) > (limit := self._recorder.event_limit):
            raise Unroutable(f"{event.type} is too large: {size:,} bytes, and the limit is {limit:,}")
        if record.headers and (trace := trace_in(record.headers, "ce_") or trace_in(record.headers)):
            traced = encode_event(event.type, event.data, attributes | trace)
            value = traced if size_of(key, traced, ()) <= limit else value
        return Arrival(origin, record.offset, from_datetime(record.timestamp), key, value, ())

    def _turn_away(self, source: Source, origin: Origin, record: Record, error: BaseException) -> None:
        if isinstance(error, Unroutable):
            status, cause = Status.INVALID, str(error)
        elif isinstance(error, NoSuchApp):
            status, cause = Status.UNDELIVERED, str(error)
        else:
            status, cause = Status.FAILED, f"{source} failed: {describe(error)}"
            if error.__traceback__ is not None:
                logger.warning("%s failed", source, exc_info=error)
        time = from_datetime(record.timestamp)
        original = Arrival(origin, record.offset, time, record.key, record.value, record.headers)
        self._recorder.turn_away(original, None, {}, status, cause, self._clock(), fate="raw")


def _for_user(record: ports.Record, topic: str, partition: int) -> Record:
    return Record(
        key=record.key,
        value=record.value,
        headers=tuple(record.headers),
        timestamp=to_datetime(min(max(record.timestamp, 0), LATEST)),
        topic=topic,
        partition=partition,
        offset=record.offset,
    )


def _attempt(source: Source, record: Record) -> list[Routed] | Awaitable[list[Routed]] | BaseException:
    try:
        return source.route(record)
    except KeyboardInterrupt:
        raise
    except BaseException as raised:  # sys.exit() or a stray cancellation must not end the worker
        return raised


async def _outcome_of(routing: Awaitable[list[Routed]]) -> list[Routed] | BaseException:
    try:
        return await routing
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as raised:
        return raised

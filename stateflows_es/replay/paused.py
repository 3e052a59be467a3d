"""The instances of a restored partition that an operator may pause, or resume."""

from collections.abc import Iterator
from contextlib import aclosing

from msgspec import Struct

from stateflows_es.model.outcome import Held, Paused, Waiting
from stateflows_es.model.statuses import Lifecycle
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime import instances
from stateflows_es.runtime.letters.records import TALLIES
from stateflows_es.runtime.mailboxes import PAUSES, SUSPENSIONS
from stateflows_es.runtime.ports import Cache, Log
from stateflows_es.runtime.reading import read_through
from stateflows_es.wire.stored import decode_instance, decode_pause, decode_suspension

# Kept in the temporary copy, since there may be more of them than memory holds.
_RECENT = "recent/"


class Stopped(Struct, omit_defaults=True):
    key: str
    version: int
    held: Held | None = None
    waiting: Waiting | None = None
    paused: Paused | None = None

    @property
    def causes(self) -> list[Held | Waiting | Paused]:
        return [cause for cause in (self.held, self.waiting, self.paused) if cause]


def is_known(cache: Cache, key: str) -> bool:
    return any(cache.get(table + key) is not None for table in (instances.TABLE, PAUSES, SUSPENSIONS, TALLIES))


def stopped_instances(cache: Cache) -> Iterator[Stopped]:
    for name, _ in cache.scan(SUSPENSIONS):
        yield stopped_at(cache, name.removeprefix(SUSPENSIONS))
    for name, _ in cache.scan(PAUSES):
        if (stopped := stopped_at(cache, name.removeprefix(PAUSES))).causes and not stopped.paused:
            yield stopped


def stopped_at(cache: Cache, key: str) -> Stopped:
    stored, paused, suspended = (cache.get(table + key) for table in (instances.TABLE, PAUSES, SUSPENSIONS))
    stopped = Stopped(key, decode_instance(stored).version if stored else 0)
    if paused:
        pause = decode_pause(paused)
        stopped.held, stopped.waiting, stopped.version = pause.held, pause.waiting, stopped.version or pause.version
    stopped.paused = decode_suspension(suspended) if suspended else None
    return stopped


async def note_turns_since(log: Log, layout: Layout, partition: int, cache: Cache, time: int) -> None:
    """Prepares a copy for `running_instances(cache, only_recent=True)`."""
    place = Topic.JOURNAL, partition
    async with aclosing(read_through(log, layout, place, *await log.bounds(place))) as fetches:
        async for fetched in fetches:
            keys = {record.key for record in fetched.records if record.key and record.timestamp >= time}
            cache.write({_RECENT + key.decode(): b"" for key in keys}, None)


def running_instances(cache: Cache, *, only_recent: bool) -> Iterator[tuple[str, int]]:
    """The keys and versions of those that are initialized."""
    for name, value in cache.scan(instances.TABLE):
        key, instance = name.removeprefix(instances.TABLE), decode_instance(value)
        if instance.lifecycle is Lifecycle.INITIALIZED and not (only_recent and cache.get(_RECENT + key) is None):
            yield key, instance.version

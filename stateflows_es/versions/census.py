"""Which instances are on which version."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from stateflows_es.model.keys import class_of
from stateflows_es.model.outcome import Instance
from stateflows_es.model.statuses import FINALIZED
from stateflows_es.runtime import instances
from stateflows_es.runtime.ports import Cache
from stateflows_es.versions.compatibility import Version
from stateflows_es.wire.stored import decode_instance

Partitions: TypeAlias = Callable[[], AsyncIterator[Cache]]
"""The committed records of each partition in turn."""


@dataclass
class Tally:
    example: str
    count: int = 0
    finalized: int = 0

    def __str__(self) -> str:
        finalized = f" ({self.finalized:,} finalized)" if self.finalized else ""
        return f"{self.count:,} instance{'s' * (self.count != 1)}{finalized}"


def pinned_in(cache: Cache, prefix: str = "") -> Iterator[tuple[str, Instance]]:
    """A finalized instance counts too: its version still answers for it."""
    for name, value in cache.scan(instances.TABLE + prefix):
        if (instance := decode_instance(value)).version:
            yield name.removeprefix(instances.TABLE), instance


def count(pinned: Iterable[tuple[str, Instance]], tallies: dict[Version, Tally]) -> None:
    for key, instance in pinned:
        tally = tallies.setdefault((class_of(key), instance.version), Tally(key))
        tally.count += 1
        tally.finalized += instance.lifecycle is FINALIZED


async def take_census(partitions: Partitions) -> dict[Version, Tally]:
    tallies: dict[Version, Tally] = {}
    async for cache in partitions():
        count(pinned_in(cache), tallies)
    return tallies

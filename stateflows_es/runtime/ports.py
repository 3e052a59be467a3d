"""All that the runtime knows of Kafka, the disk and the clock."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import NamedTuple, Protocol

from stateflows_es.model.envelope import Headers
from stateflows_es.model.errors import Imposed, StateflowsError
from stateflows_es.model.offers import Offer
from stateflows_es.model.topics import Layout, Place
from stateflows_es.wire.records import Outgoing

Clock = Callable[[], int]
"""Milliseconds since the epoch."""


class LogError(StateflowsError):
    """The log could not be reached, or a commit failed or may have. Taking over afresh is the cure."""


class OutOfRange(LogError):
    """The log does not hold the offset that was asked for."""


class Fenced(LogError):
    """Another writer has taken this one's name, or its transaction has outlasted its timeout.

    The commit that raises it may have happened before that.
    """


class CacheError(StateflowsError):
    """The local cache failed, and has been thrown away."""


class Unrecoverable(StateflowsError):
    """A partition cannot go on until someone acts. The message says how."""


class NoSuchApp(Imposed):
    """Another app's topics are missing or cannot be used. Asking again does not help until someone acts."""

    def __init__(self, app: str, prefix: str, reason: str) -> None:
        super().__init__(f"cannot reach the app {app!r} on the topics {prefix}.*: {reason}")


class Record(Protocol):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


class Fetched(NamedTuple):
    records: Iterator[Record]
    position: int
    """Where to read next. It passes markers, aborted records and what compaction removed."""
    stable: int
    """Where the first open transaction begins or, with none, the log ends. Kafka may give an earlier moment's."""


class Reader(Protocol):
    async def read(self, offset: int) -> Fetched:
        """Committed records from `offset` on. With none to give it waits a while, and may return none."""


class Writer(Protocol):
    async def commit(self, records: Mapping[Place, Sequence[Outgoing]], now: int) -> Mapping[Place, int]:
        """Writes all or nothing, and returns an offset past its records that each log will reach.

        Readers see the records a little later, and in one log before another. After a `LogError` the commit may
        have happened, or may still, until the next writer of this name has entered. This one is of no more use.
        """


class Log(Protocol):
    async def layout(self) -> Layout: ...

    async def neighbour(self, app: str) -> Layout:
        """Another app's topics as they are now, or `NoSuchApp`. This app's writers accept its `place`s."""

    async def bounds(self, place: Place) -> tuple[int, int]:
        """The first offset, and the `end`."""

    async def end(self, place: Place) -> int:
        """It is past every record of a commit that returned before the call, and counts what is not committed."""

    def reader(self, place: Place) -> AbstractAsyncContextManager[Reader]: ...

    def writer(self, name: str, layout: Layout) -> AbstractAsyncContextManager[Writer]:
        """Entering fences every earlier writer of that name, and ends its open transaction. So may a failed entry."""


class Mark(NamedTuple):
    position: int
    """The cache reflects the journal before this offset."""
    covered: int
    """The snapshots reflect the journal before this offset."""


class Cache(Protocol):
    """Committed stored records of one partition. It may be lost at any time."""

    def mark(self) -> Mark | None: ...

    def get(self, name: str) -> bytes | None: ...

    def write(self, records: Mapping[str, bytes | None], mark: Mark | None) -> None:
        """Atomic. None deletes a record; without a mark, the cache is of no use after a restart."""

    def scan(self, prefix: str, start: str = "") -> Iterator[tuple[str, bytes]]:
        """In the order of the names, from `start` on."""

    def memo(self) -> bytes | None: ...

    def set_memo(self, memo: bytes) -> None:
        """It is no record, and lasts until the next one or `clear`."""

    def clear(self) -> None: ...


CacheOpener = Callable[[Layout, int], AbstractContextManager[Cache]]


class Assignment(NamedTuple):
    partitions: frozenset[int]
    epoch: int
    """Changes when this worker has missed a rebalance, so that others may have held its partitions."""
    offers: tuple[Offer, ...] = ()
    """What the live workers can run, each different offer once."""
    handed_over: frozenset[int] = frozenset()
    """Those that it has just taken from a worker that is alive."""


class Group(Protocol):
    """Says who should own a partition. Fencing decides who does."""

    async def next_assignment(self) -> Assignment: ...

    async def confirmed(self) -> Assignment:
        """The assignment as of a heartbeat sent after this call."""

    def report(self, positions: Mapping[Place, int]) -> None:
        """A copy of the progress for lag tools. Nothing depends on it."""

    def ask_for(self, partition: int, ability: str) -> None:
        """An event there waits for what this worker lacks, so the partition should go to one that has it."""

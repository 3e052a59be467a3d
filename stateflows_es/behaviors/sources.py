"""Sources: functions that turn the records of a user's own topic into events."""

import re
import reprlib
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from inspect import isawaitable
from typing import Literal, NamedTuple, TypeAlias

from stateflows_es.behaviors.functions import name_of
from stateflows_es.model.errors import StateflowsError, describe
from stateflows_es.model.events import Event
from stateflows_es.model.keys import Target
from stateflows_es.model.times import to_datetime
from stateflows_es.model.values import event_to_wire

# One record's events leave in one transaction.
MAX_EVENTS = 10_000
MAX_BYTES = 16 << 20

_EPOCH = to_datetime(0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """A record of a source's topic, as Kafka has it. A tombstone's `value` is None."""

    key: bytes | None = None
    value: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    timestamp: datetime = _EPOCH
    topic: str = ""
    partition: int = 0
    offset: int = 0


_Pair: TypeAlias = tuple[Target, Event]
Route: TypeAlias = Callable[[Record], Iterable[_Pair] | Awaitable[Iterable[_Pair]] | AsyncIterable[_Pair]]
Start: TypeAlias = Literal["earliest", "latest"]


class Routed(NamedTuple):
    target: Target
    type: str
    data: bytes


class Unroutable(StateflowsError):
    """A source's function has returned what cannot be sent."""


@dataclass(frozen=True, slots=True)
class Source:
    function: Route
    start: Start

    def route(self, record: Record) -> list[Routed] | Awaitable[list[Routed]]:
        """Raises what the function raises, or `Unroutable`. A plain function's events come at once."""
        returned = self.function(record)
        if not isinstance(returned, Iterable) and (isawaitable(returned) or isinstance(returned, AsyncIterable)):
            return self._route_later(record, returned)
        return _Collector(self).add_all(returned)

    async def _route_later(self, record: Record, returned: Awaitable[object] | AsyncIterable[object]) -> list[Routed]:
        collector = _Collector(self)
        if not isinstance(returned, AsyncIterable):
            return collector.add_all(await returned)
        async for pair in returned:
            collector.add(pair)
        return collector.events

    def __str__(self) -> str:
        return f"the source function {name_of(self.function)}"


class _Collector:
    """Encodes each event as it comes, so that a function may reuse an object, and cannot yield without end."""

    __slots__ = ("_bytes", "_source", "events")

    def __init__(self, source: Source) -> None:
        self._source = source
        self._bytes = 0
        self.events: list[Routed] = []

    def add_all(self, returned: object) -> list[Routed]:
        if not isinstance(returned, Iterable) or isinstance(returned, Event | str | bytes):
            raise self._wrong(returned)
        for pair in returned:
            self.add(pair)
        return self.events

    def add(self, pair: object) -> None:
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], Target)):
            raise self._wrong(pair)
        try:
            routed = Routed(pair[0], *event_to_wire(pair[1], "a target"))
        except StateflowsError as error:
            raise Unroutable(f"{self._source} gave what cannot be sent: {describe(error)}") from None
        self.events.append(routed)
        self._bytes += len(routed.data) + len(routed.target.key)
        if len(self.events) > MAX_EVENTS or self._bytes > MAX_BYTES:
            raise Unroutable(
                f"{self._source} gave too much for one record: the limit is {MAX_EVENTS:,} events and "
                f"{MAX_BYTES:,} bytes"
            )

    def _wrong(self, given: object) -> Unroutable:
        return Unroutable(
            f"{self._source} gave {reprlib.repr(given)}. It must yield pairs of a target and an event, or return a "
            "list of them, which may be empty"
        )


def mistakes_in_source(topic: object, start: object) -> Iterator[str]:
    if not isinstance(topic, str) or not re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", topic):
        wanted = 'the name of a Kafka topic, of up to 249 characters, as in @app.source("payments")'
        yield f"source() takes {wanted}, not {topic!r}"
    if start not in ("earliest", "latest"):
        yield f'start= takes "earliest" or "latest", not {start!r}'

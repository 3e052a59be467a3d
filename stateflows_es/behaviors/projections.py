"""Projections: functions that keep a user's own SQL tables in step with the journal. Nothing here needs a driver."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from stateflows_es.model.events import Event, wire_name
from stateflows_es.model.keys import Key
from stateflows_es.model.statuses import Status
from stateflows_es.model.topics import PREFIX_RULE, is_prefix
from stateflows_es.model.values import codec_of

E = TypeVar("E", bound=Event)
T = TypeVar("T")


class Transaction(Protocol):
    """An asyncpg connection, inside the transaction that also moves the projection's position."""

    async def execute(self, query: str, /, *args: object) -> str: ...

    async def executemany(self, command: str, args: Iterable[Sequence[object]], /) -> None: ...

    async def fetch(self, query: str, /, *args: object) -> list[Any]: ...

    async def fetchrow(self, query: str, /, *args: object) -> Any: ...

    async def fetchval(self, query: str, /, *args: object) -> Any: ...

    async def copy_records_to_table(
        self, table_name: str, /, *, records: Iterable[Sequence[object]], columns: Iterable[str] | None = None
    ) -> str: ...


@dataclass(slots=True, kw_only=True)
class Turn:
    """One committed turn, whatever its status. `states`, `lifecycle` and the data are as it has left them."""

    key: str
    revision: int
    time: datetime
    type: str
    status: Status
    version: int
    states: tuple[str, ...]
    lifecycle: str | None
    """None, like `data_json`, if no instance is left."""
    event_json: bytes
    data_json: bytes | None
    published_json: Sequence[tuple[str, bytes]]

    @property
    def behavior(self) -> str:
        """Its name."""
        return Key.parse(self.key).name

    @property
    def instance(self) -> str:
        """Its name, which may hold any character."""
        return Key.parse(self.key).instance

    def event(self, kind: "Kind[E]") -> E | None:
        """None if it has another type, or was not consumed and does not fit this one."""
        if self.type != wire_name(kind):
            return None
        try:
            event: E = codec_of(kind).from_wire(self.event_json)
        except ValueError:
            if self.status is Status.CONSUMED:
                raise
            return None
        return event

    def data(self, model: "Kind[T]") -> T | None:
        """None if the instance has none."""
        if self.data_json is None or self.data_json == b"null":
            return None
        data: T = codec_of(cast(Any, model)).load(self.data_json)
        return data

    def published(self, kind: "Kind[E]") -> list[E]:
        return [codec_of(kind).from_wire(data) for name, data in self.published_json if name == wire_name(kind)]


# Within `Turn`, the name `type` is a field.
Kind: TypeAlias = type[T]
Project: TypeAlias = Callable[[Transaction, Sequence[Turn]], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class Projection:
    name: str
    function: Project
    setup: str
    partial: bool


def mistakes_in_projection(name: object, setup: object) -> Iterator[str]:
    if not is_prefix(name):
        yield f'projection() takes a name of {PREFIX_RULE}, as in @app.projection("totals"), not {name!r}'
    if not isinstance(setup, str) or "\0" in setup:
        yield "setup= takes the SQL that creates the projection's tables"

"""The stored records beside an instance that the read model mirrors, and their rows."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from stateflows_es.model.keys import class_of
from stateflows_es.readmodel.columns import short_key
from stateflows_es.runtime import mailboxes, timers
from stateflows_es.runtime.letters import records as letters
from stateflows_es.runtime.notifications import subscribers, subscriptions
from stateflows_es.wire.incoming import Undecodable, decode_event
from stateflows_es.wire.stored import decode_arrival, decode_pause

RUNTIME_DATA = (timers.TABLE, subscriptions.TABLE, subscribers.AUDIENCES)
"""An instance that has any of these is listed, even if it is not initialized."""
MIRRORED = (*RUNTIME_DATA, letters.TABLE, letters.TALLIES, mailboxes.PAUSES, mailboxes.SUSPENSIONS, mailboxes.TABLE)

_NAME = re.compile(r"([a-z]+)/([^/]+/[^/]+/[^/]+/[^/|]*)[/|]?(.*)", re.DOTALL)


class Name(NamedTuple):
    kind: str
    key: str
    item: str

    @classmethod
    def parse(cls, name: str) -> "Name":
        match = _NAME.fullmatch(name)
        assert match is not None, name
        return cls(*match.groups())

    @staticmethod
    def is_valid(name: str) -> bool:
        return _NAME.fullmatch(name) is not None

    @property
    def columns(self) -> tuple[str, str, str]:
        """The primary key."""
        return short_key(self.key), self.kind, short_key(quote(self.item))


def kind_of(table: str) -> str:
    return table.removesuffix("/")


def row_of(name: str, value: bytes, partition: int) -> tuple[object, ...]:
    key = (parts := Name.parse(name)).key
    open_as = "dead" if name.startswith(letters.TABLE) else None
    if name.startswith(mailboxes.PAUSES):
        open_as = "held" if (pause := decode_pause(value)).held else "waiting" if pause.waiting else None
    return *parts.columns, partition, key.partition("/")[0], class_of(key), open_as, name.encode(), value


def data_in(arrival: bytes | None) -> bytes | None:
    """Of a stored event."""
    try:
        return decode_event(decode_arrival(arrival)).data if arrival else None
    except Undecodable:
        return None


def by_column(rows: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """The arguments of an `unnest`."""
    return zip(*rows, strict=True)

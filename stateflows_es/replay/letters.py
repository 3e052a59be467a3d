"""The events that have not run and need an operator: open dead letters, and those that are held or wait."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal

from msgspec import Struct

from stateflows_es.model.keys import class_of
from stateflows_es.model.times import to_text
from stateflows_es.runtime import instances
from stateflows_es.runtime.letters.letters import UNADDRESSED
from stateflows_es.runtime.letters.records import TABLE, TALLIES, Letter, Tally
from stateflows_es.runtime.mailboxes import PAUSES
from stateflows_es.runtime.ports import Cache
from stateflows_es.wire.stored import decode_instance, decode_pause


class OpenEvent(Struct, kw_only=True):
    key: str | None
    """None for a record that names no instance."""
    state: Literal["dead", "held", "waiting"]
    letter: int | None = None
    type: str | None
    event_id: str | None
    status: str
    error: str
    time: str
    version: int
    origin: str | None = None
    cannot_redrive: str | None = None
    moved_on: bool = False
    """As of this copy. The owner decides."""
    address: str
    """The key that commands about it go to."""


def open_events(cache: Cache, now: int, key: str | None = None) -> Iterator[OpenEvent]:
    """Of a restored partition, or of one key in it. An instance's come together, in the order that they would run."""
    letters = cache.scan(TABLE if key is None else f"{TABLE}{key}/")
    for address, records in groupby(letters, lambda record: record[0].removeprefix(TABLE).rpartition("/")[0]):
        stored, tally = cache.get(instances.TABLE + address), cache.get(TALLIES + address)
        standing = decode_instance(stored).revision if stored else 0, Tally.decode(tally) if tally else Tally()
        for name, value in records:
            yield event_of_letter(address, int(name.rpartition("/")[2]), Letter.decode(value), *standing, now)
        yield from _at_head(cache, address)
    for address in (name.removeprefix(PAUSES) for name, _ in cache.scan(PAUSES)) if key is None else [key]:
        if next(cache.scan(f"{TABLE}{address}/"), None) is None:
            yield from _at_head(cache, address)


def event_of_letter(address: str, number: int, letter: Letter, revision: int, tally: Tally, now: int) -> OpenEvent:
    return OpenEvent(
        key=letter.key or None,
        state="dead",
        letter=number,
        type=letter.type or None,
        event_id=letter.event_id or None,
        status=letter.status,
        error=letter.error,
        time=to_text(letter.time),
        version=letter.version,
        origin=origin_of(letter),
        cannot_redrive=letter.obstacle_at(now) or None,
        moved_on=class_of(address) != UNADDRESSED and letter.is_outrun(revision, tally),
        address=address,
    )


def origin_of(letter: Letter) -> str:
    return letter.origin if letter.offset < 0 else f"{letter.origin}@{letter.offset}"


def event_at_head(key: str, stored_pause: bytes) -> OpenEvent | None:
    """None if it only waits for a retry."""
    if not ((pause := decode_pause(stored_pause)).held or pause.waiting):
        return None
    return OpenEvent(
        key=key,
        state="held" if pause.held else "waiting",
        type=pause.type,
        event_id=pause.event_id,
        status=pause.status,
        error=pause.error,
        time=to_text(pause.since),
        version=pause.version,
        address=key,
    )


def _at_head(cache: Cache, key: str) -> Iterator[OpenEvent]:
    if (value := cache.get(PAUSES + key)) and (event := event_at_head(key, value)):
        yield event

"""Redrives or discards an open letter or a held event, and says what has become of it."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

import msgspec

from stateflows_es.model.events import Discard, Event
from stateflows_es.model.results import Reply
from stateflows_es.model.statuses import Status
from stateflows_es.runtime.letters.commands import DiscardLetter, Redrive

Order = Callable[[Event], Awaitable[Reply]]
"""Sends a command to the event's address, in an operator's name."""


class Fate(NamedTuple):
    succeeded: bool
    result: Literal["redriven", "resumed", "discarded", "no longer open", "still open", "refused"]
    detail: str = ""


async def redrive_event(order: Order, command: Redrive) -> Fate:
    reply = await order(command)
    reasons = "; ".join(map(str, reply.errors))
    if reply.status is Status.NOT_CONSUMED:
        return Fate(True, "no longer open")
    if reply.status not in (Status.CONSUMED, Status.FAILED):
        return Fate(False, "refused", reasons)
    if command.letter is None:
        return Fate(True, "resumed")
    ended = msgspec.json.decode(reply.response)["status"]
    if reply.status is Status.FAILED:
        return Fate(False, "still open", f"{ended}: {reasons}")
    return Fate(True, "redriven", ended)


async def discard_event(order: Order, letter: int | None, event_id: str | None) -> Fate:
    """A held event has no letter."""
    reply = await order(Discard(event_id=event_id) if letter is None else DiscardLetter(letter=letter))
    return Fate(True, "discarded") if reply.status is Status.CONSUMED else Fate(False, "no longer open")

"""Sends an operator's commands to many instances, in bounded memory."""

import asyncio
import getpass
import socket
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Generic, TypeVar

import msgspec

from stateflows_es.cli.interrupts import require_consent
from stateflows_es.client.channel import Channel
from stateflows_es.model.errors import OutcomeUnknown, UsageError
from stateflows_es.model.events import Event
from stateflows_es.model.results import Reply
from stateflows_es.model.values import event_to_wire

T = TypeVar("T")


_AT_ONCE = 500


class Spool(Generic[T]):
    """What was selected, on disk: so a command acts on just what it has shown."""

    def __init__(self, kind: type[T], file: IO[bytes]) -> None:
        self._decode = msgspec.json.Decoder(kind).decode
        self._file = file
        self.count = 0

    def add(self, item: T) -> None:
        self._file.write(msgspec.json.encode(item) + b"\n")
        self.count += 1

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        return map(self._decode, self._file)


@contextmanager
def open_spool(kind: type[T]) -> Iterator[Spool[T]]:
    with tempfile.TemporaryFile(prefix="stateflows-") as file:
        yield Spool(kind, file)


def confirm(consequence: str) -> None:
    """For a command that has shown what it would touch."""
    if not sys.stdin.isatty():
        raise UsageError(f"{consequence}. Nothing was done: there is no terminal to ask on, so give --yes")
    require_consent(f"{consequence}. Go on?")


async def order(channel: Channel, key: str, command: Event) -> Reply:
    return await channel.send(key, *event_to_wire(command, "a command"), {"source": _operator()})


async def for_each(items: Spool[T], key_of: Callable[[T], str], act: Callable[[T], Awaitable[bool]]) -> bool:
    """Those in a row with the same key go one after another. Returns whether `act` succeeded for all."""
    running: set[asyncio.Task[bool]] = set()
    succeeded = True

    async def run(item: T, earlier: asyncio.Task[bool] | None) -> bool:
        if earlier is not None:
            await earlier
        return await act(item)

    async def collect(down_to: int) -> None:
        nonlocal running, succeeded
        while len(running) > down_to:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                succeeded &= task.result()
            running -= done

    last, last_key = None, None
    try:
        for item in items:
            await collect(_AT_ONCE - 1)
            last = asyncio.create_task(run(item, last if key_of(item) == last_key else None))
            last_key = key_of(item)
            running.add(last)
        await collect(0)
    except OutcomeUnknown as error:
        if items.count == 1:
            raise
        raise OutcomeUnknown(
            f"{error}. Others of the {items.count:,} may not have been sent: run this again"
        ) from error
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
    return succeeded


def reasons_in(reply: Reply) -> str:
    return "; ".join(map(str, reply.errors))


@cache
def _operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"

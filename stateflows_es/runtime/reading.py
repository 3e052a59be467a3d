"""Reading a partition of a topic, up to its end or for ever."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from itertools import takewhile

from stateflows_es.model.topics import Layout, Place
from stateflows_es.runtime.ports import Fetched, Log, LogError, OutOfRange, Unrecoverable
from stateflows_es.wire.avro import UnknownFormat

logger = logging.getLogger("stateflows")

_BACKOFF = 0.5
_FAILURES_PER_WARNING = 60


async def follow(log: Log, place: Place, offset: int) -> AsyncGenerator[Fetched, None]:
    """A failed read leaves nothing in doubt, so it is tried again. Only `OutOfRange` ends this."""
    failures, cause = 0, ""
    while True:
        try:
            async with log.reader(place) as reader:
                while True:
                    fetched = await reader.read(offset)
                    offset, failures = fetched.position, 0
                    yield fetched
        except OutOfRange:
            raise
        except LogError as error:
            if failures % _FAILURES_PER_WARNING == 0 or str(error) != cause:
                logger.warning("a read will be tried again: %s", error)
            failures, cause = failures + 1, str(error)
            await asyncio.sleep(_BACKOFF)


async def read_through(
    log: Log, layout: Layout, place: Place, offset: int, end: int, *, compacted: bool = False
) -> AsyncGenerator[Fetched, None]:
    """Yields every committed record from `offset` to `end`, and on to the end of a transaction.

    `end` must count uncommitted records: an open transaction hides committed ones behind it, so this waits
    until it is over. A compacted topic is followed until nothing is left, as a record written meanwhile may
    have displaced one not yet read.
    """
    if offset >= end:
        return
    end_is_final = False
    async with log.reader(place) as reader:
        while offset < end:
            fetched = await reader.read(offset)
            if fetched.position == offset:
                logger.warning("waiting for a transaction on %s at offset %d to end", layout.describe(place), offset)
            if fetched.stable >= end and not end_is_final:
                end, end_is_final = fetched.stable, not compacted
            if fetched.position > (whole_up_to := end if end_is_final else max(offset, fetched.stable)):
                fetched = _cut(fetched, whole_up_to)
            offset = fetched.position
            yield fetched


def _cut(fetched: Fetched, end: int) -> Fetched:
    """A transaction that was committed after `end` was told may have been fetched only in part."""
    return Fetched(takewhile(lambda record: record.offset < end, fetched.records), end, fetched.stable)


def unreadable(layout: Layout, place: Place, offset: int, error: UnknownFormat) -> Unrecoverable:
    return Unrecoverable(
        f"cannot read {layout.describe(place)} at offset {offset}: {error}. Upgrade if a newer release has run "
        "here; otherwise something other than a worker writes to this topic"
    )

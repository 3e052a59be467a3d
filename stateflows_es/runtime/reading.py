"""Reading a partition of a topic up to its end."""

import logging
from collections.abc import AsyncGenerator

from stateflows_es.model.topics import Layout, Place
from stateflows_es.runtime.ports import Fetched, Log, Unrecoverable
from stateflows_es.wire.avro import UnknownFormat

logger = logging.getLogger("stateflows")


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
            offset = fetched.position
            yield fetched


def unreadable(layout: Layout, place: Place, offset: int, error: UnknownFormat) -> Unrecoverable:
    return Unrecoverable(
        f"cannot read {layout.describe(place)} at offset {offset}: {error}. Upgrade if a newer release has run "
        "here; otherwise something other than a worker writes to this topic"
    )

"""The turns of one instance, from the journal."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import msgspec

from stateflows_es.model.times import to_text
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.ports import Log
from stateflows_es.runtime.reading import read_through, unreadable
from stateflows_es.wire.avro import UnknownFormat
from stateflows_es.wire.journal import TURN
from stateflows_es.wire.records import home_of

# An instance's info is not journaled, except under the second name that an entity's has.
_SECOND_INFO = "BehaviorInfo"


async def read_history(
    log: Log, layout: Layout, key: str, on_progress: Callable[[int, int], None]
) -> AsyncGenerator[dict[str, Any], None]:
    """Reads only the instance's partition. `on_progress` gets the offsets read and their total."""
    wanted = key.encode()
    place = Topic.JOURNAL, home_of(wanted, layout.partitions)
    start, end = await log.bounds(place)
    async with aclosing(read_through(log, layout, place, start, end)) as fetches:
        async for fetched in fetches:
            for record in fetched.records:
                if record.key == wanted:
                    try:
                        yield _describe(key, TURN.decode(record.value))
                    except UnknownFormat as error:
                        raise unreadable(layout, place, record.offset, error) from None
            on_progress(fetched.position - start, end - start)


def _describe(key: str, turn: dict[str, Any]) -> dict[str, Any]:
    return {
        "key": key,
        "revision": turn["revision"],
        "time": to_text(turn["time"]),
        "type": turn["type"],
        "data": read_json(turn["data"]),
        "attributes": turn["attributes"],
        "status": turn["status"],
        "version": turn["version"],
        "transitions": turn["transitions"],
        "states": turn["states"],
        "published": [
            item | {"data": read_json(item["data"])} for item in turn["published"] if item["type"] != _SECOND_INFO
        ],
        "sent": [_describe_send(**item) for item in turn["sent"]],
        "answers": [item | {"value": read_json(item["value"] or b"null")} for item in turn["answers"]],
        "response": read_json(turn["response"] or b"null"),
        "errors": turn["errors"],
    }


def _describe_send(key: str, type: str, data: bytes, app: str) -> dict[str, Any]:
    return {"key": key, "type": type, "data": read_json(data)} | ({"app": app} if app else {})


def read_json(data: bytes) -> msgspec.Raw | str:
    """On one line, with its numbers untouched. An invalid event's data may be anything, and is shown as text."""
    try:
        return msgspec.Raw(msgspec.json.format(data.decode(), indent=-1))
    except (ValueError, RecursionError):
        return data.decode(errors="backslashreplace")

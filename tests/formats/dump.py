"""The form of a fixture. Bytes are in base64."""

from pathlib import Path
from typing import Any

from msgspec import Struct


class Record(Struct):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class Shelf(Struct):
    """One partition of one topic."""

    topic: str
    topic_id: str
    partition: int
    end: int
    records: list[Record]


class Dump(Struct):
    time: int
    partitions: int
    export: list[dict[str, Any]]
    """What the release that made it found in it."""
    shelves: list[Shelf]


def fixture_of(format):
    return Path(__file__).with_name(f"format-{format}.json")

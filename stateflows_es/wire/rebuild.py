"""The record in a new deployment's catalog that lets its rebuild resume."""

from typing import NamedTuple

from stateflows_es.wire.avro import Schema
from stateflows_es.wire.catalog import Catalog, Entry

_REBUILD = Schema("Rebuild")
REBUILD_KEY = b"rebuild"


class Rebuild(NamedTuple):
    source: str
    journal_id: str
    partitions: int
    code: str
    positions: list[int]
    turns: int = 0
    accepted: int = 0


def rebuild_entry(rebuild: Rebuild) -> Entry:
    return REBUILD_KEY, _REBUILD.encode(rebuild._asdict())


def rebuild_in(catalog: Catalog) -> Rebuild | None:
    value = catalog.entries.get(REBUILD_KEY)
    return None if value is None else Rebuild(**_REBUILD.decode(value))

"""The records of the catalog, which says whose topics these are and what has been done to them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from stateflows_es.model.envelope import Origin
from stateflows_es.model.topics import Place, Topic
from stateflows_es.wire.avro import Schema, member_of
from stateflows_es.wire.journal import origin_fields

FORMAT = 1

Entry = tuple[bytes, bytes]

_DEPLOYMENT = Schema("Deployment")
_DEFINITION = Schema("Definition")
_LOAD = Schema("Load")
_ACCEPTED_GAP = Schema("AcceptedGap")
_DEPLOYMENT_KEY = b"deployment"


class Deployment(NamedTuple):
    format: int
    app: str
    partitions: int
    journal_id: str
    snapshots_id: str


class LoadProgress(NamedTuple):
    rows: int
    sha256: str


def deployment_entry(deployment: Deployment) -> Entry:
    return _DEPLOYMENT_KEY, _DEPLOYMENT.encode(deployment._asdict())


def definition_entry(class_key: str, version: int, states: Sequence[str], events: Mapping[str, str]) -> Entry:
    return f"definition/{class_key}/{version}".encode(), _DEFINITION.encode({"states": states, "events": events})


def load_entry(name: str, progress: LoadProgress) -> Entry:
    return f"load/{name}".encode(), _LOAD.encode(progress._asdict())


def accepted_gap_entry(origin: Origin, offset: int) -> Entry:
    key = f"gap/{origin.topic}/{origin.partition}".encode()
    return key, _ACCEPTED_GAP.encode(origin_fields(origin) | {"offset": offset})


class Catalog:
    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}

    def note(self, key: bytes | None, value: bytes | None) -> None:
        if value is None:
            self._values.pop(key or b"", None)
        else:
            self._values[key or b""] = value

    def __contains__(self, entry: Entry) -> bool:
        return self._values.get(entry[0]) == entry[1]

    @property
    def has_deployment(self) -> bool:
        return _DEPLOYMENT_KEY in self._values

    @property
    def deployment(self) -> Deployment:
        return Deployment(**_DEPLOYMENT.decode(self._values[_DEPLOYMENT_KEY]))

    def load(self, name: str) -> LoadProgress | None:
        value = self._values.get(f"load/{name}".encode())
        return None if value is None else LoadProgress(**_LOAD.decode(value))

    @property
    def accepted_gaps(self) -> dict[Place, tuple[str, int]]:
        gaps: list[dict[str, Any]] = [
            _ACCEPTED_GAP.decode(value) for key, value in self._values.items() if key.startswith(b"gap/")
        ]
        return {(member_of(Topic, gap["topic"]), gap["partition"]): (gap["topic_id"], gap["offset"]) for gap in gaps}

"""The records of the catalog, which says whose topics these are and what has been done to them."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from stateflows_es.model.envelope import Origin
from stateflows_es.model.offers import event_ability
from stateflows_es.model.topics import Place, SourceStart, Topic, source_in
from stateflows_es.wire.avro import Schema, UnknownFormat, member_of
from stateflows_es.wire.journal import origin_fields

FORMAT = 1

Entry = tuple[bytes, bytes]
Amendment = tuple[bytes, bytes | None]
"""None removes the entry."""

_DEPLOYMENT = Schema("Deployment")
_DEFINITION = Schema("Definition")
_LOAD = Schema("Load")
_ACCEPTED_GAP = Schema("AcceptedGap")
_SOURCE_START = Schema("SourceStart")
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


def definition_entry(class_key: str, version: int, fields: Mapping[str, Any]) -> Entry:
    return definition_key(class_key, version), _DEFINITION.encode(fields)


def definition_key(class_key: str, version: int) -> bytes:
    return f"definition/{class_key}/{version}".encode()


def load_entry(name: str, progress: LoadProgress) -> Entry:
    return f"load/{name}".encode(), _LOAD.encode(progress._asdict())


def accepted_gap_entry(origin: Origin, offset: int) -> Entry:
    key = f"gap/{origin.topic}/{origin.partition}".encode()
    return key, _ACCEPTED_GAP.encode(origin_fields(origin) | {"offset": offset})


def source_start_entry(topic: str, start: SourceStart) -> Entry:
    """Workers that start together each write one. The hash keeps a later from replacing the first."""
    value = _SOURCE_START.encode({"topic": topic, "topic_id": start.topic_id, "offsets": list(start.offsets)})
    return f"source/{topic}/{sha256(value).hexdigest()[:16]}".encode(), value


class Catalog:
    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._abilities: frozenset[str] | None = None
        self.changes = 0
        """Grows with each record, so that what is worked out from the catalog can be kept until then."""

    def note(self, key: bytes | None, value: bytes | None) -> None:
        self.changes += 1
        self._abilities = None
        if value is None:
            self._values.pop(key or b"", None)
        else:
            self._values[key or b""] = value

    def __contains__(self, entry: Amendment) -> bool:
        return self._values.get(entry[0]) == entry[1]

    @property
    def entries(self) -> Mapping[bytes, bytes]:
        return self._values

    @property
    def has_deployment(self) -> bool:
        return _DEPLOYMENT_KEY in self._values

    @property
    def deployment(self) -> Deployment:
        return Deployment(**_DEPLOYMENT.decode(self._values[_DEPLOYMENT_KEY]))

    @property
    def definitions(self) -> dict[tuple[str, int], dict[str, Any]]:
        """By class and version."""
        found = {}
        for key, value in self._values.items():
            if key.startswith(b"definition/"):
                class_key, _, version = key.decode().removeprefix("definition/").rpartition("/")
                try:
                    found[class_key, int(version)] = _DEFINITION.decode(value)
                except UnknownFormat as error:
                    raise UnknownFormat(f"cannot read {class_key} v{version} in the catalog: {error}") from None
        return found

    @property
    def abilities(self) -> frozenset[str]:
        """The classes that have been deployed, and their events."""
        if self._abilities is None:
            known = [(name, [*each["events"], *each["upcasts"]]) for (name, _), each in self.definitions.items()]
            events = (event_ability(name, event) for name, taken in known for event in taken)
            self._abilities = frozenset({*(name for name, _ in known), *events})
        return self._abilities

    def load(self, name: str) -> LoadProgress | None:
        value = self._values.get(f"load/{name}".encode())
        return None if value is None else LoadProgress(**_LOAD.decode(value))

    @property
    def accepted_gaps(self) -> dict[Place, tuple[str, int]]:
        gaps: list[dict[str, Any]] = [
            _ACCEPTED_GAP.decode(value) for key, value in self._values.items() if key.startswith(b"gap/")
        ]
        return {
            (source_in(gap["topic"]) or member_of(Topic, gap["topic"]), gap["partition"]): (
                gap["topic_id"],
                gap["offset"],
            )
            for gap in gaps
        }

    @property
    def source_starts(self) -> dict[str, SourceStart]:
        starts: dict[str, SourceStart] = {}
        for entry in (_SOURCE_START.decode(value) for key, value in self._values.items() if key.startswith(b"source/")):
            first = starts.setdefault(entry["topic"], SourceStart(entry["topic_id"], tuple(entry["offsets"])))
            if first.topic_id == entry["topic_id"]:
                starts[entry["topic"]] = first._replace(offsets=tuple(map(min, first.offsets, entry["offsets"])))
        return starts

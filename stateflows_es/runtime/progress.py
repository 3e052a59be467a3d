"""How far a partition has got in its inputs. It commits with the turns, and so deduplicates offsets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stateflows_es.model.envelope import Origin
from stateflows_es.model.topics import ForeignTopic, Layout, Place, Topic, source_in
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.wire.avro import Schema
from stateflows_es.wire.journal import origin_fields
from stateflows_es.wire.stored import origin_in

RECORD = "progress/"

_PROGRESS = Schema("Progress")
_NOTHING_YET: dict[str, Any] = {"time": 0, "records": 0, "inputs": []}


@dataclass(slots=True, eq=False)
class Input:
    """Every offset before `position` is done with, except the `unfinished` ones."""

    origin: Origin
    position: int = 0
    unfinished: set[int] = field(default_factory=set)
    end: int = 0
    """As last seen."""
    end_at_takeover: int = 0
    """An earlier owner may have begun to run what is before this."""
    _goal: tuple[int, int] | None = None
    _caught_up_to: int = 0

    @property
    def place(self) -> Place:
        return source_in(self.origin.topic, self.origin.topic_id) or Topic(self.origin.topic), self.origin.partition

    @property
    def first_unfinished(self) -> int:
        return min(self.unfinished, default=self.position)

    def note_end(self, end: int, now: int) -> None:
        self.end = end
        self._goal = self._goal or (end, now)

    def caught_up_to(self) -> int:
        """A time such that all records written before it are done with. It advances under any load."""
        if self._goal is not None and self.first_unfinished >= self._goal[0]:
            self._caught_up_to, self._goal = self._goal[1], None
        return self._caught_up_to

    def take(self, offset: int) -> bool:
        """Counts a record as done. False if an earlier owner had already finished it."""
        if offset >= self.position:
            self.position = offset + 1
        elif offset in self.unfinished:
            self.unfinished.remove(offset)
        else:
            return False
        return True


class Progress:
    def __init__(self, stored: bytes | None, layout: Layout, partition: int) -> None:
        fields = _NOTHING_YET if stored is None else _PROGRESS.decode(stored)
        self.time: int = fields["time"]
        self.records: int = fields["records"]
        known = (Input(origin_in(i), i["position"], set(i["unfinished"])) for i in fields["inputs"])
        by_place = {source.place: source for source in known}
        self.inputs = [
            by_place.pop((topic, number), Input(Origin(topic.value, layout.id_of(topic), number)))
            for topic, number in layout.inputs_of(partition)
        ]
        self.internal = next(source for source in self.inputs if source.origin.topic == Topic.INTERNAL)
        self.sources = [by_place.pop(source.place, source) for source in _shares_of_sources(layout, partition)]
        """This partition's share of the partitions of the sources' topics."""
        self.being_read = [*self.inputs, *self.sources]
        # A source that this worker lacks keeps its position for one that has it.
        self.all_sources = [*self.sources, *(i for place, i in by_place.items() if isinstance(place[0], ForeignTopic))]
        self._kept = [*self.inputs, *self.all_sources]
        self._saved = _fields(self._kept)

    @property
    def has_moved(self) -> bool:
        return _fields(self._kept) != self._saved

    def save(self, ledger: Ledger, now: int) -> None:
        """Must be the last write of its batch, as it counts the records."""
        self._saved = _fields(self._kept)
        old = ledger.get(RECORD)
        others = ledger.count - (old is not None)
        ledger.upkeep([(RECORD, old, encode(now, others, self._kept))])


def encode(time: int, records: int, inputs: Iterable[Input]) -> bytes:
    return _PROGRESS.encode({"time": time, "records": records, "inputs": _fields(inputs)})


def _shares_of_sources(layout: Layout, partition: int) -> Iterator[Input]:
    """Each as it is before anything has been read."""
    for name, facts in layout.sources.items():
        for number in range(partition, facts.partitions, layout.partitions):
            topic_id, offset = facts.start_of(number)
            yield Input(Origin(ForeignTopic(name).value, topic_id, number), offset)


def _fields(inputs: Iterable[Input]) -> list[dict[str, Any]]:
    return [origin_fields(i.origin) | {"position": i.position, "unfinished": sorted(i.unfinished)} for i in inputs]

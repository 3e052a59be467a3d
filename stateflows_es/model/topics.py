"""The topics of an app, and what is known about them in one cluster."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from stateflows_es.model.envelope import MAX_EVENT_BYTES

# Room for what is wrapped around an event or a response: key, attributes, position and errors.
WRAPPING_BYTES = 96 * 1024

# No topic's name has a colon, so a source's records cannot pass for those of one of our own topics.
_SOURCE = "source:"

PREFIX_RULE = "1 to 200 letters, digits, dots, dashes or underscores"


def is_prefix(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"[A-Za-z0-9._-]{1,200}", text) is not None


class Topic(StrEnum):
    EVENTS = "events"
    INTERNAL = "internal"
    CONTROL = "control"
    JOURNAL = "journal"
    SNAPSHOTS = "snapshots"
    NOTIFICATIONS = "notifications"
    RETAINED = "retained"
    DEAD_LETTERS = "dead-letters"
    REPLIES = "replies"
    CATALOG = "catalog"

    def under(self, prefix: str) -> str:
        return f"{prefix}.{self.value}"


INPUTS = (Topic.EVENTS, Topic.INTERNAL, Topic.CONTROL)


@dataclass(frozen=True, slots=True)
class ForeignTopic:
    """A topic that is not the app's own, but a neighbour's or a source's."""

    name: str
    max_message_bytes: int = field(default=0, compare=False)
    """Known for one that is written to."""
    id: str | None = field(default=None, compare=False)
    """If given, a reader refuses a topic that has only the same name."""

    @property
    def value(self) -> str:
        """How an origin names it."""
        return _SOURCE + self.name

    def under(self, prefix: str) -> str:
        return self.name


def source_in(value: str, topic_id: str | None = None) -> ForeignTopic | None:
    """The source's topic that an origin names, if it names one."""
    return ForeignTopic(value.removeprefix(_SOURCE), id=topic_id) if value.startswith(_SOURCE) else None


def describe_missing_source(name: str) -> str:
    return (
        f"the topic {name} is a source, and does not exist. Correct or remove its @app.source, or create it: "
        f"`stateflows topics create --source {name}`"
    )


Place = tuple[Topic | ForeignTopic, int]
"""One partition of one topic."""


@dataclass(frozen=True, slots=True)
class TopicFacts:
    id: str
    partitions: int
    max_message_bytes: int


class SourceStart(NamedTuple):
    topic_id: str
    offsets: tuple[int, ...]
    """By partition, for those that the topic had when the source began."""


@dataclass(frozen=True, slots=True)
class SourceFacts:
    id: str
    partitions: int
    start: SourceStart

    def start_of(self, partition: int) -> tuple[str, int]:
        """A topic id and an offset. All of a partition that was added later is read."""
        topic_id, offsets = self.start
        return (topic_id, offsets[partition]) if partition < len(offsets) else (self.id, 0)


@dataclass(frozen=True, slots=True)
class Layout:
    """An app's topics as last seen. A partition is taken over afresh whenever this changes."""

    prefix: str
    partitions: int
    """The count that instances are spread over, fixed when the topics were created."""
    topics: Mapping[Topic, TopicFacts]
    accepted_gaps: Mapping[Place, tuple[str, int]]
    """The topic id and the offset that an operator has agreed to go on from."""
    is_neighbour: bool = False
    """Whether this is another app's, as `Log.neighbour` gives it."""
    sources: Mapping[str, SourceFacts] = field(default_factory=dict)
    """By topic, those of the app's sources that have begun."""
    missing_sources: tuple[str, ...] = ()

    def has_same_topics(self, other: "Layout") -> bool:
        return self.topics == other.topics and self.sources == other.sources

    def place(self, topic: Topic, partition: int) -> Place:
        """What the app that asked for this layout reads from or writes to."""
        if not self.is_neighbour:
            return topic, partition
        return ForeignTopic(topic.under(self.prefix), self.topics[topic].max_message_bytes), partition

    def max_message_bytes(self, topic: Topic | ForeignTopic) -> int:
        return (self.topics[topic] if isinstance(topic, Topic) else topic).max_message_bytes

    def id_of(self, topic: Topic | ForeignTopic) -> str:
        return (self.topics[topic] if isinstance(topic, Topic) else self.sources[topic.name]).id

    @property
    def max_event_bytes(self) -> int:
        """Any event up to this size can be forwarded, parked, journaled and dead-lettered whole."""
        wrappers = (Topic.JOURNAL, Topic.INTERNAL, Topic.DEAD_LETTERS)
        return min(MAX_EVENT_BYTES, *(self.topics[topic].max_message_bytes - WRAPPING_BYTES for topic in wrappers))

    def inputs_of(self, partition: int) -> list[Place]:
        """Partitions that were added to `events` are shared out, so that nothing on them is stranded."""
        events = range(partition, self.topics[Topic.EVENTS].partitions, self.partitions)
        return [*((Topic.EVENTS, number) for number in events), (Topic.INTERNAL, partition), (Topic.CONTROL, partition)]

    def describe(self, place: Place) -> str:
        return f"{place[0].under(self.prefix)}[{place[1]}]"

    def advice_on_partitions(self, topic: Topic) -> str | None:
        """Kafka cannot remove a partition, so an added one is lived with rather than refused."""
        found = self.topics[topic].partitions
        if topic is Topic.CATALOG or found == self.partitions:
            return None
        fate = (
            "records on the added ones are forwarded, at a cost"
            if topic is Topic.EVENTS
            else "the added ones are unused"
        )
        return (
            f"the partition count of {topic.under(self.prefix)} has changed from {self.partitions} to {found}. "
            f"Instances stay on the first {self.partitions}, and {fate}. Have producers use only those; for more "
            "partitions, run `stateflows rebuild --to PREFIX --partitions N`"
        )

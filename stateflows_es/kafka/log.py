"""The log port on Kafka: one app's topics."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace

from aiokafka import errors

from stateflows_es.kafka import topology
from stateflows_es.kafka.connection import Connection, connect
from stateflows_es.kafka.producers import KafkaWriter, open_writer
from stateflows_es.kafka.reader import EARLIEST, LATEST, KafkaReader, find_offset
from stateflows_es.kafka.refusals import describe_denial
from stateflows_es.model.topics import PREFIX_RULE, ForeignTopic, Layout, Place, SourceFacts, Topic, is_prefix
from stateflows_es.runtime.ports import LogError, NoSuchApp
from stateflows_es.settings import Settings
from stateflows_es.wire.catalog import Catalog

# Whoever follows one of these would try for ever, so it is told before it sends an event or begins to wait.
_FOLLOWED = (Topic.REPLIES, Topic.NOTIFICATIONS)


class KafkaLog:
    def __init__(self, connection: Connection, settings: Settings, prefix: str, app_name: str | None) -> None:
        self.connection = connection
        self.settings = settings
        self.prefix = prefix
        self.app_name = app_name
        self.catalog = Catalog()
        self.sources: Sequence[str] = ()
        """The user's topics that a layout tells of."""
        self._catalog_position = 0
        self._readable: set[str] = set()

    async def layout(self) -> Layout:
        """Raises `TopologyError` unless the topics are this app's, and safe to run on."""
        layout = topology.check(self.prefix, self.app_name, await self._describe(), self.catalog)
        if not self.sources:
            return layout
        found, starts = await self.connection.describe(self.sources), self.catalog.source_starts
        sources = {
            name: SourceFacts(topic.id, len(topic.leaders), starts[name])
            for name, topic in found.items()
            if name in starts
        }
        return replace(layout, sources=sources, missing_sources=tuple(n for n in self.sources if n not in found))

    async def neighbour(self, app: str) -> Layout:
        if app == self.app_name:
            return await self.layout()
        prefix = self.settings.prefixes.get(app, app)
        if not is_prefix(prefix):
            raise NoSuchApp(app, prefix, f"a prefix is {PREFIX_RULE}")
        # A log of its own each time, since the topics may have been made anew, with another catalog.
        other = KafkaLog(self.connection, self.settings, prefix, app)
        denial = "the ACLs do not let this app use them"
        try:
            layout = topology.check_neighbour(prefix, app, await other._describe(), other.catalog)
            # A refused write would fail the whole commit, again and again.
            inlets = [topic.under(prefix) for topic in (Topic.INTERNAL, Topic.CONTROL)]
            found = await self.connection.describe(inlets, with_permissions=True)
        except LogError as error:
            if isinstance(error.__cause__, errors.TopicAuthorizationFailedError):
                raise NoSuchApp(app, prefix, f"{denial}: it needs {error.__cause__.args[0]}") from error
            raise
        if not all(topic.is_writable for topic in found.values()):
            raise NoSuchApp(app, prefix, f"{denial}: it must write to {' and '.join(inlets)}")
        return replace(layout, is_neighbour=True)

    async def _describe(self) -> dict[Topic, topology.Found]:
        found = await topology.describe_topics(self.connection, self.prefix)
        if Topic.CATALOG in found:
            await self.read_catalog(wait=False)
            if not self.catalog.has_deployment:
                await self.read_catalog(wait=True)
        return found

    async def read_catalog(self, *, wait: bool) -> Catalog:
        """Without `wait`, an open transaction hides what was written after it began."""
        topic = Topic.CATALOG.under(self.prefix)
        end = await find_offset(self.connection, topic, 0, LATEST, committed=not wait)
        if self._catalog_position < end:
            position = max(self._catalog_position, await find_offset(self.connection, topic, 0, EARLIEST))
            async with self.reader((Topic.CATALOG, 0)) as reader:
                while position < end:
                    fetched = await reader.read(position)
                    for record in fetched.records:
                        self.catalog.note(record.key, record.value)
                    position, end = fetched.position, max(end, fetched.stable)
            self._catalog_position = position
        return self.catalog

    async def bounds(self, place: Place) -> tuple[int, int]:
        return await self._find_offset(place, EARLIEST), await self.end(place)

    async def end(self, place: Place) -> int:
        return await self._find_offset(place, LATEST)

    async def _find_offset(self, place: Place, which: int) -> int:
        topic = place[0].under(self.prefix)
        if place[0] in _FOLLOWED and topic not in self._readable:
            await self._require_readable(topic)
        return await find_offset(self.connection, topic, place[1], which)

    async def _require_readable(self, topic: str) -> None:
        found = await self.connection.describe([topic], with_permissions=True)
        if not all(each.is_readable for each in found.values()):
            raise LogError(describe_denial(f"Read on the topic {topic}"))
        self._readable.add(topic)

    @asynccontextmanager
    async def reader(self, place: Place) -> AsyncIterator[KafkaReader]:
        topic, partition = place
        topic_id = topic.id if isinstance(topic, ForeignTopic) else None
        async with connect(self.settings) as connection:
            yield KafkaReader(connection, topic.under(self.prefix), partition, topic_id)

    def writer(self, name: str, layout: Layout) -> AbstractAsyncContextManager[KafkaWriter]:
        return open_writer(self.settings, layout, name)


@asynccontextmanager
async def open_log(settings: Settings, app_name: str | None) -> AsyncIterator[KafkaLog]:
    """Tools may have a prefix and no app."""
    prefix = settings.prefix or app_name
    assert prefix is not None
    async with connect(settings) as connection:
        yield KafkaLog(connection, settings, prefix, app_name)

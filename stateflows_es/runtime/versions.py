"""What a worker knows of the versions that its app's other workers have."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from stateflows_es.behaviors import embedding
from stateflows_es.behaviors.pipeline import Pipeline, starts_afresh
from stateflows_es.model.envelope import Envelope, is_avro
from stateflows_es.model.keys import class_of
from stateflows_es.model.offers import Offer, event_ability, version_ability
from stateflows_es.model.outcome import Instance
from stateflows_es.wire.catalog import Catalog


def offer_of(pipelines: Mapping[str, Pipeline], lacks: Sequence[str] = ()) -> Offer:
    events = {}
    for name, pipeline in pipelines.items():
        taken = (event for engine in pipeline.engines.values() for event in engine.event_types)
        events[name] = tuple(sorted({*taken, *pipeline.app_hooks.upcasters.by_name}))
    return Offer(
        {name: tuple(sorted(pipeline.engines)) for name, pipeline in pipelines.items()},
        {name: pipeline.start_on for name, pipeline in pipelines.items()},
        events,
        tuple(lacks),
    )


class Additions(Protocol):
    """What the catalog has in a version, and this worker's code has not. A method names one such thing, or nothing."""

    ability: str

    def held_by(self, instance: Instance) -> str: ...

    def set_by(self, event: Envelope) -> str: ...


class Versions:
    def __init__(
        self,
        offer: Offer | None = None,
        catalog: Catalog | None = None,
        compare: Callable[[Catalog], Mapping[tuple[str, int], Additions]] = lambda catalog: {},
        read_catalog: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self.behind: dict[tuple[str, int], Additions] = {}
        """By class and version, where other code has been deployed since. It is changed in place."""
        self.start: dict[str, int] = {}
        """By class, the version that new instances start on, if not its pipeline's own. It is changed in place."""
        self.ask_for: Callable[[str, str], None] = lambda key, ability: None
        """Tells the group what an instance needs."""
        self._offer = offer or Offer()
        self._own = self._offer.abilities
        self._others: frozenset[str] = frozenset()
        self._catalog = catalog or Catalog()
        self._compare = compare
        self._read_catalog = read_catalog
        self._changes = 0

    async def catch_up(self) -> None:
        """For a new owner. The last one recorded its code in the catalog before it wrote any instance."""
        if self._read_catalog is not None:
            await self._read_catalog()
        self.note_catalog()

    def note_catalog(self) -> None:
        if self._changes != self._catalog.changes:
            behind = self._compare(self._catalog)
            self._changes = self._catalog.changes
            self.behind.clear()
            self.behind.update(behind)

    def note_group(self, offers: Sequence[Offer]) -> None:
        starts = self._offer.starts_among(offers).items()
        self.start.clear()
        self.start.update((name, version) for name, version in starts if version != self._offer.start_on[name])
        self._others = frozenset().union(*(offer.abilities for offer in offers))

    def lack(self, envelope: Envelope, instance: Instance) -> str:
        """For an event that would end `Undelivered`: what only another worker has for it, or nothing."""
        name = class_of(envelope.key)
        version = embedding.version_to_start(envelope) or (0 if starts_afresh(envelope) else instance.version)
        if name not in self._own and not self._is_deployed(name):
            return ""
        need = version_ability(name, version) if version else name
        if need in self._own:
            need = event_ability(name, envelope.type)
            if need in self._own and is_avro(envelope.attributes):
                return f"its Avro fingerprint is unknown here, so it needs a worker that has {need} as last deployed"
            if need in self._own or not self._is_deployed(need):
                return ""
        self.ask_for(envelope.key, need)
        return f"it needs a worker that has {need}"

    def loss(self, key: str, instance: Instance, event: Envelope | None = None) -> str:
        """What a turn of this code would lose, so that only later code may run it; or nothing."""
        name = class_of(key)
        pinned = self.behind.get((name, instance.version))
        version = instance.version
        if event is not None:
            version = embedding.version_to_start(event) or (0 if starts_afresh(event) else version)
        running = self.behind.get((name, version or self.start.get(name) or self._offer.start_on.get(name, 0)))
        if pinned and (what := pinned.held_by(instance)):
            self.ask_for(key, pinned.ability)
        elif running and event is not None and (what := running.set_by(event)):
            self.ask_for(key, running.ability)
        else:
            return ""
        return f"this code lacks {what}, so it needs a worker that has {name} as last deployed"

    def _is_deployed(self, ability: str) -> bool:
        return ability in self._others or ability in self._catalog.abilities

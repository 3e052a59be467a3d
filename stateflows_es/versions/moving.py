"""Chooses the instances that a migration moves, and tries an operator's event on a stored instance."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stateflows_es.app import App
from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.behaviors.port import Port
from stateflows_es.model.envelope import Arrival, Envelope, Origin
from stateflows_es.model.errors import UsageError
from stateflows_es.model.keys import Key, class_of, relative_of
from stateflows_es.model.outcome import Instance, Outcome
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import mailboxes
from stateflows_es.runtime.ports import Cache
from stateflows_es.versions.census import pinned_in
from stateflows_es.wire.incoming import decode_event, encode_event
from stateflows_es.wire.stored import decode_arrival

_NOWHERE = Origin(Topic.EVENTS.value, "", 0)


@dataclass(frozen=True)
class Selection:
    """A behavior's embedded behaviors and related entities go with it."""

    app: App
    targets: dict[str, int]
    """By class, the version to move to."""
    version: int | None = None
    key: str | None = None

    @classmethod
    def of(cls, app: App, key: str | None, behavior: str | None, version: int | None, to: int | None) -> "Selection":
        pipelines = app._pipelines
        named = [name for name in pipelines if _is_meant(name, key, behavior)]
        if not named:
            raise UsageError(
                f"the app has no behavior {behavior or class_of(key or '')}; it has {', '.join(pipelines)}"
            )
        targets = {}
        for name, pipeline in pipelines.items():
            root = pipelines[pipeline.lineage[-1]] if pipeline.lineage else pipeline
            if (name in named or any(host in named for host in pipeline.lineage)) and to in (None, *root.engines):
                targets[name] = to or max(root.engines)
        if not targets:
            raise UsageError(f"the app has no version {to} of {' or '.join(named)}")
        return cls(app, targets, version, key)

    @property
    def keys(self) -> list[str]:
        """For one instance: its own key and those of its relatives."""
        return [relative_of(self.key, name) for name in self.targets] if self.key else []

    def among(self, cache: Cache) -> Iterator[tuple[str, Instance, int]]:
        """Those that are not yet there, each with its target."""
        for wanted in self.keys or [""]:
            for key, instance in pinned_in(cache, wanted):
                target = self.targets.get(class_of(key), instance.version)
                if wanted in ("", key) and target != instance.version and self.version in (None, instance.version):
                    yield key, instance, target

    def depth(self, key: str) -> int:
        """Hosts go first, since their migration may end a child."""
        return len(self.app._pipelines[class_of(key)].lineage)

    def hosts(self, key: str) -> list[str]:
        """The instances that it belongs to, its root last."""
        pipeline = self.app._pipelines.get(class_of(key))
        return [relative_of(key, name) for name in pipeline.lineage] if pipeline else []

    def root(self, key: str) -> str:
        return [key, *self.hosts(key)][-1]


class _Rehearsal(Port):
    def __init__(self, app: str, waiting: Sequence[Envelope]) -> None:
        self.app = app
        self._waiting = waiting

    def overtaken(self, key: str) -> Iterable[Envelope]:
        return self._waiting


def waiting_in(cache: Cache, key: str) -> list[Envelope]:
    """The events that a command would go ahead of."""
    if not (cache.get(mailboxes.PAUSES + key) or cache.get(mailboxes.SUSPENSIONS + key)):
        return []
    return [decode_event(decode_arrival(value)) for _, value in cache.scan(f"{mailboxes.TABLE}{key}/")]


async def rehearse(
    app: App, key: str, instance: Instance, name: str, data: bytes, now: int, waiting: Sequence[Envelope] = ()
) -> Outcome:
    """What a worker would make of this event. Nothing is written."""
    pipeline: Pipeline = app._pipelines[class_of(key)]
    envelope = decode_event(Arrival(_NOWHERE, 0, now, key.encode(), encode_event(name, data, {}), ()))
    return await pipeline.run(instance, envelope, now, None, 0, _Rehearsal(app.name, waiting))


def _is_meant(class_key: str, key: str | None, behavior: str | None) -> bool:
    if key is not None:
        return class_key == class_of(key)
    _, kind, name, _ = Key.parse(f"tenant/{class_key}/")
    return behavior in (None, name, f"{kind}/{name}", class_key)

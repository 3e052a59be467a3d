"""What an operator's command is about: one instance, or all that match its options."""

import sys
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import typer

from stateflows_es.app import App
from stateflows_es.kafka.log import open_log
from stateflows_es.model import times
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.keys import Key, canonical, class_of
from stateflows_es.model.topics import Layout
from stateflows_es.replay.inspection import restored_copy
from stateflows_es.runtime.gaps import require_accepted
from stateflows_es.runtime.ports import Cache, Log
from stateflows_es.settings import Settings
from stateflows_es.wire.records import home_of

KeyArgument = Annotated[str | None, typer.Argument(metavar="[KEY]", help="Such as host/StateMachine/Order/42.")]
BehaviorOption = Annotated[str | None, typer.Option(metavar="NAME", help="Such as Order, or StateMachine/Order.")]
VersionOption = Annotated[int | None, typer.Option(metavar="N", help="Only on this version.")]
AllOption = Annotated[bool, typer.Option("--all", help="Of every behavior.")]


class Copy(NamedTuple):
    log: Log
    layout: Layout
    partition: int
    cache: Cache


@dataclass(frozen=True, slots=True)
class Selection:
    key: str | None
    behavior: str | None
    version: int | None
    since: int | None

    @classmethod
    def read(
        cls, key: str | None, behavior: str | None, version: int | None, since: str | None, *, may_be_empty: bool
    ) -> Self:
        has_options = (behavior, version, since) != (None, None, None)
        if (key is not None and has_options) or not (key is not None or has_options or may_be_empty):
            raise UsageError("give either an instance's key, or any of --behavior, --version and --since, or --all")
        earliest = None if since is None else times.read_attribute("--since", since)
        return cls(None if key is None else canonical(key), behavior, version, earliest)

    def has(self, key: str | None, version: int) -> bool:
        return self.version in (None, version) and (self.behavior is None or (key is not None and self._names(key)))

    def has_time(self, time: str) -> bool:
        return self.since is None or times.from_text(time) >= self.since

    def check_behavior(self, app: App | None) -> None:
        """For when nothing matches. What does match may be of a behavior that the app no longer has."""
        if app is not None and self.behavior is not None and not self.classes_among(app._pipelines):
            raise UsageError(f"the app has no behavior {excerpt(self.behavior)}; it has {', '.join(app._pipelines)}")

    async def copies(self, settings: Settings, app_name: str | None) -> AsyncGenerator[Copy, None]:
        """Of the partitions that it may be on, one at a time. They need no worker."""
        async with open_log(settings, app_name) as log:
            layout = await log.layout()
            count = layout.partitions
            if (
                app_name is None
                and self.behavior is not None
                and not self.classes_among(c for c, _ in log.catalog.definitions)
            ):
                print(f"warning: no behavior {excerpt(self.behavior)} is deployed", file=sys.stderr)
            for partition in range(count) if self.key is None else [home_of(self.key.encode(), count)]:
                async with restored_copy(log, layout, partition) as (cache, restored):
                    require_accepted(restored.gaps, layout)
                    yield Copy(log, layout, partition, cache)

    def classes_among(self, classes: Iterable[str]) -> list[str]:
        return [class_key for class_key in classes if self._names(f"-/{class_key}/")]

    def _names(self, key: str) -> bool:
        _, kind, name, _ = Key.parse(key)
        return self.behavior in (name, f"{kind}/{name}", class_of(key))

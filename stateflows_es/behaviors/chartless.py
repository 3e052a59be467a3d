"""What actions and entities share: a definition made of plain functions, and an engine with no states or timers."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import msgspec

from stateflows_es.behaviors import publishing
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.functions import accepts, name_of
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.events import Event
from stateflows_es.model.outcome import Instance, Publication
from stateflows_es.model.statuses import Lifecycle
from stateflows_es.model.values import Codec, codec_of, value_to_wire


class Function(NamedTuple):
    """A user's function, and where it was registered."""

    call: Any
    site: str

    def mistakes(self, role: str, *parameters: str, may_await: bool = True) -> Iterator[str]:
        subject = f"{self.site}: {name_of(self.call)} is {role}"
        if inspect.isgeneratorfunction(self.call) or inspect.isasyncgenfunction(self.call):
            yield f"{subject} and cannot yield"
        elif not accepts(self.call, parameters):
            yield f"{subject}, so it must be a function of ({', '.join(parameters)})"
        elif not may_await and inspect.iscoroutinefunction(self.call):
            yield f"{subject} and cannot be async"


def publish_value(turn: Turn, value: object, publisher: str | None = None) -> None:
    """A token or a projection need not be an event."""
    if isinstance(value, Event):
        publishing.publish(turn, Context(turn), value, publisher=publisher)
    else:
        turn.publications.append(Publication(*value_to_wire(value)))


class ChartlessEngine(ABC):
    info_name: ClassVar[str]
    state_names: tuple[str, ...] = ()

    def __init__(self, version: int, data_type: Any, events: Iterable[type[Event]], publish_info: bool) -> None:
        self.version = version
        self.data_codec: Codec[Any] | None = codec_of(data_type) if data_type else None
        self.event_types: Mapping[str, type[Event]] = {event.__markers__.name: event for event in events}
        self._publish_info = publish_info

    def next_occurrence(self, timer: str, now: int) -> int | None:
        return None

    def describe(self, key: str, instance: Instance) -> bytes:
        expected = [event.__markers__.name for event in self._expected(instance.lifecycle)]
        info = {"key": key, "status": instance.lifecycle, "version": self.version}
        return msgspec.json.encode(info | {"states": (), "expected_events": expected})

    def announce(self, key: str, instance: Instance) -> Publication | None:
        return Publication(self.info_name, self.describe(key, instance), retain=True) if self._publish_info else None

    @abstractmethod
    def _expected(self, lifecycle: Lifecycle) -> Iterable[type[Event]]: ...

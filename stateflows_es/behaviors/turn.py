"""The working state of one turn. Nothing in it is seen outside until the turn has succeeded."""

import types
from collections.abc import Awaitable, Generator, Mapping
from inspect import isawaitable
from typing import Any

from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import Event
from stateflows_es.model.outcome import Instance, Publication
from stateflows_es.model.values import Codec


class Turn:
    __slots__ = (
        "data",
        "data_codec",
        "ended",
        "envelope",
        "event",
        "in_task",
        "lifecycle",
        "moved",
        "now",
        "opened_state_data",
        "publications",
        "reachable",
        "response",
        "state_data",
        "states",
        "stored_data",
        "transitions",
        "trigger",
    )

    def __init__(
        self, instance: Instance, envelope: Envelope, event: Event, now: int, data_codec: Codec[Any] | None
    ) -> None:
        self.envelope = envelope
        self.now = now
        self.trigger = self.event = event
        self.lifecycle = instance.lifecycle
        self.states = instance.states
        self.moved = False
        self.data_codec = data_codec
        self.stored_data = instance.data
        self.data: Any = None
        """Parsed when a handler first asks for it."""
        self.state_data: Mapping[str, bytes] = instance.state_data
        self.opened_state_data: dict[str, tuple[Codec[Any], Any]] = {}
        self.reachable: frozenset[str] = frozenset()
        """The states, active or not, whose data the transition in hand may use."""
        self.transitions: list[str] = []
        self.publications: list[Publication] = []
        self.response: bytes | None = None
        self.in_task = False
        self.ended = False

    async def settle(self, result: object) -> object:
        """The value of a handler's result, which is awaited if the handler was `async`."""
        if not isawaitable(result):
            return result
        if not self.in_task:
            self.in_task = True
            await _leave_the_driver(result)
        return await result

    def forget_state_data(self, names: frozenset[str]) -> None:
        self.state_data = {name: data for name, data in self.state_data.items() if name not in names}
        for name in names:
            self.opened_state_data.pop(name, None)

    def store_data(self) -> bytes:
        if self.data is None or self.data_codec is None:
            return self.stored_data
        return self.data_codec.store(self.data, "data")

    def store_state_data(self) -> Mapping[str, bytes]:
        if not self.opened_state_data:
            return self.state_data
        return dict(self.state_data) | {
            name: codec.store(value, f"the data of {name}")
            for name, (codec, value) in self.opened_state_data.items()
            if name in self.states
        }


@types.coroutine
def _leave_the_driver(upcoming: Awaitable[object]) -> Generator[None, None, None]:
    """A driver steps a turn inline up to this bare yield, and gives the rest to a task."""
    try:
        yield
    except BaseException:
        if isinstance(upcoming, types.CoroutineType):
            upcoming.close()
        raise

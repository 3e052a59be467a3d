"""The parts of a definition that stored instances and senders depend on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from stateflows_es.model.events import Event


class Placement(Struct, frozen=True):
    """Where a state lies in its chart."""

    parent: str = ""
    region: int = 0
    initial: bool = False
    final: bool = False


@dataclass(frozen=True)
class Outline:
    data_type: Any
    events: Iterable[type[Event]]
    """Those that the definition names, which do not depend on what else has been imported."""
    states: Mapping[str, Placement] = field(default_factory=dict)
    state_data: Mapping[str, Any] = field(default_factory=dict)
    timers: Iterable[str] = ()
    nodes: Iterable[str] = ()
    flows: Iterable[str] = ()
    tokens: Iterable[type] = ()

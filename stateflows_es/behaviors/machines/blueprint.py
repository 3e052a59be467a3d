"""Everything that a user has declared about a state machine, as validation and the engine read it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from stateflows_es.behaviors.machines.handlers import Handlers
from stateflows_es.behaviors.machines.vertices import AnyState, Region, State
from stateflows_es.model.events import ChildFinalized, Event


@dataclass
class Initializer:
    event: type[Event] | None
    function: Any
    site: str
    is_inherited: bool = False


@dataclass
class Blueprint:
    name: str
    version: int
    data_type: type[BaseModel] | None
    root: Region[Any]
    publish_info: bool = True
    max_default_rounds: int = 1000
    semantics: Literal["uml", "scxml"] = "uml"
    initializers: list[Initializer] = field(default_factory=list)
    finalizers: Handlers = field(default_factory=Handlers)
    accepted: list[type[Event]] = field(default_factory=list)
    """Event types that it takes even if no transition names them."""
    done_event: Callable[[str], Event] | None = None
    """Given the name of a state that has finished, the event that is raised to say so."""
    sent_event: Callable[[str], Event | None] | None = None
    """Given the name of a timer, the event that the instance has sent itself with it, if any."""

    def states(self) -> Iterator[AnyState]:
        return (vertex for vertex in self.root._walk() if isinstance(vertex, State))

    def event_uses(self) -> Iterator[tuple[str, Any]]:
        """Each mention of an event type, after its file and line. Before validation, a type may be anything."""
        yield from ((self.root._site, event) for event in self.accepted)
        yield from ((initializer.site, initializer.event) for initializer in self.initializers if initializer.event)
        for vertex in self.root._walk():
            on_events = (t for t in vertex._transitions if t._takes_event and not t._catches)
            yield from ((t._site, t._trigger) for t in on_events if t._trigger is not ChildFinalized)
            if isinstance(vertex, State):
                yield from ((deferral.site, deferral.event) for deferral in vertex._deferrals)

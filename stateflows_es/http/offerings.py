"""What each class takes and gives, over all its versions. Embedded behaviors and related entities offer nothing."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec
from pydantic import BaseModel
from typing_extensions import TypeAliasType, is_typeddict

from stateflows_es.app import App
from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.behavior import Behavior, Engine
from stateflows_es.behaviors.entities.access import type_of_field
from stateflows_es.behaviors.entities.entity import Entity
from stateflows_es.behaviors.machines.engine import MachineEngine
from stateflows_es.behaviors.upcasting import leading_to
from stateflows_es.model.events import BUILT_INS, Event, Initialize, Startup, wire_name
from stateflows_es.model.outcome import Instance
from stateflows_es.model.tokens import TokensInput, has_subtypes
from stateflows_es.model.values import subclasses_of, type_name

KINDS = {"StateMachine": "stateMachines", "Activity": "activities", "Action": "actions", "Entity": "entities"}

_NEVER_SENT = (Event, Startup, TokensInput)
_STANDS_FOR = ("__value__", "__supertype__")
"""Of an alias, and of a `NewType`."""


class Projection(NamedTuple):
    type: type
    streams: bool


@dataclass(eq=False)
class Offering:
    """Types go by their names on the wire. Where versions differ, the newest comes first."""

    behaviors: list[Behavior]
    engines: list[Engine]
    events: dict[str, list[type]] = field(default_factory=dict)
    """The models that each may be written for, those of upcasters included."""
    upcasts: dict[str, list[type]] = field(default_factory=dict)
    """What upcasters may make of an event on its way to a handler."""
    inputs: dict[str, type] = field(default_factory=dict)
    outputs: dict[str, type] = field(default_factory=dict)
    projections: dict[str, Projection] = field(default_factory=dict)
    readable: dict[str, Any] = field(default_factory=dict)
    writable: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        newest = self.behaviors[0]
        self.kind, self.name, self.class_key = newest.kind, newest.name, newest._class_key
        self.has_default_instance = newest._policy.default_instance is not False and self.kind != Entity.kind
        self.is_stateless = newest._policy.stateless
        info = next(filter(None, (engine.announce("", Instance()) for engine in self.engines)), None)
        self.info_name = None if info is None else info.type
        """None with `publish_info=False`."""
        starts = (msgspec.json.decode(engine.describe("", Instance()))["expected_events"] for engine in self.engines)
        self.takes_initialize = any(wire_name(Initialize) in names for names in starts)
        outlines = [behavior._outline() for behavior in self.behaviors]
        self.data_types = [kind for each in outlines for kind in (each.data_type, *each.state_data.values()) if kind]

    def is_or_extends(self, other: Behavior) -> bool:
        return any(other._class_key in (behavior._class_key, *behavior._bases) for behavior in self.behaviors)


def offerings_of(app: App) -> dict[str, Offering]:
    """By class key."""
    offerings = {}
    for class_key, pipeline in app._pipelines.items():
        if pipeline.lineage:
            continue
        behaviors = sorted((b for b in app._behaviors if b._class_key == class_key), key=lambda b: -b.version)
        if isinstance(newest := behaviors[0], Entity):
            behaviors = [newest]
        offering = offerings[class_key] = Offering(behaviors, [pipeline.engines[b.version] for b in behaviors])
        for behavior, engine in zip(behaviors, offering.engines, strict=True):
            _add_events(offering, app, behavior, engine)
            if isinstance(engine, ActivityEngine):
                _add_tokens(offering, engine)
        if isinstance(newest, Entity):
            _add_views(offering, newest)
    return offerings


def _add_events(offering: Offering, app: App, behavior: Behavior, engine: Engine) -> None:
    # A machine also takes what it forwards to the behaviors that it hosts.
    named = engine.event_types.values() if isinstance(engine, MachineEngine) else behavior._outline().events
    events = [event for event in named if event not in _NEVER_SENT and wire_name(event) not in BUILT_INS]
    older = [(upcaster.name, upcaster.old) for upcaster in leading_to(events, app._hooks.upcasters)]
    for name, model in (*((wire_name(event), event) for event in events), *older):
        if model not in (models := offering.events.setdefault(name, [])):
            models.append(model)
    for name, _ in older:
        chains = app._hooks.upcasters.chains(name, engine.event_types)
        offering.upcasts.setdefault(name, []).extend(upcaster.new for chain in chains for upcaster in chain)


def _add_tokens(offering: Offering, engine: ActivityEngine) -> None:
    for tokens, pins in (offering.inputs, "input"), (offering.outputs, "output"):
        for kind in (kind for pin in engine.graph.root.inner(pins) for kind in pin.types):  # type: ignore[arg-type]
            if kind not in (object, Event):
                tokens.setdefault(type_name(kind), kind)


def _add_views(offering: Offering, entity: Entity[Any]) -> None:
    blueprint = entity._blueprint
    for each in blueprint.projections:
        offering.projections[type_name(each.type)] = Projection(each.type, "self" in each.scopes)
    for name, about in blueprint.data_type.model_fields.items():
        annotation = type_of_field(about)
        try:
            hash(annotation)
        except TypeError:  # Types are the keys of caches.
            annotation = TypeAliasType(name, annotation)  # type: ignore[misc]
        for fields, allowed in (offering.readable, blueprint.readable), (offering.writable, blueprint.writable):
            if name in allowed:
                fields[name] = annotation


def with_subtypes(token: type) -> list[type]:
    """An output pin gives those too, under its own type's name."""
    return [token, *subclasses_of(token)] if has_subtypes(token) else [token]


def types_within(annotations: Iterable[Any]) -> frozenset[type]:
    """The classes that values of these types show: their own, and those of their fields and items at any depth."""
    found: set[type] = set()
    pending, seen = list(annotations), {}
    while pending:
        if id(annotation := pending.pop()) in seen:  # An alias may be recursive.
            continue
        seen[id(annotation)] = annotation
        if not isinstance(annotation, type) or get_origin(annotation):
            inner = get_origin(annotation), *(getattr(annotation, name, None) for name in _STANDS_FOR)
            pending += [*get_args(annotation), *filter(None, inner)]
        else:
            found.add(annotation)
            pending += _field_types(annotation)
    return frozenset(found)


@cache
def _field_types(kind: type) -> tuple[Any, ...]:
    return tuple(_declared_in(kind))


def _declared_in(kind: type) -> Iterator[Any]:
    if issubclass(kind, BaseModel):
        yield from (about.annotation for about in kind.model_fields.values())
        yield from (about.return_type for about in kind.model_computed_fields.values())
    elif dataclasses.is_dataclass(kind) or is_typeddict(kind) or issubclass(kind, tuple):
        with suppress(NameError):  # it was defined in a function, with annotations as text
            yield from get_type_hints(kind).values()

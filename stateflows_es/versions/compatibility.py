"""What is recorded of each definition, and whether changed code can take its place under the same version."""

import json
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stateflows_es.app import App
from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.outline import Placement
from stateflows_es.behaviors.upcasting import Upcasters, leading_to
from stateflows_es.model.events import BUILT_INS, wire_name
from stateflows_es.model.offers import version_ability
from stateflows_es.model.values import type_name
from stateflows_es.versions.comparison import schema_changes
from stateflows_es.versions.json_schemas import JsonSchema, schema_of
from stateflows_es.wire.catalog import Catalog, Entry, definition_entry

Version: TypeAlias = tuple[str, int]
"""A class, such as `StateMachine/Order`, and one of its versions."""


class Description(Struct, frozen=True):
    """`msgspec.json` writes and reads it."""

    class_key: str
    version: int
    events: dict[str, JsonSchema] = {}
    upcasts: dict[str, list[JsonSchema]] = {}
    """By wire name, the earlier models that an upcaster reads."""
    data: JsonSchema | None = None
    """None if no instance is stored."""
    states: dict[str, Placement] = {}
    state_data: dict[str, JsonSchema] = {}
    timers: list[str] = []
    nodes: list[str] = []
    flows: list[str] = []
    tokens: dict[str, JsonSchema] = {}
    earlier: list[str] = []
    """In the catalog, the fingerprints of the descriptions that this one has replaced."""
    vacant: bool = False
    """In the catalog: a worker that lacks this version has found no instance on it."""
    root: str = ""
    """For an embedded behavior or a related entity, the class of its root behavior."""

    def __str__(self) -> str:
        return version_ability(self.class_key, self.version)

    @property
    def key(self) -> Version:
        return self.class_key, self.version

    @property
    def fingerprint(self) -> str:
        return sha256(msgspec.json.encode(replace(self, earlier=[], vacant=False), order="sorted")).hexdigest()[:16]

    @property
    def entry(self) -> Entry:
        fields = msgspec.to_builtins(self)
        for name in ("events", "state_data", "tokens"):
            fields[name] = {key: json.dumps(schema) for key, schema in fields[name].items()}
        fields["upcasts"] = {key: list(map(json.dumps, schemas)) for key, schemas in self.upcasts.items()}
        fields["data"] = None if self.data is None else json.dumps(self.data)
        return definition_entry(self.class_key, self.version, fields)


def describe_app(app: App) -> dict[Version, Description]:
    """Embedded behaviors and related entities are classes of their own."""
    described = (_describe(behavior, app._hooks.upcasters) for behavior in app._behaviors)
    return {each.key: each for each in described}


def described_in(catalog: Catalog) -> dict[Version, Description]:
    described = {}
    for (class_key, version), fields in catalog.definitions.items():
        for name in ("events", "state_data", "tokens"):
            fields[name] = {key: json.loads(schema) for key, schema in fields[name].items()}
        fields["upcasts"] = {key: list(map(json.loads, schemas)) for key, schemas in fields["upcasts"].items()}
        fields["data"] = fields["data"] and json.loads(fields["data"])
        described[class_key, version] = msgspec.convert(
            fields | {"class_key": class_key, "version": version}, Description
        )
    return described


def incompatibilities(old: Description, new: Description, *, events: bool = True) -> list[str]:
    """A sentence for each change that stored instances or, with `events`, senders would not survive."""
    changes = [
        *_in_states(old, new),
        *_in_graph(old, new),
        *_in_data(old, new),
        *(_in_events(old, new) if events else ()),
    ]
    return [f"{new}: {change}" for change in changes]


def idle_upcasters(description: Description) -> Iterator[str]:
    """Only a validator, which no schema shows, could still turn the old data away from the current model."""
    for name, schemas in description.upcasts.items():
        current = description.events.get(name)
        if current is not None and any(not schema_changes(old, current, name, stored=True) for old in schemas):
            yield (
                f"{description}: {name} reads all the data of an earlier model as it is, so that model's upcaster "
                "never runs. If a field's meaning has changed, rename the field"
            )


def _describe(behavior: Behavior, upcasters: Upcasters) -> Description:
    outline = behavior._outline()
    events = {wire_name(event): event for event in outline.events if wire_name(event) not in BUILT_INS}
    upcasts: dict[str, list[JsonSchema]] = {}
    for upcaster in leading_to(events.values(), upcasters):
        upcasts.setdefault(upcaster.name, []).append(schema_of(upcaster.old, stored=False))
    data_type: Any = outline.data_type
    return Description(
        behavior._class_key,
        behavior.version,
        {name: schema_of(event, stored=False) for name, event in events.items()},
        upcasts,
        None if behavior._policy.stateless else schema_of(data_type, stored=True),
        dict(outline.states),
        {name: schema_of(kind, stored=True) for name, kind in outline.state_data.items()},
        sorted(outline.timers),
        sorted(outline.nodes),
        sorted(outline.flows),
        {type_name(kind): schema_of(kind, stored=True) for kind in outline.tokens},
        root=behavior._lineage[-1] if behavior._lineage else "",
    )


def _in_states(old: Description, new: Description) -> Iterator[str]:
    for name, before in old.states.items():
        if (after := new.states.get(name)) is None:
            yield f"the state {name} is gone"
        elif (before.parent, before.region) != (after.parent, after.region):
            yield f"the state {name} has moved from {_where(before)} to {_where(after)}"
        elif before.final != after.final:
            yield f"the state {name} is {'now' if after.final else 'no longer'} final"
    gone = tuple(f"{name}." for name in old.states if name not in new.states)
    for name in old.timers:
        if name not in new.timers and not name.startswith(gone):
            yield _lost_timer(name, old, new)
    regions = {(place.parent, place.region) for place in old.states.values()}
    for name, place in new.states.items():
        is_entered = place.initial and place.parent in old.states and name not in old.states
        if is_entered and (place.parent, place.region) not in regions:
            yield f"the state {place.parent} has a new region, whose {name} its instances have not entered"


def _lost_timer(name: str, old: Description, new: Description) -> str:
    state = tuple(f"{each}." for each in new.states if name.startswith(f"{each}."))
    if not (gained := [repr(each) for each in new.timers if each.startswith(state) and each not in old.timers]):
        return f"the timer {name!r} is gone, and would fail where it is pending"
    return (
        f"the timer {name!r} is gone or renamed, and would fail where it is pending; its state has gained "
        f"{' and '.join(gained)}"
    )


def _where(place: Placement) -> str:
    return (f"region {place.region + 1} of " if place.region else "") + (place.parent or "the top level")


def _in_graph(old: Description, new: Description) -> Iterator[str]:
    gone = [name for name in old.nodes if name not in new.nodes]
    yield from (f"the node {name} is gone" for name in gone)
    for name in old.flows:
        if name not in new.flows and not any(node in name for node in gone):
            yield f"the flow {name} is gone"
    for name, schema in old.tokens.items():
        if name in new.tokens:
            yield from schema_changes(schema, new.tokens[name], f"the token {name}", stored=True)
        else:
            yield f"no flow carries the token {name} any more"


def _in_data(old: Description, new: Description) -> Iterator[str]:
    if old.data is not None:
        yield from schema_changes(old.data, {"type": "null"} if new.data is None else new.data, "data", stored=True)
    for state, schema in old.state_data.items():
        if state in new.state_data:
            yield from schema_changes(schema, new.state_data[state], f"{state}'s data", stored=True)
        elif state in new.states:
            yield f"the state {state} no longer has data, and its stored values would be lost"


def _in_events(old: Description, new: Description) -> Iterator[str]:
    for name, schema in old.events.items():
        if any(not schema_changes(schema, earlier, name) for earlier in new.upcasts.get(name, ())):
            continue
        if name in new.events:
            yield from schema_changes(schema, new.events[name], f"the event {name}")
        else:
            yield f"the event {name} is no longer taken"

"""What later code has added to a version, and whether an instance or an event holds any of it."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from stateflows_es.app import App
from stateflows_es.behaviors.outline import Outline
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import wire_name
from stateflows_es.model.offers import definition_ability
from stateflows_es.model.outcome import Instance
from stateflows_es.model.tokens import TokensInput
from stateflows_es.model.values import codec_of
from stateflows_es.versions.comparison import lost_fields
from stateflows_es.versions.compatibility import Description, Version, describe_app, described_in
from stateflows_es.wire.catalog import Catalog

_INPUT = wire_name(TokensInput)


class Comparer:
    def __init__(self, app: App) -> None:
        self._app = app

    def additions_in(self, catalog: Catalog) -> dict[Version, "Additions"]:
        """For each version of the app that the catalog describes otherwise."""
        deployed, found = described_in(catalog), {}
        for behavior in self._app._behaviors:
            later = deployed.get(version := (behavior._class_key, behavior.version))
            if later and not later.vacant and later.fingerprint != self._own[version].fingerprint:
                found[version] = Additions(later, self._own[version], behavior._outline())
        return found

    @cached_property
    def _own(self) -> dict[Version, Description]:
        return describe_app(self._app)


class Additions:
    """Where it goes by a name alone, it may take something old for new, but never the reverse."""

    def __init__(self, later: Description, own: Description, outline: Outline) -> None:
        self.ability = definition_ability(*later.key, later.fingerprint)
        self._outline = outline
        self._data_differs = later.data != own.data and own.data is not None
        self._state_data = {state for state, schema in later.state_data.items() if schema != own.state_data.get(state)}
        self._states = later.states.keys() - own.states.keys()
        self._timers = {*later.timers, *later.nodes} - {*own.timers, *own.nodes}
        self._new_events = later.events.keys() - own.events.keys() - own.upcasts.keys()
        self._event_fields = {
            name: set.intersection(*(lost_fields(schema, each) for each in (known, *own.upcasts.get(name, ()))))
            for name, schema in later.events.items()
            if (known := own.events.get(name)) is not None
        }
        tokens = later.tokens.keys() & own.tokens.keys()
        token_fields = {field for name in tokens for field in lost_fields(later.tokens[name], own.tokens[name])}
        self._event_fields[_INPUT] = token_fields
        self._tokens = sorted(later.tokens.keys() - tokens)
        graph = {
            "node": {*later.nodes} - {*own.nodes},
            "flow": {*later.flows} - {*own.flows},
            "token": {*self._tokens},
            "token field": token_fields,
        }
        self._in_image = {
            _quoted(name): f"the {kind} {name}" for kind, names in graph.items() for name in sorted(names)
        }

    def held_by(self, instance: Instance) -> str:
        return next(filter(None, self._parts_of(instance)), "")

    def set_by(self, event: Envelope) -> str:
        if event.type == _INPUT and (token := next((t for t in self._tokens if _quoted(t) in event.data), "")):
            return f"the token {token}"
        if not (added := self._event_fields.get(event.type)):
            return ""
        try:
            found = added.intersection(path.rpartition(".")[2] for path in _paths(json.loads(event.data)))
        except (ValueError, RecursionError):  # Its turn says what is wrong with it.
            return ""
        return f"the field {min(found)} of {event.type}" if found else ""

    def _parts_of(self, instance: Instance) -> Iterator[str]:
        states = (state for group in (instance.states, *instance.history.values()) for state in group)
        yield from (f"the state {state}" for state in states if state in self._states)
        yield from (f"the timer {timer.name!r}" for timer in instance.timers if timer.name in self._timers)
        if self._data_differs and instance.data != b"null":
            yield _lost(instance.data, self._outline.data_type, "data")
        for state, stored in instance.state_data.items():
            if state in self._state_data:
                kind, what = self._outline.state_data.get(state), f"{state}'s data"
                yield what if kind is None else _lost(stored, kind, what)
            yield from (what for name, what in self._in_image.items() if name in stored)
        for event in (each.envelope for each in instance.deferred):
            yield f"a deferred {event.type}" if event.type in self._new_events else self.set_by(event)


def _lost(stored: bytes, kind: Any, what: str) -> str:
    """What this code would not write back."""
    codec = codec_of(kind)
    try:
        kept = codec.store(codec.load(stored), what)
        lost = {*_paths(json.loads(stored))} - {*_paths(json.loads(kept))}
    except Exception:  # A type has been widened, and a user's validator may raise anything.
        return f"a value in {what}"
    return what + min(lost) if lost else ""


def _quoted(name: str) -> bytes:
    return json.dumps(name, ensure_ascii=False).encode()


def _paths(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield f"{path}.{name}"
            yield from _paths(part, f"{path}.{name}")
    elif isinstance(value, list):
        for part in value:
            yield from _paths(part, f"{path}[]")

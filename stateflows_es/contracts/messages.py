"""All that passes between an app and other programs, with its schemas."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import msgspec

from stateflows_es.app import App
from stateflows_es.behaviors.actions.engine import ActionEngine
from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.behavior import Engine
from stateflows_es.contracts import publications
from stateflows_es.contracts.derivation import Avro, Inexpressible, avro_schema
from stateflows_es.contracts.json_schemas import JsonSchema, for_export
from stateflows_es.contracts.names import plain_name
from stateflows_es.contracts.writers import models_read_by
from stateflows_es.model.events import Request, response_type
from stateflows_es.model.results import Info
from stateflows_es.model.values import type_name
from stateflows_es.versions.compatibility import Version

Role: TypeAlias = Literal["event", "token", "response", "notification"]

_ROLES: tuple[Role, ...] = ("event", "token", "response", "notification")
_STEM_LENGTH = 100


@dataclass
class Message:
    role: Role
    name: str
    """Its type on the wire. A response goes by its request's."""
    model: Any
    json_schema: JsonSchema
    behaviors: list[Version] = field(default_factory=list)
    stem: str = ""
    """Names its files. No other of its role has it, in upper or lower case."""
    avro: Avro | None = None
    avro_error: str = ""


def messages_of(app: App) -> list[Message]:
    """Where models share a name, that of the newest version comes first."""
    found: dict[tuple[Role, str, Any], Message] = {}

    def note(role: Role, name: str, model: Any) -> Message:
        if (role, name, model) not in found:
            found[role, name, model] = _message(role, name, model)
        return found[role, name, model]

    for class_key, pipeline in sorted(app._pipelines.items()):
        for version in sorted(pipeline.engines, reverse=True):
            for use in dict.fromkeys(_uses(app, pipeline.engines[version])):
                note(*use).behaviors.append((class_key, version))
    for name, model in sorted(publications.found_in_source(app), key=lambda pair: pair[1].__module__):
        note("notification", name, model)

    messages = sorted(found.values(), key=lambda message: (_ROLES.index(message.role), message.name))
    uses: Counter[tuple[Role, str]] = Counter()
    for message in messages:
        stem = plain_name(message.name)[:_STEM_LENGTH]
        uses[place := (message.role, stem.lower())] += 1
        message.stem = stem if uses[place] == 1 else f"{stem}-{uses[place]}"
    return messages


def _uses(app: App, engine: Engine) -> Iterator[tuple[Role, str, Any]]:
    for name, model in models_read_by(app, engine):
        yield "event", name, model
        if issubclass(model, Request):
            yield "response", name, response_type(model)
    tokens: list[Any] = []
    if isinstance(engine, ActivityEngine):
        tokens += [kind for pin in engine.graph.root.inner("input") for kind in pin.types]
    elif isinstance(engine, ActionEngine):
        tokens += engine._script.consumes
    yield from (("token", type_name(kind), kind) for kind in tokens if isinstance(kind, type))
    yield from (("notification", name, kind) for name, kind in publications.declared_by(engine))


def _message(role: Role, name: str, model: Any) -> Message:
    if model is Info:  # msgspec writes it
        return Message(role, name, model, msgspec.json.schema(Info))
    is_read = role in ("event", "token")
    message = Message(role, name, model, for_export(model, "validation" if is_read else "serialization"))
    if role == "event":
        try:
            message.avro = avro_schema(name, model)
        except Inexpressible as error:
            message.avro_error = str(error)
    return message

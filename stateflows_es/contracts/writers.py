"""The schemas that a single-object fingerprint may name: those of the app's models, and those in a directory."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from stateflows_es.app import App
from stateflows_es.behaviors.behavior import Engine
from stateflows_es.behaviors.upcasting import leading_to
from stateflows_es.contracts.derivation import Inexpressible, avro_schema
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.events import defined_as
from stateflows_es.model.keys import class_of
from stateflows_es.wire.avro_types import BadSchema, EventSchema


def read_schema_file(path: Path) -> EventSchema:
    try:
        return EventSchema(json.loads(path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}") from None
    except BadSchema as error:
        raise UsageError(f"cannot use {path}: {error}") from None


def read_schema_dir(directory: Path) -> list[EventSchema]:
    if not directory.is_dir():
        raise UsageError(f"bad setting schema_dir (STATEFLOWS_SCHEMA_DIR): there is no directory {directory}")
    return [read_schema_file(path) for path in sorted(directory.rglob("*.avsc")) if path.is_file()]


def models_read_by(app: App, engine: Engine) -> list[tuple[str, type]]:
    """Each with its name on the wire. Those that an upcaster reads come last."""
    upcasters = leading_to(engine.event_types.values(), app._hooks.upcasters)
    return [*engine.event_types.items(), *((upcaster.name, upcaster.old) for upcaster in upcasters)]


@cache
def derived(name: str, model: type) -> EventSchema:
    return EventSchema(avro_schema(name, model))


class UnknownFingerprint(BadSchema):
    pass


class Writers:
    """A model's schema is derived when its first Avro event comes, so an app without any pays nothing."""

    def __init__(self, app: App, others: Iterable[EventSchema]) -> None:
        self._app = app
        self._others: dict[str, list[EventSchema]] = {}
        for schema in others:
            self._others.setdefault(schema.fingerprint, []).append(schema)
        self._found: dict[tuple[str, str, str], EventSchema] = {}
        self._own: dict[tuple[str, str], tuple[list[EventSchema], str]] = {}

    def knows(self, key: str, name: str) -> bool:
        return class_of(key) in self._app._pipelines and bool(self._models(class_of(key), name))

    def newest(self, key: str, name: str) -> EventSchema | None:
        return next(iter(self._derived(key, name)[0]), None)

    def by_fingerprint(self, key: str, name: str, fingerprint: str) -> EventSchema:
        """Raises `BadSchema`."""
        if (found := self._found.get((class_of(key), name, fingerprint))) is not None:
            return found
        own, lack = self._derived(key, name)
        same = [schema for schema in own if schema.fingerprint == fingerprint] + self._others.get(fingerprint, [])
        fitting = [schema for schema in same if schema.event in (None, name)]
        if not same:
            current = f"This worker's {name} has {own[0].fingerprint}" if own else lack or f"No behavior takes {name}"
            raise UnknownFingerprint(
                f"it is unknown. {current}. Put the sender's .avsc file in STATEFLOWS_SCHEMA_DIR, restart the workers "
                "and redrive the event; `stateflows schemas export` gives the current schemas"
            )
        if not fitting:
            raise BadSchema(f"it is the schema of {excerpt(str(same[0].event))}, not of {excerpt(name)}")
        if any(schema.meaning != fitting[0].meaning for schema in fitting):
            raise BadSchema(
                "two schemas have it, which differ in a logical type or a scale, so the data has two meanings. "
                "Keep only the sender's in STATEFLOWS_SCHEMA_DIR, or rename the field that has changed"
            )
        if own:  # Otherwise the name may be anything that a sender makes up.
            self._found[class_of(key), name, fingerprint] = fitting[0]
        return fitting[0]

    def _derived(self, key: str, name: str) -> tuple[list[EventSchema], str]:
        """The newest first, and why one is missing."""
        place = class_of(key), name
        if place not in self._own:
            if not self.knows(key, name):
                return [], ""
            schemas, lack = [], ""
            for model in self._models(*place):
                try:
                    schemas.append(derived(name, model))
                except (Inexpressible, BadSchema, RecursionError) as error:
                    lack = str(error)
            self._own[place] = schemas, lack
        return self._own[place]

    def _models(self, class_key: str, name: str) -> list[type]:
        engines = self._app._pipelines[class_key].engines
        newest_first = (engines[version] for version in sorted(engines, reverse=True))
        models = [model for engine in newest_first for each, model in models_read_by(self._app, engine) if each == name]
        # One that this behavior does not take is still read, and ends as it would in JSON.
        if not models and (elsewhere := defined_as(name)):
            return [elsewhere]
        return models

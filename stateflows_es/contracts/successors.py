"""The events of which other deployed code has a model that this code lacks."""

from functools import cached_property

from stateflows_es.app import App
from stateflows_es.versions.compatibility import Description, describe_app, described_in
from stateflows_es.versions.json_schemas import JsonSchema
from stateflows_es.wire.catalog import Catalog


class Successors:
    """The catalog has no Avro fingerprints, so any that is unknown here may be that of such a model."""

    def __init__(self, app: App, catalog: Catalog) -> None:
        self._app = app
        self._catalog = catalog
        self._changes = -1
        self._found: set[tuple[str, str]] = set()

    def exist(self, class_key: str, name: str) -> bool:
        if self._changes != self._catalog.changes:
            self._changes = self._catalog.changes
            deployed = (model for each in described_in(self._catalog).values() for model in _models_in(each))
            self._found = {model[:2] for model in deployed if model not in self._own}
        return (class_key, name) in self._found

    @cached_property
    def _own(self) -> list[tuple[str, str, JsonSchema]]:
        return [model for each in describe_app(self._app).values() for model in _models_in(each)]


def _models_in(description: Description) -> list[tuple[str, str, JsonSchema]]:
    upcast = ((name, schema) for name, schemas in description.upcasts.items() for schema in schemas)
    return [(description.class_key, name, schema) for name, schema in (*description.events.items(), *upcast)]

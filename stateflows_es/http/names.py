"""The types that a caller can name or be shown, by their names on the wire and in camelCase."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

import msgspec

from stateflows_es.app import App
from stateflows_es.contracts import publications
from stateflows_es.http.casing import Casing, camel, casing_of
from stateflows_es.http.offerings import Offering, with_subtypes
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.events import Event, Request, wire_name
from stateflows_es.model.results import Info
from stateflows_es.model.tokens import has_subtypes
from stateflows_es.model.values import subclasses_of, type_name

_INFO_CASING = Casing(msgspec.json.schema(Info), outward=True)


class Names:
    """Nothing declares what a handler publishes, so any event class of the program may be a notification."""

    def __init__(self, app: App, offerings: Iterable[Offering]) -> None:
        known: list[tuple[str, type]] = [
            pair
            for pipeline in app._pipelines.values()
            for version in sorted(pipeline.engines, reverse=True)
            for pair in publications.declared_by(pipeline.engines[version])
        ]
        self._outputs: dict[str, Any] = {}
        for offering in offerings:
            known += [(name, model) for name, models in offering.events.items() for model in models]
            known += [(name, model) for name, models in offering.upcasts.items() for model in models]
            known += [(name, kind) for name, token in offering.outputs.items() for kind in with_subtypes(token)]
            self._outputs |= {name: reduce(or_, with_subtypes(token)) for name, token in offering.outputs.items()}
            known += [*offering.inputs.items(), *((name, each.type) for name, each in offering.projections.items())]
        bases = [kind for _, kind in known if has_subtypes(kind) and not issubclass(kind, Event)]
        known += [(type_name(kind), kind) for base in bases for kind in subclasses_of(base)]  # tokens match subtypes
        own_modules = {kind.__module__ for _, kind in known}
        others = sorted(subclasses_of(Event), key=lambda event: event.__module__ not in own_modules)
        known += [(wire_name(event), event) for event in others if _may_be_published(event)]
        self._types: dict[str, list[type]] = {}
        for name, kind in dict.fromkeys(known):
            self._types.setdefault(name, []).append(kind)
        self._by_camel = {camel(name): name for name in reversed(self._types)}

    def types(self, name: str) -> list[type]:
        """All that have this name on the wire, the likeliest first. The status of an instance is an `Info`."""
        return self._types.get(name, [])

    @property
    def in_camel_case(self) -> list[str]:
        return sorted(self._by_camel)

    def on_the_wire(self, name: str) -> str:
        if name not in self._types and name not in self._by_camel:
            raise UsageError(f"the app has no notification {excerpt(name)}")
        return name if name in self._types else self._by_camel[name]

    def recased(self, name: str, data: bytes) -> bytes:
        kind: Any = self._outputs.get(name) or next(iter(self.types(name)), Any)
        return recase_info(data) if kind is Info else casing_of(kind, "serialization")(data)


def _may_be_published(event: type[Event]) -> bool:
    return not (
        event.__module__.startswith("stateflows_es.model.") or event.__pydantic_generic_metadata__["origin"] is Request
    )


def recase_info(data: bytes) -> bytes:
    """Its events go by the names of their routes."""
    info = msgspec.json.decode(_INFO_CASING(data))
    return msgspec.json.encode(info | {"expectedEvents": [camel(name) for name in info.get("expectedEvents", ())]})

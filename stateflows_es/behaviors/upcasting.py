"""Reading an event that was written for an earlier model."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from pydantic import AliasChoices, AliasPath, BaseModel, ValidationError

from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, wire_name
from stateflows_es.model.values import codec_of


class Upcaster(NamedTuple):
    old: type[BaseModel]
    new: type[Event]
    function: Callable[[Any], Any]

    @property
    def name(self) -> str:
        """What the old events are called on the wire."""
        return wire_name(self.old if issubclass(self.old, Event) else self.new)


Chain: TypeAlias = tuple[Upcaster, ...]


class Upcasters:
    def __init__(self) -> None:
        self.by_name: dict[str, list[Upcaster]] = {}
        self._by_old: dict[type, Upcaster] = {}

    def add(self, upcaster: Upcaster) -> None:
        self.by_name.setdefault(upcaster.name, []).append(upcaster)
        self._by_old[upcaster.old] = upcaster

    def mistake_in(self, old: type[BaseModel], new: type[Event]) -> str:
        if old in self._by_old:
            return f"{old.__name__} already has an upcaster, to {self._by_old[old].new.__name__}"
        later: type = new
        while later is not old and later in self._by_old:
            later = self._by_old[later].new
        return f"{old.__name__} would be upcast to itself" if later is old else ""

    def __iter__(self) -> Iterator[Upcaster]:
        return iter(self._by_old.values())

    def chains(self, name: str, taken: Mapping[str, type[Event]]) -> list[Chain]:
        """The ways from an event of this name to a type that a definition takes, the shortest first."""
        found = []
        for first in self.by_name.get(name, ()):
            chain = [first]
            while (new := chain[-1].new) is not taken.get(wire_name(new)) and new in self._by_old:
                chain.append(self._by_old[new])
            # A version that still takes the old model gets the event as it is.
            if first.old is not taken.get(name) and taken.get(wire_name(new), taken.get(name, new)) is new:
                found.append(tuple(chain))
        return sorted(found, key=len)


def leading_to(events: Iterable[type[Event]], upcasters: Upcasters) -> list[Upcaster]:
    """Those whose results end as one of these events, the nearest first."""
    wanted: list[type] = list(events)
    found = []
    for model in wanted:
        for upcaster in upcasters:
            if upcaster.new is model and upcaster.old not in wanted:
                found.append(upcaster)
                wanted.append(upcaster.old)
    return found


def read(data: bytes, current: type[Event] | None, chains: Sequence[Chain]) -> Event:
    """Raises `ValidationError` if the data fits no model."""
    options: dict[type[BaseModel], Chain] = {current: ()} if current else {}
    options |= {chain[0].old: chain for chain in chains}
    model = _best_fit(data, list(options))
    event = codec_of(model).from_wire(data)
    for _, new, function in options[model]:
        name = getattr(function, "__name__", repr(function))
        try:
            event = function(event)
        except ValidationError as error:
            raise UsageError(f"the upcaster {name} failed: {error}") from error
        if type(event) is not new:
            raise UsageError(f"the upcaster {name} must return a {new.__name__}, not {event!r}")
    upcast: Event = event
    return upcast


def _best_fit(data: bytes, models: list[type[BaseModel]]) -> type[BaseModel]:
    """The one that knows the most of its fields: any model would ignore the others, and fill in its defaults."""
    if len(models) == 1:
        return models[0]
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        return models[0]
    known = {model: len(_names_in(model).intersection(fields)) if isinstance(fields, dict) else 0 for model in models}
    best = [model for model in models if known[model] == max(known.values())]
    if len(best) > 1:
        for extra in "forbid", None:
            for model in best:
                if _fits(data, model, extra):
                    return model
    return best[0]


def _fits(data: bytes, model: type[BaseModel], extra: Any) -> bool:
    try:
        model.model_validate_json(data, extra=extra)
    except ValidationError:
        return False
    return True


@cache
def _names_in(model: type[BaseModel]) -> frozenset[str | int]:
    names: set[str | int] = set()
    for name, field in model.model_fields.items():
        alias = field.validation_alias or name
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            names.add(choice.path[0] if isinstance(choice, AliasPath) else choice)
        if model.model_config.get("validate_by_name"):
            names.add(name)
    return frozenset(names)

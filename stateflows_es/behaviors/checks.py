"""The checks of a definition that every kind of behavior needs. Each gives files and lines with their mistakes."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from stateflows_es.model.events import BUILT_INS, Event


def in_data_type(site: str, data_type: Any, *, needs_defaults: bool) -> Iterator[tuple[str, str]]:
    if data_type is None:
        return
    if not (isinstance(data_type, type) and issubclass(data_type, BaseModel)):
        yield site, f"data= takes a pydantic model class, not {data_type!r}"
    elif needs_defaults:
        for name, field in data_type.model_fields.items():
            if field.is_required():
                yield site, f"{data_type.__name__}.{name} has no default, and no initializer gives it a value"


def in_event_types(uses: Iterable[tuple[str, Any]], inability: str) -> Iterator[tuple[str, str]]:
    by_name: dict[str, type[Event]] = {}
    for site, event in uses:
        if not (isinstance(event, type) and issubclass(event, Event)) or event is Event:
            yield site, f"{event!r} is not a subclass of Event"
        elif event in BUILT_INS.values():
            yield site, f"{event.__name__} is a built-in event, which {inability}"
        elif (name := event.__markers__.name) in BUILT_INS:
            yield site, f"{name} is a built-in event; give yours another wire name with name="
        elif by_name.setdefault(name, event) is not event:
            yield site, f"two event classes have the wire name {name}; rename one with name="

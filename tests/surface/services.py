"""Lists what an operator or another program sees: commands, settings, routes and metrics."""

import os
import re
from collections.abc import Iterator, Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from unittest.mock import patch

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from stateflows_es import Action, Activity, App, Entity, Event, StateMachine
from stateflows_es.http import Gateway
from stateflows_es.http.settings import GatewaySettings
from stateflows_es.monitoring.server import PATHS
from tests.surface.source import PACKAGE, ROOT

_BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "min": ">=", "max": "<=", "pattern": "matches "}


def commands(command: Any, path: str = "stateflows") -> Iterator[str]:
    """Types come from our own annotations, since typer's names for them change between its releases."""
    yield path + "  # hidden" * command.hidden
    types = get_type_hints(command.callback, include_extras=True) if command.params else {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = sorted((each for each in command.params if each not in arguments), key=lambda each: each.opts)
    for each in *arguments, *options:
        name = (
            each.name.upper()
            if each in arguments
            else " / ".join(map(" ".join, filter(None, [each.opts, each.secondary_opts])))
        )
        default = "required" if each.required else each.default
        yield f"    {path} {name}: {_described(types[each.name], default, get_args(types[each.name])[1:])}"
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands(inner, f"{path} {name}")


def settings() -> list[str]:
    prefix = GatewaySettings.model_config["env_prefix"]
    with patch.dict(os.environ, HOME="/HOME", clear=True):
        lines = [f"{prefix}{name.upper()}: {_field(field)}" for name, field in GatewaySettings.model_fields.items()]
    text = "".join(path.read_text() for path in (ROOT / PACKAGE).rglob("*.py"))
    read_directly = set(re.findall(rf"""(?:environ\.get\(|environ\[|getenv\()["']({prefix}\w+)""", text))
    return sorted([*lines, *read_directly])


def routes() -> list[str]:
    """The console's page has routes of its own below it, which docs/console.md says may change."""
    lines = [(path, "GET") for path in PATHS]
    parameters = set()
    for entry in Gateway(_app_of_every_kind())._site.entries:
        if not entry.path.startswith("/dashboard/"):
            query = entry.contract.query.model_fields.values() if entry.contract and entry.contract.query else ()
            names = sorted(field.alias + "=true" * (field.default is True) for field in query)
            lines.append((entry.path + f"?{'&'.join(names)}" * bool(names), entry.route.method))
            parameters |= {f"?{field.alias}: {_field(field)}" for field in query if field.annotation is not bool}
    return [*(f"{method} {path}" for path, method in sorted(lines)), *sorted(parameters)]


def metrics() -> list[str]:
    """From the manual, which tests/monitoring/test_services.py holds to what running services report."""
    rows = re.findall(r"^\| `(stateflows_\w+)` \|(.*?)\|", (ROOT / "docs" / "monitoring.md").read_text(), re.MULTILINE)
    return sorted(f"{name}{{{', '.join(sorted(re.findall('[a-z_]+', labels)))}}}" for name, labels in rows)


def _field(field: FieldInfo) -> str:
    default = "required" if field.is_required() else field.get_default(call_default_factory=True)
    return _described(field.annotation, default, field.metadata)


def _described(annotation: Any, default: object, limits: Sequence[object]) -> str:
    bounds = [
        f"{sign}{bound}"
        for limit in limits
        for name, sign in _BOUNDS.items()
        if (bound := getattr(limit, name, None)) is not None
    ]
    shown = default.value if isinstance(default, Enum) else default
    is_plain = shown is None or shown is False
    defaults = (
        [] if is_plain else ["required"] if shown == "required" else [f"default {shown if shown != '' else 'empty'}"]
    )
    return ", ".join([_type(annotation), *bounds, *defaults])


def _type(annotation: Any) -> str:
    origin, parts = get_origin(annotation), [each for each in get_args(annotation) if each not in (NoneType, ...)]
    if origin is Annotated:
        return _type(parts[0])
    if origin is Literal:
        return " | ".join(map(str, parts))
    if origin in (Union, UnionType):
        return " | ".join(map(_type, parts))
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(_type, parts))}]"
    return " | ".join(each.value for each in annotation) if issubclass(annotation, Enum) else annotation.__name__


class SomeEvent(Event): ...


class SomeToken(BaseModel): ...


class SomeProjection(BaseModel): ...


class _Data(BaseModel):
    some_field: int = 0


def _app_of_every_kind() -> App:
    machine = StateMachine("M")
    machine.state("S", initial=True).on(SomeEvent, do=lambda ctx, event: None)
    default = StateMachine("WithDefault", default_instance=True)
    default.state("S", initial=True)
    entity = Entity("E", data=_Data, readable=["some_field"], writable=["some_field"])
    entity.mutation(SomeEvent, do=lambda data, event: None)
    entity.projection(SomeProjection, do=lambda data: SomeProjection())
    action = Action("A", consumes=[SomeEvent])
    action.run(lambda ctx, event: None)
    activity = Activity("Y")
    activity.input(SomeToken).flow(to=activity.output(SomeToken))
    activity.accept(SomeEvent).then(activity.final())
    return App("app", [machine, default, entity, action, activity])

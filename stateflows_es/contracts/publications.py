"""The notifications that an app may publish, as far as its definitions and its source tell."""

import ast
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from stateflows_es.app import App
from stateflows_es.behaviors.actions.engine import ActionEngine
from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.behavior import Behavior, Engine
from stateflows_es.behaviors.entities.engine import EntityEngine
from stateflows_es.model.events import ActivityStreamFailure, Event
from stateflows_es.model.outcome import Instance
from stateflows_es.model.results import Info
from stateflows_es.model.values import type_name


def declared_by(engine: Engine) -> Iterator[tuple[str, type]]:
    """Each with its name on the wire."""
    if info := engine.announce("", Instance()):
        yield from ((name, Info) for name in (info.type, engine.customs.second_info) if name)
    kinds: list[Any] = []
    if isinstance(engine, ActivityEngine):
        root = engine.graph.root
        kinds += [kind for pin in root.inner("output") for kind in pin.types]
        kinds += [kind for node in root.walk() if node.kind == "publish" for kind in node.signature.gives or ()]
        kinds.append(ActivityStreamFailure)
    elif isinstance(engine, EntityEngine):
        kinds += [view.type for view in engine._views.values() if view.step.publish]
    elif isinstance(engine, ActionEngine):
        kinds += engine._script.produces
    yield from ((type_name(kind), kind) for kind in kinds if isinstance(kind, type) and kind not in (object, Event))


def found_in_source(app: App) -> Iterator[tuple[str, type]]:
    """Nothing declares what a handler publishes, so this reads the modules that lie beside the app's definitions."""
    seals = {behavior._seal for behavior in app._behaviors}
    modules = {
        module: Path(file).parent
        for module in list(sys.modules.values())
        if type(module) is ModuleType and isinstance(file := vars(module).get("__file__"), str)
    }
    homes = {
        directory
        for module, directory in modules.items()
        if any(issubclass(type(value), Behavior) and value._seal in seals for value in list(vars(module).values()))
    }
    for module, directory in modules.items():
        if directory in homes:
            yield from ((type_name(event), event) for event in _published_in(module))


def _published_in(module: ModuleType) -> Iterator[type[Event]]:
    try:
        tree = ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):
        return
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            for call in ast.walk(function):
                match call:
                    case ast.Call(func=ast.Attribute(attr="publish"), args=[argument, *_]):
                        for origin in _origins(argument, function):
                            yield from _events_named(origin, module)


def _origins(argument: ast.expr, function: ast.AST) -> Iterator[ast.expr]:
    """For a variable, its annotations and what is assigned to it."""
    if not isinstance(argument, ast.Name):
        yield argument
        return
    for node in ast.walk(function):
        match node:
            case ast.arg(arg=argument.id, annotation=ast.expr() as annotation):
                yield annotation
            case ast.AnnAssign(target=ast.Name(id=argument.id)):
                yield node.annotation
            case ast.Assign(targets=[ast.Name(id=argument.id)]):
                yield node.value


def _events_named(node: ast.expr, module: ModuleType) -> Iterator[type[Event]]:
    """A call's arguments are left out, since an event among them is only a field."""
    match node:
        case ast.Call(func=inner):
            yield from _events_named(inner, module)
        case ast.IfExp(body=first, orelse=second) | ast.BinOp(left=first, right=second):
            yield from (*_events_named(first, module), *_events_named(second, module))
        case ast.Name() | ast.Attribute():
            value: Any = module
            for name in ast.unparse(node).split("."):
                if not isinstance(value, ModuleType):
                    break
                value = vars(value).get(name)
            if isinstance(value, type) and issubclass(value, Event) and value is not Event:
                yield value

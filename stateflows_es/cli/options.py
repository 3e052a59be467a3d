"""The options that most commands share, and the app that they name."""

import importlib
import importlib.util
import os
import sys
import traceback
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from stateflows_es.app import App
from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.settings import Settings

AppOption = Annotated[
    str | None,
    typer.Option("--app", "-A", metavar="APP", help="module:attribute or file.py:attribute. [STATEFLOWS_APP]"),
]
ServersOption = Annotated[
    str | None,
    typer.Option("--bootstrap-servers", "-b", metavar="HOST:PORT", help="Kafka. [STATEFLOWS_BOOTSTRAP_SERVERS]"),
]
PrefixOption = Annotated[
    str | None, typer.Option("--prefix", help="Of the topics; by default the app's name. [STATEFLOWS_PREFIX]")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
KeyArgument = Annotated[str, typer.Argument(help="Such as host/StateMachine/Order/42.", show_default=False)]

given_before_command: dict[str, str | None] = {}
"""`stateflows -A shop:app worker` means the same as `stateflows worker -A shop:app`."""


def settings_from(servers: str | None, prefix: str | None, **others: Any) -> Settings:
    given = given_before_command
    return Settings.read(
        bootstrap_servers=servers or given.get("servers"), prefix=prefix or given.get("prefix"), **others
    )


def app_if_given(reference: str | None, settings: Settings) -> App | None:
    """For commands that only need to find the topics, for which a prefix is enough."""
    return None if settings.prefix and not reference_to(reference) else app_from(reference)


def app_name_from(reference: str | None, settings: Settings) -> str | None:
    return name_of_app(app_if_given(reference, settings))


def name_of_app(app: App | None) -> str | None:
    return None if app is None else app.name


def app_from(reference: str | None) -> App:
    reference = reference_to(reference)
    if not reference:
        raise UsageError("no app is given: pass -A module:attribute or -A file.py:attribute, or set STATEFLOWS_APP")
    source, _, attribute = reference.partition(":")
    module = module_from(source)
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, App):
        apps = [f"{source}:{name}" for name, value in vars(module).items() if isinstance(value, App)]
        hint = f"did you mean {' or '.join(apps)}?" if apps else "it defines none"
        raise UsageError(f"{source} has no App named {attribute or 'app'}; {hint}")
    return app


def reference_to(given: str | None) -> str | None:
    return given or given_before_command.get("app") or os.environ.get("STATEFLOWS_APP")


def module_from(source: str) -> ModuleType:
    path = Path(source)
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise UsageError(f"there is no file {source}")
    sys.path[:0] = [str(path.resolve().parent)] * is_file + [str(Path.cwd())]
    try:
        return _import_file(path) if is_file else importlib.import_module(source)
    except StateflowsError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
        is_stray = is_file and "no known parent package" in str(error)
        hint = ". Put an __init__.py beside it, or name it as a module: -A package.module:attribute" * is_stray
        raise UsageError(f"cannot import {source}: {type(error).__name__}: {error}{place}{hint}") from None


@cache
def _import_file(path: Path) -> ModuleType:
    # Under its own name, so that a module which imports it back gets the same classes.
    path = path.resolve()
    if packages := list(takewhile(lambda directory: (directory / "__init__.py").is_file(), path.parents)):
        root = packages[-1].parent
        sys.path.insert(0, str(root))
        parts = (path.parent if path.stem == "__init__" else path.with_suffix("")).relative_to(root).parts
        if all(part.isidentifier() for part in parts):
            return importlib.import_module(".".join(parts))
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_app"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

"""Imports a user's module, given by its name or as a file."""

import importlib
import importlib.util
import sys
import traceback
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from stateflows_es.model.errors import StateflowsError, UsageError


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

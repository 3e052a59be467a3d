"""Notices saves of the app's Python files."""

from collections.abc import Collection, Generator
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

import watchfiles

_TICK_MS = 100
_LONGEST_BURST_MS = 500


def import_root(module: ModuleType) -> Path:
    """The directory that the module, or its outermost package, was imported from."""
    file = Path(module.__file__ or "__init__.py").resolve()
    return file.parents[module.__name__.count(".") + (file.stem == "__init__")]


def saves_under(roots: Collection[Path]) -> Generator[set[Path], None, None]:
    """The files saved since it last gave any. It gives at least an empty set on every tick."""
    # With a filter, watchfiles would not tick while other files keep changing.
    batches = watchfiles.watch(
        *roots,
        watch_filter=None,
        debounce=_LONGEST_BURST_MS,
        rust_timeout=_TICK_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    for changes in batches:
        saved = {path for _, name in changes if _is_source(path := Path(name), roots)}
        for path in saved:
            # Python takes bytecode for current if the source has the same size and second.
            Path(cache_from_source(str(path))).unlink(missing_ok=True)
        yield saved


def _is_source(path: Path, roots: Collection[Path]) -> bool:
    below = (path.relative_to(root).parts for root in roots if path.is_relative_to(root))
    return path.suffix == ".py" and any(
        not any(part.startswith(".") or part in ("site-packages", "node_modules") for part in parts) for parts in below
    )

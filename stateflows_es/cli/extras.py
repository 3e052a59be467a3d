"""Names the extra to install, for commands that need one."""

from importlib.util import find_spec

from stateflows_es.model.errors import StateflowsError

_MODULES = {"postgres": ("asyncpg",), "http": ("asyncpg", "fastapi", "jwt", "uvicorn", "watchfiles")}


def has_extra(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str) -> None:
    if not has_extra(extra):
        raise StateflowsError(f"this needs the {extra} extra: in the project's checkout, run pip install '.[{extra}]'")

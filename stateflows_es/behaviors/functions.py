"""Checks and names the functions that a user gives."""

from collections.abc import Coroutine
from functools import partial
from inspect import isawaitable, signature
from typing import Any, TypeVar

from stateflows_es.model.errors import DefinitionError, UsageError

T = TypeVar("T")


def accepts(handler: Any, arguments: tuple[str, ...]) -> bool:
    try:
        signature(handler, follow_wrapped=False).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # a built-in function that does not tell its signature
        pass
    return True


def checked(function: T, role: str, *parameters: str) -> T:
    if not accepts(function, parameters):
        code = getattr(function, "__code__", None)
        site = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
        raise DefinitionError(
            f"{site}{name_of(function)} is {role}, so it must be a function of ({', '.join(parameters)})"
        )
    return function


def plain_result(result: T, function: object) -> T:
    """For the hooks that run inside a plain method of the context."""
    if isawaitable(result):
        if isinstance(result, Coroutine):
            result.close()
        raise UsageError(f"{name_of(function)} cannot be async")
    return result


def name_of(function: object) -> str:
    function = function.func if isinstance(function, partial) else function
    name: str = getattr(function, "__qualname__", type(function).__qualname__)
    return name.rpartition("<locals>.")[2]

"""Makes a journaled answer a Python value or an exception again. A class must be loaded already: none is imported."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import MemberDescriptorType
from typing import Any, NoReturn

import msgspec

from stateflows_es.model.remaking import remake
from stateflows_es.model.shapes import INEXACT, LOST, name_of_class

OnLost = Callable[[str], NoReturn]
"""Is told of the use of an attribute that the journal lacks."""


def can_revive(answer: Mapping[str, Any]) -> bool:
    """Not if it was recorded as inexact, or one of its classes is not loaded or no longer takes it."""
    if not (shape := answer["shape"]) or shape == INEXACT:
        return not shape
    try:
        if answer["value"]:
            revive(answer["value"], shape)
        else:
            _details(msgspec.json.decode(shape))
    except Exception:
        return False
    return True


def revive(value: bytes, shape: str) -> Any:
    plain = msgspec.json.decode(value)
    return remake(plain, msgspec.json.decode(shape), _find) if shape else plain


def revive_error(shape: str, message: str, on_lost: OnLost) -> Exception:
    """If its class is gone, the nearest base stands in."""
    facts = msgspec.json.decode(shape)
    details, lost = _details(facts), facts.get("lost")
    kind = next((kind for name in facts["classes"] if (kind := loaded_class(name, Exception))), Exception)
    return error_of(kind, details.pop("text", message), **details, members=lost and _lacking(kind, lost, on_lost))


def _details(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: remake(part, facts["shapes"][name], _find) for name, part in facts["details"].items()}


def error_of(
    kind: type[Exception],
    text: str,
    arguments: tuple[Any, ...] = (),
    attributes: Mapping[str, Any] | None = None,
    members: Mapping[str, Any] | None = None,
) -> Exception:
    """Of the constructors only Python's own run, as any other may want more than the journal has."""
    base: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins" and issubclass(each, BaseException))
    if issubclass(kind, BaseExceptionGroup):
        return ExceptionGroup(text, [Exception(text)])

    def make(kind: type[Exception]) -> Exception:
        error: Exception = base.__new__(kind, *arguments)
        with suppress(TypeError):
            base.__init__(error, *arguments)
        for name, part in (attributes or {}).items():
            if isinstance(slot := getattr(kind, name, None), MemberDescriptorType):
                slot.__set__(error, part)
            else:
                vars(error)[name] = part
        return error

    with suppress(Exception):
        if not members and str(error := make(kind)) == text:
            return error
    own = {"__str__": lambda _: text, "__module__": kind.__module__, "__qualname__": kind.__qualname__, LOST: ()}
    try:
        return make(type(kind.__name__, (kind,), {**own, **(members or {})}))
    except TypeError:  # It takes no subclasses.
        return error_of(kind.__mro__[1], text, arguments, attributes, members)


def _lacking(kind: type[Exception], lost: Sequence[str], on_lost: OnLost) -> dict[str, Any]:
    """The members of a subclass that tells when what is lost is used. Tracebacks read the special names."""

    def read(error: Exception, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(error)[name] if name in vars(error) else on_lost(f"{kind.__name__}.{name}")

    def member(name: str) -> property:
        return property(lambda error: read(error, name), lambda error, part: vars(error).update({name: part}))

    members: dict[str, Any] = {name: member(name) for name in lost if not name.startswith("__")}
    if hasattr(kind, "__getattr__"):  # It would look in what is lost, as urllib's HTTPError does.
        members["__getattr__"] = read
    return members | {LOST: lost}


def _find(name: str) -> Any:
    if (kind := loaded_class(name, object)) is None:
        raise LookupError(name)
    return kind


@cache
def loaded_class(name: str, base: type) -> Any:
    """One that has moved to another module, or is named without one, counts if no other has its name."""
    module, _, short = name.rpartition(":")
    named = getattr(sys.modules.get(module), "__dict__", {}).get(short)
    if isinstance(named, type) and issubclass(named, base):
        return named
    found = {kind for kind in _all_under(base, set()) if short in (kind.__qualname__, kind.__name__)}
    found = {kind for kind in found if LOST not in vars(kind)}
    exact = [kind for kind in found if name_of_class(kind) == name]
    return exact[0] if exact else found.pop() if len(found) == 1 else None


def _all_under(base: type, seen: set[int]) -> Iterator[type]:
    yield base
    subclasses: list[type] = type.__subclasses__(base)
    for kind in subclasses:
        if id(kind) not in seen:
            seen.add(id(kind))
            yield from _all_under(kind, seen)

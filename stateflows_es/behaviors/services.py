"""The objects that an app's lifespan provides, found by their type."""

from collections.abc import Iterable, Mapping
from typing import Any

from stateflows_es.model.errors import UsageError


class Services:
    """A mapping names each service's type outright, so its values need not be of that type."""

    def __init__(self, objects: Iterable[object] | Mapping[Any, object] = (), *, are_fakes: bool = False) -> None:
        self._are_fakes = are_fakes
        self._by_type: dict[Any, object] = dict(objects) if isinstance(objects, Mapping) else {}
        self._objects = list(objects.values() if isinstance(objects, Mapping) else objects)

    def find(self, kind: Any) -> Any:
        if kind in self._by_type:
            return self._by_type[kind]
        if not isinstance(kind, type):
            raise UsageError(f"service() takes a class, not {kind!r}")
        found = [service for service in self._objects if _serves_as(service, kind)]
        if not found and self._are_fakes:
            found = _most_like(self._objects, kind)
        if len(found) > 1:
            raise UsageError(f"{len(found)} services are a {kind.__name__}; give a mapping from type to service")
        if not found:
            have = ", ".join(type(service).__name__ for service in self._objects) or "none"
            raise UsageError(
                f"no service is a {kind.__name__} (there are: {have}); provide one with App(lifespan=) or "
                f"TestHost(services=), as {{{kind.__name__}: service}} if it is of another class"
            )
        self._by_type[kind] = found[0]
        return found[0]


def _serves_as(service: object, kind: type) -> bool:
    if not getattr(kind, "_is_protocol", False):
        return isinstance(service, kind)
    return all(hasattr(service, name) for name in _members(kind))


def _most_like(fakes: list[object], kind: type) -> list[object]:
    """A test's fake seldom inherits from what it stands for, and has only the members that the test needs."""
    shared = [len(_members(kind) & set(dir(fake))) for fake in fakes]
    return [fake for fake, count in zip(fakes, shared, strict=True) if count and count == max(shared)]


def _members(kind: type) -> set[str]:
    declared = {*dir(kind), *(name for base in kind.__mro__ for name in getattr(base, "__annotations__", ()))}
    return {name for name in declared if name == "__call__" or not name.startswith("_")}

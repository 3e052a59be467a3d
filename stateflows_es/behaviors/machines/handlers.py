"""The types of users' handlers, of the lists that hold them, and of the decorators that take them.

A decorator gives back the handler's own event and result types, so that one handler can be stacked under several
event types, and awaited from another.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from stateflows_es.behaviors.behavior import Behavior, calling_site
from stateflows_es.behaviors.context import Context

D = TypeVar("D")
E = TypeVar("E")
E_co = TypeVar("E_co", covariant=True)
R = TypeVar("R")
Others = TypeVar("Others")

Action: TypeAlias = Callable[[Context[D]], object]
Condition: TypeAlias = Callable[[Context[D]], bool | Awaitable[bool]]
Effect: TypeAlias = Callable[[Context[D], E], object]
Guard: TypeAlias = Callable[[Context[D], E], bool | Awaitable[bool]]
Actions: TypeAlias = Action[D] | Behavior | Sequence[Action[D] | Behavior]
Conditions: TypeAlias = Condition[D] | Sequence[Condition[D]]
Effects: TypeAlias = Effect[D, E] | Behavior | Sequence[Effect[D, E] | Behavior]
Guards: TypeAlias = Guard[D, E] | Behavior | Sequence[Guard[D, E] | Behavior]
Computed: TypeAlias = Callable[[Context[D]], R | Awaitable[R | None] | None]
Start: TypeAlias = D | bool | Awaitable[D | bool | None] | None


class Handlers(list[Any]):
    """Knows the file and line at which each handler was added."""

    def __init__(self, handlers: Iterable[Any] = ()) -> None:
        self.sites: list[str] = []
        self.add(handlers)

    def append(self, handler: Any) -> None:
        self.add([handler])

    def add(self, handlers: Iterable[Any], site: str | None = None) -> None:
        for handler in handlers:
            super().append(handler)
            self.sites.append(site or calling_site())

    def copy(self) -> "Handlers":
        twin = Handlers()
        twin.extend(self)
        twin.sites += self.sites
        return twin

    def with_sites(self) -> Iterator[tuple[str, Any]]:
        return zip(self.sites, self, strict=True)


class TakesAction(Protocol[D]):
    def __call__(self, effect: Callable[[Context[D]], R], /) -> Callable[[Context[D]], R]: ...


class TakesEffect(Protocol[D, E_co]):
    def __call__(
        self, effect: Callable[[Context[D], E_co | Others], R], /
    ) -> Callable[[Context[D], E_co | Others], R]: ...


class TakesInitializer(Protocol[D, E_co]):
    def __call__(self, function: Callable[[E_co | Others], Start[D]], /) -> Callable[[E_co | Others], Start[D]]: ...

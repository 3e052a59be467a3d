"""The types of users' handlers, and of the decorators that take them.

A decorator gives back the handler's own event and result types, so that one handler can be stacked under several
event types, and awaited from another.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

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
Actions: TypeAlias = Action[D] | Sequence[Action[D]]
Conditions: TypeAlias = Condition[D] | Sequence[Condition[D]]
Effects: TypeAlias = Effect[D, E] | Sequence[Effect[D, E]]
Guards: TypeAlias = Guard[D, E] | Sequence[Guard[D, E]]
Computed: TypeAlias = Callable[[Context[D]], R | Awaitable[R | None] | None]
Start: TypeAlias = D | bool | Awaitable[D | bool | None] | None


class TakesAction(Protocol[D]):
    def __call__(self, effect: Callable[[Context[D]], R], /) -> Callable[[Context[D]], R]: ...


class TakesEffect(Protocol[D, E_co]):
    def __call__(
        self, effect: Callable[[Context[D], E_co | Others], R], /
    ) -> Callable[[Context[D], E_co | Others], R]: ...


class TakesInitializer(Protocol[D, E_co]):
    def __call__(self, function: Callable[[E_co | Others], Start[D]], /) -> Callable[[E_co | Others], Start[D]]: ...

"""The part of a turn's port that lets the branches of an activity run side by side."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

from stateflows_es.model.errors import UsageError

_NEEDS_A_LOOP = "an activity's async functions need a worker or a TestHost"

OnStep = Callable[[], Awaitable[None] | None]
"""Is called whenever the work goes on. In a replay, it may give what to wait for first."""


class Signal(Protocol):
    """Wakes the one that waits on it. A call to `set` that comes first is not lost."""

    @property
    def set(self) -> Callable[[], None]: ...

    async def wait(self) -> None: ...


class Tasks:
    """This one has nothing behind it, for running an engine alone. A partition gives its own."""

    def start(
        self,
        work: Coroutine[Any, Any, None],
        on_end: Callable[[], None],
        on_overdue: Callable[[Exception], None] | None = None,
        on_step: OnStep | None = None,
    ) -> Callable[[], object]:
        """Gives the function that cancels it. With `on_overdue`, it has as long as a turn, and then ends at once."""
        work.close()
        raise UsageError(_NEEDS_A_LOOP)

    def signal(self) -> Signal:
        raise UsageError(_NEEDS_A_LOOP)

    async def breathe(self) -> None:
        """Lets other instances and the commits have their share."""

    def seconds(self) -> float:
        """By a clock that only real time moves."""
        return 0

"""Virtual time, and waiting for the runtime without polling it."""

import asyncio
from collections.abc import Callable


class VirtualClock:
    """Stands still until it is set.

    The runtime reads its clock in every step that it takes, so a reading is also the cue to look at it again.
    """

    def __init__(self, now: int) -> None:
        self.now = now
        self._waiters: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._will_look = False

    def __call__(self) -> int:
        self.cue()
        return self.now

    def cue(self) -> None:
        """Has the waiters' conditions checked once the current step is over."""
        if self._waiters and not self._will_look:
            self._will_look = True
            asyncio.get_running_loop().call_soon(self._look)

    async def until(self, condition: Callable[[], bool]) -> None:
        """The condition holds when this returns."""
        while not condition():
            waiter = asyncio.get_running_loop().create_future()
            self._waiters[waiter] = condition
            try:
                await waiter
            finally:
                del self._waiters[waiter]

    def _look(self) -> None:
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(None)
        self._will_look = False

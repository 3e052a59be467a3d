"""Whether Kafka and PostgreSQL answer. They are asked on a period, so a probe never waits for them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager

from stateflows_es.model.errors import describe

logger = logging.getLogger("stateflows")

_PERIOD = 2.0
_FRESH_FOR = 12.0
"""Long enough for a request to one dead broker to time out, and for another broker to answer."""

Check = Callable[[], Awaitable[object]]


class Reach:
    def __init__(self) -> None:
        self._good_until: dict[str, float] = {}

    def found(self) -> dict[str, bool]:
        """Empty until the checks begin. Any thread may ask."""
        return {name: time.monotonic() < until for name, until in self._good_until.copy().items()}

    def details(self) -> dict[str, str]:
        """Without the causes, which name hosts and roles."""
        return {name: "reachable" if is_good else "unreachable" for name, is_good in self.found().items()}

    @asynccontextmanager
    async def checking(self, checks: Mapping[str, Check]) -> AsyncIterator[None]:
        """The service has just connected, so each counts as reachable until its first check ends."""
        self._good_until = dict.fromkeys(checks, time.monotonic() + _FRESH_FOR)
        tasks = [asyncio.create_task(self._keep_checking(name, check)) for name, check in checks.items()]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _keep_checking(self, name: str, check: Check) -> None:
        while True:
            try:
                await check()
            except Exception as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    return  # asyncpg may answer a cancellation with an error.
                if self._good_until[name]:
                    logger.warning("the check of %s fails: %s", name, describe(error))
                self._good_until[name] = 0
            else:
                if not self._good_until[name]:
                    logger.info("the check of %s passes again", name)
                self._good_until[name] = time.monotonic() + _FRESH_FOR
            await asyncio.sleep(_PERIOD)

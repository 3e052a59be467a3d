"""All that a turn can reach outside its instance."""

from collections.abc import Callable
from typing import Any

from stateflows_es.behaviors.services import Services
from stateflows_es.model.errors import UsageError
from stateflows_es.model.outcome import Held
from stateflows_es.model.scheduling import Scheduled


class Port:
    """This one has nothing behind it, for running an engine alone. A partition gives its own."""

    services = Services()

    async def run(
        self, key: str, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float | None
    ) -> Any:
        raise UsageError("ctx.run() needs a worker or a TestHost")

    def scheduled(self, key: str, schedule_id: str) -> Scheduled | None:
        return None

    def held(self, key: str) -> Held | None:
        return None

    def is_interrupted(self, key: str) -> bool:
        """Whether an immediate `Finalize` has been read since the instance's running turn began."""
        return False


ALONE = Port()

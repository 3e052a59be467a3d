"""All that a turn can reach outside its instance."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from stateflows_es.behaviors.notices import Notices
from stateflows_es.behaviors.services import Services
from stateflows_es.behaviors.spans import Tracer
from stateflows_es.behaviors.tasks import Tasks
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import UsageError
from stateflows_es.model.outcome import Answer, Held, Publication, Send
from stateflows_es.model.results import Reply
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.tape import Tape

if TYPE_CHECKING:
    from stateflows_es.behaviors.activities.stretch import Stretch
    from stateflows_es.behaviors.turn import Turn


class Port:
    """This one has nothing behind it, for running an engine alone. A partition gives its own."""

    services = Services()
    notices = Notices()
    tasks = Tasks()
    tracer: Tracer | None = None
    largest_traced = 0
    """The size of an event or a notification that surely has room for a trace context."""
    app: str | None = None
    start_versions: Mapping[str, int] = MappingProxyType({})
    """By class, the version that a new instance starts on, if not the newest."""
    stretch: Stretch | None = None
    """Only a stream's own port has one. The events that are given that port run inside it."""

    def recall(self, turn: Turn, question: Answer) -> Awaitable[Any] | None:
        """Only a replay has the answer already, and then nothing is run or called."""
        return None

    async def run(
        self, key: str, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float | None
    ) -> Any:
        raise UsageError("ctx.run() needs a worker or a TestHost")

    async def call(self, turn: Turn, request: Send, join: bool, timeout: float | None) -> Reply:
        raise UsageError("ctx.call() needs a worker or a TestHost")

    def has_reached(self, app: str) -> bool:
        return True

    async def reach(self, app: str) -> None:
        """Finds another app's topics, or raises."""

    def scheduled(self, key: str, schedule_id: str) -> Scheduled | None:
        return None

    def held(self, key: str) -> Held | None:
        return None

    def overtaken(self, key: str) -> Iterable[Envelope]:
        """For an operator's command: the events of a stopped mailbox that it goes ahead of."""
        return ()

    def is_streaming(self, key: str) -> bool:
        return False

    def has_interrupted(self, finalize: Envelope) -> bool:
        """Whether this immediate `Finalize` has ended an activity that was at work."""
        return False

    def begin_firing(self, key: str, name: str) -> None:
        """For the work of a live stream. Raises if this very firing has ended a worker's process."""

    def check_fit(self, turn: Turn, effect: Publication | Send) -> None:
        """For streamed work: raises now if the checkpoint could not write it."""

    def clock(self, began: int) -> int:
        """The time at this moment of a turn."""
        return began

    def new_tape(self) -> Tape:
        return Tape()

    def note_suspension(self, turn: Turn) -> None:
        """The turn goes on in a task, where it can be interrupted or run out of time."""


ALONE = Port()

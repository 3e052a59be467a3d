"""A port that reaches nothing: it answers from the journal, and notes where the code asks for anything else."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping
from typing import Any, NoReturn

import msgspec

from stateflows_es.behaviors.notices import Notices
from stateflows_es.behaviors.port import Port
from stateflows_es.behaviors.services import Services
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.outcome import Answer
from stateflows_es.model.results import Reply, Unanswerable
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.model.statuses import Status
from stateflows_es.model.tape import Cue
from stateflows_es.replay.rerun.playback import Playback
from stateflows_es.replay.rerun.revival import can_revive, revive, revive_error
from stateflows_es.replay.rerun.tasks import TapedTasks
from stateflows_es.wire.journal import decode_tape

ANY_ARGUMENTS = b""
"""A recorded `ctx.run` without a digest matches whatever it is given."""

Fields = Mapping[str, Any]
ScheduleFinder = Callable[[str, str], Scheduled | None]
_Answers = dict[str, dict[bytes, deque[Fields]]]
"""By what was asked, and with what."""


class Unanswered(StateflowsError):
    """The journal has no answer to this."""


def subject_of(function: str, call_id: str) -> str:
    """A method is known by its own name, since the service that it belonged to is not there."""
    return function if call_id else function.rpartition(".")[2]


class _Classes(Notices):
    def __init__(self, classes: Container[str]) -> None:
        self._classes = classes

    def has_class(self, class_key: str) -> bool:
        return class_key in self._classes


class _StandIn:
    """Passes for a service, or for any member of one, as long as it is only given to `ctx.run`."""

    def __init__(self, name: str, port: "ReplayPort") -> None:
        vars(self).update(__qualname__=name, _port=port)

    def __getattr__(self, name: str) -> "_StandIn":
        if name.startswith("__"):
            raise AttributeError(name)
        return _StandIn(f"{self.__qualname__}.{name}", vars(self)["_port"])

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        vars(self)["_port"].misused.append(name := str(self.__qualname__))
        raise Unanswered(f"{name} is used outside ctx.run(), and a replay has no services")

    __call__ = __bool__ = __str__ = __format__ = __iter__ = __len__ = __getitem__ = __setattr__ = _refuse
    __int__ = __float__ = __index__ = __enter__ = __aenter__ = __contains__ = __eq__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__


class _StandIns(Services):
    def __init__(self, given: Services, port: "ReplayPort") -> None:
        self._given, self._port = given, port

    def find(self, kind: Any) -> Any:
        try:
            return self._given.find(kind)
        except StateflowsError:
            return _StandIn(getattr(kind, "__name__", "the service"), self._port)


class ReplayPort(Port):
    """One serves turn after turn."""

    def __init__(self, app: str, classes: Container[str], services: Services, find_schedule: ScheduleFinder) -> None:
        self.app = app
        self.services = _StandIns(services, self)
        self.notices = _Classes(classes)
        self.tasks = TapedTasks(self.new_tape)
        self.start_versions: dict[str, int] = {}
        self.misused: list[str] = []
        """The members of services that the turn has used directly."""
        self.unanswered: list[Answer] = []
        self.lacking: list[str] = []
        """What the turn has used of its answers, and the journal does not have."""
        self.suspended: Turn | None = None
        self._find_schedule = find_schedule
        self._turn: Fields = {}
        self._playback: Playback | None = None
        self._answers: _Answers = {}
        self._events_answers: _Answers = {}

    def begin(self, turn: Fields, answers: Iterable[Fields]) -> None:
        self._turn, self._playback, self.suspended = turn, None, None
        self._answers = _sorted(answers) if answers else {}
        self.misused, self.unanswered, self.lacking = [], [], []

    def begin_event(self, answers: Iterable[Fields]) -> None:
        """For a regular event on a stream, whose answers are in its own record."""
        self._events_answers = _sorted(answers)

    def new_tape(self) -> Playback:
        if self._playback is None:
            self._playback = Playback().load(decode_tape(self._turn))
        return self._playback

    def recall(self, turn: Turn, question: Answer) -> Awaitable[Any]:
        """A question that has changed gets the first answer that is left, so that more of the turn can be shown."""
        is_an_events = self.stretch is not None and turn.answers is not self.stretch.turn.answers
        alike = (self._events_answers if is_an_events else self._answers).get(
            subject_of(question.function, question.id), {}
        )
        queue = alike.get(question.asked) or alike.get(ANY_ARGUMENTS)
        queue = queue or min(filter(None, alike.values()), key=_first_place, default=None)
        if not queue:
            self.unanswered.append(question)
            raise Unanswered(f"the journal has no answer to this: {question.function}")
        return self._give(queue.popleft(), self.new_tape())

    def scheduled(self, key: str, schedule_id: str) -> Scheduled | None:
        return self._find_schedule(key, schedule_id)

    def has_interrupted(self, finalize: Envelope) -> bool:
        return bool(self._turn["status"] == Status.CANCELLED)

    def note_suspension(self, turn: Turn) -> None:
        self.suspended = turn

    async def _give(self, answer: Fields, playback: Playback) -> Any:
        if answer["place"] < 0:  # It was cancelled, and will be again.
            await asyncio.get_running_loop().create_future()
        await playback.wait(Cue.ANSWER, answer["place"])
        if not can_revive(answer):
            self._lack(f"the answer of {answer['function']}")
        if not answer["value"]:
            error = revive_error(answer["shape"], answer["error"], self._lack)
            if isinstance(error, Unanswerable):
                status, cause = error.args or (Status.REJECTED, answer["error"])
                error = Unanswerable(Status(status), cause)
            raise error
        if answer["id"]:
            return msgspec.json.decode(answer["value"], type=Reply)
        return revive(answer["value"], answer["shape"])

    def _lack(self, what: str) -> NoReturn:
        self.lacking.append(what)
        raise Unanswered(f"the journal does not have {what}")


def _first_place(queue: deque[Fields]) -> int:
    return int(queue[0]["place"])


def _sorted(answers: Iterable[Fields]) -> _Answers:
    found: _Answers = {}
    for answer in answers:
        alike = found.setdefault(subject_of(answer["function"], answer["id"]), {})
        alike.setdefault(answer["asked"], deque()).append(answer)
    return found

"""What a supervisor and its processes tell each other, over sockets that only they hold."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Literal, Self

from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.monitoring.subject import Subject
from stateflows_es.runtime.ports import LogError
from stateflows_es.settings import Settings

Question = Literal["health", "readiness", "collect"]

_ANSWER_SECONDS = 2.0


@dataclass(frozen=True)
class Orders:
    app: str | None
    settings: Settings
    number: int
    until_idle: bool
    has_last_pass: bool
    """Whether another process will run alone after this one."""


@dataclass(frozen=True)
class Loaded:
    """It answers questions from now on."""

    app_name: str


@dataclass(frozen=True)
class Started:
    """Its code is admitted, and it is about to run events."""


@dataclass(frozen=True)
class Failure:
    message: str
    is_misuse: bool = False
    may_pass: bool = False
    """Kafka could not be used just then."""

    @classmethod
    def of(cls, error: Exception) -> Self:
        return cls(str(error), isinstance(error, UsageError), isinstance(error, LogError))

    @property
    def error(self) -> StateflowsError:
        return UsageError(self.message) if self.is_misuse else StateflowsError(self.message)


def answer_questions(subject: Subject, line: Connection) -> None:
    with suppress(EOFError, OSError):
        while True:
            question: Question = line.recv()
            line.send(list(subject.collect()) if question == "collect" else getattr(subject, question)())


class Inquirer:
    """Asks one process, from any thread. At most one question is unanswered, so a frozen process blocks no sender."""

    def __init__(self, line: Connection) -> None:
        self._line = line
        self._turn = threading.Lock()
        self._is_owed = False

    def ask(self, question: Question) -> Any:
        """Raises `TimeoutError` if the process is silent, and gives None if it has ended."""
        deadline = time.monotonic() + _ANSWER_SECONDS
        with self._turn:
            try:
                if self._is_owed:
                    self._receive(deadline)
                self._line.send(question)
                self._is_owed = True
                return self._receive(deadline)
            except (EOFError, ConnectionError):
                return None

    def _receive(self, deadline: float) -> Any:
        if not self._line.poll(max(0, deadline - time.monotonic())):
            raise TimeoutError
        self._is_owed = False
        return self._line.recv()

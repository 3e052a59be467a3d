"""Notes what a turn asks of the outside, and what comes back when."""

import types
from collections.abc import Generator

from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.errors import describe
from stateflows_es.model.outcome import Answer, problem
from stateflows_es.model.shapes import shape_of_error
from stateflows_es.model.tape import Cue


class Asking:
    """Its block sets the answer's value."""

    def __init__(self, turn: Turn, answer: Answer) -> None:
        self._turn, self._answer, self._tape = turn, answer, turn.open_tape()

    def __enter__(self) -> None:
        self._answer.error = "it had not returned when the turn ended"
        self._turn.answers.append(self._answer)
        self._turn.questions += 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        answer = self._answer
        self._turn.questions -= 1
        if error is None:
            answer.error, answer.place = "", self._tape.note(Cue.ANSWER)
        elif isinstance(error, Exception):
            answer.error, answer.shape = problem(describe(error)).message, shape_of_error(error)
            answer.place = self._tape.note(Cue.ANSWER)


@types.coroutine
def give_way() -> Generator[None, None, None]:
    """Work that needs no waiting lets its turn's other tasks go first all the same, as it does in a replay."""
    yield

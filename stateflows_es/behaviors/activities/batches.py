"""An activity's input and output tokens on the wire."""

from collections.abc import Iterable, Iterator

from pydantic import ValidationError

from stateflows_es.behaviors.activities.image import Catalog
from stateflows_es.behaviors.activities.kinds import Token, fits, names_in
from stateflows_es.model.errors import StateflowsError, Unstorable, excerpt
from stateflows_es.model.outcome import Problem, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.tokens import tokens_in
from stateflows_es.model.values import codec_of, problems_of, type_name


class Unfit(StateflowsError):
    """A token keeps its whole batch out."""

    def __init__(self, status: Status, reason: str, details: Iterable[Problem] = ()) -> None:
        super().__init__(reason)
        self.status = status
        self.details = list(details)


def read_batch(batch: bytes, catalog: Catalog) -> list[Token]:
    taken = tuple(kind for pin in catalog.root.inner("input") for kind in pin.types)
    kinds, tokens = catalog.kinds, []
    for number, given in enumerate(tokens_in(batch), 1):
        kind = kinds.named(given.type)
        if kind is None or not fits(kind, taken):
            pins = f"its pins take {names_in(taken)}" if taken else "it has none"
            cause = f"token {number} is a {excerpt(given.type)}, which fits no input pin of the activity; {pins}"
            raise Unfit(Status.REJECTED, cause)
        data = bytes(given.data)
        if data == b"null" and fits(type(None), taken):
            kind = type(None)
        try:
            codec = codec_of(kind)
            tokens.append(Token(kind, codec.store(codec.from_wire(data), given.type)))
        except ValidationError as error:
            raise Unfit(Status.INVALID, f"token {number} is not a valid {given.type}", problems_of(error)) from None
        except Unstorable as error:
            raise Unfit(Status.INVALID, f"token {number} cannot be stored", [problem(str(error))]) from None
    return tokens


def written(tokens: Iterable[Token]) -> Iterator[tuple[str, bytes]]:
    """The name of each one's type, and its wire form."""
    for token in tokens:
        name = type_name(token.kind)
        yield name, codec_of(token.kind).write(token.value, name)

"""An activity's input and output tokens on the wire."""

from collections.abc import Iterable, Iterator
from types import NoneType

import msgspec
from pydantic import ValidationError

from stateflows_es.behaviors.activities.image import Catalog
from stateflows_es.behaviors.activities.kinds import Token, Types, fits, names_in
from stateflows_es.model.errors import StateflowsError, Unstorable, excerpt
from stateflows_es.model.outcome import Problem, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.tokens import WrittenToken, tokens_in
from stateflows_es.model.values import codec_of, problems_of, type_name


class Unfit(StateflowsError):
    """A token keeps its whole batch out."""

    def __init__(self, status: Status, reason: str, details: Iterable[Problem] = ()) -> None:
        super().__init__(reason)
        self.status = status
        self.details = list(details)


def read_batch(batch: bytes, catalog: Catalog) -> list[Token]:
    taken = tuple(kind for pin in catalog.root.inner("input") for kind in pin.types)
    kinds: dict[str, type] = {}
    takes_null, tokens = NoneType in taken, []
    for number, given in enumerate(_given_in(batch), 1):
        name, data = given.type, bytes(given.data)
        if (kind := kinds.get(name)) is None:
            kind = kinds[name] = _kind_of(name, number, catalog, taken)
        if takes_null and data == b"null":
            kind = NoneType
        try:
            tokens.append(Token.of(kind, codec_of(kind).from_wire(data), name))
        except ValidationError as error:
            raise Unfit(Status.INVALID, f"token {number} is not a valid {name}", problems_of(error)) from None
        except Unstorable as error:
            raise Unfit(Status.INVALID, f"token {number} cannot be stored", [problem(str(error))]) from None
    return tokens


def _given_in(batch: bytes) -> list[WrittenToken]:
    try:
        return tokens_in(batch)
    except msgspec.DecodeError as error:  # pydantic lets NaN and repeated keys pass
        raise Unfit(Status.INVALID, f"the batch is not plain JSON: {error}") from None


def _kind_of(name: str, number: int, catalog: Catalog, taken: Types) -> type:
    if (kind := catalog.kinds.named(name)) is not None and fits(kind, taken):
        return kind
    pins = f"its pins take {names_in(taken)}" if taken else "it has none"
    raise Unfit(Status.REJECTED, f"token {number}, of type {excerpt(name)}, fits no input pin of the activity; {pins}")


def written(tokens: Iterable[Token]) -> Iterator[tuple[str, bytes]]:
    """The name of each one's type, and its wire form."""
    for token in tokens:
        name = type_name(token.kind)
        yield name, codec_of(token.kind).write(token.value, name)

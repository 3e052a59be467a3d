"""Tokens: the values that actions and activities take in and give out. Each travels with the name of its type."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, Self, TypeVar, Union, get_args, get_origin

import msgspec
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Request
from stateflows_es.model.results import Refused, Result
from stateflows_es.model.values import codec_of, subclasses_of, type_name, value_to_wire

T = TypeVar("T")


class Token(BaseModel, frozen=True):
    type: str
    data: Any


class TokensOutput(BaseModel, frozen=True):
    """What an action's body returned, or what reached an activity's output pins."""

    tokens: tuple[Token, ...] = ()

    def of(self, *types: type[T]) -> list[T]:
        """The tokens of these types, in order."""
        return read_tokens(to_json(self), types)


class TokensInput(Request[TokensOutput], extra="forbid"):
    """A batch, for an activity's input pins or for one run of an action, whose body reads it with `ctx.tokens`.

    Other fields are refused, or a misspelt batch would pass for an empty one.
    """

    tokens: tuple[Token, ...] = ()

    @classmethod
    def of(cls, tokens: Iterable[object]) -> Self:
        if isinstance(tokens, str | bytes | BaseModel | Mapping) or not isinstance(tokens, Iterable):
            raise UsageError(f"tokens are given as a list, not as one {type(tokens).__name__}")
        return cls(tokens=tuple(map(token_of, tokens)))


@dataclass(frozen=True, slots=True)
class TokensResult(Result):
    def tokens(self, *types: type[T]) -> list[T]:
        """The output tokens of these types, in order. Raises `Refused` if the input did not run."""
        if not isinstance(self.response, TokensOutput):
            raise Refused("the input", self, "it has no output")
        return self.response.of(*types)


class WrittenToken(msgspec.Struct, gc=False):
    type: str
    data: msgspec.Raw


class _WrittenBatch(msgspec.Struct):
    tokens: list[WrittenToken] = []


def tokens_in(batch: bytes) -> list[WrittenToken]:
    return msgspec.json.decode(batch, type=_WrittenBatch).tokens


def write_batch(tokens: Iterable[tuple[str, bytes]]) -> bytes:
    """From the name and the JSON of each."""
    return msgspec.json.encode(_WrittenBatch([WrittenToken(name, msgspec.Raw(data)) for name, data in tokens]))


def token_of(value: object) -> Token:
    name, data = value_to_wire(value)
    return Token(type=name, data=from_json(data))


def has_subtypes(kind: type) -> bool:
    """Python's own types match only themselves: True is no token of type `int`."""
    return kind.__module__ != "builtins"


def token_types(wanted: Sequence[Any]) -> tuple[type, ...]:
    """A union stands for its members."""
    types = [kind for each in wanted for kind in (get_args(each) if get_origin(each) in (Union, UnionType) else [each])]
    if not (types and all(isinstance(kind, type) for kind in types)):
        raise UsageError(f"tokens are read by their classes, such as (Reading, Alarm), not by {tuple(types)!r}")
    return tuple(types)


def read_tokens(batch: bytes, types: Sequence[Any]) -> list[Any]:
    """From the JSON as it was written, so that a `Decimal` keeps its digits."""
    types = token_types(types)
    subclasses = [kind for base in filter(has_subtypes, types) for kind in subclasses_of(base)]
    wanted: dict[str, Any] = {type_name(kind): kind for kind in (*subclasses, *types)}
    return [
        codec_of(wanted[token.type]).from_wire(bytes(token.data)) for token in tokens_in(batch) if token.type in wanted
    ]

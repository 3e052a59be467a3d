"""The types of an activity's tokens, and the tokens themselves."""

from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, Union, get_args, get_origin

import msgspec
from msgspec import Raw, Struct
from pydantic import PydanticSchemaGenerationError

from stateflows_es.model.errors import DefinitionError, Unstorable
from stateflows_es.model.tokens import has_subtypes
from stateflows_es.model.values import codec_of, subclasses_of, type_name

Types: TypeAlias = tuple[type, ...]
"""The members of a union, or one class."""


class Token(Struct, eq=False, gc=False):
    """Equal only to itself. It holds JSON, so it is known to be storable and no reader can change it for another."""

    kind: type
    data: bytes
    spare: Any = None
    """The copy that proved it storable, for its first reader."""
    id: str = ""
    """From the parcel that it first travels in."""

    @classmethod
    def of(cls, kind: type, value: object, name: str) -> "Token":
        data, copy = codec_of(kind).store_with_copy(value, name)
        if b"Infinity" in data or b"NaN" in data:  # A model may be set to write them bare.
            try:
                msgspec.json.decode(data, type=Raw)
            except msgspec.DecodeError:
                raise Unstorable(f"{name} has an infinity or a NaN, which JSON cannot express") from None
        return cls(kind, data, copy)

    @property
    def value(self) -> Any:
        if (value := self.spare) is None:
            return codec_of(self.kind).load(self.data)
        self.spare = None
        return value


def types_in(annotation: Any) -> Types:
    """Raises `DefinitionError` unless it is a class or a union of classes."""
    annotation = getattr(annotation, "__value__", annotation)
    origin = get_origin(annotation)
    if origin is Annotated:
        return types_in(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return tuple(dict.fromkeys(kind for member in get_args(annotation) for kind in types_in(member)))
    kind = NoneType if annotation is None else origin or annotation
    if not isinstance(kind, type) or kind in (Any, object):
        raise DefinitionError(f"a token's type is a class or a union of classes, not {annotation!r}")
    return (kind,)


def names_in(types: Types) -> str:
    return " | ".join("None" if kind is NoneType else type_name(kind) for kind in types)


def fits(kind: type, types: Types) -> bool:
    return kind in types or (issubclass(kind, types) and any(has_subtypes(t) and issubclass(kind, t) for t in types))


def overlap(some: Types, others: Types) -> bool:
    """Whether a token could be of both."""
    return any(fits(kind, others) for kind in some) or any(fits(kind, some) for kind in others)


class Kinds:
    """The classes that a definition names, and their subclasses. A name in a record finds nothing else."""

    def __init__(self, types: Iterable[type]) -> None:
        self._types = tuple(dict.fromkeys(types))
        self._by_name = {type_name(kind): kind for kind in self._types}
        self._checked: set[type] = set()

    def named(self, name: str) -> type | None:
        if name not in self._by_name:
            subclasses = (kind for base in filter(has_subtypes, self._types) for kind in subclasses_of(base))
            if len(found := {kind for kind in subclasses if type_name(kind) == name}) == 1:
                self._by_name[name] = found.pop()
        return self._by_name.get(name)

    def token(self, value: object) -> Token | None:
        """None for a value that no flow could carry."""
        kind: type = type(value)
        if kind not in self._checked:
            if not fits(kind, self._types):
                return None
            self._check(kind)
        try:
            return Token.of(kind, value, kind.__name__)
        except Unstorable as error:
            if kind not in (dict, list, set, frozenset, tuple):
                raise
            advice = f"A {kind.__name__} token is stored without the types of its items, so put it in a model"
            raise Unstorable(f"{error}. {advice}") from None

    def _check(self, kind: type) -> None:
        name = type_name(kind)
        if self.named(name) is not kind:
            raise Unstorable(f"several classes of tokens are named {name}, so it could not be read back; rename one")
        try:
            codec_of(kind)
        except PydanticSchemaGenerationError:
            raise Unstorable(f"a {name} cannot be written as JSON; use plain values or a model") from None
        self._checked.add(kind)

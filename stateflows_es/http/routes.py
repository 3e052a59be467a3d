"""A route, and the selectors by which a user's rules name routes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias
from urllib.parse import quote

from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.http.casing import camel
from stateflows_es.http.offerings import KINDS, Offering, types_within
from stateflows_es.model.errors import DefinitionError

Subject: TypeAlias = Behavior[Any] | type | str
"""A kind such as `StateMachine`, a behavior, a type, or the name of a route or a field."""


@dataclass(frozen=True, slots=True)
class Route:
    """Something that a caller can do or see, as far as rules are concerned. It need not have a path of its own."""

    method: str
    names: frozenset[str]
    """What rules call it, such as `status`, `dashboard` or a field's name."""
    offering: Offering | None = None
    subjects: frozenset[type] = frozenset()
    """The event, token or projection that it is for, in all its versions."""
    shows: frozenset[type] = frozenset()
    """Every type that it takes or gives."""

    @classmethod
    def of(
        cls,
        method: str,
        *names: str,
        offering: Offering | None = None,
        subjects: Collection[type] = (),
        shows: Iterable[Any] = (),
    ) -> Self:
        return cls(method, frozenset(names), offering, frozenset(subjects), types_within([*subjects, *shows]))

    @classmethod
    def status_of(cls, offering: Offering) -> Self:
        return cls.of("GET", "status", offering=offering)

    @classmethod
    def data_of(cls, offering: Offering) -> Self:
        """Seeing all of an instance's data, which every rule on a field's getter or a projection guards too."""
        fields = [name for kind in offering.data_types for name in getattr(kind, "model_fields", ())]
        names = ["data", "status", "fields", "projections", *fields, *map(camel, [*fields, *offering.projections])]
        shows = [*offering.data_types, *(each.type for each in offering.projections.values())]
        return cls.of("GET", *names, offering=offering, shows=shows)


@dataclass(frozen=True, slots=True)
class Selector:
    """The routes that have all of these. With none, every route."""

    site: str
    kind: str | None = None
    behavior: Behavior[Any] | None = None
    model: type | None = None
    names: frozenset[str] = frozenset()
    method: str | None = None

    @classmethod
    def of(cls, site: str, subjects: Iterable[Subject], method: str | None) -> Self:
        parts: dict[str, Any] = {}
        names = set()
        for subject in subjects:
            if isinstance(subject, str):
                names.add(subject)
                continue
            if isinstance(subject, Behavior):
                part, value = "behavior", subject
            elif isinstance(subject, type):
                part, value = ("kind", subject.kind) if issubclass(subject, Behavior) else ("model", subject)  # type: ignore[assignment]
            else:
                raise DefinitionError(f"{site}: a rule is on a kind, a behavior, a type or a name, not on {subject!r}")
            if parts.setdefault(part, value) is not value:
                raise DefinitionError(f"{site}: a rule is on one kind, one behavior and one type at most")
        return cls(site, names=frozenset(names), method=method and method.upper(), **parts)

    def guards(self, route: Route) -> bool:
        return self.is_around(route) and self._has_model(route.shows)

    def is_for(self, route: Route) -> bool:
        """Unlike `guards`, it passes over the routes that only show its type."""
        return self.is_around(route) and self._has_model(route.subjects)

    def _has_model(self, types: Iterable[type]) -> bool:
        return self.model is None or any(self.model in kind.__mro__ for kind in types)

    def is_around(self, route: Route) -> bool:
        if not self.names <= route.names or self.method not in (None, route.method):
            return False
        if (offering := route.offering) is None:
            return self.kind is None and self.behavior is None
        return self.kind in (None, offering.kind) and (self.behavior is None or offering.is_or_extends(self.behavior))


class Paths:
    """Where routes lie, once the user's rules have moved them."""

    def __init__(self, moves: Iterable[tuple[Selector, str]]) -> None:
        self._moves = list(moves)
        self.used: set[Selector] = set()

    def of_kind(self, kind: str) -> str:
        moves = (move for move in self._moves if move[0] == Selector(move[0].site, kind))
        return self._last(moves, f"/{KINDS[kind]}")

    def of_class(self, offering: Offering) -> str:
        moves = (
            (selector, path)
            for selector, path in self._moves
            if selector.behavior and selector.behavior._class_key == offering.class_key and not _is_narrow(selector)
        )
        return self._last(moves, f"{self.of_kind(offering.kind)}/{segment(offering.name)}")

    def tail(self, route: Route, usual: str) -> str:
        """What follows the instance or, for a route of no class, the prefix."""
        return self._last((move for move in self._moves if _is_narrow(move[0]) and move[0].is_for(route)), usual)

    def _last(self, moves: Iterable[tuple[Selector, str]], path: str) -> str:
        for selector, path in moves:  # noqa: B007
            self.used.add(selector)
        return path


def segment(text: str) -> str:
    """The one spelling in which paths are compared, and the one that keys have."""
    return quote(text, safe="")


def _is_narrow(selector: Selector) -> bool:
    return bool(selector.model or selector.names or selector.method)

"""All that the user has said about a gateway."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.http.callers import Policy, Requirement, Scheme
from stateflows_es.http.routes import Selector
from stateflows_es.model.results import Info


class Endpoint(NamedTuple):
    site: str
    behavior: Behavior[Any]
    method: str
    path: str
    within: str | None
    """The state or node that must be active."""
    function: Callable[..., Any]
    options: Mapping[str, Any]
    """For FastAPI."""


@dataclass(slots=True)
class Rules:
    schemes: Mapping[str, Scheme]
    policy: Policy | None
    is_public: bool
    requirements: list[tuple[Selector, Requirement]] = field(default_factory=list)
    hidden: list[Selector] = field(default_factory=list)
    moves: list[tuple[Selector, str]] = field(default_factory=list)
    notifications: list[tuple[Selector, tuple[type, ...]]] = field(default_factory=list)
    metadata: list[tuple[Selector, Callable[[Info], Mapping[str, object]]]] = field(default_factory=list)
    endpoints: list[Endpoint] = field(default_factory=list)

    @property
    def is_local(self) -> bool:
        """Nobody has said who may call, so only this machine may."""
        return not (self.schemes or self.is_public)

"""A gateway's routes, with their paths, handlers and requirements."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fastapi import Response
from pydantic import BaseModel

from stateflows_es.app import App
from stateflows_es.http.backend import Backend
from stateflows_es.http.callers import Requirement
from stateflows_es.http.names import Names
from stateflows_es.http.offerings import Offering, offerings_of
from stateflows_es.http.routes import Paths, Route, Selector
from stateflows_es.http.rules import Endpoint, Rules
from stateflows_es.http.settings import GatewaySettings

if TYPE_CHECKING:
    from stateflows_es.http.visits import Visit

Handler = Callable[["Visit"], Awaitable[Response]]


@dataclass(frozen=True, slots=True)
class Contract:
    """What the OpenAPI document says of a route. Types are a user's, and have their keys in camelCase."""

    summary: str
    answer: str
    """Which form the answer has: see `openapi.py`."""
    query: type[BaseModel] | None = None
    body: str | None = None
    takes: tuple[Any, ...] = ()
    gives: tuple[Any, ...] = ()


@dataclass(frozen=True, slots=True)
class Entry:
    route: Route
    path: str
    """Under the prefix. It has `{instance}` if it is about an instance other than the default one."""
    handler: Handler | Endpoint
    contract: Contract | None = None
    instance: bool = False
    is_open: bool = False


@dataclass(frozen=True, slots=True)
class Link:
    rel: str
    method: str
    tail: str
    applies: Callable[[Any], bool]
    """Takes the instance's `Info`."""


class Site:
    def __init__(self, app: App, rules: Rules, settings: GatewaySettings, backend: Backend) -> None:
        self.app = app
        self.rules = rules
        self.settings = settings
        self.backend = backend
        self.paths = Paths(rules.moves)
        self.entries: list[Entry] = []
        self.links: dict[Offering, list[Link]] = {}
        self.streams: set[asyncio.Event] = set()
        """Setting one ends an open stream."""
        self.used: set[Selector] = set()
        self.requirements = lru_cache(4096)(self._requirements)
        offered = offerings_of(app).values()
        self.offerings = {each.class_key: each for each in offered if not self.hides(Route.of("", offering=each))}
        """By class key."""
        self.data_routes = {each: Route.data_of(each) for each in self.offerings.values()}
        self.pathless = list(self.data_routes.values())
        """What rules may name besides the entries."""
        self.names = Names(app, offered)

    def add(
        self, route: Route, path: str, handler: Handler, contract: Contract | None = None, *, is_open: bool = False
    ) -> None:
        """A route that is about no single instance. An open one, which must show no data, needs no caller."""
        if not self.hides(route):
            self.entries.append(Entry(route, path, handler, contract, is_open=is_open))

    def add_for_instances(
        self, route: Route, link: Link, handler: Handler | Endpoint, contract: Contract | None = None
    ) -> None:
        offering = route.offering
        assert offering is not None
        if self.hides(route):
            return
        base, tail = self.paths.of_class(offering), self.paths.tail(route, link.tail)
        self.links.setdefault(offering, []).append(Link(link.rel, route.method, tail, link.applies))
        for start in (f"{base}/{{instance}}", base)[: 1 + offering.has_default_instance]:
            self.entries.append(Entry(route, start + tail, handler, contract, instance=True))

    def hides(self, route: Route) -> bool:
        hiding = [selector for selector in self.rules.hidden if selector.is_for(route)]
        self.used.update(hiding)
        return bool(hiding)

    def mistakes(self) -> Iterator[str]:
        """Once all routes are added. A rule that names nothing would leave open what it was meant to guard."""
        seen: dict[tuple[str, tuple[str, ...]], Entry] = {}
        for entry in self.entries:
            shape = tuple("{}" if part.startswith("{") else part for part in entry.path.split("/"))
            if seen.setdefault((entry.route.method, shape), entry) is not entry:
                yield f"two routes are {entry.route.method} {entry.path}; move() or hide() one of them"
        shown = [entry.route for entry in self.entries] + self.pathless
        self.used.update(selector for selector in self.rules.hidden if any(map(selector.is_for, self.pathless)))
        for selector, requirement in self.rules.requirements:
            # Handlers may publish or send any type, so that part of a rule is never idle.
            if not any(map(selector.is_around, shown)):
                yield f"{selector.site}: require() names no route"
            if requirement.scheme not in (None, *self.rules.schemes):
                yield f"{selector.site}: authentication= has no scheme {requirement.scheme!r}"
        if not self.rules.schemes and (self.rules.requirements or self.rules.policy):
            yield "rules need callers: give Gateway(authentication=), or set STATEFLOWS_JWT_KEY or _JWKS_URL"
        others = {
            "hide": self.rules.hidden,
            "move": [selector for selector, _ in self.rules.moves],
            "notify": [selector for selector, _ in self.rules.notifications],
        }
        for method, selectors in others.items():
            idle = (selector for selector in selectors if selector not in self.used | self.paths.used)
            yield from (f"{selector.site}: {method}() names no route" for selector in idle)

    def _requirements(self, route: Route) -> tuple[Requirement, ...]:
        """All must pass. The default policy is part of each, and applies by itself unless the gateway is public."""
        own = tuple(requirement for selector, requirement in self.rules.requirements if selector.guards(route))
        is_guarded = own or (self.rules.schemes and not self.rules.is_public)
        return (Requirement(policy=self.rules.policy), *own) if is_guarded else ()

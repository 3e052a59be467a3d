"""What the gateway's rules let a caller see of a class or an instance, and do to it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Self

import msgspec
from fastapi import HTTPException
from msgspec import Raw

from stateflows_es.http.casing import camel
from stateflows_es.http.offerings import Offering
from stateflows_es.http.routes import Route
from stateflows_es.http.site import Site
from stateflows_es.http.visits import Visit
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.events import ExceptionEvent, Finalize, Initialize, Reset, Startup, TimeEvent, wire_name
from stateflows_es.model.fields import FieldState
from stateflows_es.model.keys import Key, class_of
from stateflows_es.model.tokens import TokensInput, tokens_in

DASHBOARD = "dashboard"
WITHHELD = {"is_withheld": True}

_CARRY_NOTHING = frozenset(wire_name(event) for event in (Initialize, Finalize, Reset, Startup, TimeEvent))


def reading(offering: Offering) -> Route:
    return Route.of("GET", DASHBOARD, "status", offering=offering)


def listing(offering: Offering) -> Route:
    return Route.of("GET", DASHBOARD, "status", "classes", "list", offering=offering)


async def listable_classes(visit: Visit) -> list[Offering]:
    routes = {offering: listing(offering) for offering in visit.site.offerings.values()}
    return [offering for offering, route in routes.items() if not visit.site.hides(route) and await visit.may(route)]


def is_unruled(site: Site) -> bool:
    """Only then does the console show what no rule could name, such as the letters of embedded behaviors."""
    rules = site.rules
    return rules.is_local and not rules.requirements and all(selector.model for selector in rules.hidden)


class Access:
    """To one instance of the caller's tenant or, with no instance, to a whole class. Each verdict is asked for once."""

    def __init__(self, visit: Visit, offering: Offering, instance: str | None = None) -> None:
        self.visit = visit
        self.offering = offering
        self.instance = instance
        self._verdicts: dict[Route, bool] = {}

    @classmethod
    async def demand(cls, visit: Visit, class_key: str, instance: str | None) -> Self:
        """Refuses a caller who may not read the instance, or list the class. A hidden class is an unknown one."""
        route_of = listing if instance is None else reading
        if (offering := visit.site.offerings.get(class_key)) is None or visit.site.hides(route_of(offering)):
            raise HTTPException(404, f"there is no class {excerpt(class_key)}; one is named as in StateMachine/Order")
        await visit.require(route_of(offering), instance)
        return cls(visit, offering, instance)

    @classmethod
    async def to_key(cls, visit: Visit, key: str) -> Self | None:
        """None unless the caller may read that instance."""
        with suppress(HTTPException, UsageError):
            if (parts := Key.parse(key)).tenant == visit.tenant:
                return await cls.demand(visit, class_of(key), parts.instance)
        return None

    @property
    def key(self) -> str:
        assert self.instance is not None
        return self.visit.key_of(self.offering, self.instance)

    async def passes(self, routes: Iterable[Route]) -> bool:
        for route in routes:
            if route not in self._verdicts:
                self._verdicts[route] = await self.visit.may(route, self.instance)
            if not self._verdicts[route]:
                return False
        return True

    async def require(self, routes: Iterable[Route]) -> None:
        for route in routes:
            await self.visit.require(route, self.instance)

    async def sees_data(self) -> bool:
        """A field whose route is hidden withholds the data too."""
        route = self.visit.site.data_routes[self.offering]
        return not self.visit.site.hides(route) and await self.passes([route])

    async def require_data(self) -> None:
        await self.require([self.visit.site.data_routes[self.offering]])
        if not await self.sees_data():
            raise HTTPException(403, f"the data of {self.offering.name} is hidden")

    async def sees_event(self, name: str | None, data: Raw | str | None) -> bool:
        """One that the app has no class for, such as a repair or a field's new value, may hold any of the data."""
        is_known = name is not None and name != wire_name(FieldState) and bool(self.visit.site.names.types(name))
        is_plain = is_known or name in _CARRY_NOTHING or name == wire_name(TokensInput)
        return await self.passes(self.routes_to_see(name, data)) and (is_plain or await self.sees_data())

    async def sees_notification(self, name: str, data: Raw | str) -> bool:
        groups = ["notifications"]
        groups += ["output", camel(name)] * (name in self.offering.outputs)
        groups += ["projections", camel(name)] * (name in self.offering.projections)
        # A token of an unknown type may be of any output's subclass.
        names = [name] if self.visit.site.names.types(name) else self.offering.outputs
        route = self.visit.showing(self.offering, names, *groups)
        return await self.passes([route]) and await self.sees_event(name, data)

    def routes_to_see(self, name: str | None, data: Raw | str | None) -> list[Route]:
        names = [name] if name else []
        if name == wire_name(TokensInput):
            names = _token_names(data)
            if not (names and all(map(self.visit.site.names.types, names))):  # It may be of any input's subclass.
                names += self.offering.inputs
        elif name in (None, wire_name(ExceptionEvent)):  # It may quote any event.
            names = [*self.offering.events, *self.offering.inputs]
        # A rule on the name of an event's route guards it as one on its type does.
        return [self.visit.showing(self.offering, [each], camel(each)) for each in names]

    def routes_to_send(self, name: str | None) -> list[Route]:
        """For an event that has no route of its own, all that change the instance."""
        site = self.visit.site
        changing = [e.route for e in site.entries if e.route.offering is self.offering and e.route.method != "GET"]
        if name in self.offering.events:
            models = self.offering.events[name]
            own = Route.of("POST", "events", camel(name), offering=self.offering, subjects=models)
            return [own, *(route for route in changing if not route.subjects.isdisjoint(models))]
        types = site.names.types(name) if name else []
        return [Route.of("POST", "events", offering=self.offering, shows=types), *changing]


def _token_names(batch: Raw | str | None) -> list[str]:
    with suppress(msgspec.DecodeError):
        if isinstance(batch, Raw):
            return list({token.type for token in tokens_in(bytes(batch))})
    return []

"""A gateway, as a user sets it up."""

import inspect
import re
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.types import Receive, Scope, Send

from stateflows_es.app import App
from stateflows_es.behaviors.behavior import Behavior, callers_site
from stateflows_es.client.client import Client
from stateflows_es.http.asgi import build_api
from stateflows_es.http.backend import Backend
from stateflows_es.http.callers import Policy, Requirement, Scheme
from stateflows_es.http.console.routes import add_console
from stateflows_es.http.endpoints import Instance, add_endpoints
from stateflows_es.http.generated import add_generated
from stateflows_es.http.listings import add_listings
from stateflows_es.http.openapi import add_document, document_of
from stateflows_es.http.routes import Selector, Subject, segment
from stateflows_es.http.rules import Endpoint, Rules
from stateflows_es.http.settings import GatewaySettings
from stateflows_es.http.site import Site
from stateflows_es.model.errors import DefinitionError, StateflowsError
from stateflows_es.model.events import Event
from stateflows_es.model.results import Info

P = ParamSpec("P")
R = TypeVar("R")
MetadataT = TypeVar("MetadataT", bound=Callable[[Info], Mapping[str, object]])


class Place(Protocol):
    """A state, or a node of an activity."""

    @property
    def name(self) -> str: ...


class Gateway:
    """An app's behaviors as an ASGI app, for `stateflows gateway` or `mount`. It connects at its first use.

    With `authentication`, a scheme or several by name, every route needs a caller whom `policy` allows. With
    `public`, only the routes that a rule guards do. With neither, it serves its own machine alone.
    """

    def __init__(
        self,
        app: App,
        *,
        authentication: Scheme | Mapping[str, Scheme] | None = None,
        policy: Policy | None = None,
        public: bool = False,
        origins: Sequence[str] | None = None,
        hosts: Sequence[str] | None = None,
        client: Client | None = None,
    ) -> None:
        if not isinstance(app, App):
            raise DefinitionError(f"{callers_site()}: Gateway takes an App, not {app!r}")
        schemes = {"default": authentication} if callable(authentication) else dict(authentication or {})
        if not all(map(callable, [*schemes.values(), *filter(None, [policy])])):
            raise DefinitionError(f"{callers_site()}: authentication= and policy= take functions")
        self._app = app
        self._client = client
        self._rules = Rules(schemes, policy, public)
        self._given: dict[str, Any] = {"gateway_origins": origins, "gateway_hosts": hosts}

    def require(
        self,
        *subjects: Subject,
        roles: Collection[str] = (),
        policy: Policy | None = None,
        scheme: str | None = None,
        method: str | None = None,
    ) -> None:
        """Guards the routes that have all the subjects: a kind, a behavior, a type, or a route's or a field's name.

        A caller needs one of `roles`, the `scheme` and the consent of `policy`, for every rule that applies.
        """
        if not (policy is None or callable(policy)):
            raise DefinitionError(f"{callers_site()}: policy= takes a function of a caller and an instance's name")
        requirement = Requirement(frozenset([roles] if isinstance(roles, str) else roles), scheme, policy)
        self._open_rules().requirements.append((Selector.of(callers_site(), subjects, method), requirement))

    def hide(self, *subjects: Subject, method: str | None = None) -> None:
        """Removes routes and their links. For a type, that is only its own route."""
        self._open_rules().hidden.append(Selector.of(callers_site(), subjects, method))

    def move(self, *subjects: Subject, to: str, method: str | None = None) -> None:
        """Replaces the part of the paths that stands for a kind or a behavior, or else what follows the instance."""
        if "{" in to:
            raise DefinitionError(f"{callers_site()}: to= takes a path without parameters")
        self._open_rules().moves.append(
            (Selector.of(callers_site(), subjects, method), _checked_path(to, callers_site()))
        )

    def notify(self, event: type[Event], *notifications: type) -> None:
        """Has a POST of this event always request these notifications."""
        self._open_rules().notifications.append((Selector.of(callers_site(), [event], None), notifications))

    def metadata(self, subject: Behavior[Any] | type[Behavior[Any]]) -> Callable[[MetadataT], MetadataT]:
        """Adds the entries of `f(status)` to the metadata of a behavior's instances, or a kind's."""
        selector = Selector.of(callers_site(), [subject], None)

        def register(function: MetadataT) -> MetadataT:
            self._open_rules().metadata.append((selector, function))
            return function

        return register

    def endpoint(
        self, behavior: Behavior[Any], method: str, path: str, *, within: Place | None = None, **options: Any
    ) -> Callable[[Callable[Concatenate[Instance, P], R]], Callable[Concatenate[Instance, P], R]]:
        """Adds a route under each running instance, or only while the state or node `within` is active.

        After an `Instance`, the function takes what FastAPI's handlers do, and `options` are those of FastAPI's routes.
        """
        site = callers_site()
        if not isinstance(behavior, Behavior):
            raise DefinitionError(
                f'{site}: endpoint() takes a behavior first, as in endpoint(order, "GET", "/invoice")'
            )

        def register(function: Callable[Concatenate[Instance, P], R]) -> Callable[Concatenate[Instance, P], R]:
            if not inspect.signature(function).parameters:
                raise DefinitionError(f"{site}: an endpoint's first parameter is the Instance")
            place = None if within is None else within.name
            endpoint = Endpoint(site, behavior, method.upper(), _checked_path(path, site), place, function, options)
            self._open_rules().endpoints.append(endpoint)
            return function

        return register

    def mount(self, api: Starlette, path: str = "/stateflows") -> None:
        """Serves it within your own FastAPI app, whose lifespan then connects and closes it."""
        mount, outer = Mount(path, self), api.router.lifespan_context
        mount.path_regex = re.compile(mount.path_regex.pattern, re.DOTALL)  # A name may have a line break.
        api.router.routes.append(mount)

        @asynccontextmanager
        async def lifespan(app: Starlette) -> AsyncIterator[Any]:
            async with outer(app) as state, self:
                yield state

        api.router.lifespan_context = lifespan

    def openapi(self) -> dict[str, Any]:
        """The OpenAPI document. It needs no Kafka."""
        return document_of(self._site, self._api)

    async def __aenter__(self) -> Self:
        _ = self._api
        await self._site.backend.client()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._end_streams()
        await self._site.backend.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._live if scope["type"] == "lifespan" else self._api)(scope, receive, send)

    async def _live(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        try:
            async with self:
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except StateflowsError as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})

    def _rebuild(self) -> None:
        """For settings that come after the user's module has asked for the document."""
        for name in "_site", "_api":
            vars(self).pop(name, None)

    def _end_streams(self) -> None:
        for ending in self._site.streams:
            ending.set()

    def _open_rules(self) -> Rules:
        if "_site" in vars(self):
            raise DefinitionError("the gateway is already in use; give it all its rules first")
        return self._rules

    @cached_property
    def _site(self) -> Site:
        """Raises one error that lists everything wrong with the rules."""
        settings, rules = GatewaySettings.read(**self._given), self._rules
        rules.is_public |= settings.gateway_public
        if not rules.schemes and (tokens := settings.jwt()):
            rules.schemes = {"default": tokens}
        site = Site(self._app, rules, settings, Backend(self._app, settings, self._client))
        add_listings(site)
        add_document(site, self.openapi)
        add_console(site)
        for offering in site.offerings.values():
            add_generated(site, offering)
        if mistakes := [*add_endpoints(site), *site.mistakes()]:
            raise DefinitionError("\n  ".join([f"the gateway of {self._app.name!r} cannot start:", *mistakes]))
        return site

    @cached_property
    def _api(self) -> FastAPI:
        return build_api(self._site)


def _checked_path(path: str, site: str) -> str:
    if not (isinstance(path, str) and path.startswith("/") and all(path.split("/")[1:]) and "{instance}" not in path):
        raise DefinitionError(f"{site}: a path begins with / and has no empty part, as in /invoice; not {path!r}")
    return "/".join(part if "{" in part else segment(part) for part in path.split("/"))

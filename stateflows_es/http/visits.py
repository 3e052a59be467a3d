"""One request, once its caller is known: what it asks for, and what it may do and see."""

from collections.abc import Iterable
from typing import Any, TypeVar, get_origin
from urllib.parse import quote

import msgspec
from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from stateflows_es.http.browsers import require_known_host, require_own_origin
from stateflows_es.http.callers import Caller, identify, unauthorized
from stateflows_es.http.offerings import Offering
from stateflows_es.http.routes import Route, segment
from stateflows_es.http.site import Site
from stateflows_es.http.traces import context_to_pass_on
from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.keys import DEFAULT_TENANT, Key
from stateflows_es.model.results import Info
from stateflows_es.model.values import problems_of

Q = TypeVar("Q", bound=BaseModel)
B = TypeVar("B")

_FORM_TYPES = ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data")


class Visit:
    """Its checks take an instance's name, or None for a whole class.

    A handler refuses by raising `HTTPException`. A `UsageError` is a 400, `OutcomeUnknown` a 504, and any other
    `StateflowsError` a 503.
    """

    def __init__(
        self,
        site: Site,
        request: Request,
        route: Route,
        caller: Caller | None = None,
        scheme: str | None = None,
        instance: str | None = None,
    ) -> None:
        self.site = site
        self.request = request
        self.route = route
        self.caller = caller
        self.tenant = caller.tenant if caller else DEFAULT_TENANT
        self.instance = instance
        self._scheme = scheme

    @classmethod
    async def admit(cls, site: Site, request: Request, route: Route, instance: str | None = None) -> "Visit":
        require_own_origin(request, site.settings.gateway_origins)
        visit = cls(site, request, route, *await identify(request, site.rules.schemes), instance)
        await visit.require(route, instance)
        if visit.caller is None:
            require_known_host(request, site.settings.gateway_hosts)
        return visit

    @property
    def offering(self) -> Offering:
        assert self.route.offering is not None
        return self.route.offering

    @property
    def key(self) -> str:
        assert self.instance is not None
        return self.key_of(self.offering, self.instance)

    def key_of(self, offering: Offering, instance: str) -> str:
        return str(Key(self.tenant, offering.kind, offering.name, instance))

    @property
    def source(self) -> dict[str, str]:
        """The attribute that names the caller in the journal, and keeps their ids apart from others'."""
        if self.caller is None:
            return {"source": "http"} if self.site.rules.schemes else {}
        return {"source": f"http:{self.caller.name}"}

    @property
    def attributes(self) -> dict[str, str]:
        """Those of every event that it sends."""
        return self.source | context_to_pass_on(self.request)

    @property
    def prefix(self) -> str:
        return quote(self.request.scope.get("root_path", ""))

    def path_of(self, offering: Offering, instance: str) -> str:
        """Where the routes of an instance begin."""
        return f"{self.prefix}{self.site.paths.of_class(offering)}{instance and '/'}{segment(instance)}"

    async def may(self, route: Route, instance: str | None = None) -> bool:
        return await self._refusal(route, instance) is None

    async def require(self, route: Route, instance: str | None = None) -> None:
        if refusal := await self._refusal(route, instance):
            raise refusal

    def showing(self, offering: Offering, names: Iterable[str], *route_names: str) -> Route:
        """The route of seeing events, notifications or tokens of a class, by their names on the wire."""
        types = [kind for name in names for kind in self.site.names.types(name)]
        route_names += ("status",) * (Info in types)
        return Route.of("GET", *route_names, offering=offering, shows=[kind for kind in types if kind is not Info])

    def query(self, model: type[Q]) -> Q:
        """A parameter that the model lacks is refused, since a misspelt filter would widen the answer."""
        fields = {about.alias or name: about for name, about in model.model_fields.items()}
        given: dict[str, Any] = {}
        for name in self.request.query_params:
            values = self.request.query_params.getlist(name)
            if name not in fields:
                raise UsageError(f"there is no parameter {excerpt(name)}; this route has {', '.join(fields) or 'none'}")
            is_list = get_origin(fields[name].annotation) is list
            if len(values) > 1 and not is_list:
                raise UsageError(f"the parameter {name} is given more than once")
            given[name] = values if is_list else values[0]
        try:
            return model.model_validate(given)
        except ValidationError as error:
            raise UsageError(f"bad parameter {problems_of(error)[0]}") from None

    async def body(self, kind: type[B]) -> B:
        """Read by msgspec, so that a `Raw` part keeps every digit. No body is an object without members."""
        if not (data := await self.request.body()):
            data = b"{}"
        elif (media_type := self.request.headers.get("content-type", "").lower()).startswith(_FORM_TYPES):
            raise HTTPException(415, f"the body must have Content-Type: application/json, not {excerpt(media_type)}")
        try:
            from_json(data, allow_inf_nan=False)  # It checks the encoding and the depth of raw parts too.
        except ValueError as error:
            raise UsageError(f"the body is not JSON: {error}") from None
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise UsageError(f"bad body: {str(error)[:200]}") from None

    async def _refusal(self, route: Route, instance: str | None) -> HTTPException | None:
        for requirement in self.site.requirements(route):
            if self.caller is None:
                return unauthorized("this needs credentials, such as the header Authorization: Bearer TOKEN")
            if objection := await requirement.objection(self.caller, self._scheme, instance):
                return HTTPException(403, objection)
        return None


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")

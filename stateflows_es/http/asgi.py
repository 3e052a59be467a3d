"""Makes a FastAPI app of a site: its front door, its routes, and the answer to each error."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stateflows_es.http import browsers, traces
from stateflows_es.http.endpoints import as_fastapi_handler, call_endpoint
from stateflows_es.http.exchanges import KEY_HEADER
from stateflows_es.http.listings import LAG_HEADER
from stateflows_es.http.payloads import Invalid
from stateflows_es.http.replies import CODES, body_of, local_reply
from stateflows_es.http.routes import Route, segment
from stateflows_es.http.rules import Endpoint
from stateflows_es.http.site import Entry, Handler, Site
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.http.watching import RESUME_HEADER
from stateflows_es.model.errors import OutcomeUnknown, StateflowsError, UsageError, excerpt
from stateflows_es.model.results import Refused
from stateflows_es.model.statuses import Status

MAX_BODY_BYTES = 2 << 20
"""An event may have half of that, once its envelope has gone."""

_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_EXPOSED = ["Link", LAG_HEADER, KEY_HEADER, RESUME_HEADER]


def build_api(site: Site) -> FastAPI:
    api = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=traces.telemetry())
    # A path that names its instance goes before a default instance's, and a fixed one before both.
    for entry in sorted(site.entries, key=lambda entry: (entry.instance, "{instance}" not in entry.path)):
        if isinstance(entry.handler, Endpoint):
            options = {"methods": [entry.route.method], "route_class_override": _admitting(site, entry, entry.handler)}
            api.router.add_api_route(
                entry.path, as_fastapi_handler(entry.handler), **{**entry.handler.options, **options}
            )
        else:
            api.router.add_route(entry.path, _endpoint(site, entry, entry.handler), [entry.route.method])
    for kind in (AnyHTTPException, RequestValidationError, StateflowsError, Invalid, ClientDisconnect):
        api.add_exception_handler(kind, _explain)
    api.add_middleware(_Door, site=site, api=api)
    if origins := site.settings.gateway_origins:
        api.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED
        )
    return api


class _Door:
    """Routes on the path as it was written, in which %2F is part of a name, and explains a path that leads nowhere."""

    def __init__(self, app: ASGIApp, site: Site, api: FastAPI) -> None:
        self._app = app
        self._site = site
        api.router.default = self._not_found

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                given = list(message.get("headers", ()))
                names = {name for name, _ in given}
                message = {**message, "headers": given + [each for each in _HEADERS if each[0] not in names]}
            await send(message)

        traces.hide_query(scope)
        try:
            if self._site.rules.is_local:
                browsers.require_this_machine(Request(scope))
            scope = {**scope, "path": _canonical_path(scope)}
        except HTTPException as error:
            await (await _explain(Request(scope), error))(scope, receive, send_with_headers)
        else:
            await self._app(scope, _limited(Request(scope), receive), send_with_headers)

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        await Visit.admit(self._site, Request(scope), Route.of(scope["method"]))
        raise HTTPException(404, _why_not_found(self._site, path))


def _endpoint(site: Site, entry: Entry, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        return await handler(await _admit(site, request, entry))

    return endpoint


def _admitting(site: Site, entry: Entry, endpoint: Endpoint) -> type[APIRoute]:
    """A dependency would run only after FastAPI has read the body."""

    class Admitting(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Any]:
            handler = super().get_route_handler()

            async def admit_first(request: Request) -> Response:
                return await call_endpoint(await _admit(site, request, entry), endpoint, handler)

            return admit_first

    return Admitting


async def _admit(site: Site, request: Request, entry: Entry) -> Visit:
    if entry.is_open:
        return Visit(site, request, entry.route)
    request.scope["path_params"] = {
        name: unquote(value) if isinstance(value, str) else value for name, value in request.path_params.items()
    }
    instance = request.path_params.get("instance", "") if entry.instance else None
    return await Visit.admit(site, request, entry.route, instance)


def _limited(request: Request, receive: Receive) -> Receive:
    """FastAPI's own limit answers in plain text, and does not say what it is."""
    declared, seen = request.headers.get("content-length", ""), 0

    async def receive_within_limit() -> Message:
        nonlocal seen
        if not (declared.isdecimal() and int(declared) > MAX_BODY_BYTES):
            message = await receive()
            if (seen := seen + len(message.get("body", b""))) <= MAX_BODY_BYTES:
                return message
        raise HTTPException(413, f"the body is too large: the limit is {MAX_BODY_BYTES:,} bytes")

    return receive_within_limit


def _canonical_path(scope: Scope) -> str:
    root: str = scope.get("root_path", "")
    path: str = scope["path"]
    root = root if path.startswith(root) else ""
    written = scope.get("raw_path") or segment(path).replace("%2F", "/").encode()
    try:
        parts = [unquote_to_bytes(part).decode() for part in written.partition(b"?")[0].split(b"/")[1:]]
    except UnicodeError:
        raise HTTPException(400, "the path is not UTF-8") from None
    while parts and len("/".join(["", *parts])) > len(path) - len(root):
        del parts[0]
    return f"{root}/{'/'.join(map(segment, parts))}"


def _why_not_found(site: Site, path: str) -> str:
    for offering in site.offerings.values():
        if path.startswith(base := f"{site.paths.of_class(offering)}/"):
            _, _, tail = path.removeprefix(base).partition("/")
            what = f"no event or route {excerpt(unquote(tail))}" if tail else "routes only under an instance"
            return f"{offering.name} has {what}; openapi.json lists all routes"
    return f"there is no behavior or route at {excerpt(unquote(path))}; openapi.json lists all routes"


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case Invalid():
            return json_response(body_of(local_reply(Status.INVALID, *error.args)), CODES[Status.INVALID])
        case Refused(result=result) if CODES[result.status] >= 400:
            return json_response(body_of(local_reply(result.status, *result.errors)), CODES[result.status])
        case AnyHTTPException(status_code=405):
            routes = [route for route in request.app.routes if route.matches(request.scope)[0] is not Match.NONE]
            allowed = ", ".join(sorted({method for route in routes for method in route.methods}))
            return _problem(405, f"this path takes {allowed}, not {excerpt(request.method)}", {"Allow": allowed})
        case AnyHTTPException():
            return _problem(error.status_code, error.detail, dict(error.headers or {}))
        case RequestValidationError():
            causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:20])
            return _problem(400, "; ".join(causes))
        case UsageError() | ClientDisconnect():
            return _problem(400, str(error))
        case OutcomeUnknown():
            return _problem(504, f"the outcome is unknown: {error}")
        case Refused():
            return _problem(409, str(error))
    return _problem(503, str(error))


def _problem(status: int, detail: object, headers: dict[str, str] | None = None) -> Response:
    if isinstance(detail, str):
        detail = detail.encode(errors="backslashreplace").decode()
    return json_response({"detail": detail}, status, headers)

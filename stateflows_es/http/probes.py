"""The probes and metrics of a gateway that is served by itself. They need no token, so they tell of no instance."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from prometheus_client import Metric
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stateflows_es.http.gateway import Gateway
from stateflows_es.model.topics import Topic
from stateflows_es.monitoring.families import counter, gauge, histogram, partition_count, reachable
from stateflows_es.monitoring.reach import Check, Reach
from stateflows_es.monitoring.server import PATHS, Answer, answer
from stateflows_es.monitoring.service import Service
from stateflows_es.monitoring.subject import Verdict
from stateflows_es.readmodel.database import NotProjected
from stateflows_es.readmodel.queries import ReadModel
from stateflows_es.runtime.meter import UNKNOWN, Timing

_METHODS = frozenset(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
_CLASSES = ("2xx", "3xx", "4xx", "5xx")
_ROUTED = "stateflows.routed"


class GatewaySubject(Service):
    def __init__(self, gateway: Gateway) -> None:
        self._site = site = gateway._site
        super().__init__("gateway", site.settings, site.app.name)
        self.is_stopping = False
        self._reach = Reach()
        self._partitions = 0
        self._requests = Counter[tuple[str, str, int]]()
        self._timings = defaultdict[str, Timing](Timing)
        self._rendered: Answer | None = None
        self._templates: dict[object, str] = {
            route.endpoint: route.path for route in gateway._api.routes if isinstance(route, Route)
        }
        gateway._api.user_middleware.append(Middleware(_Routed))

    @asynccontextmanager
    async def checking(self) -> AsyncIterator[None]:
        """Once the gateway is connected."""
        channel = await self._site.backend.channel()
        self._partitions = channel.layout.partitions
        checks: dict[str, Check] = {"kafka": partial(channel.log.bounds, (Topic.CATALOG, 0))}
        if self.settings.database_url is not None:
            checks["postgresql"] = partial(_ping, await self._site.backend.read_model())
        async with self._reach.checking(checks):
            yield

    def look(self) -> None:
        self._rendered = None

    def answer_on_loop(self, path: str) -> Answer:
        """Anyone may ask, so the metrics are rendered once for each pulse."""
        if path != "/metrics":
            return answer(self, path)
        self._rendered = self._rendered or answer(self, path)
        return self._rendered

    def note(self, scope: Scope, code: int, seconds: float) -> None:
        route, method = self._templates.get(scope.get("endpoint"), UNKNOWN), scope["method"]
        self._requests[route, method if method in _METHODS else UNKNOWN, code] += 1
        self._timings[route].note(seconds)

    def standing(self) -> Verdict:
        """Events need no read model, so its outage must not take every gateway out of service."""
        found = self._reach.found()
        if self.is_stopping or not found:
            status = "stopping" if self.is_stopping else "starting"
        else:
            status = "ready" if all(found.values()) else "degraded" if found["kafka"] else "unreachable"
        return Verdict(status in ("ready", "degraded"), {"status": status, **self._reach.details()})

    def figures(self) -> Iterator[Metric]:
        requests, classes = dict(self._requests), Counter(dict.fromkeys(_CLASSES, 0))
        for (_, _, code), count in requests.items():
            classes[f"{code // 100}xx"] += count
        yield counter("gateway_requests", "Requests that were answered.", ("route", "method", "code"), requests)
        yield counter("gateway_responses", "The same, in series that start at zero.", ["class"], classes)
        timings = {route: [timing] for route, timing in dict(self._timings).items()}
        yield histogram("gateway_duration_seconds", "The time until a response begins.", ["route"], timings)
        yield gauge("gateway_streams", "Open event streams and long polls.", (), {(): len(self._site.streams)})
        yield reachable(self._reach.found())
        if self._partitions:
            yield partition_count(self._partitions)


async def _ping(model: ReadModel) -> None:
    with suppress(NotProjected):
        await model.ask(lambda connection: connection.execute("SELECT 1"))


class Probed:
    """Answers the probes, and counts all other requests."""

    def __init__(self, app: ASGIApp, subject: GatewaySubject) -> None:
        self._app = app
        self._subject = subject
        self._paths = {path for path in PATHS if path != "/metrics" or subject.settings.metrics_port is None}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in self._paths and scope["method"] in ("GET", "HEAD"):
            code, content_type, body = self._subject.answer_on_loop(scope["path"])
            await Response(body, code, {"Cache-Control": "no-store"}, content_type)(scope, receive, send)
            return
        began, routed = time.perf_counter(), [scope]

        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._subject.note(routed[-1], message["status"], time.perf_counter() - began)
            await send(message)

        await self._app({**scope, _ROUTED: routed}, receive, send_and_count)


class _Routed:
    """The router notes its choice in a copy of the scope. This, the innermost middleware, passes that copy out."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[_ROUTED].append(scope)
        await self._app(scope, receive, send)

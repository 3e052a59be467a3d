"""Custom endpoints: a user's FastAPI handlers, under an instance."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError, ResponseValidationError
from starlette.exceptions import HTTPException as AnyHTTPException

from stateflows_es.behaviors.activities.engine import ActivityEngine
from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.functions import name_of
from stateflows_es.behaviors.publishing import names_of
from stateflows_es.behaviors.related import related_name
from stateflows_es.client.client import Client, Handle
from stateflows_es.http.callers import Caller
from stateflows_es.http.exchanges import idempotency_key, is_deduplicated, outcome_unknown, read_status
from stateflows_es.http.offerings import Offering
from stateflows_es.http.replies import links_of
from stateflows_es.http.routes import Route
from stateflows_es.http.rules import Endpoint
from stateflows_es.http.site import Link, Site
from stateflows_es.http.visits import Visit
from stateflows_es.model.errors import OutcomeUnknown, UsageError, describe
from stateflows_es.model.events import Event, Listen
from stateflows_es.model.keys import Target, class_key, relative_of
from stateflows_es.model.results import Info, Refused
from stateflows_es.model.statuses import INITIALIZED
from stateflows_es.model.values import event_to_wire

logger = logging.getLogger("stateflows")

_HIDDEN = "stateflows_instance"


class Instance:
    """What a custom endpoint gets first. It is outside any turn, so it has no data and cannot publish."""

    def __init__(self, visit: Visit, info: Info, client: Client) -> None:
        self._visit = visit
        self._client = client
        self._staged: list[Event] = []
        self.key: str = visit.key
        self.name: str = visit.instance or ""
        self.caller: Caller | None = visit.caller
        self.states: list[str] = info.states
        """The active states, or nodes."""
        self.expected_events: list[str] = info.expected_events
        self.links: list[dict[str, str]] = links_of(visit, info)

    def send(self, event: Event) -> None:
        """Sends the instance an event once the endpoint has returned, and not if it raises."""
        event_to_wire(event, "send()")
        self._staged.append(event)

    def subscribe(self, target: Target, *types: type[Event]) -> None:
        """Like `ctx.subscribe`. It goes as an event, in its place among those of `send`."""
        self._staged.append(Listen(publisher=target.key, app=target.app, types=names_of(types, "subscribe()")))

    def unsubscribe(self, target: Target, *types: type[Event]) -> None:
        names = names_of(types, "unsubscribe()")
        self._staged.append(Listen(publisher=target.key, app=target.app, types=names, stop=True))

    def entity(self, related: Behavior[Any]) -> Handle:
        """The instance's related entity, as a client has it. If there is none, what is sent is `Undelivered`."""
        if getattr(related, "kind", None) != "Entity":
            raise UsageError(f"entity() takes an Entity, not {related!r}")
        name = related_name(self._visit.offering.name, related._own_name)
        return self._client[Target(relative_of(self.key, class_key(related.kind, name)))]

    async def _flush(self) -> None:
        """With an `Idempotency-Key`, each event's id follows from it, so that the request can be repeated."""
        handle, channel = self._client[Target(self.key)], self._client._open_channel()
        key = idempotency_key(self._visit)
        records = [
            (self.key, *await handle._encode(event, id=key and f"{key}#{number}", headers=self._visit.attributes))
            for number, event in enumerate(self._staged)
        ]
        for record in records:
            channel.check_fit(*record)
        try:
            for record in records:
                await channel.post(*record)
        except OutcomeUnknown as error:
            is_safe = all(is_deduplicated(self._visit, event) for event in self._staged)
            raise outcome_unknown(error, key if is_safe else None) from None


def add_endpoints(site: Site) -> Iterator[str]:
    """Gives the mistakes in them."""
    for endpoint in site.rules.endpoints:
        offerings = [each for each in site.offerings.values() if each.is_or_extends(endpoint.behavior)]
        if not offerings:
            yield f"{endpoint.site}: {endpoint.behavior.name} has no routes, so it can have no endpoint"
        for offering in offerings:
            if endpoint.within not in (None, *_places_in(offering)):
                yield f"{endpoint.site}: {offering.name} has no state or node {endpoint.within!r}"
            shows = [each.annotation for each in _signature(endpoint).parameters.values()]
            shows += [_signature(endpoint).return_annotation, endpoint.options.get("response_model")]
            route = Route.of(endpoint.method, "custom", endpoint.path, offering=offering, shows=shows[1:])
            site.add_for_instances(
                route, Link("custom", endpoint.method, endpoint.path, _is_active(endpoint)), endpoint
            )


async def call_endpoint(
    visit: Visit, endpoint: Endpoint, respond: Callable[[Request], Awaitable[Response]]
) -> Response:
    """`respond` is FastAPI's part. Nothing is sent unless all of that has succeeded."""
    idempotency_key(visit)
    _, info = await read_status(visit)
    if not _is_active(endpoint)(info):
        lack = "is not running" if info.status is not INITIALIZED else f"is not in {endpoint.within}"
        raise HTTPException(404, f"this endpoint is not there now: the instance {lack}")
    instance = visit.request.state.stateflows_instance = Instance(visit, info, await visit.site.backend.client())
    try:
        response = await respond(visit.request)
        await instance._flush()
    except (AnyHTTPException, RequestValidationError, OutcomeUnknown, Refused):
        raise
    except Exception as error:
        logger.exception("the endpoint %s failed", name_of(endpoint.function))
        cause = "its result does not fit its type" if isinstance(error, ResponseValidationError) else describe(error)
        raise HTTPException(422, f"the endpoint failed, and sent nothing: {cause}") from None
    return response


def as_fastapi_handler(endpoint: Endpoint) -> Callable[..., Any]:
    """One whose first parameter FastAPI does not take for a part of the request."""

    async def find(request: Request) -> Instance:
        instance: Instance = request.state.stateflows_instance
        return instance

    async def handler(**arguments: Any) -> Any:
        instance, function = arguments.pop(_HIDDEN), endpoint.function
        if inspect.iscoroutinefunction(function):
            return await function(instance, **arguments)
        return await run_in_threadpool(function, instance, **arguments)

    signature = _signature(endpoint)
    own = inspect.Parameter(_HIDDEN, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[Instance, Depends(find)])
    others = [each.replace(kind=each.KEYWORD_ONLY) for each in list(signature.parameters.values())[1:]]
    vars(handler)["__signature__"] = signature.replace(parameters=[own, *others])
    handler.__name__, handler.__doc__ = name_of(endpoint.function), endpoint.function.__doc__
    return handler


def _signature(endpoint: Endpoint) -> inspect.Signature:
    return inspect.signature(endpoint.function, eval_str=True)


def _is_active(endpoint: Endpoint) -> Callable[[Info], bool]:
    return lambda info: info.status is INITIALIZED and endpoint.within in (None, *info.states)


def _places_in(offering: Offering) -> Iterator[str]:
    for engine in offering.engines:
        yield from engine.state_names
        if isinstance(engine, ActivityEngine):
            yield from (node.name for node in engine.graph.root.walk())

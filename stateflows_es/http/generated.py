"""The routes that each class gets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stateflows_es.http import queries, reads, writes
from stateflows_es.http.casing import camel
from stateflows_es.http.offerings import Offering, with_subtypes
from stateflows_es.http.routes import Route, segment
from stateflows_es.http.site import Contract, Handler, Link, Site
from stateflows_es.model.events import Finalize, Initialize, Request, Reset, response_type, wire_name
from stateflows_es.model.results import Info
from stateflows_es.model.statuses import FINALIZED, INITIALIZED, NOT_INITIALIZED
from stateflows_es.model.values import Codec, type_name


def add_generated(site: Site, offering: Offering) -> None:
    _add_lifecycle(site, offering)
    for name, models in offering.events.items():
        _add_event(site, offering, name, models)
    _add_tokens(site, offering)
    _add_views(site, offering)


def _add(
    site: Site, route: Route, rel: str, applies: Callable[[Info], bool], handler: Handler, about: Contract
) -> None:
    tail = "" if route.method == "DELETE" else "/" + "/".join(map(segment, rel.split("/")))
    site.add_for_instances(route, Link(rel, route.method, tail, applies), handler, about)


def _add_lifecycle(site: Site, offering: Offering) -> None:
    route = partial(Route.of, offering=offering)
    about = Contract("The instance's status", "status", queries.ViewQuery)
    _add(site, Route.status_of(offering), "status", _always, reads.get_status, about)
    about = Contract("Retained notifications, and recent ones with a ttl", "reply", queries.NotificationsQuery)
    _add(site, route("GET", "notifications"), "notifications", _has_started, reads.get_notifications, about)
    about, handler = Contract("Resets the instance", "reply"), partial(writes.command, event=Reset())
    _add(site, route("DELETE", "reset", subjects=[Reset]), "reset", _has_started, handler, about)
    if offering.takes_initialize:
        about, handler = Contract("Starts the instance", "reply"), partial(writes.command, event=Initialize())
        _add(
            site,
            route("POST", "initialize", subjects=[Initialize]),
            "initialize",
            partial(_expects, wire_name(Initialize)),
            handler,
            about,
        )
    if offering.kind != "Entity":
        about = Contract("Ends the instance at once", "reply")
        handler = partial(writes.command, event=Finalize(mode="Immediate"))
        _add(site, route("POST", "finalize", subjects=[Finalize]), "finalize", _is_running, handler, about)


def _add_event(site: Site, offering: Offering, name: str, models: list[type]) -> None:
    # An older name is another way to send the new event, so the rules on that apply.
    upcasts = offering.upcasts.get(name, [])
    names = map(camel, [name, *map(type_name, upcasts)])
    responses = tuple(response_type(model) for model in (*models, *upcasts) if issubclass(model, Request))
    route = Route.of("POST", "events", *names, offering=offering, subjects=[*models, *upcasts], shows=responses)
    always: list[str] = []
    for selector, types in site.rules.notifications:
        if selector.is_for(route):
            site.used.add(selector)
            always += map(type_name, types)
    about = Contract(f"Sends {name}", "reply", queries.EventQuery, "event", tuple(models), responses)
    handler = partial(writes.post_event, name=name, models=models, always=tuple(always))
    _add(site, route, camel(name), partial(_expects, name), handler, about)


def _add_tokens(site: Site, offering: Offering) -> None:
    for name, kind in offering.inputs.items():
        about = Contract(f"Gives {name} tokens to the activity", "tokens", queries.InputQuery, "tokens", (kind,))
        route = Route.of("POST", "input", camel(name), offering=offering, subjects=[kind])
        handler: Handler = partial(writes.post_input, name=name, kind=kind)
        _add(site, route, f"input/{camel(name)}", lambda info: info.status is not FINALIZED, handler, about)
    for name, kind in offering.outputs.items():
        about = Contract(f"Waits for the next {name} token", "token", queries.OutputQuery, gives=(kind,))
        route = Route.of("GET", "output", camel(name), offering=offering, subjects=[kind], shows=with_subtypes(kind))
        _add(site, route, f"output/{camel(name)}", _always, partial(reads.get_output, name=name), about)


def _add_views(site: Site, offering: Offering) -> None:
    def field_route(method: str, name: str, annotation: Any) -> Route:
        return Route.of(method, "fields", name, camel(name), offering=offering, shows=[annotation])

    for name, projection in offering.projections.items():
        about = Contract(f"The projection {name}", "reply", queries.ViewQuery, gives=(projection.type,))
        route = Route.of("GET", "projections", camel(name), offering=offering, subjects=[projection.type])
        handler: Handler = partial(reads.get_projection, name=name, projection=projection)
        _add(site, route, camel(name), _is_running, handler, about)
    for name, annotation in offering.readable.items():
        about = Contract(f"The field {name}", "field", queries.Reads, gives=(annotation,))
        handler = partial(reads.get_field, name=name, annotation=annotation)
        _add(site, field_route("GET", name, annotation), camel(name), _is_running, handler, about)
    for name, annotation in offering.writable.items():
        about = Contract(f"Sets the field {name}", "reply", queries.Starts, "field", (annotation,))
        handler = partial(writes.put_field, name=name, annotation=annotation, codec=Codec(annotation))
        _add(site, field_route("PUT", name, annotation), camel(name), _is_running, handler, about)


def _always(info: Info) -> bool:
    return True


def _has_started(info: Info) -> bool:
    return info.status is not NOT_INITIALIZED


def _is_running(info: Info) -> bool:
    return info.status is INITIALIZED


def _expects(name: str, info: Info) -> bool:
    return name in info.expected_events

"""The body and the code of an answer about an instance."""

import logging
from collections.abc import Sequence
from typing import Any

import msgspec
from fastapi import Response
from msgspec import Raw
from pydantic_core import to_json

from stateflows_es.behaviors.functions import name_of
from stateflows_es.http.casing import camel
from stateflows_es.http.offerings import Offering
from stateflows_es.http.routes import Route
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.model.outcome import Problem
from stateflows_es.model.results import NO_RESPONSE, Info, Reply
from stateflows_es.model.statuses import Lifecycle, Status

logger = logging.getLogger("stateflows")

CODES = {
    Status.CONSUMED: 200,
    Status.DUPLICATED: 200,
    Status.INITIALIZED: 201,
    Status.DEFERRED: 202,
    Status.FORWARDED: 202,
    Status.ACCEPTED: 202,
    Status.INVALID: 400,
    Status.UNDELIVERED: 404,
    Status.NOT_INITIALIZED: 409,
    Status.REJECTED: 409,
    Status.NOT_CONSUMED: 409,
    Status.ABORTED: 409,
    Status.CANCELLED: 409,
    Status.FAILED: 422,
    Status.OVERLOADED: 503,
}
NUMBERS = {status: number for number, status in enumerate(Status)}
# Stateflows keeps 0 for an unknown one.
LIFECYCLE_NUMBERS = {lifecycle: number for number, lifecycle in enumerate(Lifecycle, 1)}


def local_reply(status: Status, *errors: Problem) -> Reply:
    """For what the gateway answers without sending anything."""
    return Reply(status, 0, NO_RESPONSE, errors, None)


async def respond(visit: Visit, reply: Reply, info: Info | None, notifications: Sequence[object] = ()) -> Response:
    return json_response(body_of(reply, notifications) | await _about(visit, info), CODES[reply.status])


def body_of(reply: Reply, notifications: Sequence[object] = ()) -> dict[str, Any]:
    body: dict[str, Any] = {"status": NUMBERS[reply.status], "statusText": reply.status}
    if reply.original_status is not None:
        body |= {"originalStatus": NUMBERS[reply.original_status], "originalStatusText": reply.original_status}
    if reply.revision:
        body["revision"] = reply.revision
    if reply.response != NO_RESPONSE:
        body["response"] = reply.response
    if reply.status is Status.INVALID:
        results = [{"errorMessage": each.message, "memberNames": each.members} for each in reply.errors]
        body["eventValidation"] = {"isValid": False, "validationResults": results}
    elif reply.errors:
        body["errors"] = [str(each) for each in reply.errors]
    if notifications:
        body["notifications"] = notifications
    return body


def id_of(offering: Offering, instance: str) -> dict[str, Any]:
    return {"behaviorClass": class_of(offering), "instance": instance}


def class_of(offering: Offering) -> dict[str, str]:
    return {"type": offering.kind, "name": offering.name}


async def _about(visit: Visit, info: Info | None) -> dict[str, Any]:
    """The links and the metadata. They tell the status, so only a caller who may read that gets them."""
    offering, instance = visit.offering, visit.instance or ""
    metadata: dict[str, Any] = {"id": id_of(offering, instance)}
    if info is None or not await visit.may(Route.status_of(offering), instance):
        return {"metadata": metadata}
    metadata |= {"behaviorStatus": LIFECYCLE_NUMBERS[info.status], "behaviorStatusText": info.status}
    metadata["expectedEvents"] = [camel(name) for name in info.expected_events]
    if offering.kind == "StateMachine":
        metadata["currentStates"] = info.states
    elif offering.kind == "Activity":
        metadata["activeNodes"] = info.active_nodes
    return {"links": links_of(visit, info), "metadata": _custom_entries(visit, info) | metadata}


def links_of(visit: Visit, info: Info) -> list[dict[str, str]]:
    base = visit.path_of(visit.offering, visit.instance or "")
    links = visit.site.links[visit.offering]
    return [{"rel": link.rel, "href": base + link.tail, "method": link.method} for link in links if link.applies(info)]


def _custom_entries(visit: Visit, info: Info) -> dict[str, Raw]:
    """The event has run by now, so a mistake here must not pass for its failure."""
    entries: dict[str, Raw] = {}
    for selector, function in visit.site.rules.metadata:
        if selector.is_for(visit.route):
            try:
                entries |= msgspec.json.decode(to_json(function(info), inf_nan_mode="null"), type=dict[str, Raw])
            except Exception:
                logger.exception("the metadata function %s failed", name_of(function))
    return entries

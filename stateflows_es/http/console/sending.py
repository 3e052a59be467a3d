"""What an instance's page needs in order to call the gateway's own routes: where they lie, and what they take."""

import copy
from typing import Any
from urllib.parse import urlencode

from fastapi import Response

from stateflows_es.contracts.json_schemas import JsonSchema, for_export
from stateflows_es.http.casing import camel, recase
from stateflows_es.http.console.access import Access
from stateflows_es.http.console.classes import summary_of
from stateflows_es.http.console.parameters import OneInstance
from stateflows_es.http.console.relay import entries_of
from stateflows_es.http.routes import segment
from stateflows_es.http.site import Entry
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.model.values import type_name


async def describe_routes(visit: Visit) -> Response:
    """It needs no database, so that an instance can be watched and sent to without one."""
    query = visit.query(OneInstance)
    access = await Access.demand(visit, query.class_key, query.instance)
    offering, entries = access.offering, entries_of(visit.site, access.offering)
    status = next(tail for (_, tail), entry in entries.items() if entry.route.names == {"status"})
    sendable = [
        form | {"url": _url_of(access, tail)}
        for (method, tail), entry in entries.items()
        if method == "POST" and (form := _form_of(entry)) and await access.passes([entry.route])
    ]
    urls = {"status": _url_of(access, status), "stream": offering.info_name and _url_of(access, status, stream="true")}
    return json_response(summary_of(offering) | urls | {"key": access.key, "events": sendable})


def _form_of(entry: Entry) -> dict[str, Any] | None:
    """`expected_as` is its name among a status's expected events, and `wrapper` the member that holds its data."""
    contract, offering = entry.contract, entry.route.offering
    assert offering is not None
    if contract is None:
        return None
    if contract.body == "event":
        model = contract.takes[0]
        name = next(name for name, models in offering.events.items() if model in models)
        is_once = not offering.is_stateless and getattr(getattr(model, "__markers__", None), "deduplicate", True)
        return {
            "name": name,
            "expected_as": camel(name),
            "wrapper": "event",
            "schema": _schema_of(model),
            "is_once": is_once,
        }
    if contract.body == "tokens":
        schema = _schema_of(list[contract.takes[0]]) | {"minItems": 1}  # type: ignore[name-defined]
        return {
            "name": f"{type_name(contract.takes[0])} tokens",
            "wrapper": "tokens",
            "schema": schema,
            "is_once": True,
        }
    if contract.body is None and "initialize" in entry.route.names:
        return {"name": "Initialize", "expected_as": "initialize", "is_once": not offering.is_stateless}
    return None


def _schema_of(annotation: Any) -> JsonSchema:
    recase(schema := copy.deepcopy(for_export(annotation, "validation")))
    return schema


def _url_of(access: Access, tail: str, **parameters: str) -> str:
    """Relative to the console's own routes, since a proxy may serve the gateway under any path."""
    visit, offering, instance = access.visit, access.offering, access.instance or ""
    if instance in ("", ".", ".."):
        return f"relay?{urlencode({'class': offering.class_key, 'instance': instance, 'route': tail, **parameters})}"
    scope = visit.request.scope
    up = "../" * (scope["path"].removeprefix(scope.get("root_path", "")).count("/") - 1)
    path = f"{up}.{visit.site.paths.of_class(offering)}/{segment(instance)}{tail}"
    return f"{path}?{urlencode(parameters)}" if parameters else path

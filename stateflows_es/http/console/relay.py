"""Passes a request on to one of the gateway's own routes, for a name that a browser cannot put in a path.

It resolves `.` and `..` before it sends, however they are encoded.
"""

from fastapi import HTTPException, Request, Response

from stateflows_es.http.console.access import Access
from stateflows_es.http.console.parameters import OneInstance
from stateflows_es.http.offerings import Offering
from stateflows_es.http.rules import Endpoint
from stateflows_es.http.site import Entry, Site
from stateflows_es.http.visits import Visit
from stateflows_es.model.errors import excerpt


class _Relayed(OneInstance):
    route: str
    """What follows the instance in its path."""
    stream: bool = False


def entries_of(site: Site, offering: Offering) -> dict[tuple[str, str], Entry]:
    """The generated routes of its instances, by method and by what follows the instance."""
    return {
        (entry.route.method, entry.path.partition("{instance}")[2]): entry
        for entry in site.entries
        if entry.route.offering is offering and "{instance}" in entry.path and not isinstance(entry.handler, Endpoint)
    }


async def relay(visit: Visit) -> Response:
    query, request = visit.query(_Relayed), visit.request
    offering = (await Access.demand(visit, query.class_key, query.instance)).offering
    if (entry := entries_of(visit.site, offering).get((request.method, query.route))) is None:
        raise HTTPException(404, f"{offering.name} has no route {request.method} {excerpt(query.route)}")
    assert not isinstance(entry.handler, Endpoint)
    relayed = Request({**request.scope, "query_string": b"stream=true" * query.stream}, request.receive)
    # It is admitted again, by that route's own rules.
    return await entry.handler(await Visit.admit(visit.site, relayed, entry.route, query.instance))

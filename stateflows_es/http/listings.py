"""The lists of classes and of instances."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlencode

from fastapi import HTTPException, Response

from stateflows_es.http.casing import camel
from stateflows_es.http.offerings import KINDS, Offering, types_within
from stateflows_es.http.paging import MOST_PASSED_OVER, visible_instances
from stateflows_es.http.queries import ListQuery, Query
from stateflows_es.http.replies import LIFECYCLE_NUMBERS, class_of, id_of
from stateflows_es.http.routes import Route
from stateflows_es.http.site import Contract, Site
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.model.keys import Key
from stateflows_es.model.statuses import Lifecycle
from stateflows_es.readmodel.queries import Condition, Filter, Listed, parse_age

LAG_HEADER = "Stateflows-Lag"


def add_listings(site: Site) -> None:
    groups = {"": list(site.offerings.values())}
    groups |= {kind: [each for each in site.offerings.values() if each.kind == kind] for kind in KINDS}
    for kind, offerings in groups.items():
        path = kind and site.paths.of_kind(kind)
        about = Contract(f"The classes{kind and f' of the kind {kind}'}", "classes")
        site.add(Route.of("GET", "classes"), f"/classes{path}", partial(_get_classes, offerings=offerings), about)
        if offerings:
            _add_list(site, Route.of("GET", "list"), path or "/", kind or "all behaviors", offerings)
    for offering in site.offerings.values():
        _add_list(site, _list_route(offering), site.paths.of_class(offering), offering.name, [offering])


def _add_list(site: Site, route: Route, path: str, whose: str, offerings: list[Offering]) -> None:
    about = Contract(f"A page of the instances of {whose}", "instances", ListQuery)
    site.add(route, path, partial(_get_instances, offerings=offerings), about)


def _list_route(offering: Offering) -> Route:
    return Route.of("GET", "list", offering=offering)


async def _get_classes(visit: Visit, offerings: list[Offering]) -> Response:
    visit.query(Query)
    if not offerings:
        raise HTTPException(404, "the app has no such class")
    shown = await _allowed(visit, offerings, lambda offering: Route.of("GET", "classes", offering=offering))
    return json_response([class_of(offering) for offering in shown])


async def _get_instances(visit: Visit, offerings: list[Offering]) -> Response:
    asked = visit.query(ListQuery)
    offerings = await _allowed(visit, offerings, _list_route)
    # A list shows each instance's states.
    offerings = await _allowed(visit, offerings, Route.status_of, even_hidden=True)
    if asked.data:  # A condition would tell the data, guess by guess.
        offerings = await _allowed(visit, offerings, visit.site.data_routes.__getitem__)
    model = await visit.site.backend.read_model()
    wanted = Filter(
        tenant=visit.tenant,
        classes=[offering.class_key for offering in offerings],
        state=asked.state,
        status=asked.status,
        version=asked.version,
        older_than=None if asked.older_than is None else parse_age(asked.older_than),
        newer_than=None if asked.newer_than is None else parse_age(asked.newer_than),
        data=_conditions(asked.data, offerings),
    )
    # Taken first, so that 0 means that the page has all that was committed before the request.
    headers = {LAG_HEADER: str((await model.lag()).behind)}
    page = await _page(visit, offerings, wanted, asked)
    if page.get("is_cut_short") and page["next"] is None:
        raise HTTPException(403, f"the first {MOST_PASSED_OVER:,} instances are not yours to see; narrow the filter")
    if page["next"] is not None:
        others = [pair for pair in visit.request.query_params.multi_items() if pair[0] != "after"]
        headers["Link"] = f'<?{urlencode([*others, ("after", page["next"])])}>; rel="next"'
    return json_response(page["items"], headers=headers)


async def _page(visit: Visit, offerings: list[Offering], wanted: Filter, asked: ListQuery) -> dict[str, Any]:
    """A policy that lets the caller list a class may still refuse some of its instances."""
    by_name = {(offering.kind, offering.name): offering for offering in offerings}
    routes = visit.site.data_routes if asked.data else {each: Route.status_of(each) for each in offerings}

    async def show(listed: Listed) -> dict[str, Any] | None:
        key = Key.parse(listed.key)
        offering = by_name[key.kind, key.name]
        return _item(offering, key.instance, listed) if await visit.may(routes[offering], key.instance) else None

    return await visible_instances(await visit.site.backend.read_model(), wanted, show, asked.after, asked.limit)


async def _allowed(
    visit: Visit, offerings: list[Offering], route_of: Callable[[Offering], Route], *, even_hidden: bool = False
) -> list[Offering]:
    """If there is none, the caller is told why."""
    routes = {each: route_of(each) for each in offerings if even_hidden or not visit.site.hides(route_of(each))}
    if not routes:
        raise HTTPException(404, "the gateway's rules hide all that this would show")
    allowed = [offering for offering, route in routes.items() if await visit.may(route)]
    if not allowed:
        await visit.require(next(iter(routes.values())))
    return allowed


def _conditions(texts: Iterable[str], offerings: Collection[Offering]) -> list[Condition]:
    """Stored data names its fields as Python does."""
    conditions = list(map(Condition.parse, texts))
    models = types_within(kind for offering in offerings for kind in offering.data_types) if conditions else ()
    fields = [name for model in models for name in getattr(model, "model_fields", ())]
    names = {camel(name): name for name in fields} | {name: name for name in fields}
    return [replace(each, path=tuple(names.get(step, step) for step in each.path)) for each in conditions]


def _item(offering: Offering, instance: str, listed: Listed) -> dict[str, Any]:
    return {
        "id": id_of(offering, instance),
        "behaviorStatus": LIFECYCLE_NUMBERS[Lifecycle(listed.status)],
        "behaviorStatusText": listed.status,
        "version": listed.version,
        "revision": listed.revision,
        "states": listed.states,
        "updatedAt": listed.updated,
    }

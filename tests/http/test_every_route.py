"""Walks all routes, the console's and custom ones too, as callers who must get nothing."""

import pytest

from stateflows_es.http import Gateway, Jwt
from stateflows_es.http.console import files
from tests.http import market
from tests.http.support import INGEST, ORDER, SECRET, STOCK, bearer, mounted

OWNER = bearer(tenant="acme")
SECRET_NUMBER = 7_654_321
MARKS = (str(SECRET_NUMBER), "acme", "Unpaid", "ZeroDivisionError")
EVENT = {"totalCents": 1, "amount": 1, "text": "t", "count": 1, "freeCount": 1, "to": "t"}
LETTER = {"address": "acme/StateMachine/Order/1", "event_id": "broken"}
ABOUT = {"class": "StateMachine/Order", "instance": "1"}


def request_for(entry, letter):
    """One that its owner would be answered."""
    path, method = entry.path.replace("{instance}", "1"), entry.route.method
    name = path.rpartition("/")[2]
    if "dashboard" in entry.route.names:
        queries = {
            "lag": {"of": "projector"},
            "diagram": {"class": ABOUT["class"]},
            "relay": ABOUT | {"route": "/status" if method == "GET" else "/pack"},
        }
        query = queries.get(name, ABOUT if name in ("about", "instance", "history") else {})
        body = LETTER | {"letter": letter} if name in ("redrive", "discard") else None
        return {"method": method, "url": path, "params": query, "json": body}
    body = None
    if method == "PUT":
        body = {"event": None if name == "depot" else 1}
    elif "input" in entry.route.names:
        body = {"tokens": []}
    elif "events" in entry.route.names:
        body = {"event": EVENT}
    query = {"names": ["noted", "level", "stateMachineInfo"]} if name == "notifications" else {}
    query |= {"timeout": 0} if "output" in entry.route.names else {}
    return {"method": method, "url": path, "params": query, "json": body}


@pytest.fixture
async def acme(market_stage, database):
    gateway = Gateway(market.app, authentication=Jwt(key=SECRET), policy=lambda caller, _: "banned" not in caller.roles)
    gateway.endpoint(market.order, "GET", "/whereabouts")(lambda instance: instance.states)
    async with market_stage.worker(), mounted(gateway) as http:
        await http.place(total=SECRET_NUMBER, headers=OWNER)
        await http.send_event(f"{ORDER}/note", {"text": str(SECRET_NUMBER)}, headers=OWNER)
        await http.send_event(f"{ORDER}/break", code=422, headers=OWNER | {"Idempotency-Key": "broken"})
        await http.send_event(f"{STOCK}/restock", {"count": SECRET_NUMBER}, headers=OWNER)
        await http.send_event(f"{INGEST}/initialize", headers=OWNER)
        await market_stage.run("projector", "--until-idle")
        yield http


async def test_anonymous_denied_and_other_tenant_callers_get_nothing_from_any_route(acme, market_stage):
    async def journal():
        return [
            record.value for record in await market_stage.read("journal") if (record.key or b"").startswith(b"acme/")
        ]

    [letter] = (await market_stage.run("dead-letters", "list", "--json")).lines
    entries, before = acme.gateway._site.entries, await journal()
    assert len(entries) == len(acme.gateway._api.routes) > 80
    guarded = [entry for entry in entries if not entry.is_open]
    assert {entry.handler.func.__module__ for entry in entries if entry.is_open} == {files.__name__}
    # Reads come first, as the other tenant's own writes would give it states of the same names.
    requests = [request_for(entry, letter["letter"]) for entry in guarded]
    requests.sort(key=lambda request: request["method"] != "GET")
    reads = [request for request in requests if request["method"] == "GET"]

    telling = [
        each["url"] for each in reads if any(map((await acme.request(**each, headers=OWNER)).text.__contains__, MARKS))
    ]
    assert {f"{ORDER}/status", f"{ORDER}/whereabouts", f"{STOCK}/worth", "/", "/dashboard/api/history"} <= set(telling)
    assert {"/dashboard/api/letters", "/dashboard/api/instance", "/dashboard/api/counts"} <= set(telling)

    for request in [*requests, {"method": "GET", "url": "/stateMachines/Order/1/nothing"}]:
        for headers, code in (
            ({}, 401),
            (bearer(tenant="acme", key=SECRET[::-1]), 401),
            (bearer(tenant="acme", roles=["banned"]), 403),
        ):
            for streams in {}, {"stream": "true"}:
                response = await acme.request(
                    **request | {"params": request.get("params", {}) | streams}, headers=headers
                )
                assert (response.status_code, list(response.json())) == (code, ["detail"]), request

    definitions = ("/openapi.json", "/dashboard/api/app", "/dashboard/api/diagram", "/dashboard/api/about")
    for request in requests:
        response = await acme.request(**request, headers=bearer(tenant="rival"))
        assert response.status_code in (200, 201, 202, 204, 404, 409, 422), (request, response.text)
        has_own = request["method"] != "GET" or request["url"] in definitions
        assert not any(mark in response.text for mark in MARKS[: 2 if has_own else None]), (request, response.text)
    assert await journal() == before
    assert (await market_stage.run("dead-letters", "list", letter["key"], "--json")).lines == [letter]

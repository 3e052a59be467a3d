from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI
from opentelemetry.trace import SpanKind
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.opentelemetry import OpenTelemetryMiddleware

from stateflows_es.http import Gateway
from stateflows_es.testing import TestHost
from tests.http.support import serving
from tests.tracing.shop import app
from tests.tracing.support import PARENT, SENDER, TRACE, TRACED, traces_on

PAY = "/stateMachines/Order/1/tracedPay"
AROUND = {
    "nothing": None,
    "FastAPI": FastAPI,
    "Starlette": Starlette,
    "a tracing middleware": lambda: Starlette(middleware=[Middleware(OpenTelemetryMiddleware)]),
}


@asynccontextmanager
async def served(around=None):
    async with TestHost(app) as host:
        outer = gateway = Gateway(app, client=host.client)
        if around:
            gateway.mount(outer := around())
        async with serving(outer, "/stateflows" if around else "") as http:
            yield host, http


@pytest.mark.parametrize("around", AROUND)
async def test_a_request_has_one_server_span_between_its_caller_and_its_event(spans, around):
    async with served(AROUND[around]) as (_, http):
        await http.send_event(PAY, {"cents": 1}, headers=TRACED)
    [server] = [span for span in spans.all if span.kind is SpanKind.SERVER]
    assert (server.context.trace_id, server.parent.span_id) == (TRACE, SENDER)
    assert server.name.startswith("POST /") and "/1/" not in server.name
    assert spans.parent_of(spans.one("'traced.Pay'")) is server


async def test_each_request_with_no_parent_begins_a_trace_and_its_query_is_hidden(spans):
    async with served() as (_, http):
        await http.send_event(PAY, {"cents": 1})
        await http.get("/stateMachines/Order?where=card=sesame")
    first, second = (span for span in spans.all if span.kind is SpanKind.SERVER)
    assert first.name == "POST /stateMachines/Order/{instance}/tracedPay"
    assert (first.parent, second.parent) == (None, None) and "sesame" not in second.to_json()


async def test_a_browsers_preflight_gives_no_query_away(spans, monkeypatch):
    monkeypatch.setenv("STATEFLOWS_GATEWAY_ORIGINS", origin := "http://localhost:3000")
    async with served() as (_, http):
        headers = {"Origin": origin, "Access-Control-Request-Method": "GET"}
        assert (await http.options("/stateMachines/Order?where=card=sesame", headers=headers)).status_code == 200
    assert not any("sesame" in span.to_json() for span in spans.all)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (TRACED, tuple(TRACED.values())),
        ({"traceparent": PARENT, "tracestate": ""}, (PARENT,)),
        ({"traceparent": PARENT, "tracestate": "a" * 5000}, (PARENT,)),
        ({"traceparent": ""}, ()),
        ({"traceparent": "0" * 5000, "tracestate": "a=b"}, ()),
    ],
)
async def test_a_gateway_that_does_not_trace_passes_a_valid_context_on(headers, expected):
    async with served() as (host, http):
        await http.send_event(PAY, {"cents": 1}, headers=headers)
        assert ("traced.Paid", *expected) in traces_on(host)

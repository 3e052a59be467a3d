"""A request's trace. FastAPI makes its server span whenever the process has a tracer provider."""

import re

from fastapi import Request
from fastapi.telemetry import TelemetryConfig
from opentelemetry.trace import SpanKind, get_current_span
from starlette.types import Scope

from stateflows_es.model.envelope import TRACEPARENT, TRACESTATE
from stateflows_es.tracing.switch import has_provider
from stateflows_es.wire.incoming import MAX_ATTRIBUTE_LENGTH

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{0,200})?")


def telemetry() -> TelemetryConfig:
    return {"exclude": lambda scope: _is_preflight(scope) or _has_server_span()}


def hide_query(scope: Scope) -> None:
    """A listing's filters are the instances' data."""
    if scope.get("query_string") and (span := get_current_span()).is_recording():
        span.set_attribute("url.query", "REDACTED")


def context_to_pass_on(request: Request) -> dict[str, str]:
    """The caller's own, if this process has no span to put in its place."""
    parent = request.headers.get(TRACEPARENT)
    if parent is None or not _TRACEPARENT.fullmatch(parent) or has_provider():
        return {}
    state = ",".join(request.headers.getlist(TRACESTATE))
    return {TRACEPARENT: parent} | ({TRACESTATE: state} if 0 < len(state) <= MAX_ATTRIBUTE_LENGTH else {})


def _is_preflight(scope: Scope) -> bool:
    """It is answered before its query could be hidden."""
    return scope.get("method") == "OPTIONS" and b"access-control-request-method" in dict(scope["headers"])


def _has_server_span() -> bool:
    """That of a middleware around the gateway. One that is not sampled does not tell its kind."""
    span = get_current_span()
    return span.get_span_context().is_valid and getattr(span, "kind", SpanKind.SERVER) is SpanKind.SERVER

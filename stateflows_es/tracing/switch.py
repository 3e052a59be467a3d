"""Whether this process traces. OpenTelemetry is not imported unless it does."""

import sys
from collections.abc import Mapping

from stateflows_es.behaviors.spans import Tracer


def has_provider() -> bool:
    """Nobody can have set a tracer provider without importing the module that keeps it."""
    api = sys.modules.get("opentelemetry.trace")
    if api is None:
        return False
    return not isinstance(api.get_tracer_provider(), (api.ProxyTracerProvider, api.NoOpTracerProvider))


def find_tracer(turn_timeout: float) -> Tracer | None:
    if not has_provider():
        return None
    from stateflows_es.tracing.tracer import OpenTracer

    return OpenTracer(turn_timeout)


def ambient_context() -> Mapping[str, str]:
    """The attributes that name the current span, if there is one."""
    if not has_provider():
        return {}
    from stateflows_es.tracing.contexts import write_context

    return write_context()

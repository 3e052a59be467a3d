"""Whether this process traces. Asking imports nothing."""

import sys


def has_provider() -> bool:
    """Nobody can have set a tracer provider without importing the module that keeps it."""
    api = sys.modules.get("opentelemetry.trace")
    if api is None:
        return False
    return not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider | api.NoOpTracerProvider)

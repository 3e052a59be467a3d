"""Sends a service's spans to the collector that OpenTelemetry's standard variables name."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread

from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.tracing.switch import has_provider

_FLUSH_SECONDS = 3.0
_PROTOCOL = "http/protobuf"
_HEADER = re.compile(r"([\w.-]+ *=[ !#-:<-\[\]-~]*)?", re.ASCII)

_logger = logging.getLogger(__name__)


@contextmanager
def exporting(service_name: str) -> Iterator[None]:
    """Does nothing without an endpoint, or in a process that has set up a tracer provider of its own."""
    if not _is_wanted() or has_provider():
        yield
        return
    _check_variables()
    shut_down = _start(service_name)
    try:
        yield
    finally:
        _flush(shut_down)


def _is_wanted() -> bool:
    is_disabled = _read("OTEL_SDK_DISABLED").lower() == "true" or _read("OTEL_TRACES_EXPORTER").lower() == "none"
    return bool(_read(_variable("ENDPOINT"))) and not is_disabled


def _check_variables() -> None:
    endpoint, protocol, headers = map(_variable, ("ENDPOINT", "PROTOCOL", "HEADERS"))
    # The value is not shown, since a URL may hold a password.
    if not _read(endpoint).lower().startswith(("http://", "https://")):
        raise UsageError(f"{endpoint} must be a URL that begins with http:// or https://")
    if _read(protocol) not in ("", _PROTOCOL):
        raise UsageError(f"{protocol} must be {_PROTOCOL}, which a collector usually takes on port 4318")
    # The SDK would log a malformed one, token and all, and go on without it.
    if not all(_HEADER.fullmatch(header.strip()) for header in _read(headers).split(",")):
        raise UsageError(f"{headers} must be name=value pairs between commas, with special characters percent-encoded")


def _variable(name: str) -> str:
    """The one for traces beats the one for all signals."""
    own = f"OTEL_EXPORTER_OTLP_TRACES_{name}"
    return own if _read(own) else f"OTEL_EXPORTER_OTLP_{name}"


def _read(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _start(service_name: str) -> Callable[[], None]:
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace import set_tracer_provider
    except ImportError:
        raise StateflowsError(
            f"{_variable('ENDPOINT')} is set, which needs the tracing extra: "
            "in the project's checkout, run pip install '.[tracing]'"
        ) from None
    resource = Resource.create({SERVICE_NAME: service_name}).merge(OTELResourceDetector().detect())
    try:
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ValueError as error:
        raise UsageError(f"one of the OTEL_ variables is wrong: {error}") from None
    set_tracer_provider(provider)
    return provider.shutdown


def _flush(shut_down: Callable[[], None]) -> None:
    # The SDK takes no timeout here, and would try a dead collector for half a minute.
    flushing = Thread(target=shut_down, name="flush-spans", daemon=True)
    flushing.start()
    flushing.join(_FLUSH_SECONDS)
    if flushing.is_alive():
        _logger.warning("the collector did not take the last spans within %g s, so they are lost", _FLUSH_SECONDS)

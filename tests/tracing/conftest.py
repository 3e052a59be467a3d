import os

import pytest
from opentelemetry import trace

from tests.tracing.support import Spans


@pytest.fixture(autouse=True)
def no_tracing_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def spans(monkeypatch):
    """`set_tracer_provider` works once in a process, and would stay for all other tests."""
    spans = Spans()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", spans.provider)
    yield spans
    assert spans.open == {}

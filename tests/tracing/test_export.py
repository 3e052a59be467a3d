"""`exporting`, a process that does not trace, and the guide."""

import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from opentelemetry import trace

from stateflows_es.model.errors import StateflowsError, UsageError
from stateflows_es.tracing import export
from stateflows_es.tracing.export import exporting
from stateflows_es.tracing.switch import has_provider
from tests.tracing.collector import Collector
from tests.tracing.support import own_span

ROOT = Path(__file__).parents[2]
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
UNTRACED = """
import asyncio, sys
from stateflows_es import Client, Worker
from stateflows_es.testing import TestHost
from stateflows_es.tracing.export import exporting
from tests.tracing.shop import Pay, app, order

async def pay():
    async with TestHost(app) as host:
        print((await host.client[order["1"]].send(Pay())).status)

with exporting("worker"):
    asyncio.run(pay())
print([name for name in sys.modules if name.startswith("opentelemetry")])
"""


@pytest.fixture(autouse=True)
def passing_provider(monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", type(trace._TRACER_PROVIDER_SET_ONCE)())


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        monkeypatch.setenv(ENDPOINT, collector.url)
        yield collector


def python(*arguments, cwd=ROOT):
    finished = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.mark.parametrize(
    ("variables", "services"),
    [
        ({}, ["worker"]),
        ({"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic YQ==, x-team=a%2Cb,"}, ["worker"]),
        ({"OTEL_SERVICE_NAME": "till"}, ["till"]),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=till"}, ["till"]),
        ({ENDPOINT: "", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "{}/spans"}, ["worker"]),
        ({"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}, []),
        ({"OTEL_SDK_DISABLED": "TRUE"}, []),
        ({"OTEL_TRACES_EXPORTER": "none"}, []),
        ({ENDPOINT: ""}, []),
    ],
)
def test_it_follows_the_standard_variables_and_flushes_on_exit(collector, monkeypatch, variables, services):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(collector.url))
    with exporting("worker"), own_span("work"):
        pass
    assert [span.service for span in collector.spans] == services


def test_a_provider_of_the_users_own_is_left_alone(collector, spans):
    with exporting("worker"), own_span("work"):
        pass
    assert (spans.names, collector.spans) == (["work"], [])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        (ENDPOINT, "ann:sesame@127.0.0.1:1", f"{ENDPOINT} must be a URL"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Authorization: Bearer sesame", "HEADERS must be name=value"),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", 'Authorization="sesame"', "TRACES_HEADERS must be name=value"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "max_queue_size"),
    ],
)
def test_a_wrong_variable_is_named(collector, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=message) as refusal, exporting("worker"):
        pass
    assert "sesame" not in str(refusal.value) and not has_provider()


def test_a_missing_extra_is_named(collector, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(StateflowsError, match=f"{ENDPOINT} is set, which needs the tracing extra"), exporting("worker"):
        pass


def test_a_collector_that_never_answers_does_not_hold_up_the_exit(monkeypatch, caplog):
    monkeypatch.setattr(export, "_FLUSH_SECONDS", 0.1)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "5")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(ENDPOINT, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with exporting("worker"), own_span("work"):
            pass
        assert "did not take the last spans" in caplog.text
        # The answer comes after all, so that no thread goes on trying during other tests.
        with silent.accept()[0] as connection:
            assert connection.recv(65536).startswith(b"POST /v1/traces")
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            next(thread for thread in threading.enumerate() if thread.name == "flush-spans").join()


def test_a_process_that_does_not_trace_imports_nothing_of_opentelemetry():
    assert python("-c", UNTRACED).splitlines() == ["Consumed", "[]"]


@pytest.fixture
def guide(tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "tracing.md").read_text(), re.S | re.M)
    (module := tmp_path / "test_tracing.py").write_text("\n\n".join(blocks))
    return module


def test_the_guides_examples_pass(guide):
    options = "-p", "pytest_asyncio.plugin", "--disable-plugin-autoload", "-o", "asyncio_mode=auto"
    assert "2 passed" in python("-m", "pytest", *options, cwd=guide.parent)

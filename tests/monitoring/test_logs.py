"""What a service's process writes to standard error."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from tests.monitoring.support import MARKER

PROGRAM = """
import asyncio, gc, logging, sys, threading, warnings

from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider

from stateflows_es.monitoring.logs import set_up_logs
from stateflows_es.settings import Settings

set_up_logs("worker", "shop", Settings.read())
ours, theirs = logging.getLogger("stateflows"), logging.getLogger("shop")


async def fail():
    try:
        int(sys.argv[1])
    except ValueError as error:
        raise ExceptionGroup(sys.argv[1], [KeyError(sys.argv[1])]) from error


async def forget():
    await asyncio.wait([asyncio.create_task(fail())])


ours.info("two\\nlines \\udc80", extra={"partition": 3, "key": "a/b", "odd": {(1, 2): float("nan")}, "level": 0})
with TracerProvider().get_tracer("test").start_as_current_span("turn") as span:
    theirs.info("%032x", span.get_span_context().trace_id)
theirs.debug("a library's detail")
theirs.info("%d", sys.argv[1])
extract({"traceparent": f"00-{1:032x}-{1:016x}-01", "tracestate": sys.argv[1], "baggage": sys.argv[1]})
warnings.warn("mind the step")
try:
    asyncio.run(fail())
except Exception:
    ours.exception("a handler failed")
asyncio.run(forget())
gc.collect()
(thread := threading.Thread(target=lambda: 1 / 0)).start()
thread.join()
raise RuntimeError("the end")
"""


def log_of(**settings):
    environment = os.environ | {f"STATEFLOWS_{name.upper()}": value for name, value in settings.items()}
    return subprocess.run(
        [sys.executable, "-c", PROGRAM, MARKER], env=environment, capture_output=True, text=True
    ).stderr


def test_every_line_is_one_object_and_quotes_no_exception_of_a_handler():
    log = log_of(log_format="json")
    first, traced, wrong, warned, failed, forgotten, thread, crash = map(json.loads, log.splitlines())
    assert abs(datetime.now(UTC) - datetime.fromisoformat(first.pop("time"))).total_seconds() < 600
    assert first == {
        "level": "info",
        "message": "two\nlines \udc80",
        "logger": "stateflows",
        "service": "worker",
        "app": "shop",
        "partition": 3,
        "key": "a/b",
        "odd": "{(1, 2): nan}",
    }
    assert traced["trace_id"] == traced["message"] and len(traced["span_id"]) == 16
    assert "has failed with TypeError" in wrong["message"] and "mind the step" in warned["message"]
    for line in failed, forgotten:
        assert all(part in line["exception"] for part in ("in fail", "ValueError", "KeyError", "ExceptionGroup"))
    assert forgotten["message"] == "Task exception was never retrieved"
    assert "ZeroDivisionError" in thread["exception"] and crash["exception"].endswith("RuntimeError: the end")
    assert MARKER not in log


@pytest.mark.parametrize(("level", "has_info", "quotes"), [("warning", False, False), ("debug", True, True)])
def test_text_quotes_exceptions_only_at_the_debug_level(level, has_info, quotes):
    log = log_of(log_level=level)
    assert " ERROR a handler failed\n" in log and "a library's detail" not in log
    assert (" INFO two\nlines" in log, MARKER in log) == (has_info, quotes)

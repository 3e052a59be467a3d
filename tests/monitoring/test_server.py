"""The metrics port, and clients that misuse it."""

import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import pytest

from stateflows_es import StateflowsError
from stateflows_es.monitoring.families import gauge, histogram
from stateflows_es.monitoring.server import MOST_CONNECTIONS, serve_probes
from stateflows_es.monitoring.subject import Verdict
from stateflows_es.runtime.meter import Timing
from tests.monitoring.support import MARKER, Port
from tests.support.waiting import wait_until

AWKWARD = 'a "name"\\ with\na break'


class Subject:
    def health(self):
        return Verdict(True, {"status": "alive"})

    def readiness(self):
        return Verdict(False, {"cause": f"{AWKWARD} \udc80"})

    def collect(self):
        quick, slow = Timing(), Timing()
        for timing, seconds in (quick, 0.25), (quick, 0.5), (slow, 100):
            timing.note(seconds)
        yield gauge("things", "Things.", ["name"], {AWKWARD: 3})
        yield histogram("wait_seconds", "Waits.", (), {(): [quick, slow]})


@pytest.fixture
def port():
    with serve_probes(Subject(), "127.0.0.1", 0) as number:
        yield Port(number)


def connect(port):
    return socket.create_connection(("127.0.0.1", port.number), timeout=30)


def test_it_answers_three_paths(port):
    assert port.probe("/healthz?verbose") == (200, {"status": "alive"})
    assert port.probe("/readyz") == (503, {"cause": f"{AWKWARD} \udc80"})
    assert port.request("/readyz", "HEAD") == (503, "")
    assert port.probe("/") == (404, {"detail": "this port has /healthz, /readyz, /metrics"})
    metrics = port.metrics()
    assert metrics("things", name=AWKWARD) == 3
    assert [metrics("wait_seconds_bucket", le=end) for end in ("0.1", "0.25", "60.0", "+Inf")] == [0, 1, 2, 3]
    assert (metrics("wait_seconds_count"), metrics("wait_seconds_sum")) == (3, 100.75)


def test_a_port_in_use_is_named_and_is_free_again_afterwards():
    with serve_probes(Subject(), "127.0.0.1", 0) as number:
        Port(number).probe()
        refusal = f"port {number}: .*already in use.*STATEFLOWS_METRICS_PORT"
        with pytest.raises(StateflowsError, match=refusal), serve_probes(Subject(), "127.0.0.1", number):
            pass
    with serve_probes(Subject(), "127.0.0.1", number):
        assert Port(number).probe("/healthz")[0] == 200


def test_malformed_requests_leave_no_trace(port, caplog, capfd):
    line = f"GET /{MARKER} HTTP/1.1\r\n".encode()
    for request in (
        b"",
        b"\x16\x03\x01\xff\r\n\r\n",
        b"A" * 100_000,
        line + b"A: b\r\n" * 200,
        b"PUT / HTTP/1.1\r\n\r\n",
    ):
        with connect(port) as client, suppress(OSError):
            client.sendall(request)
            client.shutdown(socket.SHUT_WR)
            assert b" 200 " not in client.makefile("rb").read()
    assert port.probe("/healthz")[0] == 200
    assert (caplog.text, capfd.readouterr().err) == ("", "")


def test_slow_clients_keep_few_threads_and_lock_no_probe_out(port):
    before = threading.active_count()
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(port)) for _ in range(MOST_CONNECTIONS)]
        wait_until(lambda: threading.active_count() >= MOST_CONNECTIONS)
        for _ in range(2 * MOST_CONNECTIONS):
            stack.enter_context(connect(port)).sendall(b"GET /metrics HTTP/1.1\r\nX: ")
        assert port.probe("/healthz")[0] == 200
        # Sooner than their own timeout would end them.
        wait_until(lambda: threading.active_count() <= before + MOST_CONNECTIONS, seconds=5)
        assert {client.recv(1) for client in clients} == {b""}


def test_commands_without_a_metrics_port_do_not_import_prometheus():
    modules = "stateflows_es.cli.main, stateflows_es.readmodel.projector"
    program = f"import sys, {modules}; print([name for name in sys.modules if 'prometheus' in name])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"

"""Serves a subject's probes and metrics from threads, so that they answer whatever the service's loop is doing."""

import json
import logging
import selectors
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from prometheus_client import generate_latest

from stateflows_es.model.errors import StateflowsError
from stateflows_es.monitoring.subject import Subject, Verdict

logger = logging.getLogger("stateflows")

PATHS = ("/healthz", "/readyz", "/metrics")
MOST_CONNECTIONS = 32

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Answer(NamedTuple):
    code: int
    content_type: str
    body: bytes


def answer(subject: Subject, path: str) -> Answer:
    if path == "/metrics":
        return Answer(200, _METRICS_TYPE, generate_latest(subject))
    if path not in PATHS:
        return _as_json(404, {"detail": f"this port has {', '.join(PATHS)}"})
    verdict: Verdict = subject.health() if path == "/healthz" else subject.readiness()
    return _as_json(200 if verdict.is_good else 503, verdict.details)


def _as_json(code: int, details: dict[str, Any]) -> Answer:
    return Answer(code, "application/json", f"{json.dumps(details)}\n".encode())


@contextmanager
def serve_probes(subject: Subject, host: str, port: int) -> Iterator[int]:
    """Gives the port, which is a free one if 0 is asked for."""
    try:
        server = _Server(subject, host, port)
    except (OSError, UnicodeError) as error:
        raise StateflowsError(
            f"cannot serve probes and metrics on {host}, port {port}: {error}. "
            "Check --metrics-port (STATEFLOWS_METRICS_PORT) and STATEFLOWS_METRICS_HOST"
        ) from None
    near_end, far_end = socket.socketpair()
    with server, near_end, far_end:
        thread = threading.Thread(target=server.serve_until, args=[far_end], name="stateflows-probes", daemon=True)
        thread.start()
        address, port = server.socket.getsockname()[:2]
        logger.info("probes and metrics at http://%s:%d", f"[{address}]" if ":" in address else address, port)
        try:
            yield port
        finally:
            near_end.shutdown(socket.SHUT_WR)
            thread.join()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128
    timeout = 0

    def __init__(self, subject: Subject, host: str, port: int) -> None:
        self.subject = subject
        self.rendering = threading.Lock()
        self._connections: list[socket.socket] = []
        self._room = threading.Semaphore(2 * MOST_CONNECTIONS)
        self.address_family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        super().__init__(address, _Handler)  # type: ignore[arg-type]

    def serve_until(self, hang_up: socket.socket) -> None:
        """`serve_forever` polls for its end, and each poll takes the interpreter from the service."""
        with selectors.DefaultSelector() as selector:
            selector.register(self, selectors.EVENT_READ)
            selector.register(hang_up, selectors.EVENT_READ)
            while all(key.fileobj is self for key, _ in selector.select()):
                self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        """The oldest connection makes way, so slow clients neither use up the service's files nor lock a probe out."""
        self._connections = [*(each for each in self._connections if each.fileno() >= 0), request]
        if len(self._connections) > MOST_CONNECTIONS:
            with suppress(OSError):
                self._connections.pop(0).shutdown(socket.SHUT_RDWR)
        self._room.acquire()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            logger.exception("a probe or a scrape has failed")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        self.wfile.write(self._send_head().body)

    def do_HEAD(self) -> None:
        self._send_head()

    def _send_head(self) -> Answer:
        if (path := self.path.partition("?")[0]) == "/metrics":
            with self.server.rendering:  # Each thread that renders takes a share of the interpreter from the service.
                found = answer(self.server.subject, path)
        else:
            found = answer(self.server.subject, path)
        self.send_response(found.code)
        self.send_header("Content-Type", found.content_type)
        self.send_header("Content-Length", str(len(found.body)))
        self.end_headers()
        return found

    def version_string(self) -> str:
        return "stateflows"

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each probe would drown the log, and would quote what clients send."""

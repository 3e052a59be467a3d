"""Takes OTLP over HTTP on loopback."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collected(NamedTuple):
    service: str
    name: str
    trace: int
    id: int
    parent: int


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        for group in request.resource_spans:
            [service] = (each.value.string_value for each in group.resource.attributes if each.key == "service.name")
            self.server.spans += [
                Collected(service, span.name, *map(int.from_bytes, (span.trace_id, span.span_id, span.parent_span_id)))
                for scope in group.scope_spans
                for span in scope.spans
            ]
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.spans = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

"""Avro as a sender writes it, and a small registry that follows Confluent's API reference and can be made to fail."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import fastavro
from fastavro.schema import to_parsing_canonical_form

from stateflows_es.contracts.derivation import avro_schema
from stateflows_es.model.events import wire_name
from stateflows_es.settings import Settings
from stateflows_es.testing import TestHost
from tests.wire.support import crc_64_avro

TOOLS = Path(__file__).parents[2] / ".venv/schema-tools"


def record(name="R", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def decimal(precision, scale):
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale}


def schema_of(event):
    return avro_schema(wire_name(event), event)


def body(schema, datum):
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, schema, datum)
    return buffer.getvalue()


def single_object(schema, datum):
    return b"\xc3\x01" + crc_64_avro(to_parsing_canonical_form(schema).encode()) + body(schema, datum)


def framed(schema_id, schema, datum):
    return b"\x00" + schema_id.to_bytes(4) + body(schema, datum)


def host_with(app, **settings):
    """A test host takes no settings from its user."""
    host = TestHost(app, partitions=1)
    given = Settings.read(**settings)
    host._worker._settings = host._worker._settings.model_copy(update={name: getattr(given, name) for name in settings})
    return host


async def post(host, target, type_name, value, **attributes):
    headers = {"content-type": "application/avro", "ce_type": type_name}
    await host.post_raw(target.key, value, headers=headers | {f"ce_{name}": text for name, text in attributes.items()})


class SmallRegistry(ThreadingHTTPServer):
    """While `fault` is set it answers that: a status and a body, "hang" or "drop"."""

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(context)}://127.0.0.1:{self.server_port}/registry"
        self.answers, self.requests = {}, []
        self.fault = self.authorization = None
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def add(self, path, schema, **others):
        path = f"schemas/ids/{path}" if isinstance(path, int) else path
        self.answers[f"/registry/{path}"] = {"schema": json.dumps(schema), **others}

    def answer(self, path, authorization):
        self.requests.append(path)
        if authorization != self.authorization:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if path in self.answers:
            return self.fault or (200, self.answers[path])
        return self.fault or (404, {"error_code": 40403 if "/ids/" in path else 40402, "message": "Not found"})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        answer = self.server.answer(self.path, self.headers["Authorization"])
        if answer == "hang":
            self.server.closing.wait()
        elif answer != "drop":
            status, content, *headers = answer
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *arguments):
        pass

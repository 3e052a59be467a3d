"""An OAuth token endpoint."""

import json
import ssl
import threading
import time
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote_plus

import jwt

CLIENT, SECRET = "shop:worker", "s3cr+t & more"


def token_for(user, seconds):
    """Unsigned, which the broker's own validator for tests accepts."""
    return jwt.encode({"sub": user, "iat": time.time() - 60, "exp": time.time() + seconds}, None, "none")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        issuer = self.server
        issuer.forms.append(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
        pair = b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        if issuer.answer:
            status, body = issuer.answer
        elif [unquote_plus(part) for part in pair.split(":")] == [CLIENT, SECRET]:
            status, body = 200, {"access_token": token_for(issuer.user, issuer.seconds), "expires_in": issuer.seconds}
        else:
            status, body = 401, {"error": "invalid_client", "error_description": f"{pair} is unknown"}
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def issuing(authority):
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*authority.issue("issuer").values())
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.forms, server.answer, server.user, server.seconds = [], None, "root", 300
        server.settings = {
            "sasl_mechanism": "OAUTHBEARER",
            "oauth_token_url": f"https://127.0.0.1:{server.server_port}/token/{time.time_ns()}",
            "oauth_client_id": CLIENT,
            "oauth_client_secret": SECRET,
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()

"""Serves a gateway by itself, under a prefix."""

import asyncio
import logging
import socket

import uvicorn
from fastapi.responses import RedirectResponse
from starlette.types import Receive, Scope, Send

from stateflows_es.http.browsers import NO_POLICY, is_loopback
from stateflows_es.http.gateway import Gateway
from stateflows_es.http.probes import GatewaySubject, Probed
from stateflows_es.http.visits import json_response
from stateflows_es.model.errors import StateflowsError, UsageError

logger = logging.getLogger("stateflows")

_STALLED_MS = 30_000
_SECONDS_TO_ANSWER = 2


async def serve(gateway: Gateway, host: str, port: int, prefix: str) -> None:
    """Until SIGINT or SIGTERM. Requests that are under way are answered first."""
    site, subject = gateway._site, GatewaySubject(gateway)
    with _bind(host, port) as listener, subject.serving():
        address, port = listener.getsockname()[:2]
        if site.rules.is_local and not is_loopback(address):
            raise UsageError(f"the gateway will not listen on {host}, since {NO_POLICY}")
        async with gateway, subject.checking():
            config = uvicorn.Config(
                Probed(_Prefixed(gateway, prefix), subject),
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="warning",
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=round(site.settings.shutdown_timeout) + _SECONDS_TO_ANSWER,
            )
            listener.listen(config.backlog)
            url = f"http://{f'[{address}]' if ':' in address else address}:{port}{prefix}"
            logger.info("gateway of %s at %s, for %s", site.app.name, url, _audience(gateway))
            logger.info("console at %s/dashboard", url)
            await _Server(config, gateway, subject).serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway, subject: GatewaySubject) -> None:
        super().__init__(config)
        self._subject = subject
        self._gateway = gateway

    def handle_exit(self, sig: int, frame: object) -> None:
        """uvicorn would raise the signal again, and so turn a clean stop into a failure."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._subject.is_stopping = True
        self._gateway._end_streams()
        site = self._gateway._site
        give_up = (await site.backend.channel()).give_up
        asyncio.get_running_loop().call_later(
            site.settings.shutdown_timeout, give_up, "the gateway has stopped waiting"
        )
        await super().shutdown(sockets)


class _Prefixed:
    def __init__(self, gateway: Gateway, prefix: str) -> None:
        self._gateway = gateway
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if f"{path}/".startswith(f"{self._prefix}/"):
            await self._gateway({**scope, "root_path": self._prefix}, receive, send)
        elif path == "/":
            await RedirectResponse(f"{self._prefix}/dashboard")(scope, receive, send)
        else:
            await json_response({"detail": f"the routes lie under {self._prefix}"}, 404)(scope, receive, send)


def _bind(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Closing a connection waits until its client has read all, which a dropped one never does.
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_MS)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise StateflowsError(f"cannot listen on {host}, port {port}: {error}") from None
    return listener


def _audience(gateway: Gateway) -> str:
    rules = gateway._site.rules
    if rules.is_local:
        return "this machine alone"
    return f"{'everyone' if rules.is_public else 'authenticated callers'}, with {len(rules.requirements)} rules"

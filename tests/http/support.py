"""A gateway on a real server, its callers, and a reader of event streams."""

import asyncio
import json
import re
import time
from contextlib import asynccontextmanager, nullcontext
from decimal import Decimal
from typing import NamedTuple

import httpx
import jwt
import uvicorn
from fastapi import FastAPI

from stateflows_es.http import Gateway
from stateflows_es.http.server import _bind
from stateflows_es.testing import TestHost
from tests.http import market
from tests.support.waiting import until

SECRET = "the tokens of these tests are signed with this text, which is long enough for all three hashes"
ORDER, STOCK, INGEST = "/stateMachines/Order/1", "/entities/Stock/1", "/activities/Ingest/1"


def token(name="ann", key=SECRET, algorithm="HS256", headers=None, **claims):
    claims = {"sub": name, "exp": time.time() + 600, **claims}
    return jwt.encode({key: value for key, value in claims.items() if value is not None}, key, algorithm, headers)


def bearer(name="ann", **claims):
    return {"Authorization": f"Bearer {token(name, **claims)}"}


class Message(NamedTuple):
    event: str
    data: dict
    id: str | None


class Http(httpx.AsyncClient):
    async def send_event(self, path, event=None, *, code=None, **options):
        body = {} if event is None else {"event": event}
        if "names" in options:
            body["requestedNotifications"] = options.pop("names")
        response = await self.post(path, json=body, **options)
        assert response.status_code == code or (code is None and response.is_success), response.text
        return response.json()

    async def place(self, path=ORDER, total=100, **options):
        return await self.send_event(f"{path}/placeOrder", {"totalCents": total}, **options)

    async def read(self, path, code=200, **options):
        response = await self.get(path, **options)
        assert response.status_code == code, response.text
        return response.json()

    @asynccontextmanager
    async def events(self, path, method="GET", params=None, **options):
        """Gives a function for the next message."""
        async with self.stream(method, path, params={"stream": "true", **(params or {})}, **options) as response:
            assert response.status_code == 200, await response.aread()
            assert response.headers["content-type"].startswith("text/event-stream")
            messages = _messages(response.aiter_bytes())
            yield lambda: asyncio.wait_for(anext(messages), 30)
            await messages.aclose()


async def _messages(chunks):
    """As a browser reads them: a line ends at CR or LF, and at nothing else."""
    rest, fields = b"", {}
    async for chunk in chunks:
        *lines, rest = re.split(rb"\r\n|\r|\n", rest + chunk)
        for line in lines:
            name, _, value = line.decode().partition(": ")
            assert name in ("event", "data", "id", "") and name not in fields
            if line:
                fields[name] = value
                continue
            if "data" in fields:
                yield Message(fields["event"], json.loads(fields["data"], parse_float=Decimal), fields.get("id"))
            fields = {}


@asynccontextmanager
async def serving(asgi, path="", **options):
    with _bind("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(asgi, log_config=None, timeout_graceful_shutdown=2))
        server.capture_signals = nullcontext
        task = asyncio.create_task(server.serve([listener]))
        try:
            await until(lambda: server.started or task.done(), pause=0.002)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
            async with Http(base_url=url, timeout=40, verify=False, trust_env=False, **options) as http:
                yield http
        finally:
            server.should_exit = True
            await task


@asynccontextmanager
async def mounted(gateway, **options):
    """In a user's own app."""
    api = FastAPI()
    gateway.mount(api)
    async with serving(api, "/stateflows", **options) as http:
        http.gateway = gateway
        yield http


@asynccontextmanager
async def hosted(prepare=lambda gateway: None, app=market.app, interceptors=(), now=None, **options):
    """The gateway of a test host, which the result has as `host`."""
    async with TestHost(app, interceptors=interceptors, now=now) as host:
        gateway = Gateway(app, client=host.client, **options)
        prepare(gateway)
        async with mounted(gateway) as http:
            http.host = host
            yield http


def links(reply):
    return {(link["method"], link["rel"]) for link in reply["links"]}


def routes(gateway):
    return {(method.upper(), path) for path, methods in gateway.openapi()["paths"].items() for method in methods}


@asynccontextmanager
async def commanded(stage, *arguments, **options):
    """`stateflows gateway`, whose process the result has."""
    process = stage.spawn("gateway", "--port", 0, *arguments)
    await until(lambda: "console at" in process.log or process.poll() is not None)
    [url] = re.findall(r"gateway of \S+ at (\S+),", process.log) or [None]
    assert url, process.log
    async with Http(base_url=url, timeout=40, verify=False, trust_env=False, **options) as http:
        http.process = process
        yield http

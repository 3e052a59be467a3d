"""The read model, the metrics port, and what a process is started with."""

import json
import select
from contextlib import ExitStack, suppress
from types import SimpleNamespace

from pydantic import SecretStr

from stateflows_es import App
from stateflows_es.kafka.refusals import Refusal
from stateflows_es.kafka.tokens import TokenEndpoint
from stateflows_es.monitoring.server import serve_probes
from stateflows_es.readmodel.columns import as_jsonb, key_columns
from stateflows_es.replay.rebuilding.job import Plan, rebuild_deployment
from stateflows_es.settings import Settings
from stateflows_es.testing import TestHost
from tests.inputs.limits.bench import Bench
from tests.inputs.limits.events import nested
from tests.inputs.limits.trial import TAKEN, limit
from tests.monitoring.support import Port
from tests.monitoring.test_server import Subject, connect
from tests.schemas.support import SmallRegistry


@limit("Key in the read model's `key` column", "shortened to {n}")
def key(size):
    column, whole = key_columns(given := "x" * size)
    return TAKEN if column == given else f"shortened to {len(column)}" * (whole == given)


def stored(text):
    found = as_jsonb(text.encode())
    return {text: TAKEN, json.dumps(text): "a string"}[found]


@limit("Nesting of JSON in the read model", "a string")
def nesting(levels):
    return stored(nested(levels))


@limit("Digits on one side of a number's point there", "a string")
def digits(count):
    return stored("1" * count)


@limit("Connections to the metrics port", "closed: [0]")
def connections(count):
    with serve_probes(Subject(), "127.0.0.1", 0) as number, ExitStack() as stack:
        port = Port(number)
        idle = [stack.enter_context(connect(port)) for _ in range(count - 1)]
        assert port.probe("/healthz")[0] == 200
        closed = [idle.index(each) for each in select.select(idle, [], [], 0)[0]]
        return f"closed: {closed}" if closed else TAKEN


@limit("Answer of an OAuth token endpoint", "answers with no access_token")
def token_answer(size):
    with SmallRegistry() as server:
        server.RequestHandlerClass.do_POST = answer_post
        server.fault = 200, b'{"access_token": "abc", "expires_in": 60}'.rjust(size)
        server.authorization = "Basic YTpi"
        try:
            assert TokenEndpoint(server.url, "a", SecretStr("b"), None, None).token() == "abc"
        except Refusal as error:
            return str(error)


def answer_post(handler):
    handler.rfile.read(int(handler.headers["Content-Length"]))
    handler.do_GET()


@limit("`STATEFLOWS_PROCESSES`", "less than or equal to {n}")
def processes(count):
    Settings.read(processes=count)


@limit("`STATEFLOWS_INSTANCE_ID`", "{n}")
def instance_id(size):
    Settings.read(instance_id="x" * size)


@limit("Partitions of a rebuild", "from 1 to {n}")
async def rebuild(count):
    class Begun(Exception): ...

    async def layout():
        raise Begun

    with suppress(Begun):
        await rebuild_deployment(
            SimpleNamespace(prefix="old", layout=layout), None, Plan("new", count, 1, False, False)
        )


@limit("Partitions of a `TestHost`", "from 1 to {n}")
def host(count):
    TestHost(App("bench", [Bench().machine]), partitions=count)

"""`stateflows gateway`, and its document against outside judges."""

import asyncio
import re
import socket
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from fastapi.openapi.models import OpenAPI

from stateflows_es.http import Gateway
from tests.http import market, served
from tests.http.support import ORDER, bearer, commanded, mounted
from tests.kafka.test_neighbours import grant, guarded_broker  # noqa: F401
from tests.support.stage import Stage
from tests.support.waiting import until

# Streams do not end, and a wait for output takes its time. Made-up names would never meet a running order.
CONFIG = """
[parameters]
"query.stream" = "false"
"query.timeout" = "0"

[[operations]]
include-path-regex = "Order/.instance./(?!finalize|pack|placeOrder|chatter)"
parameters = { "path.instance" = "1" }
"""


async def test_it_serves_the_gateway_beside_the_app_under_a_prefix_and_stops_cleanly(market_stage):
    market_stage.set(app="tests/http/served.py:app")
    async with market_stage.worker(), commanded(market_stage, "--path", "/api/v1/") as http:
        await http.read("/classes", 401)
        http.headers.update(bearer())
        placed = await http.place("/stateMachines/Order/a%0A%2Fb")
        assert placed["links"][0]["href"] == "/api/v1/stateMachines/Order/a%0A%2Fb/status"
        assert (await http.read("/openapi.json"))["servers"] == [{"url": "/api/v1"}]
        assert (await http.get(http.base_url.join("/"))).headers["location"] == "/api/v1/dashboard"
        assert "under /api/v1" in (await http.get(http.base_url.join("/api/v10/classes"))).text
        assert "DATABASE_URL" in (await http.get(http.base_url.join("/api/v1"))).text
        async with http.stream("GET", f"{ORDER}/status?stream=true") as stream:
            http.process.terminate()
            assert (await stream.aread()).startswith(b"id: ")
        assert await asyncio.to_thread(http.process.wait, 30) == 0 and "Traceback" not in http.process.log


async def test_h_25_off_loopback_it_refuses_to_start_without_a_policy(market_stage):
    refused = await market_stage.run("gateway", "--host", "0.0.0.0", "--port", 0, code=2)
    assert (
        "will not listen on 0.0.0.0" in refused.err
        and "STATEFLOWS_JWT_KEY" in refused.err
        and "--public" in refused.err
    )
    # With no topics it gets past that check, and stops before it listens.
    opted_out = await market_stage.run(
        "gateway", "--host", "0.0.0.0", "--port", 0, "--public", "--prefix", "none", code=1
    )
    assert "topics create" in opted_out.err


async def test_a_busy_port_and_a_wrong_gateway_are_named(market_stage):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "already in use" in (await market_stage.run("gateway", "--port", busy.getsockname()[1], code=1)).err
    assert (
        "no Gateway named app" in (await market_stage.run("gateway", "--gateway", "tests.http.served:app", code=2)).err
    )


def test_the_document_is_openapi_with_unique_operations_and_no_dangling_reference():
    document = served.gateway.openapi()
    OpenAPI.model_validate(document)
    operations = [operation for methods in document["paths"].values() for operation in methods.values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    assert all(operation["security"] == [{"default": []}] for operation in operations)
    for group, name in re.findall(r"#/components/(\w+)/([^']+)'", str(document)):
        assert name in document["components"][group]
    for schema in document["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    assert document["components"]["schemas"]["app.Place"]["required"] == ["totalCents"]


def test_every_rule_of_the_http_api_has_a_test():
    tests = Path(__file__).parents[1]
    text = "".join(path.read_text() for part in ("http", "console") for path in (tests / part).glob("test_*.py"))
    assert {int(number) for number in re.findall(r"(?i)def test_h_?(\d+)_", text)} == set(range(1, 30))


@pytest.mark.acceptance
@pytest.mark.timeout(400)
async def test_schemathesis_finds_no_server_error_and_no_schema_mismatch(market_stage, database, tmp_path):
    market_stage.set(app="tests.http.served:app")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    worker, projector = market_stage.spawn("worker"), market_stage.spawn("projector")
    async with commanded(market_stage, headers=bearer(exp=2**32)) as http:

        async def is_listed():
            return (await http.get("/")).is_success

        await http.place()
        await until(is_listed)
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{http.base_url}openapi.json", "--no-color"]
        command += ["-H", f"Authorization: {http.headers['authorization']}", "--checks", checks, "--seed", "1"]
        command += ["--phases", "coverage,fuzzing", "--max-examples", "10", "--generation-database", "none"]
        finished = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)
        assert (await http.read(f"{ORDER}/status"))["revision"] > 100
    print(finished.stdout)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    operations = sum(map(len, served.gateway.openapi()["paths"].values()))
    assert f"Tested: {operations}\n" in finished.stdout
    assert "Traceback" not in http.process.log and worker.poll() is projector.poll() is None


async def test_requests_that_outlast_a_stop_are_answered(market_stage):
    market_stage.set(shutdown_timeout=0.5)
    async with commanded(market_stage) as http:
        waiting = asyncio.create_task(http.get("/activities/Ingest/1/output/alarm?timeout=300"))
        sending = asyncio.create_task(http.post("/stateMachines/Lamp/1/toggle"))
        await market_stage.expect("events", 2)
        http.process.terminate()
        assert (await waiting).status_code == 204 and (await waiting).headers["Last-Event-ID"]
        assert (await sending).status_code == 504 and "To retry safely" in (await sending).text
        assert await asyncio.to_thread(http.process.wait, 30) == 0 and "Traceback" not in http.process.log


@pytest.mark.acceptance
async def test_the_listed_acls_are_enough(guarded_broker, tmp_path, monkeypatch):  # noqa: F811
    stage = Stage(guarded_broker, tmp_path, monkeypatch)
    stage.use(market.app, "tests.http.market:app")
    await stage.create(partitions=1)
    toggle = market.lamp["1"].key, {"type": "Toggle"}
    await stage.produce(toggle)
    await stage.drain()
    for role in "client", "gateway":
        await grant(stage, role, prefix=stage.prefix)
    # All share one principal, so no worker can run now: this shows the rest, up to a send's timeout.
    stage.set(send_timeout=2)
    async with mounted(Gateway(market.app)) as http:
        late = await http.send_event("/stateMachines/Lamp/1/toggle", names=["stateMachineInfo"], code=504)
        assert "no worker is running" in late["detail"]
        start = re.sub(r"=\d+$", "=0", late["detail"].rpartition(" ")[2])
        async with http.events("/stateMachines/Lamp/1/status", headers={"Last-Event-ID": start}) as following:
            assert (await following()).data["payload"]["states"] == ["On"]
        assert (await http.read("/dashboard/api/lag?of=workers"))["partitions"][0]["events"] >= 2

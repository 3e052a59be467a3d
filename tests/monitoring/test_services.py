"""The three commands as processes: their probes, metrics and logs, and the files that name those."""

import asyncio
import json
import os
import re
import signal
import socket
from contextlib import closing
from http.client import HTTPConnection

import pytest

from stateflows_es.local.postgres import Postgres
from tests.http.support import SECRET
from tests.monitoring import kiosk
from tests.monitoring.kiosk import Sell, record, till
from tests.monitoring.support import MARKER, QUERIES, RULES, port_of, public_port_of
from tests.support.stage import REPOSITORY, Stage
from tests.support.waiting import until

MANUAL, RUNBOOK = ((REPOSITORY / "docs" / f"{name}.md").read_text() for name in ("monitoring", "runbook"))
SELL = "/stateMachines/Till/{instance}/sell"
REFUSED_BY_THE_TABLE = 86421357


def names_in(text):
    return set(re.findall(r"\b(?:stateflows_(?!es\b)|process_)\w+", text))


def test_each_alert_links_to_its_entry_in_the_runbook():
    assert re.findall(r"^## (Stateflows\w+)$", RUNBOOK, re.MULTILINE) == list(RULES)
    for name, rule in RULES.items():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"


def assert_the_files_name_what_is_served(scrapes):
    samples = [sample for metrics in scrapes for sample in metrics.samples]
    served = {sample.name for sample in samples}
    families = {it.name + "_total" * (it.type == "counter") for metrics in scrapes for it in metrics.families}
    expressions = "\n".join([*QUERIES, *(rule["expr"] for rule in RULES.values())])
    assert names_in(expressions) <= served and names_in(MANUAL + RUNBOOK) <= served | families
    for name, matchers in re.findall(r"(\w+)\{(.*?)\}", expressions):
        for label, values in re.findall(r'(\w+)[=!]~?=?"([^$"]+)"', matchers):
            assert set(values.split("|")) <= {it.labels.get(label) for it in samples if it.name == name}, name
    listed = dict(re.findall(r"^\| `(stateflows_\w+)` \|(.*?)\|", MANUAL, re.MULTILINE))
    assert listed.keys() == {name for name in families if name.startswith("stateflows_")}
    for name, labels in listed.items():
        found = {label for it in samples if it.name in (name, f"{name}_count") for label in it.labels}
        assert found - {"process"} == {"app", *re.findall(r"`(\w+)`", labels)}, name


async def test_each_service_tells_how_it_stands_and_logs_json(kiosk_stage, database):
    stage = kiosk_stage
    stage.set(log_format="json")
    options = {"worker": ["--processes", 2], "projector": [], "gateway": ["--port", 0]}
    processes = {name: stage.spawn(name, *given) for name, given in options.items()}
    worker, projector, gateway = [await port_of(process) for process in processes.values()]
    public = await public_port_of(processes["gateway"])
    reached = {"status": "ready", "kafka": "reachable", "postgresql": "reachable"}
    assert await projector.says("ready") == (200, {**reached, "stopped": []})
    assert public.probe() == gateway.probe() == (200, reached)
    assert public.request("/metrics")[0] == 404

    await stage.produce(*[record(till["a"], Sell())] * 3, record(till["a"], Sell(cents=REFUSED_BY_THE_TABLE)))
    code, body = await projector.says("degraded")
    [stopped] = body["stopped"]
    assert (code, stopped["projection"]) == (200, "sales") and "CheckViolationError" in stopped["cause"]
    await projector.shows(4, "projector_turns_total")
    failing = await until(lambda: (found := projector.metrics())("projection_lag") and found, pause=0.1)
    assert [failing(name) for name in ("projection_stopped", "projector_stopped")] == [1, 0]
    assert failing("projector_errors_total", cause="projection") > failing("projector_errors_total", cause="partition")
    with closing(HTTPConnection("127.0.0.1", public.number)) as stream:
        stream.request("GET", "/stateflows/stateMachines/Till/a/status?stream=true")
        assert (response := stream.getresponse()).status == 200, response.read()
        await gateway.shows(1, "gateway_streams")
    await gateway.shows(0, "gateway_streams")
    await worker.shows(4, "executions_total", event="Sell")
    await worker.shows(0, "partition_lag")
    assert_the_files_name_what_is_served([worker.metrics(), failing, gateway.metrics()])

    taken = await stage.run("projector", "--metrics-port", worker.number, code=1)
    assert f"port {worker.number}: " in json.loads(taken.err)["message"] and "already in use" in taken.err
    with socket.create_connection(("127.0.0.1", public.number)) as client:
        client.sendall(f"{MARKER}\r\n\r\n".encode())
        assert b" 400 " in client.recv(100)
    for process in processes.values():
        process.terminate()
    logs = {}
    for name, process in processes.items():
        assert await asyncio.to_thread(process.wait, 30) == 0
        logs[name] = [json.loads(line) for line in process.log.splitlines()]
        assert {(line["service"], line["app"]) for line in logs[name]} == {(name, stage.prefix)}
        assert str(REFUSED_BY_THE_TABLE) not in process.log + stopped["cause"] and MARKER not in process.log
    assert any(line.get("projection") == "sales" and line["level"] == "error" for line in logs["projector"])
    assert any(line["logger"] == "uvicorn.error" for line in logs["gateway"])


async def test_a_gateway_needs_no_token_for_its_probes_and_takes_no_label_from_a_request(kiosk_stage, monkeypatch):
    monkeypatch.delenv("STATEFLOWS_METRICS_PORT")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        kiosk_stage.set(jwt_key=SECRET, database_url=f"postgresql://ann:{MARKER}@127.0.0.1:{unused.getsockname()[1]}/x")
        gateway = kiosk_stage.spawn("gateway", "--port", 0, "--path", "/")
        port = await public_port_of(gateway)
        degraded = {"status": "degraded", "kafka": "reachable", "postgresql": "unreachable"}
        assert await port.says("degraded") == (200, degraded)
    assert port.probe("/healthz") == (200, {"status": "alive"})
    assert port.metrics()("gateway_responses_total", **{"class": "5xx"}) == 0
    sell = SELL.format(instance=MARKER)
    sent = ("POST", f"{sell}?{MARKER}"), ("PURGE", sell), ("GET", f"/{MARKER}"), ("GET", f"/{MARKER}%ff")
    assert [port.request(path, method)[0] for method, path in sent] == [401, 405, 401, 400]
    metrics = await port.shows(4, "gateway_responses_total", **{"class": "4xx"})
    assert {
        (it.labels["route"], it.labels["method"], it.labels["code"]) for it in metrics.series("gateway_requests_total")
    } == {
        (SELL, "POST", "401"),
        (SELL, "unknown", "405"),
        ("unknown", "GET", "401"),
        ("unknown", "GET", "400"),
    }
    assert (metrics("gateway_duration_seconds_count", route=SELL), metrics("reachable", dependency="postgresql")) == (
        2,
        0,
    )
    assert MARKER not in metrics.text + gateway.log and gateway.log.count("the check of postgresql fails") == 1


@pytest.mark.acceptance
async def test_outages_fail_readiness_and_never_liveness(own_broker, tmp_path, monkeypatch, request):
    postgres = Postgres(tmp_path / "postgres")
    request.addfinalizer(lambda: postgres.stop(wipe=True))
    servers, url = await asyncio.gather(asyncio.to_thread(own_broker.start), asyncio.to_thread(postgres.start))
    stage = Stage(servers, tmp_path, monkeypatch)
    stage.use(kiosk.app, "tests.monitoring.kiosk:app")
    stage.set(metrics_port=0, database_url=url)
    await stage.create(partitions=1)
    processes = [stage.spawn("worker"), stage.spawn("projector"), stage.spawn("gateway", "--port", 0)]
    for process in processes:
        request.addfinalizer(lambda process=process: (process.kill(), process.wait(), print(process.log)))
    worker, projector, gateway = ports = [await port_of(process) for process in processes]
    for port in ports:
        await port.says("ready")
    await projector.shows(0, "projector_lag")

    postgres.kill()
    await stage.produce(*[record(till["a"], Sell())] * 5)
    assert [(await projector.says("unreachable"))[0], (await gateway.says("degraded"))[0]] == [503, 200]
    await until(lambda: projector.metrics()("projector_lag") >= 5, pause=0.1)
    await asyncio.to_thread(postgres.start)
    await projector.shows(5, "projector_turns_total")
    assert projector.metrics()("projector_errors_total", cause="outage") > 0
    for port in ports:
        await port.says("ready")

    os.kill(own_broker.pid(), signal.SIGKILL)
    for port in gateway, projector:
        code, body = await port.says("unreachable")
        assert (code, body["kafka"], body["postgresql"]) == (503, "unreachable", "reachable")
    code, body = await worker.says("degraded")
    assert (code, worker.metrics()("reachable", dependency="kafka")) == (200, 0)
    assert "Kafka" in body["partitions"][0]["cause"]
    assert [port.probe("/healthz")[0] for port in ports] == [200] * 3

"""What we write, read by other people's tools, and the other way round. `make acceptance` installs them."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from io import BytesIO
from pathlib import Path
from urllib.request import urlopen

import fastavro
import pytest
from fastavro.schema import load_schema, to_parsing_canonical_form
from jsonschema import Draft7Validator, Draft202012Validator

from examples.bank.app import app as bank
from examples.fines.app import app as fines
from examples.orders import app as orders
from examples.orders.order import Packed, Pay, Picked, Place, order
from examples.orders.payment import Received, payment
from examples.orders.stock import Restock, stock
from examples.sepsis.app import app as sepsis
from stateflows_es import App, Status
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from stateflows_es.wire.delta import apply_patch
from stateflows_es.wire.journal import changes_in
from tests.schemas import till
from tests.schemas.changes import CHANGES, pay
from tests.schemas.support import TOOLS, host_with, post, schema_of, single_object
from tests.support import ward
from tests.support.cluster import headers_of
from tests.support.stage import REPOSITORY
from tests.support.waiting import until
from tests.wire.support import crc_64_avro

pytestmark = pytest.mark.acceptance

SOURCES = Path(__file__).with_name("tools")
JAVA = "java", "-XX:TieredStopAtLevel=1"
TILL = till.till["1"]
AVRO = [("ce_type", b"Charge"), ("content-type", b"application/avro")]
EVERYTHING = App("everything", [order, stock, payment, orders.mail, till.till, ward.ingest], lifespan=orders.services)


def output_of(*command, given=None, **variables):
    done = subprocess.run(command, input=given, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def apache_avro(tmp_path_factory):
    classes, jars = tmp_path_factory.mktemp("classes"), TOOLS / "avro/*"
    output_of("javac", "-J-XX:TieredStopAtLevel=1", "-cp", jars, "-d", classes, SOURCES / "AvroTool.java")
    command = *JAVA, "-cp", f"{classes}:{jars}", "AvroTool", REPOSITORY / "schemas"
    return lambda tasks: json.loads(output_of(*command, given=json.dumps(tasks)))


def test_the_asyncapi_parser_accepts_the_examples_and_refuses_a_broken_document(schemas, tmp_path):
    documents = {app.name: schemas(app, "export").out for app in (orders.app, bank, fines, sepsis)}
    documents["no action"] = documents["sepsis"].replace('"action": "send"', '"action": "shout"', 1)
    documents["no schema"] = documents["sepsis"].replace('"#/components/schemas/Key"', '"#/components/schemas/Lost"', 1)
    documents["till"] = schemas(till.app, "export").out
    for name, text in documents.items():
        (tmp_path / name).write_text(text)
    command = "node", SOURCES / "parse_asyncapi.js", *(tmp_path / name for name in documents)
    verdicts = dict(zip(documents, json.loads(output_of(*command, NODE_PATH=f"{TOOLS}/node_modules")), strict=True))
    assert "action" in verdicts.pop("no action")["problems"][0]
    assert any("Lost" in problem for problem in verdicts.pop("no schema")["problems"])
    assert [problem for verdict in verdicts.values() for problem in verdict["problems"]] == []
    assert {"Create Fine", "Receipt"} < set(verdicts["fines"]["messages"])
    assert {"Place", "Shipped", "StateMachineInfo"} < set(verdicts["orders"]["messages"])


async def run_the_shop(client):
    """Timers, calls, joins, sends, subscriptions, a deferral, a schedule, a stream and a failure."""
    await client[stock["pen"]].send(Restock(count=10))
    soon = datetime.now(UTC) + timedelta(days=10)
    for name in "12":
        placed = Place(lines={"pen": 2}, cents=1200, email="zoë@example.com", address="1 High St", deliver_by=soon)
        await client[order[name]].send(placed)
    await client[payment["p"]].send(Received(id="p", order="1", cents=1200))
    for event in Pay(cents=1200), Picked(), Packed():
        await client[order["2"]].send(event)
    for event in till.Sale.model_validate_json(till.SALE_JSON), till.Charge(amount="1.10"), till.Charge(amount=-1):
        await client[TILL].send(event)
    await client[TILL].send(till.GetTakings(), id="takings")
    await client[till.till["2"]].send(till.Lock())
    assert (await client[till.till["2"]].send(till.Charge(amount=2))).status is Status.DEFERRED
    await client[ward.ingest["1"]].input([ward.Reading(celsius="40.1")], stream=True)
    await client[ward.ingest["1"]].checkpoint()


async def test_the_exported_schemas_validate_the_records_of_a_run(schemas, tmp_path):
    schemas(EVERYTHING, "export", "--to", tmp_path)
    document = json.loads((tmp_path / "asyncapi.json").read_text())
    validators = {}
    for entry in json.loads((tmp_path / "index.json").read_text())["messages"]:
        Draft202012Validator.check_schema(schema := json.loads((tmp_path / entry["json_schema"]).read_text()))
        validators[entry["role"], entry["name"]] = Draft202012Validator(schema)
    async with TestHost(EVERYTHING) as host:
        await run_the_shop(host.client)
        await host.settle()
        records = {topic: list(host._log.committed(topic)) for topic in Topic}

    def fitting_messages(topic, headers, payload):
        for name in document["channels"][topic]["messages"]:
            message = document["components"]["messages"][name]
            parts = [(message.get("headers", {}), headers), (message.get("payload", {}), payload)]
            if all(Draft7Validator(document | schema).is_valid(value) for schema, value in parts):
                yield name

    seen = Counter()
    for topic in Topic.NOTIFICATIONS, Topic.RETAINED:
        for record in records[topic]:
            headers, value = headers_of(record), json.loads(record.value)
            validators["notification", headers["ce_type"]].validate(value)
            assert list(fitting_messages(topic, headers, value)) == [f"notification.{headers['ce_type']}"]
            seen[headers["ce_type"]] += 1
    for record in records[Topic.EVENTS]:
        event = json.loads(record.value)
        assert list(fitting_messages(Topic.EVENTS, {}, event)) == ["Structured"]
        if validator := validators.get(("event", event["type"])):
            validator.validate(event["data"])
            seen[event["type"]] += 1
    for record in records[Topic.REPLIES]:
        headers, value = headers_of(record), json.loads(record.value)
        wanted = "response.GetTakings" if headers["ce_causationid"] == "takings" else "Result"
        assert wanted in fitting_messages(Topic.REPLIES, headers, value)
        seen[wanted] += 1
    [letter] = records[Topic.DEAD_LETTERS]
    assert list(fitting_messages(Topic.DEAD_LETTERS, headers_of(letter), None)) == ["DeadLetter"]
    assert {"Ring Up/Sale", "Place", "Shipped", "Alarm", "ActivityInfo", "response.GetTakings"} < seen.keys()
    for wrong in {}, {"amount": "much"}, {"amount": 1, "memo": 2}:
        assert not validators["event", "Charge"].is_valid(wrong)
        assert list(fitting_messages(Topic.EVENTS, {"ce_type": "Charge"}, wrong)) == []


class Files:
    """Python's reading of the same files, in the form that the Java program prints."""

    def __init__(self):
        schemas = [load_schema(str(path)) for path in (REPOSITORY / "schemas").glob("*.avsc")]
        self._schemas = {b"\xc3\x01" + crc_64_avro(to_parsing_canonical_form(each).encode()): each for each in schemas}
        self.seen = set()

    def plain(self, value):
        if isinstance(value, bytes) and (schema := self._schemas.get(value[:10])):
            self.seen.add(schema["name"].rpartition(".")[2])
            return self.plain(fastavro.schemaless_reader(BytesIO(value[10:]), schema))
        if isinstance(value, dict):
            return {key: self.plain(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.plain, value))
        return value.hex() if isinstance(value, bytes) else value


async def test_apache_avro_reads_every_stored_topic_and_value_as_python_does(bare_stage, apache_avro):
    stage = bare_stage
    stage.use(EVERYTHING, f"{__name__}:EVERYTHING")
    stage.set(snapshot_turns=3)
    await stage.create(partitions=2)
    async with stage.worker(), stage.client() as client:
        await run_the_shop(client)
        charge = single_object(schema_of(till.Charge), {"amount": "3"})
        await stage.produce((None, "junk"), (till.till["2"].key, charge, [*AVRO, ("ce_scheduleafter", b"3600")]))
    await stage.drain()

    tasks, expected, files, stored, operations = [], [], Files(), {}, Counter()
    for topic in "journal", "snapshots", "internal", "control", "catalog":
        records = [record for record in await stage.read(topic) if record.value is not None]
        assert records, topic
        for record in records:
            values = []
            for change in changes_in(record.value) if topic == "journal" else ():
                name, value = (record.partition, change["record"]), change["value"]
                stored[name] = apply_patch(stored[name], value) if change["operation"] == "Patch" else value
                values.append(files.plain(stored[name] or None))
                operations[change["operation"]] += 1
            tasks.append({"do": "read", "topic": topic, "partition": record.partition, "value": record.value.hex()})
            expected.append({"record": files.plain(record.value), "values": values})
    found = await asyncio.to_thread(apache_avro, tasks)
    assert found == expected
    assert operations.keys() == {"Put", "Patch", "Delete"}
    assert {"Turn", "Refusal", "Image", "Instance", "Prepared", "Scheduled", "Receipt", "Definition"} < files.seen

    last = {
        change["record"]: value
        for task, answer in zip(tasks, found, strict=True)
        if task["topic"] == "journal"
        for change, value in zip(answer["record"].get("changes", ()), answer["values"], strict=True)
    }
    exported = await stage.run("export", "--json", "-A", "tests.schemas.test_outside_tools:EVERYTHING")
    assert len(exported.lines) >= 7
    for line in exported.lines:
        instance = last[f"instance/{line['key']}"]
        assert (instance["revision"], instance["states"]) == (line["revision"], line["states"])
        assert json.loads(bytes.fromhex(instance["data"])) == line["data"]


async def test_an_event_from_apache_avros_encoder_runs(schemas, apache_avro):
    schema = json.loads(schemas(till.app, "export", "Ring Up/Sale", "--format", "avro").out)
    # Avro's JSON encoding names each union's branch, and spells bytes in Latin-1.
    datum = till.SALE_AVRO | {
        "method": {"stateflows.events.Cash": till.SALE_AVRO["method"]},
        "items": [{"price": "1.10", "parts": [{"price": "0.10", "parts": []}]}],
        "place": [{"double": 0.1}, {"string": "Zoë"}],
        "code": {"long": 7},
        "note": None,
        "copies": 1,
        "returns_by": None,
    }
    datum = json.loads(json.dumps(datum, default=lambda data: data.decode("latin-1")))
    [value] = apache_avro([{"do": "write", "schema": schema, "datum": datum}])
    async with host_with(till.app) as host:
        await post(host, TILL, "Ring Up/Sale", bytes.fromhex(value))
        await host.settle()
        assert host.data(TILL).sales == [till.Sale.model_validate_json(till.SALE_JSON)]


def test_apache_avro_judges_each_change_as_we_do(apache_avro):
    tasks = [
        {"do": "resolve", "old": schema_of(pay(old)), "new": schema_of(pay(new))} for old, new, _ in CHANGES.values()
    ]
    assert apache_avro(tasks) == [not cause for _, _, cause in CHANGES.values()]


@pytest.fixture
def apicurio(tmp_path):
    """The process, which is still starting, and its address for Confluent's API."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"
    with (tmp_path / "registry.log").open("w") as log:
        command = *JAVA, *options, "-jar", *TOOLS.glob("registry/*-runner.jar")
        process = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)
    yield process, f"http://127.0.0.1:{port}/apis/ccompat/v6"
    process.kill()
    process.wait()


async def test_confluents_serializer_a_real_registry_and_a_worker_on_kafka(apicurio, bare_stage):
    (registry, url), stage, amounts = apicurio, bare_stage, ["1234567890123456789012345678901234.5678", "0.0001"]
    stage.use(till.app, "tests.schemas.till:app")
    await stage.create(partitions=1)

    def is_up():
        assert registry.poll() is None
        with suppress(OSError), urlopen(f"{url}/subjects", timeout=30):
            return True

    await until(is_up, pause=0.2)
    written = output_of(sys.executable, SOURCES / "confluent_sender.py", url, *amounts, PYTHONPATH=f"{TOOLS}/confluent")
    first, second = map(bytes.fromhex, written.split())
    unknown = b"\x00\x00\x00\x03\xe7" + first[5:]
    await stage.produce((TILL.key, first, AVRO), (TILL.key, unknown, AVRO))

    # The registry answers 404 here too, but not that it lacks the schema.
    stage.set(schema_registry_url=url.removesuffix("/v6"))
    worker = stage.spawn("worker")
    await until(lambda: "check STATEFLOWS_SCHEMA_REGISTRY_URL" in worker.log)
    async with stage.client() as client:
        assert (await client[till.till["2"]].send(till.Charge(amount=1))).status is Status.CONSUMED
    worker.terminate()
    assert worker.wait(30) == 0 and await stage.read("dead-letters") == []

    stage.set(schema_registry_url=url)
    await stage.produce((TILL.key, second, AVRO))
    await stage.drain()
    registry.kill()
    assert (await stage.export())["1"]["data"]["amounts"] == amounts
    [letter] = await stage.read("dead-letters")
    assert letter.value == unknown and headers_of(letter)["dl_error"].endswith(": there is no such schema")
    assert "the schema 999 of" in headers_of(letter)["dl_error"]
    history = await stage.run("history", TILL.key, "--json")
    assert [line["data"]["amount"] for line in history.lines if line["status"] == "Consumed"] == amounts
    await stage.run("replay")

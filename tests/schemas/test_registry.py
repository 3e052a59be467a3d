"""Events in Confluent's framing, with a small registry that can be made to fail."""

import asyncio
import logging
import ssl
import subprocess
from base64 import b64encode
from decimal import Decimal

import pytest

from stateflows_es import Status
from stateflows_es.contracts.registry import Registry, Unreachable
from stateflows_es.model.errors import UsageError
from stateflows_es.settings import Settings
from tests.schemas.support import SmallRegistry, decimal, framed, host_with, post, record, schema_of
from tests.schemas.till import Charge, Charged, Lock, app, till
from tests.support.waiting import until

TILL = till["1"]
PAYMENT = record("com.acme.Payment", amount=decimal(38, 4), unheard_of="boolean")
PASSWORD = "s3/cr+t:@ë"
LOGIN = {"schema_registry_user": "ann", "schema_registry_password": PASSWORD}
AUTHORIZATION = f"Basic {b64encode(f'ann:{PASSWORD}'.encode()).decode()}"


def payment(amount, schema_id=1):
    return framed(schema_id, PAYMENT, {"amount": Decimal(amount), "unheard_of": True})


@pytest.fixture
def registry():
    with SmallRegistry() as registry:
        registry.authorization = AUTHORIZATION
        registry.add(1, PAYMENT)
        yield registry


@pytest.fixture
async def host(registry, request):
    timeout = 0.3 if "silence" in request.node.name else 60
    async with host_with(app, schema_registry_url=registry.url + "/", schema_registry_timeout=timeout, **LOGIN) as host:
        yield host


async def charged(host, count):
    await until(lambda: len(host.published(Charged, by=TILL)) >= count)
    return [str(each.amount) for each in host.published(Charged, by=TILL)]


async def test_a_schema_is_fetched_once_and_decimals_are_exact(host, registry):
    amounts = ["9" * 34 + ".9999", "0.0001", "1.5000"]
    for amount in amounts:
        await post(host, TILL, "Charge", payment(amount))
        await post(host, till["2"], "Charge", payment(amount))
    assert await charged(host, 3) == amounts
    assert registry.requests == ["/registry/schemas/ids/1"]


async def test_references_are_followed(host, registry):
    def reference(subject):
        return {"name": "any", "subject": subject, "version": 2}

    money = decimal(4, 2) | {"type": "fixed", "name": "acme.Money", "size": 2}
    registry.add("subjects/a%2Fb%20c/versions/2?deleted=true", money)
    registry.add("subjects/fee/versions/2?deleted=true", record("acme.Fee", v="Money"), references=[reference("a/b c")])
    whole = record("acme.Payment", amount="Money", fee="Fee")
    registry.add(2, whole, schemaType="AVRO", references=[reference("fee"), reference("a/b c")])
    await post(host, TILL, "Charge", b"\x00\x00\x00\x00\x02" + b"\x04\xd2" + b"\x00\x01")
    assert await charged(host, 1) == ["12.34"]
    assert len(registry.requests) == 3


FAULTS = {
    "500": ((500, {"error_code": 50001}), "HTTP 500"),
    "401": ((401, b""), "check STATEFLOWS_SCHEMA_REGISTRY_USER"),
    "403": ((403, {"error_code": 40403}), "HTTP 403"),
    "429": ((429, b""), "HTTP 429"),
    "a wrong path": ((404, {"error_code": 404}), "check STATEFLOWS_SCHEMA_REGISTRY_URL"),
    "a proxy's 404": ((404, b"<html>"), "HTTP 404"),
    "a login page": ((200, b"<html>"), "its answer is not a schema registry's"),
    "no answer": ("drop", "closed connection"),
    "silence": ("hang", "timed out"),
}


@pytest.mark.parametrize("kind", FAULTS)
async def test_while_the_registry_fails_events_wait_in_order_and_other_instances_go_on(host, registry, kind, caplog):
    registry.fault, cause = FAULTS[kind]
    with caplog.at_level(logging.DEBUG):
        await post(host, TILL, "Charge", payment("1"))
        await host.client[TILL].post(Charge(amount=2))
        await host.client[till["2"]].post(Charge(amount=3))
        await until(lambda: host.published(Charged) and cause in caplog.text)
        assert host.published(Charged) == [Charged(amount=3)]
        registry.fault = None
        assert await charged(host, 2) == ["1.0000", "2"]
    assert host.dead_letters() == []
    assert registry.url in caplog.text and PASSWORD not in caplog.text and AUTHORIZATION[6:] not in caplog.text


@pytest.mark.acceptance
async def test_a_long_wait_is_stored_and_outlasts_a_restart(host, registry, caplog):
    registry.fault = 503, b""
    await post(host, TILL, "Charge", payment("1"), id="a")
    await until(lambda: "dead-letters list" in caplog.text)
    await host.restart()
    registry.fault = None
    assert await charged(host, 1) == ["1.0000"]
    assert host.dead_letters() == [] and len(registry.requests) < 15


async def test_the_event_loop_runs_and_a_worker_can_stop_while_a_request_hangs(registry):
    registry.fault = "hang"
    async with asyncio.timeout(30):
        async with host_with(app, schema_registry_url=registry.url, schema_registry_timeout=3600, **LOGIN) as host:
            await post(host, TILL, "Charge", payment("1"))
            await until(lambda: registry.requests)
            assert (await host.client[till["2"]].send(Charge(amount=1))).status is Status.CONSUMED


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "there is no such schema"),
        ({"schema": {"type": "object"}, "schemaType": "JSON"}, "its schemaType is 'JSON', not AVRO"),
        ({"schema": "string"}, "it describes no record"),
        ({"schema": record(v="Unknown")}, "no valid Avro schema"),
        ({"schema": PAYMENT, "references": [{"subject": "x", "version": 3}]}, "version 3 of 'x', which the registry"),
        ({"schema": schema_of(Lock)}, "it is the schema of 'Lock', not of 'Charge'"),
    ],
)
async def test_a_definite_no_is_a_dead_letter(host, registry, answer, cause):
    if answer:
        registry.add(9, **answer)
    await post(host, TILL, "Charge", payment("1", 9))
    await post(host, TILL, "Charge", payment("2"))
    assert await charged(host, 1) == ["2.0000"]
    [letter] = host.dead_letters()
    assert (letter.status, letter.data) == (Status.INVALID, payment("1", 9))
    assert f"the schema 9 of the registry {registry.url}: " in letter.error and cause in letter.error


async def test_a_negative_id_is_not_asked_for(host, registry):
    await post(host, TILL, "Charge", payment("1", 2**32 - 1))
    [letter] = await until(host.dead_letters)
    assert "-1, is negative" in letter.error and registry.requests == []


async def test_an_id_that_was_unknown_is_asked_for_again(host, registry):
    await post(host, TILL, "Charge", payment("1", 2))
    await until(host.dead_letters)
    registry.add(2, PAYMENT)

    async def runs():
        await post(host, TILL, "Charge", payment("1", 2), id="a")
        return host.published(Charged)

    assert await until(runs, pause=0.1) == [Charged(amount=1)]


def test_a_closed_port_is_unreachable():
    with SmallRegistry() as registry:
        pass
    with pytest.raises(Unreachable, match="refused"):
        Registry(Settings.read(schema_registry_url=registry.url)).fetch(1)


def test_credentials_do_not_follow_a_redirect(registry):
    with SmallRegistry() as other:  # It answers only those who show none.
        other.add(1, PAYMENT)
        registry.fault = 307, b"", ("Location", f"{other.url}/schemas/ids/1")
        assert Registry(Settings.read(schema_registry_url=registry.url, **LOGIN)).fetch(1).root.short_name == "Payment"


def test_https_checks_the_certificate(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=registry -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with SmallRegistry(context) as registry:
        registry.add(1, PAYMENT)
        settings = Settings.read(schema_registry_url=registry.url)
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            Registry(settings).fetch(1)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert Registry(settings).fetch(1).root.short_name == "Payment"


@pytest.mark.parametrize(
    "url",
    ["https://ann:secret@r.test", "https://r.test?key=secret", "r.test:8081", "file:///secret", "http://r:secret"],
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(UsageError, match="STATEFLOWS_SCHEMA_REGISTRY_URL") as refusal:
        Settings.read(schema_registry_url=url)
    assert "secret" not in str(refusal.value)


def test_the_settings_do_not_show_the_password():
    assert PASSWORD not in repr(Settings.read(**LOGIN))

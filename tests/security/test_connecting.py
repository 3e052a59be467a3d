"""Each way to reach a secure broker, and each way to get it wrong."""

import asyncio
import logging
import shutil

import pytest
import uvloop

from stateflows_es import StateflowsError
from stateflows_es.kafka.connection import connect
from stateflows_es.kafka.producers import Poster
from stateflows_es.settings import Settings
from tests.security.cluster import PASSWORD
from tests.security.issuer import SECRET, token_for
from tests.support import bank
from tests.support.waiting import until

pytestmark = pytest.mark.acceptance


def login(mechanism, **others):
    return {"sasl_mechanism": mechanism, "sasl_username": "root", "sasl_password": PASSWORD} | others


def token_file(stage, token):
    (path := stage.directory / "token").write_text(f"{token}\n")
    return {"sasl_mechanism": "OAUTHBEARER", "oauth_token_file": path}


async def test_a_worker_and_a_client_work_with_each_mechanism_and_log_no_secret(secure, issuer, caplog):
    caplog.set_level(logging.DEBUG)
    ways = [
        ("TLS", {}),
        ("MUTUAL", secure.authority.issue("root", password="open sesame")),
        ("CLEAR", login("plain", security_protocol="sasl_plaintext")),
        ("SASL", login("PLAIN")),
        ("SASL", login("SCRAM-SHA-256")),
        ("SASL", login("scram-sha-512")),
        ("SASL", issuer.settings | {"oauth_scope": "kafka shop"}),
        ("SASL", token_file(secure, token_for("root", 300))),
    ]
    for cents, (listener, settings) in enumerate(ways):
        secure.reach(listener, **settings)
        async with secure.worker(), secure.client() as client:
            await client[bank.account["a"]].send(bank.Deposit(cents=cents))
    assert await secure.entries() == {"a": list(range(len(ways)))}
    assert issuer.forms == [{"grant_type": "client_credentials", "scope": "kafka shop"}]
    assert "MetadataRequest" in caplog.text
    assert [secret for secret in ("correct-horse", "sesame", SECRET, "Bearer") if secret in caplog.text] == []


async def first_request():
    async with connect(Settings.read()) as connection:
        await connection.describe(["any"])


async def first_record():
    poster = Poster(Settings.read(), "any", 1000)
    try:
        await poster.post(0, b"key", b"value", 60)
    finally:
        await poster.close()


async def cause_of(attempt):
    with pytest.raises(StateflowsError) as refused:
        await attempt()
    return str(refused.value)


async def test_each_mistake_is_named_with_its_setting(bare_secure, stranger, issuer):
    stage, wrong = bare_secure, "not-the-password"
    by_name = stage.listeners["TLS"].replace("127.0.0.1", "localhost")
    outdated = stage.authority.issue("old", days=-1)
    mistakes = [
        ("SASL", login("PLAIN", sasl_password=wrong), "refused the user 'root' or its password for PLAIN (STATEFLOWS_"),
        ("SASL", login("SCRAM-SHA-512", sasl_password=wrong), "refused the user 'root' or its password for SCRAM"),
        ("SASL", token_file(stage, token_for("root", -30)), "refused the token in"),
        ("SASL", issuer.settings | {"oauth_client_secret": wrong}, "answers HTTP 401 (invalid_client); check"),
        ("CLEAR", login("SCRAM-SHA-256"), "offer SCRAM-SHA-256. Set STATEFLOWS_SASL_MECHANISM to one of PLAIN"),
        ("TLS", {"ssl_ca_file": stranger.file}, f"is not trusted by {stranger.file}"),
        ("TLS", {"ssl_ca_file": None}, "is not trusted by the system"),
        ("TLS", {"bootstrap_servers": by_name}, f"the certificate of {by_name} is for another host name"),
        ("MUTUAL", {}, "wants a client certificate: set STATEFLOWS_SSL_CERT_FILE"),
        ("MUTUAL", stranger.issue("root"), "does not accept the client certificate"),
        ("MUTUAL", outdated, f"does not accept the client certificate {outdated['ssl_cert_file']}"),
        ("TLS", {"security_protocol": "PLAINTEXT"}, "speaks TLS. STATEFLOWS_SECURITY_PROTOCOL is PLAINTEXT"),
        ("SASL", login("PLAIN", security_protocol="SASL_PLAINTEXT"), "is SASL_PLAINTEXT: set it to SASL_SSL"),
        ("PLAINTEXT", {"security_protocol": "SSL"}, "PROTOCOL is SSL: set it to PLAINTEXT"),
        ("SASL", {"security_protocol": "SSL"}, "PROTOCOL is SSL: set it to SASL_SSL"),
        ("CLEAR", {"security_protocol": "PLAINTEXT"}, "is PLAINTEXT: set it to SASL_PLAINTEXT"),
        ("TLS", login("PLAIN", security_protocol="SASL_SSL"), "does not use SASL"),
    ]  # fmt: skip
    for listener, settings, cause in mistakes:
        stage.reach(listener, **settings)
        # The commands' event loop has its own TLS.
        on_uvloop = asyncio.to_thread(uvloop.run, cause_of(first_request))
        for message in await asyncio.gather(cause_of(first_request), cause_of(first_record), on_uvloop):
            assert cause in message and wrong not in message


async def test_a_command_names_a_wrong_password_and_does_not_retry(secure):
    secure.log_in("root", sasl_password="not-the-password")
    for finished in await asyncio.gather(secure.run("worker", code=1), secure.run("export", code=1)):
        assert "refused the user 'root' or its password" in finished.err


async def test_the_demo_ignores_what_is_set_for_another_cluster(bare_secure):
    bare_secure.log_in("root", ssl_ca_file="/no/such/file")
    assert "Exact: all 30 fines match" in (await bare_secure.run("demo", "--fines", 30)).out


async def test_new_connections_take_rotated_files(bare_secure, stranger):
    stage = bare_secure
    files = {name: stage.directory / name for name in ("ssl_ca_file", "ssl_cert_file", "ssl_key_file")}

    def rotate(**new):
        for name, path in new.items():
            shutil.copy(path, files[name])

    async def describe():
        async with connect(settings) as connection:
            await connection.describe(["any"])

    rotate(ssl_ca_file=stranger.file, **stranger.issue("root"))
    stage.reach("MUTUAL", **files)
    settings, ours = Settings.read(), stage.authority.issue("root")
    assert "is not trusted" in await cause_of(describe)
    rotate(ssl_ca_file=stage.authority.file)
    assert "does not accept the client certificate" in await cause_of(describe)
    rotate(ssl_cert_file=ours["ssl_cert_file"])
    assert f"STATEFLOWS_SSL_KEY_FILE: {files['ssl_key_file']} is not the key of" in await cause_of(describe)
    rotate(**ours)
    await describe()

    stage.reach("SASL", **token_file(stage, token_for("root", -30)))
    settings = Settings.read()
    assert "refused the token" in await cause_of(describe)
    token_file(stage, "")
    assert "STATEFLOWS_OAUTH_TOKEN_FILE" in await cause_of(describe)
    token_file(stage, token_for("root", 30))
    await describe()


async def test_a_token_that_the_broker_refuses_is_replaced_before_its_time(bare_secure, issuer):
    issuer.answer = 200, {"access_token": token_for("root", -30), "expires_in": 3600}
    bare_secure.reach("SASL", **issuer.settings)
    assert "refused the token from https://127.0.0.1" in await cause_of(first_request)
    issuer.answer = None

    async def is_let_in():
        return await asyncio.gather(first_request(), return_exceptions=True) == [None]

    await until(is_let_in)

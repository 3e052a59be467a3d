"""Settings that cannot work are refused at once, by the name of the variable."""

import asyncio
import os
import re

import pytest
from pydantic import ValidationError

from stateflows_es.cli import dev
from stateflows_es.kafka.connection import connect
from stateflows_es.kafka_security import KafkaSecurity, variable_of
from stateflows_es.local import broker as local_broker
from stateflows_es.model.errors import UsageError
from stateflows_es.runtime.ports import LogError
from stateflows_es.settings import Settings
from tests.security.cluster import printed
from tests.support.stage import REPOSITORY

SECRET = "hunter2"
TLS = {"security_protocol": "SSL"}
SCRAM = {"security_protocol": "SASL_SSL", "sasl_mechanism": "SCRAM-SHA-512"}
OAUTH = {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"}
LOGIN = {"sasl_username": "ann", "sasl_password": SECRET}
ENDPOINT = {"oauth_token_url": "https://127.0.0.1/token", "oauth_client_id": "shop", "oauth_client_secret": SECRET}


def assert_refused(settings, name, reason):
    with pytest.raises(UsageError) as refused:
        Settings.read(**settings)
    assert str(refused.value).startswith(f"bad setting {name} ({variable_of(name)}): ")
    assert reason in str(refused.value) and SECRET not in str(refused.value)


@pytest.mark.parametrize(
    ("settings", "name", "reason"),
    [
        ({"security_protocol": "TLS"}, "security_protocol", "'SASL_SSL'"),
        (SCRAM | {"sasl_mechanism": "GSSAPI"}, "sasl_mechanism", "'OAUTHBEARER'"),
        ({"sasl_password": SECRET}, "sasl_password", "cannot be used with STATEFLOWS_SECURITY_PROTOCOL=PLAINTEXT"),
        (TLS | {"sasl_mechanism": "PLAIN"}, "sasl_mechanism", "=SSL, which has no SASL"),
        (TLS | ENDPOINT, "oauth_token_url", "has no SASL"),
        (SCRAM | LOGIN | {"security_protocol": "SASL_PLAINTEXT", "ssl_ca_file": "ca"}, "ssl_ca_file", "has no TLS"),
        (LOGIN | {"security_protocol": "SASL_SSL"}, "sasl_mechanism", "it is needed with"),
        (SCRAM, "sasl_username", "it is needed with STATEFLOWS_SASL_MECHANISM=SCRAM-SHA-512"),
        (SCRAM | LOGIN | {"sasl_password": ""}, "sasl_password", "it is needed"),
        (SCRAM | LOGIN | {"oauth_scope": "kafka"}, "oauth_scope", "cannot be used"),
        (OAUTH, "oauth_token_url", "unless STATEFLOWS_OAUTH_TOKEN_FILE is set"),
        (OAUTH | ENDPOINT | LOGIN, "sasl_username", "cannot be used"),
        (OAUTH | ENDPOINT | {"oauth_client_secret": None}, "oauth_client_secret", "it is needed"),
        (OAUTH | ENDPOINT | {"oauth_token_file": "token"}, "oauth_token_url", "with STATEFLOWS_OAUTH_TOKEN_FILE"),
        (OAUTH | ENDPOINT | {"oauth_token_url": f"https://shop:{SECRET}@127.0.0.1"}, "oauth_token_url", "no user"),
        (OAUTH | ENDPOINT | {"oauth_token_url": "file:///token"}, "oauth_token_url", "https://"),
        (OAUTH | {"oauth_token_file": "no-token"}, "oauth_token_file", "cannot read no-token: No such file"),
        (OAUTH | {"oauth_token_file": f"eyJ{SECRET}"}, "oauth_token_file", "cannot read the file"),
        (OAUTH | {"oauth_token_file": __file__}, "oauth_token_file", "must hold one token"),
        (TLS | {"ssl_ca_file": "no-ca"}, "ssl_ca_file", "cannot read no-ca: No such file"),
        (TLS | {"ssl_ca_file": __file__}, "ssl_ca_file", "holds no certificate"),
        (TLS | {"ssl_cert_file": "cert"}, "ssl_key_file", "it is needed with STATEFLOWS_SSL_CERT_FILE"),
        (TLS | {"ssl_key_file": "key"}, "ssl_cert_file", "it is needed"),
        (TLS | {"ssl_key_password": SECRET}, "ssl_cert_file", "it is needed"),
    ],
)
def test_what_is_contradictory_or_incomplete(settings, name, reason):
    assert_refused(settings, name, reason)


def test_a_certificate_and_a_key_that_cannot_be_used(authority):
    sound, other = TLS | authority.issue("locked", password=SECRET), authority.issue("other")
    assert Settings.read(**sound).tls_context().check_hostname
    assert_refused(sound | {"ssl_key_password": f"{SECRET}!"}, "ssl_key_password", "it does not open")
    assert_refused(sound | {"ssl_key_password": None}, "ssl_key_password", "is encrypted")
    assert_refused(sound | {"ssl_cert_file": other["ssl_cert_file"]}, "ssl_key_file", "is not the key of")
    assert_refused(TLS | other | {"ssl_cert_file": __file__}, "ssl_cert_file", "holds no certificate")
    assert_refused(TLS | other | {"ssl_key_file": __file__}, "ssl_key_file", "no usable private key")
    assert_refused(TLS | other | {"ssl_key_file": f"-----BEGIN\n{SECRET}"}, "ssl_key_file", "cannot read the file")


def test_any_letter_case_and_no_secret_in_sight():
    settings = Settings.read(security_protocol="sasl_ssl", sasl_mechanism=" Scram-Sha-256\n", **LOGIN)
    assert (settings.security_protocol, settings.sasl_mechanism) == ("SASL_SSL", "SCRAM-SHA-256")
    with pytest.raises(ValidationError) as refused:
        Settings(**LOGIN)
    assert SECRET not in f"{settings!r} {refused.value}"


def test_the_manual_lists_every_setting():
    listed = re.findall(r"^\| `STATEFLOWS_(\w+)` \|", (REPOSITORY / "docs" / "security.md").read_text(), re.MULTILINE)
    assert [name.lower() for name in listed] == list(KafkaSecurity.model_fields)


@pytest.fixture
def set_for_another_cluster(monkeypatch, broker):
    for module in dev, local_broker:
        monkeypatch.setattr(module, "default_broker", lambda: broker)
    for name, value in (SCRAM | LOGIN).items():
        monkeypatch.setenv(variable_of(name), value)


@pytest.mark.usefixtures("set_for_another_cluster")
@pytest.mark.parametrize("given", ["none", "the local one", "another"])
def test_dev_keeps_the_variables_only_for_another_cluster(given, broker):
    servers = {"none": None, "the local one": broker.address(), "another": "127.0.0.1:1"}[given]
    settings, dropped = dev._settings_for_dev(servers, None)
    assert settings.uses_sasl == ("STATEFLOWS_SASL_PASSWORD" in os.environ) == (not dropped) == (given == "another")


@pytest.mark.usefixtures("set_for_another_cluster", "private_cache")
def test_local_env_unsets_them():
    unset = printed("local", "env").splitlines()[1].split()
    assert unset[0] == "unset" and set(unset[1:]) == set(map(variable_of, SCRAM | LOGIN))


async def test_a_proxy_whose_broker_is_down_is_not_taken_for_a_listener_without_tls():
    async def hang_up(reader, writer):
        await reader.read(1)
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as proxy:
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        with pytest.raises(LogError, match="Either the broker is down, or it has no TLS"):
            async with connect(Settings.read(bootstrap_servers=address, security_protocol="SSL")):
                pass

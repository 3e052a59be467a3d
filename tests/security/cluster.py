"""A broker with a listener of each kind, on which nothing is allowed without an ACL."""

import json
from uuid import uuid4

from typer.testing import CliRunner

from stateflows_es.cli.main import commands
from stateflows_es.kafka.acls import Acl
from stateflows_es.kafka_security import security_variables
from stateflows_es.local import configuration
from stateflows_es.local.ports import choose_port
from tests.security.administration import allow, set_passwords
from tests.support.stage import Stage

PASSWORD = "correct-horse-ü"
SESSION_MS = 2000
PROTOCOLS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "BRIEF": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}
_MODULES = "org.apache.kafka.common.security"
_SCRAM = f"{_MODULES}.scram.ScramLoginModule required;"
_LOGINS = {
    "plain": f'{_MODULES}.plain.PlainLoginModule required user_root="{PASSWORD}";',
    "scram-sha-256": _SCRAM,
    "scram-sha-512": _SCRAM,
    "oauthbearer": f'{_MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";',
}


def properties(authority):
    identity = authority.issue("broker")
    protocols = PROTOCOLS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
    logins = {
        f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
        for listener in ("sasl", "brief", "clear")
        for mechanism, login in _LOGINS.items()
    }
    return logins | {
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:root;User:CN=root",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": identity["ssl_key_file"].read_text().replace("\n", " "),
        "ssl.keystore.certificate.chain": identity["ssl_cert_file"].read_text().replace("\n", " "),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(authority.file),
        "sasl.enabled.mechanisms": ",".join(_LOGINS).upper(),
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.clear.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.brief.connections.max.reauth.ms": str(SESSION_MS),
        "num.network.threads": "1",
        "group.min.session.timeout.ms": "1000",
    }


def add_listeners(patch):
    """The local broker has only its own two. Gives the address of each other, once it has started."""
    addresses, fixed = {}, configuration._fixed

    def with_listeners(ports):
        taken = {ports.client, ports.controller}
        for name in PROTOCOLS:
            while (port := choose_port([])) in taken:
                pass
            taken.add(port)
            addresses[name] = f"127.0.0.1:{port}"
        ours, own = "".join(f"{name}://{address}," for name, address in addresses.items()), fixed(ports)
        return own | {name: ours + own[name] for name in ("listeners", "advertised.listeners")}

    patch.setattr(configuration, "_fixed", with_listeners)
    return addresses


def printed(*arguments):
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


class SecureStage(Stage):
    """Its own clients, which look on, may do everything. The product goes where `reach` sends it."""

    def __init__(self, servers, listeners, authority, directory, monkeypatch):
        super().__init__(servers, directory, monkeypatch)
        self.listeners, self.authority = listeners, authority

    def reach(self, listener, **settings):
        for name in security_variables():
            self._monkeypatch.delenv(name)
        protocol = settings.setdefault("security_protocol", PROTOCOLS.get(listener, listener))
        if protocol.endswith("SSL"):
            settings.setdefault("ssl_ca_file", self.authority.file)
        settings.setdefault("bootstrap_servers", self.listeners.get(listener, self.servers))
        self.set(**{name: value for name, value in settings.items() if value})

    def log_in(self, user, listener="SASL", **settings):
        login = {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": user, "sasl_password": PASSWORD}
        self.reach(listener, **login | settings)

    async def enrol(self, role, *options):
        """A new user with exactly the ACLs that the command prints."""
        user = f"{role}-{uuid4().hex[:6]}"
        await set_passwords(self.servers, {user: PASSWORD})
        await allow(self.servers, f"User:{user}", self.acls(role, *options))
        return user

    def acls(self, role, *options):
        lines = printed("topics", "acls", "--role", role, "--principal", "User:any", "--json", *options).splitlines()
        return [Acl(*(json.loads(line)[field] for field in Acl._fields)) for line in lines]

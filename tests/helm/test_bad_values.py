"""Bad values fail at `helm install`, are named, and leave nothing behind."""

import pytest

from tests.helm.control_plane import Release
from tests.helm.values import LEAST, REFERENCE

pytestmark = pytest.mark.acceptance

SECRET = "hunter2"
PUBLIC = {"enabled": True, "public": True}
SCALED = {"enabled": True, "prometheusUrl": "http://prometheus:9090"}
SCRAM = {"securityProtocol": "SASL_SSL", "saslMechanism": "SCRAM-SHA-256"}
OAUTH = {"securityProtocol": "SASL_SSL", "saslMechanism": "OAUTHBEARER"}

# Helm reports all faults at once, so those that do not hide each other share a command.
AGAINST_THE_SCHEMA = {
    "typos": (
        {"workers": {}, "worker": {"replcas": 3, "pod": {"nodeselector": {}}}, "settings": {"turn_timout": 5}},
        "'workers' 'replcas' 'nodeselector' 'turn_timout'",
    ),
    "types and ranges": (
        {
            "image": {"repository": "shop:1", "tag": 1.10},
            "prefix": "a shop",
            "kafka": {"bootstrapServers": "kafka", "securityProtocol": "TLS", "ca": {"name": "only"}},
            "topics": {"partitions": 0},
            "worker": {"processes": 1.5, "cache": {"size": "10GB"}, "resources": {"limits": {"memory": "1 gig"}}},
            "gateway": {"path": "api", "origins": ["shop.example"]},
            "settings": {"session_timeout": 0},
            "runAs": 0,
            "disruptionBudget": {"maxUnavailable": 0},
            "autoscaling": {"maxReplicas": 0},
            "networkPolicy": {"metricsFrom": [{}]},
        },
        """/image/repository /image/tag /prefix /kafka/bootstrapServers /kafka/securityProtocol /kafka/ca
        /topics/partitions /worker/processes /worker/cache/size /worker/resources/limits/memory /gateway/path
        /gateway/origins/0 /settings/session_timeout /runAs /disruptionBudget/maxUnavailable /autoscaling/maxReplicas
        /networkPolicy/metricsFrom/0""",
    ),
    "secrets in place of references": (
        {"database": {"url": f"postgresql://shop:{SECRET}@db/shop"}, "worker": {"credentials": {"password": SECRET}}},
        "/database/url /worker/credentials/password",
    ),
    "a removed default": ({"settings": {"shutdown_timeout": None}, "probes": None}, "'shutdown_timeout' 'probes'"),
}
AGAINST_EACH_OTHER = {
    "nothing": (
        {"image": {"repository": "", "tag": ""}, "app": "", "prefix": "", "kafka": {"bootstrapServers": ""}},
        "image.repository image.tag app prefix kafka.bootstrapServers",
    ),
    "parts that are missing": (
        {
            "projector": {"enabled": True},
            "gateway": {"enabled": True, "ingress": {"enabled": True}, "path": "/"},
            "kafka": {"securityProtocol": "SASL_SSL"},
            "schemaRegistry": {"password": REFERENCE},
            "tracing": {"headers": REFERENCE},
            "autoscaling": {"enabled": True, "authModes": "bearer"},
            "worker": {"replicas": 0},
            "networkPolicy": {"enabled": True},
        },
        """database.url gateway.jwt.key, gateway.ingress.host gateway.path kafka.saslMechanism schemaRegistry.url
        schemaRegistry.user tracing.endpoint autoscaling.prometheusUrl autoscaling.authentication
        worker.replicas networkPolicy.gatewayFrom networkPolicy.metricsFrom""",
    ),
    "plain secrets": (
        {
            "settings": {"sasl_password": SECRET},
            "gateway": {"settings": {"jwt_key": SECRET}},
            "schemaRegistry": {"url": f"https://shop:{SECRET}@schemas"},
            "tracing": {"endpoint": "collector:4318"},
            "pod": {"env": {"stateflows_sasl_password": SECRET, "MAIL_TOKEN": SECRET, "LEVEL": "1"}},
            "worker": {"pod": {"env": {"LEDGER": f"postgresql://shop:{SECRET}@db/ledger"}}},
        },
        """settings.sasl_password gateway.settings.jwt_key schemaRegistry.url tracing.endpoint
        pod.env.stateflows_sasl_password pod.env.MAIL_TOKEN worker.pod.env.LEDGER""",
    ),
    "security without its protocol": (
        {
            "kafka": {"ca": REFERENCE, "oauthScope": "all", "credentials": {"username": "shop"}},
            "worker": {"credentials": {"certificate": REFERENCE}},
            "gateway": {"ingress": {"enabled": True, "host": "shop.example"}},
        },
        """kafka.ca kafka.oauthTokenUrl kafka.credentials.username worker.credentials.certificate
        gateway.ingress.enabled""",
    ),
    "a mechanism without SASL": (
        {"kafka": {"saslMechanism": "PLAIN", "credentials": {"username": "shop", "password": REFERENCE}}},
        "kafka.saslMechanism",
    ),
    "a role without credentials": (
        {"kafka": SCRAM, "worker": {"credentials": {"username": "shop", "certificate": REFERENCE}}},
        """topics.credentials.username topics.credentials.password worker.credentials.password
        worker.credentials.privateKey""",
    ),
    "tokens": (
        {
            "kafka": OAUTH | {"credentials": {"clientId": "shop"}},
            "worker": {"credentials": {"token": REFERENCE, "tokenAudience": "kafka"}},
        },
        "kafka.oauthTokenUrl kafka.credentials.clientSecret worker.credentials.tokenAudience",
    ),
    "two ways to check callers": (
        {
            "gateway": PUBLIC
            | {
                "jwt": {"key": REFERENCE, "jwksUrl": "https://id.example"},
                "authenticationInCode": True,
                "path": "/metrics",
            }
        },
        "gateway.jwt.key gateway.jwt.audience gateway.jwt gateway.path",
    ),
    "claims without a key": (
        {"gateway": PUBLIC | {"jwt": {"issuer": "me"}, "service": {"port": 9464}}, "worker": {"processes": 9}},
        "gateway.jwt gateway.service.port worker.processes",
    ),
    "more workers than partitions": (
        {"worker": {"processes": 3, "replicas": 3}, "autoscaling": SCALED | {"maxReplicas": 3}},
        "worker.replicas autoscaling.maxReplicas",
    ),
    "clashes": (
        {
            "autoscaling": SCALED | {"maxReplicas": 1},
            "monitoring": {"alerts": {"enabled": True}, "serviceMonitor": {"enabled": True, "interval": "1m"}},
            "pod": {
                "labels": {"app.kubernetes.io/component": "mine"},
                "volumes": [{"name": "cache", "emptyDir": {}}, {"name": "mine", "emptyDir": {}}],
                "volumeMounts": [{"name": "absent", "mountPath": "/a"}, {"name": "mine", "mountPath": "/tmp/"}],
            },
        },
        "worker.replicas monitoring.serviceMonitor.interval pod.labels pod.volumes pod.volumeMounts pod.volumeMounts",
    ),
}


@pytest.fixture(scope="module")
def refuse(cluster):
    release = Release(cluster)

    def refuse(values):
        error = release.apply("install", LEAST, values, code=1)
        assert SECRET not in error
        assert cluster.api.get(f"/api/v1/namespaces/{release.namespace}/secrets").json()["items"] == []
        return error

    yield refuse
    assert release.objects() == {}


@pytest.mark.parametrize("case", AGAINST_THE_SCHEMA)
def test_the_schema_names_each(refuse, case):
    values, named = AGAINST_THE_SCHEMA[case]
    error = refuse(values)
    assert [name for name in named.split() if name not in error] == [], error


@pytest.mark.parametrize("case", AGAINST_EACH_OTHER)
def test_the_checks_name_each_and_no_other(refuse, case):
    values, named = AGAINST_EACH_OTHER[case]
    error = refuse(values)
    assert sorted(line.split()[1] for line in error.splitlines() if line.startswith("- ")) == sorted(named.split()), (
        error
    )

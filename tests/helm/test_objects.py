"""What a real API server makes of the chart. No pod runs here."""

import json
import re
import shlex
import subprocess

import pytest
import yaml

from tests.helm.control_plane import CHART, Release
from tests.helm.kubelet import expand, report
from tests.helm.values import (
    EVERYTHING,
    GUIDE_VALUES,
    LEAST,
    REFERENCE,
    WORKLOADS,
    container_of,
    template_of,
    variables_of,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.acceptance

SERVICES = "worker", "gateway", "projector"


@pytest.fixture(scope="module")
def full_release(cluster):
    priority = {"metadata": {"name": "important"}, "value": 1000}
    cluster.api.post("/apis/scheduling.k8s.io/v1/priorityclasses", json=priority).raise_for_status()
    # As long as Helm allows, and with a beginning and a dot that a Service's name may not have.
    release = Release(cluster, "7." + "long" * 12 + "est")
    release.apply("install", EVERYTHING)
    return release


@pytest.fixture(scope="module")
def everything(full_release):
    return full_release.objects()


def pods_in(cluster, release):
    return cluster.api.get(f"/api/v1/namespaces/{release.namespace}/pods").json()["items"]


def test_everything_installs_upgrades_and_rolls_back_with_a_new_job_each_time(cluster, release):
    workers = f"/apis/apps/v1/namespaces/{release.namespace}/statefulsets/shop-worker"

    def state():
        objects = release.objects()
        assert objects.keys() == {
            *((kind, role) for role, kind in WORKLOADS.items()),
            *((kind, role) for kind in ("Service", "PodDisruptionBudget") for role in SERVICES),
            *((kind, None) for kind in ("ServiceAccount", "NetworkPolicy", "ServiceMonitor", "PrometheusRule")),
            *((kind, "gateway") for kind in ("Ingress", "NetworkPolicy")),
            ("ScaledObject", "worker"),
            ("ConfigMap", "dashboard"),
        }
        [image] = {container_of(objects, role)["image"] for role in WORKLOADS}
        return image, objects["StatefulSet", "worker"]["spec"]["replicas"], objects["Job", "topics"]["metadata"]["uid"]

    release.apply("install", EVERYTHING)
    release.run("kubectl", "scale", "statefulset/shop-worker", "--replicas=5")  # as the autoscaler does
    states = [state()]
    release.apply("upgrade", EVERYTHING, {"image": {"tag": "2"}})
    states.append(state())
    release.run("helm", "rollback", "shop", 1)
    images, replicas, jobs = zip(*states, state(), strict=True)
    assert images == ("shop:1", "shop:2", "shop:1") and replicas == (5, 5, 5) and len(set(jobs)) == 3

    fixed = EVERYTHING, {"autoscaling": {"enabled": False}, "worker": {"replicas": 7}}
    release.apply("upgrade", *fixed)
    job = release.objects()["Job", "topics"]
    assert job["metadata"]["uid"] not in jobs and "ttlSecondsAfterFinished" not in job["spec"]
    release.run("kubectl", "scale", "statefulset/shop-worker", "--replicas=5")
    assert "conflict" in release.apply("upgrade", *fixed, code=1)
    assert "14 worker processes share 13 partitions" in release.apply("upgrade", *fixed, flags=["--force-conflicts"])
    assert cluster.api.get(workers).json()["spec"]["replicas"] == 7


def test_the_controllers_make_a_pod_of_each_role_under_the_restricted_standard(cluster, full_release):
    def roles():
        return {pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in pods_in(cluster, full_release)}

    wait_until(lambda: roles() == WORKLOADS.keys(), pause=0.1)
    for pod in pods_in(cluster, full_release):
        spec = pod["spec"]
        assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"] and not spec["enableServiceLinks"]
        # With a constraint on zones, the scheduler would spread nothing where nodes have none.
        assert "topologySpreadConstraints" not in spec
        assert not any(volume["name"].startswith("kube-api-access") for volume in spec["volumes"])


@pytest.mark.parametrize("role", WORKLOADS)
def test_that_standard_would_refuse_the_same_pod_with_privileges(cluster, full_release, everything, role):
    spec = json.loads(json.dumps(template_of(everything, role)["spec"]))
    spec["volumes"] += [{"name": "cache", "emptyDir": {}}] * (role == "worker")
    path, pod = (
        f"/api/v1/namespaces/{full_release.namespace}/pods?dryRun=All",
        {"metadata": {"name": "a"}, "spec": spec},
    )
    assert cluster.api.post(path, json=pod).status_code == 201
    spec["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert "violates PodSecurity" in cluster.api.post(path, json=pod).json()["message"]


def test_each_role_gets_only_its_own_secrets(everything):
    def secrets_of(role):
        text = json.dumps(template_of(everything, role))
        return set(re.findall(r'"secret(?:KeyRef)?": {.*?"name": "(.*?)"', text))

    assert {role: secrets_of(role) - {"kafka-ca"} for role in WORKLOADS} == {
        "topics": {"admin"},
        "worker": {"worker", "worker-tls", "schemas", "tracing", "mail"},
        "gateway": {"shared", "reader", "jwt", "tracing"},
        "projector": {"shared", "writer", "tracing"},
    }


def test_a_roles_values_lie_over_the_shared_ones_and_numbers_stay_whole(everything):
    worker, gateway = (variables_of(everything, role) for role in ("worker", "gateway"))
    assert (worker["REGION"], gateway["REGION"], worker["STATEFLOWS_SNAPSHOT_TURNS"]) == ("north", "south", "2000000")
    assert (worker["STATEFLOWS_SHUTDOWN_TIMEOUT"], gateway["STATEFLOWS_SHUTDOWN_TIMEOUT"]) == ("20.5", "0")
    specs = [template_of(everything, role)["spec"] for role in ("worker", "gateway")]
    assert [spec["terminationGracePeriodSeconds"] for spec in specs] == [21 + 10 + 10, 0 + 10 + 10 + 5]
    assert [[each["key"] for each in spec["tolerations"]] for spec in specs] == [["spot", "disks"], ["spot"]]
    assert template_of(everything, "worker")["metadata"]["annotations"] == {"note": "a: b # {{ c }}"}


def test_selectors_find_their_own_role_and_the_ingress_only_the_gateways_path(everything):
    def roles_under(labels):
        return [
            role for role in WORKLOADS if labels.items() <= template_of(everything, role)["metadata"]["labels"].items()
        ]

    for role in SERVICES:
        service = everything["Service", role]
        assert roles_under(service["spec"]["selector"]) == [role]
        assert roles_under(everything["PodDisruptionBudget", role]["spec"]["selector"]["matchLabels"]) == [role]
        monitor = everything["ServiceMonitor", None]["spec"]
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        targets = {port["name"]: port["targetPort"] for port in service["spec"]["ports"]}
        assert set(targets.values()) == {port["name"] for port in container_of(everything, role)["ports"]}
        assert [targets[endpoint["port"]] for endpoint in monitor["endpoints"]] == ["metrics"]
    for role, covered, port in (None, list(WORKLOADS), "metrics"), ("gateway", ["gateway"], "http"):
        [number] = {
            each["containerPort"] for each in container_of(everything, "gateway")["ports"] if each["name"] == port
        }
        policy = everything["NetworkPolicy", role]["spec"]
        assert roles_under(policy["podSelector"]["matchLabels"]) == covered
        assert [each["port"] for rule in policy["ingress"] if rule["from"] for each in rule["ports"]] == [number]
    [rule] = everything["Ingress", "gateway"]["spec"]["rules"]
    [route] = rule["http"]["paths"]
    assert (route["path"], route["backend"]["service"]["name"]) == (
        "/api",
        everything["Service", "gateway"]["metadata"]["name"],
    )
    assert rule["host"] in variables_of(everything, "gateway")["STATEFLOWS_GATEWAY_HOSTS"].split(",")


def test_the_autoscaler_stops_where_partitions_run_out(full_release, everything):
    scaled = everything["ScaledObject", "worker"]["spec"]
    assert scaled["scaleTargetRef"]["name"] == everything["StatefulSet", "worker"]["metadata"]["name"]
    assert (scaled["minReplicaCount"], scaled["maxReplicaCount"]) == (2, 13 // 2)
    [trigger] = scaled["triggers"]
    assert trigger["metadata"]["threshold"] == "5000000"
    assert (
        f'stateflows_partition_lag{{app="prod.shop",namespace="{full_release.namespace}"}}'
        in trigger["metadata"]["query"]
    )


def test_the_alerts_are_the_files_with_each_series_held_to_this_release(full_release, everything):
    matchers = f'app="prod.shop",namespace="{full_release.namespace}"'
    installed, written = (
        [rule for group in rules["groups"] for rule in group["rules"]]
        for rules in (
            everything["PrometheusRule", None]["spec"],
            yaml.safe_load((CHART / "files/alerts.yaml").read_text()),
        )
    )
    for rule, original in zip(installed, written, strict=True):
        assert rule["expr"].count(matchers) == original["expr"].count("stateflows_") > 0
        assert rule["expr"].replace(f"{{{matchers}}}", "").replace(f"{matchers},", "") == original["expr"]
        assert rule["labels"] == original["labels"] | {"namespace": full_release.namespace}
        link = "https://git.example/stateflows/" + original["annotations"]["runbook_url"]
        assert rule["annotations"] == original["annotations"] | {"runbook_url": link}


def test_prometheus_can_read_those_rules_and_the_autoscalers_query(cluster, everything, tmp_path):
    query = everything["ScaledObject", "worker"]["spec"]["triggers"][0]["metadata"]["query"]
    groups = [
        *everything["PrometheusRule", None]["spec"]["groups"],
        {"name": "lag", "rules": [{"record": "lag", "expr": query}]},
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": groups}))
    (tmp_path / "prometheus.yml").write_text("rule_files: [rules.yaml]")
    command = ["prometheus", "--web.listen-address=127.0.0.1:0"]
    with subprocess.Popen(command, cwd=tmp_path, env=cluster.environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            # It exits on a rule that it cannot parse.
            assert any("Server is ready" in line for line in server.stderr)
        finally:
            server.kill()


def test_the_guides_values_install_together_with_a_dashboard_of_their_own(release, everything):
    assert len(GUIDE_VALUES) == 3
    assert "https://shop.example/stateflows/dashboard" in release.apply("install", *GUIDE_VALUES)
    files = [objects["ConfigMap", "dashboard"]["data"] for objects in (release.objects(), everything)]
    ours, other = (json.loads(text) for file in files for text in file.values())
    assert files[0].keys() != files[1].keys() and ours["uid"] != other["uid"] and ours["title"] != other["title"]
    assert ours["panels"] == json.loads((CHART / "files/dashboard.json").read_text())["panels"]


def test_text_stays_text_and_each_kind_of_token_reaches_its_role(release):
    text = """$(STATEFLOWS_PREFIX) $$ $ "a": 'b' #\\n\n{{ .c }} é"""
    kafka = {
        "securityProtocol": "SASL_SSL",
        "saslMechanism": "OAUTHBEARER",
        "oauthTokenUrl": "https://id.example/token",
    }
    values = {
        "image": {"tag": "", "digest": "sha256:" + "0" * 64},
        "kafka": kafka | {"oauthScope": text, "credentials": {"clientId": "007", "clientSecret": REFERENCE}},
        "topics": {"credentials": {"token": REFERENCE}},
        "gateway": {"enabled": True, "authenticationInCode": True, "credentials": {"tokenAudience": "kafka"}},
        "pod": {"env": {"NO": text, "EMPTY": ""}},
        "runAs": None,
    }
    release.apply("install", LEAST, values)
    objects = release.objects()
    worker = variables_of(objects, "worker")
    assert {expand(worker[name], worker) for name in ("NO", "STATEFLOWS_OAUTH_SCOPE")} == {text}
    assert worker["STATEFLOWS_OAUTH_CLIENT_ID"] == "007" and "EMPTY" in worker
    assert "runAsUser" not in template_of(objects, "worker")["spec"]["securityContext"]
    for role, source in ("topics", "secret"), ("gateway", "serviceAccountToken"):
        oauth = {name: value for name, value in variables_of(objects, role).items() if "_OAUTH_" in name}
        assert oauth == {"STATEFLOWS_OAUTH_TOKEN_FILE": "/etc/stateflows/kafka/token"}
        [projected] = template_of(objects, role)["spec"]["volumes"][-1]["projected"]["sources"]
        assert '"path": "token"' in json.dumps(projected[source])


def test_a_worker_that_takes_over_from_an_evicted_one_is_not_evicted_too(cluster, full_release, everything):
    name, pods = (
        everything["StatefulSet", "worker"]["metadata"]["name"],
        f"/api/v1/namespaces/{full_release.namespace}/pods",
    )

    def evict_with(ready):
        for number in 0, 1:
            report(cluster.api, f"{pods}/{name}-{number}", "Running", is_ready=number in ready)
        wait_until(lambda: budget().get("currentHealthy") == len(ready), pause=0.1)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": f"{name}-1"}}
        return cluster.api.post(f"{pods}/{name}-1/eviction?dryRun=All", json=eviction).status_code

    def budget():
        return full_release.objects()["PodDisruptionBudget", "worker"]["status"]

    full_release.run("kubectl", "scale", f"statefulset/{name}", "--replicas=2")
    wait_until(lambda: cluster.api.get(f"{pods}/{name}-1").is_success and budget()["expectedPods"] == 2, pause=0.1)
    # It may go if it alone is not ready, so a broken pod does not hold up a drain.
    assert [evict_with(ready) for ready in ({0, 1}, {0}, set())] == [201, 201, 429]


def test_what_cannot_change_in_place_is_refused_whole_until_the_advice_is_followed(cluster, release):
    def status_of(kind, role):
        return release.objects()[kind, role]["status"]

    def has_a_claim(pod):
        return "persistentVolumeClaim" in cluster.api.get(f"{pods}/{pod}").text

    def uids():
        return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in pods_in(cluster, release)}

    pods = f"/api/v1/namespaces/{release.namespace}/pods"
    release.apply("install", LEAST)
    wait_until(
        lambda: len(pods_in(cluster, release)) == 3 and status_of("StatefulSet", "worker")["replicas"], pause=0.1
    )
    report(cluster.api, f"{pods}/{pods_in(cluster, release)[0]['metadata']['name']}", "Succeeded")
    wait_until(lambda: status_of("Job", "topics").get("succeeded"), pause=0.1)

    persistent, wider = {"worker": {"cache": {"persistent": True}}}, {"topics": {"partitions": 16}}
    error = release.apply("upgrade", LEAST, persistent, wider, code=1)
    assert "worker.cache cannot change from an emptyDir to a claim of 10Gi" in error and "shop-worker-0 first" in error
    assert "topics.partitions cannot change from 8" in error
    former = uids()
    cluster.run(*shlex.split(re.search("`(kubectl.*?)`", error)[1]))
    assert uids() == former and len(former) == 3 and not has_a_claim("shop-worker-1")
    release.apply("upgrade", LEAST, persistent)
    assert not has_a_claim("shop-worker-0")
    # The controller replaces the last pod itself if its update of that pod's new claim meets a conflict.
    for pod, answers in ("shop-worker-0", {200}), ("shop-worker-1", {200, 404, 409}):
        only_the_former = {"preconditions": {"uid": former[pod]}}
        assert cluster.api.request("DELETE", f"{pods}/{pod}", json=only_the_former).status_code in answers
        wait_until(lambda pod=pod: has_a_claim(pod), pause=0.1)

    wait_until(lambda: status_of("StatefulSet", "worker")["replicas"], pause=0.1)
    rebuilt = LEAST, persistent, wider, {"prefix": "shop2"}
    assert "prefix cannot change from shop to shop2" in release.apply("upgrade", *rebuilt, code=1)
    release.apply("upgrade", LEAST, persistent, {"worker": {"replicas": 0}})
    wait_until(lambda: not status_of("StatefulSet", "worker")["replicas"], pause=0.1)
    release.apply("upgrade", *rebuilt)

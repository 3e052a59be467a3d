"""A real Kubernetes API server with its etcd and controllers, on loopback, and Helm and kubectl pointed at it."""

import json
import os
import secrets
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stateflows_es.local.ports import choose_port, choose_ports
from tests.support.stage import REPOSITORY
from tests.support.waiting import wait_until

TOOLS = REPOSITORY / ".venv/cluster-tools/bin"
CHART = REPOSITORY / "helm"
HERE = Path(__file__).parent

# None that would miss nodes, and so remove the pods.
_CONTROLLERS = "statefulset,deployment,replicaset,job,disruption,garbagecollector,serviceaccount,pvc-protection"
_KINDS = {
    "api/v1": "services serviceaccounts configmaps",
    "apis/apps/v1": "statefulsets deployments",
    "apis/batch/v1": "jobs",
    "apis/policy/v1": "poddisruptionbudgets",
    "apis/networking.k8s.io/v1": "ingresses networkpolicies",
    "apis/keda.sh/v1alpha1": "scaledobjects",
    "apis/monitoring.coreos.com/v1": "servicemonitors prometheusrules",
}


class ControlPlane:
    def __init__(self, directory):
        self._directory = directory
        self._token = secrets.token_hex()
        self.environment = {
            "PATH": os.pathsep.join([str(TOOLS), str(Path(sys.executable).parent), os.defpath]),
            "HOME": str(directory),
            "KUBECONFIG": str(directory / "kubeconfig"),
            # These programs would spend much of their time on garbage.
            "GOGC": "400",
        }

    @contextmanager
    def running(self):
        with ExitStack() as self._stack:
            self._start_server(self._start_etcd())
            self.run("kubectl", "create", "--filename=-", text=json.dumps(_custom_kinds()))
            options = f"--controllers={_CONTROLLERS}", "--secure-port=0", "--leader-elect=false"
            self._start("kube-controller-manager", "--kubeconfig=kubeconfig", *options)
            self.run("kubectl", "wait", "--for=condition=Established", "customresourcedefinitions", "--all")
            yield self

    def _start(self, program, *arguments):
        with (self._directory / f"{program}.log").open("w") as log:
            command = [TOOLS / program, *arguments]
            process = subprocess.Popen(command, cwd=self._directory, env=self.environment, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def _start_etcd(self):
        ports = choose_ports([])
        clients, peers = (f"http://127.0.0.1:{port}" for port in (ports.client, ports.controller))
        self._start(
            "etcd", "--unsafe-no-fsync", f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )  # fmt: skip
        return clients

    def _start_server(self, etcd):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        (self._directory / "accounts.key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*form))
        (self._directory / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        port = choose_port([])
        url, certificate = f"https://127.0.0.1:{port}", self._directory / "apiserver.crt"
        server = self._start(
            "kube-apiserver", f"--etcd-servers={etcd}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
            f"--secure-port={port}", "--cert-dir=.", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
            "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
            f"--service-account-issuer={url}", "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none", "--enable-priority-and-fairness=false",
        )  # fmt: skip
        self._write_kubeconfig(url, certificate)

        def is_ready():
            assert server.poll() is None, (self._directory / "kube-apiserver.log").read_text()
            with suppress(OSError, httpx.TransportError), self._connect(url, certificate) as api:
                return api.get("/readyz").is_success

        wait_until(is_ready, pause=0.2)
        self.api = self._stack.enter_context(self._connect(url, certificate))

    def _connect(self, url, certificate):
        trust, headers = ssl.create_default_context(cafile=certificate), {"Authorization": f"Bearer {self._token}"}
        return httpx.Client(base_url=url, verify=trust, headers=headers, trust_env=False, timeout=30)

    def _write_kubeconfig(self, url, certificate):
        config = {
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self._directory / "kubeconfig").touch(0o600)
        (self._directory / "kubeconfig").write_text(json.dumps(config))

    def run(self, *command, text="", code=0):
        """Gives what it has printed or, if it is to fail, its error."""
        ended = subprocess.run(
            list(map(str, command)), input=text, env=self.environment, capture_output=True, text=True
        )
        assert ended.returncode == code, ended.stdout + ended.stderr
        return ended.stderr if code else ended.stdout

    def restrict(self, namespace):
        """Creates a namespace that admits only pods of the restricted standard."""
        metadata = {"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.api.post("/api/v1/namespaces", json={"metadata": metadata}).raise_for_status()
        return namespace


class Release:
    """In a namespace of its own."""

    def __init__(self, cluster, name="shop"):
        self._cluster = cluster
        self.name = name
        self.namespace = cluster.restrict(f"n{secrets.token_hex(4)}")

    def run(self, *command, **options):
        return self._cluster.run(*command, "--namespace", self.namespace, **options)

    def as_default(self, kubeconfig):
        """An environment in which commands need not name the namespace."""
        config = json.loads(Path(self._cluster.environment["KUBECONFIG"]).read_text())
        config["contexts"][0]["context"]["namespace"] = self.namespace
        kubeconfig.touch(0o600)
        kubeconfig.write_text(json.dumps(config))
        return self._cluster.environment | {"KUBECONFIG": str(kubeconfig)}

    def apply(self, verb, *layers, flags=(), code=0):
        """Installs or upgrades, with each layer of values over the one before."""
        files = [self._cluster.environment["HOME"] + f"/values-{number}.yaml" for number in range(len(layers))]
        for file, layer in zip(files, layers, strict=True):
            Path(file).write_text(layer if isinstance(layer, str) else json.dumps(layer))
        return self.run("helm", verb, self.name, CHART, *(f"--values={file}" for file in files), *flags, code=code)

    def objects(self):
        """As the server has them, by kind and role."""
        found = {}
        for group, plurals in _KINDS.items():
            for plural in plurals.split():
                path = f"/{group}/namespaces/{self.namespace}/{plural}?labelSelector=helm.sh/chart"
                listed = self._cluster.api.get(path).raise_for_status().json()
                for item in listed["items"]:
                    role = item["metadata"]["labels"].get("app.kubernetes.io/component")
                    key = listed["kind"].removesuffix("List"), role
                    assert found.setdefault(key, item) is item, f"there are two of {key}"
        return found


def _custom_kinds():
    """With the fields that the chart uses. The server refuses any other."""
    items = []
    for name, spec in yaml.safe_load((HERE / "custom-kinds.yaml").read_text()).items():
        kind, _, group_version = name.partition(".")
        group, version = group_version.split("/")
        schema = {"openAPIV3Schema": _schema_of({"spec": spec})}
        definition = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        items.append(head | {"metadata": {"name": f"{kind.lower()}s.{group}"}, "spec": definition})
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _schema_of(shape):
    if isinstance(shape, dict):
        return {"type": "object", "properties": {name: _schema_of(part) for name, part in shape.items()}}
    if isinstance(shape, list):
        return {"type": "array", "items": _schema_of(shape[0])}
    return {"type": "object", "additionalProperties": {"type": "string"}} if shape == "texts" else {"type": shape}

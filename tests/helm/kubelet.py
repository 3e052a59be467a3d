"""Runs the pods of one namespace as local processes, and reports on them as a kubelet would.

A container gets its command and environment as written, but for two things: its port becomes a free one, and a path
within a volume becomes one in the pod's directory. Probes and restarts come more often than they would.
"""

import base64
import os
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import httpx

from stateflows_es.local.ports import choose_port

_PERIOD = 0.2
_BACK_OFF = 1
# Not 127.0.0.1, so that a service which listens there alone fails its probes, as it would in a pod.
_POD_ADDRESS = "127.0.0.2"


def expand(text, variables):
    """Kubernetes' rule for $(NAME) and $$."""
    return re.sub(r"\$\$|\$\((.*?)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


def report(api, path, phase, *, is_ready=False):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}]}
    headers = {"Content-Type": "application/merge-patch+json"}
    api.patch(f"{path}/status", json={"status": status}, headers=headers).raise_for_status()


class Image(NamedTuple):
    directory: Path
    environment: dict[str, str]


class Exit(NamedTuple):
    role: str
    image: str
    code: int
    was_told_to: bool
    log: str


class Kubelet:
    def __init__(self, api, namespace, image, directory):
        self.api = api
        self.path = f"/api/v1/namespaces/{namespace}"
        self.image = image
        self.directory = directory
        self.http = httpx.Client(trust_env=False)
        self.pods = {}
        self.exits = []
        self.is_ending = threading.Event()
        self.may_start = lambda pod: True
        self._tasks = []

    @contextmanager
    def running(self):
        with self.http, ThreadPoolExecutor(64) as self._threads:
            self._tasks.append(self._threads.submit(self._follow))
            try:
                yield self
            finally:
                self.is_ending.set()
                self.check()

    def check(self):
        for task in self._tasks:
            if task.done():
                task.result()

    def ready(self, role):
        """What a Service would send to."""
        return [pod for pod in list(self.pods.values()) if pod.role == role and pod.is_ready and not pod.is_deleted]

    def read(self, kind, name):
        data = self.api.get(f"{self.path}/{kind}/{name}").raise_for_status().json()["data"]
        return {key: base64.b64decode(text).decode() if kind == "secrets" else text for key, text in data.items()}

    def _follow(self):
        while not self.is_ending.wait(_PERIOD):
            for found in self.api.get(f"{self.path}/pods").json()["items"]:
                if (uid := found["metadata"]["uid"]) not in self.pods:
                    self.pods[uid] = Pod(self, found)
                    self._tasks.append(self._threads.submit(self.pods[uid].live))
                self.pods[uid].is_deleted = "deletionTimestamp" in found["metadata"]


class Pod:
    def __init__(self, kubelet, manifest):
        self._kubelet = kubelet
        self._metadata, self._spec = manifest["metadata"], manifest["spec"]
        [self._container] = self._spec["containers"]
        self.name, self.role, self.image = self._metadata["name"], self._container["name"], self._container["image"]
        self._path = f"{kubelet.path}/pods/{self.name}"
        self._directory = kubelet.directory / f"{self.name}-{self._metadata['uid'][:8]}"
        self.is_ready = self.is_deleted = False

    def live(self):
        binding = {"metadata": {"name": self.name}, "target": {"name": "here"}}
        self._kubelet.api.post(f"{self._path}/binding", json=binding).raise_for_status()
        self._mounts = {mount["mountPath"]: self._volume(mount["name"]) for mount in self._container["volumeMounts"]}
        self._wait_for(lambda: self._kubelet.may_start(self))
        while not self._must_stop():
            code = self._run()
            if self._spec["restartPolicy"] == "Never":
                self._report("Failed" if code else "Succeeded")
                self._wait_for(lambda: False)
            elif not self._must_stop():
                self._kubelet.is_ending.wait(_BACK_OFF)
        self._kubelet.api.delete(self._path, params={"gracePeriodSeconds": 0})

    def _must_stop(self):
        return self.is_deleted or self._kubelet.is_ending.is_set()

    def _wait_for(self, condition):
        while not (self._must_stop() or condition()):
            time.sleep(_PERIOD)

    def _volume(self, name):
        [volume] = [each for each in self._spec["volumes"] if each["name"] == name]
        claim = volume.get("persistentVolumeClaim")
        directory = self._kubelet.directory / claim["claimName"] if claim else self._directory / name
        directory.mkdir(parents=True, exist_ok=True)
        if not claim and "emptyDir" not in volume:
            for secret in (source["secret"] for source in volume["projected"]["sources"]):
                for item in secret["items"]:
                    (directory / item["path"]).write_text(self._kubelet.read("secrets", secret["name"])[item["key"]])
        return directory

    def _environment(self):
        variables = {}
        for variable in self._container["env"]:
            match variable.get("valueFrom"):
                case None:
                    value = expand(variable.get("value", ""), variables)
                case {"secretKeyRef": {"name": name, "key": key}}:
                    value = self._kubelet.read("secrets", name)[key]
                case {"configMapKeyRef": {"name": name, "key": key}}:
                    value = self._kubelet.read("configmaps", name)[key]
                case source:
                    value = self._metadata[source["fieldRef"]["fieldPath"].removeprefix("metadata.")]
            variables[variable["name"]] = value
        return variables

    def _moved(self, text):
        for path, directory in self._mounts.items():
            if f"{text}/".startswith(f"{path}/"):
                return f"{directory}{text.removeprefix(path)}"
        return text

    def _run(self):
        image, variables = self._kubelet.image, self._environment()
        self._ports = {port["name"]: choose_port([]) for port in self._container.get("ports", [])}
        free = {str(port["containerPort"]): str(self._ports[port["name"]]) for port in self._container.get("ports", [])}
        command = [
            free.get(word, expand(word, variables)) for word in self._container["command"] + self._container["args"]
        ]
        moved = {name: self._moved(text) for name, text in (image.environment | {"TMPDIR": "/tmp"} | variables).items()}
        moved["PATH"] = image.environment["PATH"]  # The checkout itself may lie under /tmp.
        log = self._directory / "log"
        with log.open("w") as sink:
            process = subprocess.Popen(
                command, cwd=image.directory, env=moved, stdout=sink, stderr=sink, process_group=0
            )
        try:
            self._report("Running")
            self._has_started = False
            self._wait_for(lambda: process.poll() is not None or self._probe())
            if was_told_to := process.poll() is None and self.is_deleted:
                self._terminate(process)
        finally:
            # A container's other processes end with its first.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            self.is_ready = False
            process.wait()
        print(self.name, self.image, f"exited with {process.returncode}:", text := log.read_text())
        self._kubelet.exits.append(Exit(self.role, self.image, process.returncode, was_told_to, text))
        return process.returncode

    def _terminate(self, process):
        linger = self._container["lifecycle"]["preStop"]["sleep"]["seconds"] if "lifecycle" in self._container else 0
        self._kubelet.is_ending.wait(linger)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(self._spec["terminationGracePeriodSeconds"] - linger)

    def _probe(self):
        if not self._ports:
            return
        self._has_started = self._has_started or self.passes("startup")
        if (is_ready := self._has_started and self.passes("readiness")) != self.is_ready:
            self.is_ready = is_ready
            self._report("Running")
        if is_ready:
            time.sleep(2 * _PERIOD)

    def url(self, port="http"):
        return f"http://{_POD_ADDRESS}:{self._ports[port]}"

    def passes(self, kind):
        probe = self._container[f"{kind}Probe"]
        url = self.url(probe["httpGet"]["port"]) + probe["httpGet"]["path"]
        try:
            return self._kubelet.http.get(url, timeout=probe["timeoutSeconds"]).is_success
        except httpx.TransportError:
            return False

    def _report(self, phase):
        report(self._kubelet.api, self._path, phase, is_ready=self.is_ready)

"""The guide's commands, as written, with each pod a local process on a broker that has SASL_SSL and exact ACLs."""

import asyncio
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import httpx
import jwt
import pytest
import yaml

from tests.docs.test_examples import README, blocks
from tests.helm.control_plane import CHART
from tests.helm.kubelet import Image, Kubelet
from tests.helm.values import GUIDE, GUIDE_VALUES
from tests.security.administration import allow, set_passwords
from tests.security.cluster import PASSWORD
from tests.support.stage import REPOSITORY
from tests.support.waiting import until
from tests.tracing.collector import Collector

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(600)]

PACK, MAKE_SECRETS, INSTALL, UPGRADE, ROLL_BACK, SCALE, UNINSTALL = (block for _, block in blocks(GUIDE, "sh"))
DOCKERFILE = (REPOSITORY / "docker/Dockerfile").read_text()
JWT_KEY = "a key of at least thirty-two bytes"
TWO_PROCESSES = " --set worker.processes=2"
SERVICES = "worker", "gateway", "projector"


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


def shell(script, directory, environment):
    ended = subprocess.run(["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def test_the_image_has_what_the_guide_packs_and_the_user_that_the_chart_expects(tmp_path):
    checkout, app = tmp_path / "checkout", tmp_path / "app"
    ignored = shutil.ignore_patterns(
        ".git", ".venv*", ".*_cache", ".hypothesis", "__pycache__", "tests", "build", "clients"
    )
    shutil.copytree(REPOSITORY, checkout, symlinks=True, ignore=ignored)
    app.mkdir()
    environment = os.environ | {"CHECKOUT": str(checkout), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    shell(PACK, app, environment)

    # The Dockerfile's own pip command, on the files that it copies, with the dependencies that are at hand.
    (build := tmp_path / "build").mkdir()
    shell(f"cp {instructions('COPY')[0].removesuffix('./')} {build}", app, environment)
    [install] = [line.removeprefix("/opt/venv/bin/") for line in instructions("RUN") if "pip" in line]
    printed = shell(f"{install} --dry-run --no-index", build, environment)
    assert re.search("Would install stateflows-es-", printed.replace("_", "-"))
    assert all(f"already satisfied: {name}" in printed for name in ("fastapi", "asyncpg", "opentelemetry-sdk"))
    assert instructions("USER") == ["{runAs}:{runAs}".format(**yaml.safe_load((CHART / "values.yaml").read_text()))]


@pytest.fixture
def image(tmp_path):
    """The Dockerfile's last stage, with this environment in place of /opt/venv."""
    [(_, program)] = blocks(README, "python")
    (directory := tmp_path / "app").mkdir()
    (directory / "shop.py").write_text(program)
    lines = (line.replace("/opt/venv", sys.prefix).replace("$PATH", os.defpath) for line in instructions("ENV"))
    environment = dict(line.split("=", 1) for line in lines)
    shell(instructions("RUN")[-1], directory, environment)
    return Image(directory, environment)


@pytest.fixture
def collector():
    with Collector() as started:
        yield started


@pytest.fixture
async def desk(release, bare_secure, postgres, collector, tmp_path):
    """A directory with the files that the guide asks for. Its addresses are replaced, and its waits are shorter."""
    (directory := tmp_path / "desk").mkdir()
    values = GUIDE_VALUES[0].replace("kafka.example:9093", bare_secure.listeners["SASL"])
    values += GUIDE_VALUES[2].replace("http://collector.monitoring:4318", collector.url)
    values = yaml.safe_load(values)
    values["worker"] |= {"minReadySeconds": 0}
    values["gateway"] |= {"replicas": 1, "lingerSeconds": 1}
    values["gateway"]["pod"] = {"env": {"OTEL_SERVICE_NAME": {"configMapKeyRef": {"name": "names", "key": "gateway"}}}}
    release.run("kubectl", "create", "configmap", "names", "--from-literal=gateway=till")
    files = {"values.yaml": json.dumps(values), "ca.crt": bare_secure.authority.file.read_text()}
    files |= {"database-url": postgres.url(), "jwt-key": JWT_KEY}
    passwords = {role: f"{role} $(HOME) {PASSWORD}" for role in ("admin", *SERVICES)}
    await set_passwords(bare_secure.servers, {f"shop-{role}": password for role, password in passwords.items()})
    for role, password in passwords.items():
        await allow(bare_secure.servers, f"User:shop-{role}", bare_secure.acls(role, "--prefix=shop"))
        files[f"{role}-password"] = password
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


class Customer:
    """Pays for one order after another through the oldest gateway that is ready, and never tries again."""

    def __init__(self, kubelet, http):
        self._kubelet, self._http = kubelet, http
        self._headers = {"Authorization": "Bearer " + jwt.encode({"sub": "ann", "exp": time.time() + 900}, JWT_KEY)}
        self.payments = Counter()
        self.is_done = False

    async def ask(self, method, path, **options):
        url = f"{self._kubelet.ready('gateway')[0].url()}/stateflows/stateMachines/Order{path}"
        return await self._http.request(method, url, headers=self._headers, **options)

    async def keep_paying(self):
        for order in itertools.takewhile(lambda _: not self.is_done, itertools.cycle("abcdefg")):
            reply = await self.ask("POST", f"/{order}/pay", json={"event": {"cents": 1}})
            self.payments[order] += 1
            assert reply.is_success and reply.json()["revision"] == self.payments[order], reply.text
            await asyncio.sleep(0.2)

    async def sees_them_in_the_read_model(self):
        listed = (await self.ask("GET", "")).json()
        return {each["id"]["instance"]: each["revision"] for each in listed} == self.payments


def probed(kubelet):
    """The pods that pass each of their probes now, and serve their metrics on the port for them alone."""
    kubelet.check()
    ready = [pod for role in SERVICES for pod in kubelet.ready(role)]
    passing = [pod for pod in ready if all(map(pod.passes, ("startup", "liveness", "readiness")))]
    for pod in passing:
        assert 'app="shop"' in kubelet.http.get(f"{pod.url('metrics')}/metrics").text
        assert pod.role != "gateway" or kubelet.http.get(f"{pod.url()}/metrics").status_code == 404
    return passing


async def test_from_an_app_to_a_release_that_is_upgraded_rolled_back_and_scaled_under_load(
    cluster, release, image, desk, collector, tmp_path
):
    kubelet = Kubelet(cluster.api, release.namespace, image, tmp_path / "pods")
    environment = release.as_default(tmp_path / "kubeconfig") | {"CHECKOUT": str(REPOSITORY)}
    files_of_image = sorted(image.directory.rglob("*"))

    async def run(script, tag, workers):
        """Helm waits until the Job has completed and the pods are ready."""
        await asyncio.to_thread(shell, script, desk, environment)
        wanted = Counter({("worker", f"shop:{tag}"): workers} | {(role, f"shop:{tag}"): 1 for role in SERVICES[1:]})
        # A worker is not ready for the moment in which it takes a partition over.
        await until(lambda: Counter((pod.role, pod.image) for pod in probed(kubelet)) == wanted, pause=0.2)

    # One worker comes before the Job, and the other pods after it.
    kubelet.may_start = lambda pod: (
        pod.name == "shop-worker-0"
        or (kubelet.exits and (pod.role == "topics" or any(each.role == "topics" for each in kubelet.exits)))
    )
    with kubelet.running():
        await run(MAKE_SECRETS + INSTALL, tag=1, workers=2)
        early = kubelet.exits[0]
        assert (early.role, early.code) == ("worker", 1) and "topics create" in json.loads(early.log.splitlines()[-1])[
            "message"
        ]
        installed = len(kubelet.exits)

        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
            customer = Customer(kubelet, http)
            paying = asyncio.create_task(customer.keep_paying())
            steps = (UPGRADE.strip() + TWO_PROCESSES, 2, 2), (ROLL_BACK, 1, 2), (SCALE, 1, 3)
            for script, tag, workers in steps:
                paid = customer.payments.total()
                await run(script, tag, workers)
                assert customer.payments.total() > paid or await paying
            customer.is_done = True
            await paying
            await until(customer.sees_them_in_the_read_model, pause=0.2)

        await asyncio.to_thread(shell, UNINSTALL, desk, environment)
        for kind in "pods", "persistentvolumeclaims":
            await until(lambda kind=kind: not cluster.api.get(f"{kubelet.path}/{kind}").json()["items"], pause=0.2)

    later = [each for each in kubelet.exits[installed:] if each.role != "topics"]
    assert [each for each in later if each.code or not each.was_told_to] == []
    assert Counter(each.role for each in later) == {"worker": 7, "gateway": 3, "projector": 3}
    assert [each.code for each in kubelet.exits if each.role == "topics"][:3] == [0, 0, 0]
    assert not any(PASSWORD in each.log or JWT_KEY in each.log for each in kubelet.exits)
    assert all(json.loads(line) for each in later for line in each.log.splitlines())
    assert sorted(image.directory.rglob("*")) == files_of_image
    assert {"till", "worker"} <= {span.service for span in collector.spans}

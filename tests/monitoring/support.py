"""A service's probes and metrics, as Kubernetes and Prometheus see them."""

import asyncio
import json
import re
from contextlib import closing
from http.client import HTTPConnection

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.stage import REPOSITORY
from tests.support.waiting import until

ALERTS = REPOSITORY / "helm" / "files" / "alerts.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
DASHBOARD = json.loads(ALERTS.with_name("dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
MARKER = "s3cr3t-" + "marker"
"""In two parts, since a traceback quotes lines of code."""


class Metrics:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def series(self, name, /, **labels):
        return [it for it in self.samples if it.name == f"stateflows_{name}" and labels.items() <= it.labels.items()]

    def __call__(self, name, /, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        found = self.series(name, **labels)
        return sum(it.value for it in found) if found else None


class Port:
    def __init__(self, number):
        self.number = int(number)

    def request(self, path, method="GET"):
        with closing(HTTPConnection("127.0.0.1", self.number, timeout=30)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def probe(self, path="/readyz"):
        code, body = self.request(path)
        return code, json.loads(body)

    def metrics(self):
        code, body = self.request("/metrics")
        assert code == 200
        return Metrics(body)

    async def says(self, status):
        """The first answer of /readyz with this status."""
        return await until(lambda: (found := self.probe())[1]["status"] == status and found)

    async def shows(self, value, name, **labels):
        """The first scrape with this value."""

        async def has_it():
            found = await asyncio.to_thread(self.metrics)
            return found(name, **labels) == value and found

        return await until(has_it, pause=0.05)


def last_port_in(log):
    return Port(re.findall(r"probes and metrics at http://127.0.0.1:(\d+)", log)[-1])


async def port_of(process):
    await until(lambda: "probes and metrics at" in process.log or process.poll() is not None)
    assert process.poll() is None, process.log
    return last_port_in(process.log)


async def public_port_of(gateway):
    await until(lambda: "console at" in gateway.log or gateway.poll() is not None)
    assert gateway.poll() is None, gateway.log
    return Port(re.search(r"console at http://127.0.0.1:(\d+)", gateway.log)[1])

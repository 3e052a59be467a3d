"""A real Prometheus with the shipped rules. It scrapes services, or takes series that a test has made up."""

import json
import struct
import subprocess
from contextlib import contextmanager

import cramjam
import httpx

from stateflows_es.local.ports import choose_port
from tests.monitoring.support import ALERTS
from tests.support.stage import REPOSITORY
from tests.support.waiting import wait_until

PROGRAM = REPOSITORY / ".venv" / "cluster-tools" / "bin" / "prometheus"
_STALE = struct.pack("<Q", 0x7FF0000000000002)


class Prometheus(httpx.Client):
    def ask(self, path, **parameters):
        answer = self.get(f"/api/v1/{path}", params=parameters).json()
        assert answer["status"] == "success", answer
        return answer["data"]

    def values(self, query):
        return [float(each["value"][1]) for each in self.ask("query", query=query)["result"]]

    def firing(self):
        return [alert for alert in self.ask("alerts")["alerts"] if alert["state"] == "firing"]

    def write(self, series):
        """Each is its labels, and its values by second. None ends a series, as a scrape without it would."""
        request = b"".join(_field(1, _encode(labels, values)) for labels, values in series)
        self.post("/api/v1/write", content=bytes(cramjam.snappy.compress_raw(request))).raise_for_status()


def _encode(labels, values):
    """A `TimeSeries` of the remote write protocol."""
    pairs = (_field(1, name.encode()) + _field(2, str(text).encode()) for name, text in sorted(labels.items()))
    samples = (
        b"\x09" + (_STALE if value is None else struct.pack("<d", value)) + b"\x10" + _varint(second * 1000)
        for second, value in values.items()
    )
    return b"".join([*(_field(1, pair) for pair in pairs), *(_field(2, sample) for sample in samples)])


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


@contextmanager
def running_prometheus(directory, ports=()):
    targets = [{"targets": [f"127.0.0.1:{port.number}" for port in ports]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "stateflows", "static_configs": targets}],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))
    command = [
        PROGRAM,
        f"--web.listen-address=127.0.0.1:{(port := choose_port([]))}",
        "--web.enable-remote-write-receiver",
    ]
    log = directory / "prometheus.log"
    with log.open("w") as sink, subprocess.Popen(command, cwd=directory, stdout=sink, stderr=sink) as process:
        try:
            wait_until(lambda: "Server is ready" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            with Prometheus(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False, verify=False) as client:
                yield client
        finally:
            process.kill()

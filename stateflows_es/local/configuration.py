"""The properties file of a single node that is both broker and controller."""

import re
from collections.abc import Mapping
from pathlib import Path

from stateflows_es.local.ports import LOOPBACK, Ports
from stateflows_es.model.errors import UsageError

# Relative to the broker's directory: Kafka would split an absolute path at any comma.
DATA_DIRECTORY = "kafka-data"

_DEFAULTS = {
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "4",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "4",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "group.initial.rebalance.delay.ms": "0",
    "auto.create.topics.enable": "false",
}


def _fixed(ports: Ports) -> dict[str, str]:
    client, controller = f"{LOOPBACK}:{ports.client}", f"{LOOPBACK}:{ports.controller}"
    return {
        "process.roles": "broker,controller",
        "node.id": "1",
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{client},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{client}",
        "log.dirs": DATA_DIRECTORY,
    }


def check_properties(extra: Mapping[str, str]) -> None:
    if fixed := sorted(extra.keys() & _fixed(Ports(0, 0)).keys()):
        raise UsageError(f"The local broker sets {', '.join(fixed)} itself.")


def write_configuration(path: Path, ports: Ports, extra: Mapping[str, str]) -> None:
    _write(path, {**_DEFAULTS, **extra, **_fixed(ports)})


def write_lone_controller_configuration(path: Path, ports: Ports) -> None:
    """The same node without its broker, which it gives up on at once."""
    listener = f"CONTROLLER://{LOOPBACK}:{ports.controller}"
    overrides = {
        "process.roles": "controller",
        "listeners": listener,
        "advertised.listeners": listener,
        "broker.session.timeout.ms": "200",
        "broker.heartbeat.interval.ms": "50",
        "controller.quorum.append.linger.ms": "0",
    }
    _write(path, _fixed(ports) | overrides)


def _write(path: Path, properties: Mapping[str, str]) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text("".join(f"{_escaped(key)}={_escaped(value)}\n" for key, value in properties.items()))
    draft.replace(path)


def configured_port(path: Path) -> int | None:
    """The client port of the present run, or of the last one."""
    text = path.read_text() if path.exists() else ""
    match = re.search(r"^advertised\.listeners=.*:(\d+)$", text, re.MULTILINE)
    return int(match[1]) if match else None


def _escaped(text: str) -> str:
    """Java reads the file as Latin-1, with backslash escapes of UTF-16 code units."""

    def escape(match: re.Match[str]) -> str:
        return "".join(f"\\u{unit}" for unit in match[0].encode("utf-16-be").hex(" ", 2).split())

    return re.sub(r"[^ -~]|\\", escape, text)

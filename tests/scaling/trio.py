"""A cluster of three local brokers. The first is also its only controller."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from uuid import uuid4

import pytest

from stateflows_es.local import broker, configuration
from stateflows_es.local.ports import LOOPBACK, Ports, choose_port

CONTROLLER = 1
_PROPERTIES = {
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "min.insync.replicas": "2",
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "4000",
}


class Trio:
    def __init__(self, directory):
        self._brokers = {node: broker.Broker(directory / str(node), properties=_PROPERTIES) for node in (1, 2, 3)}
        self._controller_port = choose_port([])

    def __enter__(self):
        with ExitStack() as stack, pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as threads:
            for each in self._brokers.values():
                stack.callback(each.stop, wipe=True)
            cluster_id = uuid4()
            patch.setattr(broker, "uuid", SimpleNamespace(uuid4=lambda: cluster_id))
            patch.setattr(broker, "write_configuration", self._configure)
            # None is ready before Kafka's own topics have their three replicas.
            self.servers = ",".join(threads.map(broker.Broker.start, self._brokers.values()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def address(self, node):
        return self._brokers[node].address()

    def _configure(self, path, ports, extra):
        node = int(path.parent.name)
        own = configuration._fixed(Ports(ports.client, self._controller_port)) | {"node.id": str(node)}
        if node != CONTROLLER:
            own |= {"process.roles": "broker", "listeners": f"PLAINTEXT://{LOOPBACK}:{ports.client}"}
        configuration._write(path, configuration._DEFAULTS | extra | own)

    @contextmanager
    def frozen(self, node):
        """It keeps its connections and takes new ones, and answers on none."""
        pid = self._brokers[node].pid()
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

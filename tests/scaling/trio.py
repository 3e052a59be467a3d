"""A cluster of three local brokers. The first is also its only controller."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from uuid import uuid4

import pytest

from stateflows_es.local import broker, configuration, readiness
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
        self._serving = set()

    def __enter__(self):
        with ExitStack() as stack, pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as threads:
            for each in self._brokers.values():
                stack.callback(each.stop, wipe=True)
            cluster_id = uuid4()
            patch.setattr(broker, "uuid", SimpleNamespace(uuid4=lambda: cluster_id))
            patch.setattr(broker, "write_configuration", self._configure)
            patch.setattr(readiness, "_has_coordinator", partial(self._once_all_serve, readiness._has_coordinator))
            self.servers = ",".join(threads.map(broker.Broker.start, self._brokers.values()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def address(self, node):
        return self._brokers[node].address()

    def _once_all_serve(self, has_coordinator, connection, kind):
        """Asking creates Kafka's own topics, and a broker that does not serve yet would lead no part of them."""
        self._serving.add(connection.getpeername())
        return len(self._serving) == len(self._brokers) and has_coordinator(connection, kind)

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

"""Three Kafka nodes, each a broker and one of the controllers' quorum, so that any of them may die."""

import asyncio
import shutil
import socket
from base64 import urlsafe_b64encode
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from uuid import uuid4

from aiokafka.errors import KafkaError

from stateflows_es.local import broker, configuration
from stateflows_es.local.jars import kafka_classpath
from stateflows_es.local.java import java_home
from stateflows_es.local.ports import LOOPBACK
from stateflows_es.local.readiness import is_ready
from tests.support.cluster import Cluster
from tests.trials.chaos.process import Process
from tests.trials.chaos.relay import Relay

NODES = (1, 2, 3)
_PROPERTIES = configuration._DEFAULTS | {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "DIRECT",
    "listener.security.protocol.map": "RELAYED:PLAINTEXT,DIRECT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "offsets.topic.replication.factor": "3",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "min.insync.replicas": "2",
    # Kafka's own reactions, at a pace that leaves time for many faults.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "3000",
    "replica.fetch.backoff.ms": "200",
    "leader.imbalance.check.interval.seconds": "5",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.backoff.ms": "1000",
    "log.segment.delete.delay.ms": "1000",
    # Three of them share a small machine.
    "log.cleaner.dedupe.buffer.size": str(4 << 20),
    "log.index.size.max.bytes": str(1 << 20),
    "num.network.threads": "1",
    "num.io.threads": "3",
}


class Node(Process):
    """Clients reach it through its relay. The other nodes, and whoever observes the run, reach it directly."""

    def __init__(self, number, directory, tap, reserve_port):
        super().__init__(f"broker {number}", directory)
        self.number = number
        self.ports = {listener: reserve_port() for listener in ("RELAYED", "DIRECT", "CONTROLLER")}
        self.relay = Relay(self.ports["RELAYED"], partial(tap.see, self))
        self._configuration = self.directory / "kafka.properties"

    async def format(self, cluster_id, voters):
        addresses = {listener: f"{LOOPBACK}:{port}" for listener, port in self.ports.items()}
        own = {
            "node.id": str(self.number),
            "controller.quorum.voters": voters,
            "listeners": ",".join(f"{listener}://{address}" for listener, address in addresses.items()),
            "advertised.listeners": f"RELAYED://{self.relay.address},DIRECT://{addresses['DIRECT']}",
            "log.dirs": str(self.disk),
        }
        configuration._write(self._configuration, _PROPERTIES | own)
        self._run("kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", f"--config={self._configuration}")
        await self.finish()

    def start(self):
        self._run("kafka.Kafka", str(self._configuration))

    def wipe(self):
        """Every replica goes. The quorum's log stays, since a voter that forgets its votes is unsafe."""
        for replica in self.disk.glob("*/"):
            if not replica.name.startswith("__cluster_metadata"):
                shutil.rmtree(replica)

    def _run(self, *arguments):
        home = java_home()
        java = [home / "bin" / "java", *broker._COMMON_OPTIONS, *broker._QUICK_TO_START, "-cp", kafka_classpath(home)]
        self.spawn([*java, *arguments], broker._java_environment())


class Brokers:
    def __init__(self, nodes, cluster_id):
        self.nodes = nodes
        self.servers = ",".join(node.relay.address for node in nodes)
        self.direct = Cluster(",".join(f"{LOOPBACK}:{node.ports['DIRECT']}" for node in nodes), "trial")
        self._cluster_id = cluster_id

    async def are_whole(self):
        """Whether every node serves, and every replica is in sync."""
        for node in self.nodes:
            if not await asyncio.to_thread(is_ready, node.ports["DIRECT"], self._cluster_id):
                return False
        try:
            async with self.direct.admin() as admin:
                topics = await admin.describe_topics()
        except KafkaError:
            return False
        return all(len(partition["isr"]) == len(NODES) for topic in topics for partition in topic["partitions"])


@asynccontextmanager
async def run_brokers(directory, tap):
    with ExitStack() as stack:

        def reserve_port():
            """Bound and not listening: a broker can use it, and no other program is given it while that is down."""
            holder = stack.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((LOOPBACK, 0))
            return holder.getsockname()[1]

        nodes = [Node(number, directory, tap, reserve_port) for number in NODES]
        for node in nodes:
            await node.relay.open()
            stack.callback(node.relay.close)
            stack.callback(node.kill)
        cluster_id = urlsafe_b64encode(uuid4().bytes).decode().rstrip("=")
        voters = ",".join(f"{node.number}@{LOOPBACK}:{node.ports['CONTROLLER']}" for node in nodes)
        await asyncio.gather(*(node.format(cluster_id, voters) for node in nodes))
        for node in nodes:
            node.start()
        yield Brokers(nodes, cluster_id)

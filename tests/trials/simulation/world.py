"""One deployment, from its first worker to the end of its work."""

import asyncio
from contextvars import Context
from random import Random

from stateflows_es.runtime.schedule import DUE_TIMES
from stateflows_es.testing.log import MemoryLog
from tests.trials.simulation.group import Coordinator
from tests.trials.simulation.log import SimulatedLog
from tests.trials.simulation.loop import Process
from tests.trials.simulation.machine import Machine, app_of
from tests.trials.simulation.nemesis import Nemesis
from tests.trials.simulation.network import Network
from tests.trials.simulation.senders import Foreign, SimulatedClient

EPOCH_MS = 1_900_000_000_000
_LOOK_PERIOD = 0.1


class World:
    def __init__(self, seed, plan, traffic, note):
        self.plan, self.traffic, self.note = plan, traffic, note
        self.loop = asyncio.get_running_loop()
        self.random = Random(f"world {seed}")
        self.release = 2 if plan.upgrade_at == 0 else 1
        log = MemoryLog(app_of(1).name, plan.partitions, self.clock)
        self.layout = log.topology
        self.network = Network(log, self.random, plan.settings.transaction_timeout, plan.latency, note)
        self.brokers = self.network.brokers
        self.coordinator = Coordinator(self.network, plan.partitions, plan.settings.session_timeout)
        self.processes = [Process("senders")]
        self.machines = [Machine(self, name) for name in "ABC"[: plan.workers]]
        self.failure = self.loop.create_future()
        """The error of a task that should have none."""
        self.skews_ms = {0}
        self.calm_since = None
        self.is_over = False

    def clock(self):
        return EPOCH_MS + int(self.loop.now * 1000)

    def spawn(self, process, coroutine):
        task = self.loop.spawn(process, coroutine)
        task.add_done_callback(self._note_end, context=Context())
        return task

    def apart(self, action, *arguments):
        """Calls it as no process's doing."""
        return Context().run(action, *arguments)

    def restart(self, machine, delay):
        process = machine.process
        self.brokers.later(delay, lambda: machine.process is process and not self.is_over and machine.start())

    def restart_gracefully(self, machine, delay):
        machine.stop()
        machine.task.add_done_callback(lambda task: task.cancelled() or self.restart(machine, delay), context=Context())

    async def run(self):
        traffic, plan, nemesis = self.traffic, self.plan, Nemesis(self)
        for machine in self.machines:
            machine.start()
        log = SimulatedLog(self.network, self.processes[0])
        async with SimulatedClient(app_of(2), log, plan.settings) as client:
            if self.random.random() < 0.2:
                nemesis.begin()
            await traffic.prepare(client)
            nemesis.begin()
            await traffic.run(client, Foreign(log, self.clock), self._wants_more)
            await asyncio.sleep(self.random.choice([0, 1]))
            nemesis.end()
            self.calm_since = self.loop.now
            self.note("no more faults")
            await traffic.finish(client)
        while not self._is_at_rest():
            await asyncio.sleep(_LOOK_PERIOD)

    def _wants_more(self):
        operations, plan = self.traffic.operations, self.plan
        if plan.upgrade_at is not None and operations >= plan.upgrade_at:
            self.release = 2
            old = [machine for machine in self.machines if machine.release == 1]
            if old and all(
                machine.is_up and not (machine.owner and machine.owner.stopping) for machine in self.machines
            ):
                self.restart_gracefully(old[0], 0.05)
            self.traffic.may_migrate = not old
        return operations < plan.operations

    def _is_at_rest(self):
        running = [p for machine in self.machines if machine.is_up and machine.owner for p in machine.owner.partitions]
        shelf = self.brokers.shelf
        return (
            len(running) == self.plan.partitions
            and not self.brokers.has_open_transaction
            and all(partition.is_quiet and not (partition.has_waits or partition.has_retries) for partition in running)
            and not any(any(partition._ledger.cache.scan(DUE_TIMES)) for partition in running)
            and all(offset >= len(shelf(place).slots) for each in running for place, offset in each.positions.items())
        )

    def _note_end(self, task):
        if not task.cancelled() and task.exception() and not self.failure.done():
            self.failure.set_result(task.exception())

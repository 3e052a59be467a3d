"""The log port as one process sees it, over the simulated network. tests/contract holds it to Kafka's behavior."""

import asyncio
from contextlib import asynccontextmanager

from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import Fetched, LogError, OutOfRange
from stateflows_es.wire.catalog import Catalog
from tests.trials.simulation.network import LOST

PATIENCE = 8.0
READ_WAIT = 5.0


class SimulatedLog:
    def __init__(self, network, process=None, fetch_offsets=2000):
        self.network, self.brokers, self.process = network, network.brokers, process
        self.fetch_offsets = fetch_offsets
        self.catalog = Catalog()
        self.time = asyncio.get_running_loop().time

    async def ask(self, request, *arguments, **delays):
        answered = self.network.send(self.process, request, *arguments, **delays)
        return await self.network.hear(answered, self.time() + PATIENCE)

    async def read_catalog(self):
        for key, value in (await self.ask(lambda answer: answer(self.brokers.catalog[:])))[self.catalog.changes :]:
            self.catalog.note(key, value)

    async def layout(self):
        if self.catalog.changes < len(self.brokers.catalog):
            await self.read_catalog()
        return self.brokers.log.topology

    async def neighbour(self, app):
        return await self.brokers.log.neighbour(app)

    async def bounds(self, place):
        shelf = self.brokers.shelf(place)
        if self.network.strikes("failed read", place):
            raise LogError("the connection was reset")
        return await self.ask(lambda answer: answer((shelf.start, len(shelf.slots))))

    async def end(self, place):
        return (await self.bounds(place))[1]

    @asynccontextmanager
    async def reader(self, place):
        self.brokers.readers[place] += 1
        try:
            yield SimulatedReader(self, place)
        finally:
            self.brokers.readers[place] -= 1

    @asynccontextmanager
    async def writer(self, name, layout):
        # So that a process which has lost the partition may fence the one that has it.
        there = self.network.long_delay() if self.network.strikes("late fencing", name) else 0
        yield SimulatedWriter(self, name, await self.ask(self.brokers.start_producer, name, there=there))


class SimulatedReader:
    def __init__(self, log, place):
        self._log, self._place, self._shelf = log, place, log.brokers.shelf(place)

    async def read(self, offset):
        log, shelf, network = self._log, self._shelf, self._log.network
        if shelf.stable <= offset <= len(shelf.slots):
            await self._wait()
        if not shelf.start <= offset <= len(shelf.slots):
            raise OutOfRange(f"{log.brokers.log.topology.describe(self._place)} does not hold offset {offset}")
        stable = shelf.stable
        if stable > offset and network.strikes("lagging leader", self._place):
            stable = network.random.randrange(max(0, offset - 2), stable)
        position = max(offset, min(stable, offset + log.fetch_offsets))
        fetched = Fetched(filter(None, shelf.slots[offset:position]), position, stable)
        wait = network.wait_for_link(log.process)
        if position > offset and network.strikes("slow read", self._place):
            wait += network.long_delay()
        if wait or position > offset:
            await asyncio.sleep(min(wait, PATIENCE) + network.latency())
        if wait > PATIENCE or network.strikes("failed read", self._place):
            raise LogError("the fetch got no answer")
        return fetched

    async def _wait(self):
        loop, waiting = asyncio.get_running_loop(), self._shelf.waiting
        waiting[read := loop.create_future()] = deadline = loop.time() + READ_WAIT
        timer = loop.call_at(deadline, self._shelf.wake, deadline)
        try:
            await read
        finally:
            timer.cancel()
            waiting.pop(read, None)


class SimulatedWriter:
    def __init__(self, log, name, epoch):
        self._log, self._network, self._brokers = log, log.network, log.brokers
        self._name, self._epoch = name, epoch
        self.is_usable = True

    async def commit(self, records, now):
        if not self.is_usable:
            raise LogError("the producer has failed before")
        self.is_usable = False
        deadline = self._log.time() + self._brokers.transaction_timeout
        sent = {place: self._send(place, list(batch), now) for place, batch in records.items()}
        try:
            ends = {place: await self._network.hear(answered, deadline) for place, answered in sent.items()}
        except LogError:
            if self._network.random.random() < 0.5:  # A failed producer is not always able to.
                self._request(self._brokers.end, False)
            raise
        await self.end(deadline)
        self.is_usable = True
        return ends

    def _request(self, request, *arguments, **delays):
        return self._network.send(self._log.process, request, self._name, self._epoch, *arguments, **delays)

    def _send(self, place, batch, now):
        network, is_chosen = self._network, self._network.random.random() < 0.4
        if is_chosen and network.strikes("rejected batch", place):
            return self._request(_reject)
        is_late = is_chosen and network.strikes("late batch", place)
        return self._request(self._brokers.produce, place, batch, now, there=network.long_delay() if is_late else 0)

    async def end(self, deadline):
        network, delays = self._network, {}
        if network.strikes("commit that happened unheard", self._name):
            delays = {"back": LOST}
        elif network.strikes("commit that did not happen", self._name):
            delays = {"there": LOST}
        elif network.strikes("delayed commit", self._name):
            delays = {"there": self._delay_into_next_transaction()}
        if delays and network.random.random() < 0.7:  # The connection is reset, so the sender gives up at once.
            deadline = self._log.time() + network.latency()
        await network.hear(self._request(self._brokers.end, True, **delays), deadline)

    def _delay_into_next_transaction(self):
        """A takeover takes some twenty requests, and then there is a commit every few."""
        network = self._network
        return sum(network.latency() for _ in range(network.random.randrange(80)))


def _reject(name, epoch, answer):
    answer(LogError("a batch was rejected"))


class SimulatedPoster:
    """A plain producer. It keeps the order of the calls, as one with a single connection does."""

    def __init__(self, log):
        self._log, self._network = log, log.network
        self._free_at = 0

    async def post(self, partition, key, value, timeout):
        log, network = self._log, self._network

        def append(answer):
            log.brokers.log.append((Topic.EVENTS, partition), (key, value, ()))
            answer(None)

        if network.strikes("post that did not happen", key.decode()):
            raise LogError("the connection was reset")
        is_unheard = network.strikes("post that happened unheard", key.decode())
        arrival = max(self._free_at + 1e-6, log.time() + network.wait_for_link(log.process) + network.latency())
        if arrival > log.time() + timeout:
            await asyncio.sleep(timeout)
            raise LogError("Kafka did not confirm the record in time")
        self._free_at = arrival
        await network.hear(network.deliver(log.process, arrival, append), arrival + PATIENCE)
        if is_unheard:
            raise LogError("the connection was reset")

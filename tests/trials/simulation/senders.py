"""The production client and a foreign producer, on the simulated network."""

import asyncio
from contextlib import asynccontextmanager, suppress

from stateflows_es import Client, OutcomeUnknown
from stateflows_es.client.channel import Channel
from stateflows_es.client.replies import Replies
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.ports import LogError
from tests.trials.simulation.log import SimulatedPoster


class SimulatedChannel(Channel):
    async def _await_reply(self, key, reply, deadline):
        try:
            async with asyncio.timeout_at(deadline):
                return await reply
        except TimeoutError:
            raise OutcomeUnknown(f"no reply from {key} within {self._timeout:g} s") from None


class SimulatedClient(Client):
    def __init__(self, app, log, settings):
        self._log, self._given = log, settings
        super().__init__(app)

    def _read_settings(self, **given):
        return self._given

    @asynccontextmanager
    async def _connect(self):
        log, replies = self._log, Replies(self._log)
        try:
            yield SimulatedChannel(log, await log.layout(), SimulatedPoster(log), replies, self._given.send_timeout)
        finally:
            await replies.close()


class Foreign:
    def __init__(self, log, clock):
        self._log, self._clock, self._poster = log, clock, SimulatedPoster(log)
        self.partitions = log.brokers.log.topology.partitions
        self._turn = asyncio.Lock()

    async def post(self, partition, key, value):
        await self._poster.post(partition, key, value, 30)

    async def abort(self, partition, key, value):
        ask, brokers = self._log.ask, self._log.brokers
        async with self._turn:
            with suppress(LogError):
                epoch = await ask(brokers.start_producer, "foreign")
                await ask(
                    brokers.produce, "foreign", epoch, (Topic.EVENTS, partition), [(key, value, ())], self._clock()
                )
                await ask(brokers.end, "foreign", epoch, False, there=20 * self._log.network.latency())

"""Another program that writes to the app's events, through the same faults."""

import asyncio
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from stateflows_es.kafka.producers import Poster, _discard
from stateflows_es.settings import Settings
from tests.trials.chaos.workers import TIMEOUT


class Foreign:
    def __init__(self, servers, prefix, partitions):
        self.partitions = partitions
        self._servers = servers
        self._events = f"{prefix}.events"
        self._poster = Poster(Settings.read(bootstrap_servers=servers), self._events, 1 << 20)
        self._aborter = None
        self._one_transaction = asyncio.Lock()

    async def post(self, partition, key, value):
        await self._poster.post(partition, key, value, TIMEOUT)

    async def abort(self, partition, key, value):
        """A transaction that a fault leaves open is aborted by the next producer's start, or by its timeout."""
        with suppress(TimeoutError, KafkaError, AssertionError):
            async with asyncio.timeout(TIMEOUT), self._one_transaction:
                try:
                    await self._write_and_abort(partition, key, value)
                except BaseException:
                    await self._drop_aborter()
                    raise

    async def aclose(self):
        await self._poster.close()
        await self._drop_aborter()

    async def _write_and_abort(self, partition, key, value):
        if self._aborter is None:
            options = {"transactional_id": self._events, "transaction_timeout_ms": TIMEOUT * 1000}
            self._aborter = AIOKafkaProducer(bootstrap_servers=self._servers, **options)
            await self._aborter.start()
        await self._aborter.begin_transaction()
        await self._aborter.send_and_wait(self._events, value, key, partition)
        await self._aborter.abort_transaction()

    async def _drop_aborter(self):
        if aborter := self._aborter:
            self._aborter = None
            await _discard(aborter)

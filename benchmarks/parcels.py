"""A deployment of the parcels app: what was sent to it, and whether it holds just that."""

import asyncio
import json
import shutil
import sys
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from hashlib import blake2b
from itertools import islice
from pathlib import Path

from stateflows_parcels import address_of, app, parcel
from watched import Watched, watched_worker

from stateflows_es import Client
from stateflows_es.cache import open_cache
from stateflows_es.kafka.admin import DEFAULT_PARTITIONS, create_topics
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime import instances
from stateflows_es.settings import Settings
from stateflows_es.wire.records import home_of
from stateflows_es.wire.stored import decode_instance

PATIENCE = 7200
SCANS_PER_TRANSACTION = 20_000


def name_of(number: int) -> str:
    """In no order, so that writes land all over the cache."""
    return blake2b(b"%d" % number, digest_size=8).hexdigest()


class Parcels:
    def __init__(self, log: KafkaLog, layout: Layout, client: Client, directory: Path, count: int) -> None:
        self.log, self.layout, self._client, self._directory = log, layout, client, directory
        self.scans = bytearray(count)
        """By parcel, how many were sent."""
        self._one_on: dict[int, str] = {}

    def worker(self, most_megabytes: float = float("inf")) -> AbstractAsyncContextManager[Watched]:
        """The id spares it the wait for its killed predecessor's session."""
        place = {"bootstrap_servers": self.log.settings.bootstrap_servers, "prefix": self.log.prefix}
        return watched_worker("stateflows_parcels.py", self._directory, place | {"instance_id": "one"}, most_megabytes)

    def wipe_disk(self) -> None:
        shutil.rmtree(self._directory)

    async def scan(self, numbers: Iterable[int]) -> None:
        numbers, stem = iter(numbers), parcel["x"].key[:-1]
        async with self.log.writer(f"{self.log.prefix}-scanner", self.layout) as writer:
            while some := list(islice(numbers, SCANS_PER_TRANSACTION)):
                records = {}
                for number in some:
                    key = (stem + (name := name_of(number))).encode()
                    self._one_on[home := home_of(key, self.layout.partitions)] = name
                    value = b'{"type":"Scan","data":{"number":%d}}' % number
                    records.setdefault((Topic.EVENTS, home), []).append((key, value, ()))
                    self.scans[number] += 1
                await writer.commit(records, time.time_ns() // 1_000_000)

    async def catch_up(self) -> None:
        """Returns when every partition has answered, and so has committed all that was sent before."""
        await asyncio.gather(*(self._client[parcel[name]].status() for name in self._one_on.values()))

    def check(self) -> None:
        """Reads every instance in the cache of a worker that has ended."""
        found = 0
        for partition in range(self.layout.partitions):
            with open_cache(self._directory / "state", self.layout, partition) as cache:
                for name, value in cache.scan(instances.TABLE):
                    instance = decode_instance(value)
                    number = (data := json.loads(instance.data))["number"]
                    scans = self.scans[number]
                    expected = name_of(number), scans, {"number": number, "scans": scans, "address": address_of(number)}
                    if (name.rpartition("/")[2], instance.revision, data) != expected:
                        sys.exit(f"A run gave the wrong result: {name} is {instance}, not {expected}.")
                    found += 1
        if found != len(self.scans):
            sys.exit(f"A run gave the wrong result: {found:,} instances, not {len(self.scans):,}.")


@asynccontextmanager
async def open_parcels(servers: str, directory: Path, count: int) -> AsyncIterator[Parcels]:
    """On new topics with the shipped settings, named after the directory."""
    settings = Settings.read(bootstrap_servers=servers, prefix=directory.name, transaction_timeout=60)
    async with open_log(settings, app.name) as log:
        layout = await create_topics(log, DEFAULT_PARTITIONS)
        async with Client(app, bootstrap_servers=servers, prefix=log.prefix, timeout=PATIENCE) as client:
            yield Parcels(log, layout, client, directory, count)

"""Restarts three workers in turn under load, and checks all that they did. restart.py and a test both run this."""

import asyncio
import itertools
import json
import re
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from typing import get_args

from aiokafka import AIOKafkaProducer

from benchmarks.stateflows_restart import Sell, Way, app, till, vault
from stateflows_es import Client
from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.replay.export import export_partition
from stateflows_es.runtime.ports import Record
from stateflows_es.runtime.reading import read_through
from stateflows_es.settings import Settings
from stateflows_es.wire.records import home_of

WORKERS, PARTITIONS, TILLS = 3, 12, 120
PATIENCE = 120


class Wrong(Exception):
    """The run does not count."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Wrong(otherwise)


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)


class Node:
    """A worker, with an instance id and a disk that outlast its process."""

    def __init__(self, settings: Settings, directory: Path) -> None:
        directory.mkdir()
        self._log = directory / "log"
        self._command = [
            *(sys.executable, "-m", "stateflows_es", "worker", "-A", "benchmarks.stateflows_restart:app"),
            *("-b", settings.bootstrap_servers, "--prefix", settings.prefix or app.name, "--metrics-port", "0"),
            *("--instance-id", directory.name, "--state-dir", str(directory / "state")),
        ]
        self.start()

    def start(self, *options: str) -> None:
        with self._log.open("w") as sink:
            self.process = subprocess.Popen([*self._command, *options], cwd=Path(__file__).parents[1], stderr=sink)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def logged(self, pattern: str) -> list[str]:
        return re.findall(pattern, self._log.read_text())

    @property
    def partitions(self) -> list[int]:
        return list(json.loads(["[]", *self.logged(r"assigned partitions: (.*)\n")][-1]))

    async def become_ready(self) -> None:
        async with asyncio.timeout(PATIENCE):
            while not await asyncio.to_thread(self._is_ready):
                require(self.process.poll() is None, f"a worker has ended:\n{self._log.read_text()}")
                await asyncio.sleep(0.05)

    def _is_ready(self) -> bool:
        for address in self.logged(r"probes and metrics at http://(\S+)\n"):
            with closing(HTTPConnection(address)) as connection:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
        return False


class Load:
    """Each till sends its next sale when the last is answered. No sale has an id, which would hide a repeat."""

    def __init__(self, client: Client, vaults: int, pause: float) -> None:
        self._client, self._vaults, self._pause = client, vaults, pause
        self._serials, self._random = itertools.count(1), Random(1)
        self.is_over = False
        self.expected: dict[str, list[int]] = defaultdict(list)
        """By instance, the serials that it should book."""
        self.waits: list[float] = []
        self.unanswered: set[str] = set()
        self.other_replies = 0

    async def run_till(self, name: str) -> None:
        target = till[name]
        while not self.is_over:
            await asyncio.sleep(self._random.uniform(0, 2 * self._pause))
            way, other = self._random.choice(get_args(Way)), str(self._random.randrange(self._vaults))
            sale = Sell(serial=next(self._serials), way=way, vault=other)
            for key in [target.key] + [vault[other].key] * (way != "alone"):
                self.expected[key].append(sale.serial)
            began = time.perf_counter()
            self.unanswered.add(target.key)
            count = await self._client[target].request(sale)
            self.unanswered.remove(target.key)
            self.waits.append(time.perf_counter() - began)
            require(count == len(self.expected[target.key]), f"{target.key} answered {count} to sale {sale.serial}")

    def unanswered_on(self, partitions: list[int]) -> int:
        return sum(home_of(key.encode(), PARTITIONS) in partitions for key in self.unanswered)

    async def go_round(self) -> None:
        """Returns when every till has been answered for a sale that it sent after this call."""
        counts = {key: len(self.expected[key]) for key in (till[str(name)].key for name in range(TILLS))}
        await until(lambda: all(len(self.expected[key]) > count + 1 for key, count in counts.items()))


@dataclass
class Plan:
    instances: int
    rate: int
    rounds: int
    warm_up: int


@dataclass
class Restart:
    unanswered: int
    """Sales on the worker's partitions when it was told to stop."""
    had: list[int]
    from_cache: list[int]
    stopping: float
    starting: float
    first_wait: int
    """The place in the waits from which they ended during this restart or later."""


@dataclass
class Findings:
    restarts: list[Restart]
    waits: list[float]
    seconds: float


BeforeStop = Callable[[Node], Awaitable[None]]


async def restart(node: Node, load: Load, before_stop: BeforeStop | None) -> Restart:
    had, first_wait = node.partitions, len(load.waits)
    if before_stop:
        await before_stop(node)
    await until(lambda: load.unanswered_on(had))
    unanswered, began = load.unanswered_on(had), time.perf_counter()
    node.process.terminate()
    node.process.send_signal(signal.SIGCONT)  # in case `before_stop` has frozen it
    await until(lambda: node.process.poll() is not None)
    require(node.process.returncode == 0, f"a worker has exited with {node.process.returncode}")
    ended = time.perf_counter()
    node.start()
    await node.become_ready()
    from_cache = sorted(map(int, node.logged(r"partition (\d+) restored from its cache")))
    return Restart(unanswered, had, from_cache, ended - began, time.perf_counter() - ended, first_wait)


async def roll(settings: Settings, directory: Path, plan: Plan, before_stop: BeforeStop | None = None) -> Findings:
    """Raises `Wrong`, alone or in a group, if anything was lost or repeated."""
    async with open_log(settings, app.name) as log, AsyncExitStack() as stack:
        await create_topics(log, PARTITIONS)
        nodes = [stack.enter_context(closing(Node(settings, directory / f"worker-{n}"))) for n in range(WORKERS)]
        await until(lambda: all(len(node.partitions) == PARTITIONS // WORKERS for node in nodes))
        client = Client(app, bootstrap_servers=settings.bootstrap_servers, prefix=log.prefix, timeout=PATIENCE)
        load = Load(await stack.enter_async_context(client), plan.instances, TILLS / plan.rate)
        await _fill_vaults(log, client, load, plan.instances)
        async with asyncio.TaskGroup() as tills:
            began = time.perf_counter()
            for name in range(TILLS):
                tills.create_task(load.run_till(str(name)))
            await asyncio.gather(load.go_round(), asyncio.sleep(plan.warm_up))
            restarts = [await restart(node, load, before_stop) for node in nodes * plan.rounds]
            await load.go_round()
            load.is_over = True
        findings = Findings(restarts, load.waits, time.perf_counter() - began)
        await _finish(nodes)
        await _check(log, await log.layout(), load)
    return findings


async def _fill_vaults(log: KafkaLog, client: Client, load: Load, vaults: int) -> None:
    async with AIOKafkaProducer(bootstrap_servers=log.settings.bootstrap_servers, linger_ms=20) as producer:
        for key in (vault[str(name)].key for name in range(vaults)):
            load.expected[key].append(0)
            await producer.send(Topic.EVENTS.under(log.prefix), b'{"type":"Store","data":{"serial":0}}', key.encode())
    last_on = {home_of(vault[str(name)].key.encode(), PARTITIONS): str(name) for name in range(vaults)}
    for name in last_on.values():
        await client[vault[name]].status()
    load.other_replies = len(last_on)


async def _finish(nodes: list[Node]) -> None:
    """Leaves no input, so that nothing surplus can still be on its way."""
    for node in nodes:
        node.process.terminate()
    await until(lambda: all(node.process.poll() is not None for node in nodes))
    nodes[0].start("--until-idle")
    await until(lambda: nodes[0].process.poll() is not None)
    require(not any(node.process.returncode for node in nodes), "a worker has failed at the end")


async def _check(log: KafkaLog, layout: Layout, load: Load) -> None:
    stored = {
        line["key"]: json.loads(bytes(line["data"]))
        for partition in range(PARTITIONS)
        async for line in export_partition(log, layout, partition)
    }
    books = {key: {"count": len(serials), "total": sum(serials)} for key, serials in load.expected.items()}
    _require_same("states", stored, books)

    serials, counts = defaultdict(list), defaultdict(list)
    for record in await _read(log, layout, Topic.NOTIFICATIONS):
        key, booked = record.key.decode(), json.loads(record.value)
        serials[key].append(booked["serial"])
        counts[key].append(booked["count"])
    _require_same("notifications", {key: sorted(each) for key, each in serials.items()}, load.expected)
    _require_same("counts notified", counts, {key: [*range(1, book["count"] + 1)] for key, book in books.items()})

    # Each sale has had its reply, so one more on the topic is a repeat.
    replies = Counter(record.key for record in await _read(log, layout, Topic.REPLIES))
    asked = len(load.waits) + load.other_replies
    require(replies.total() == len(replies) == asked, f"there are {replies.total()} replies to {asked} events")
    require(not await _read(log, layout, Topic.DEAD_LETTERS), "there are dead letters")


def _require_same(what: str, found: dict[str, object], expected: dict[str, object]) -> None:
    for key in found.keys() | expected.keys():
        require(found.get(key) == expected.get(key), f"{what} of {key}: {found.get(key)}, not {expected.get(key)}")


async def _read(log: KafkaLog, layout: Layout, topic: Topic) -> list[Record]:
    records = []
    for place in ((topic, partition) for partition in range(PARTITIONS)):
        async with aclosing(read_through(log, layout, place, *await log.bounds(place))) as fetches:
            async for fetched in fetches:
                records += fetched.records
    return records

"""Measures how long a call takes, and what turns that wait for outside work cost the others on their partition.

Two workers share eight partitions. The results count only if every counter then has the value that it should.
"""

import argparse
import asyncio
import itertools
import math
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import bare_calls
import uvloop
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from stateflows_calls import Look, Process, Release, Tally, TimeCall, Wait, app, caller, counter, waiter, window

from stateflows_es import Action, Client, Entity
from stateflows_es.local.broker import Broker
from stateflows_es.wire.records import home_of

HERE = Path(__file__).parent
PARTITIONS = 8
BARE, BOTH = "Bare: a request and a transactional reply", "Bare: a transaction each way"
CALL, JOINED = "Call", "Joined call"
MOST_TIMES_BARE = {CALL: 3, JOINED: 5}
NONE, ASYNC, BLOCKING = "None", "In an `async def`", "In a blocking function"
MOST_LOSS = 0.2
BLOCK, COUNTERS = 20, 1000


def names_on(partition: int, behavior: Action | Entity) -> Iterator[str]:
    names = map(str, itertools.count())
    return (name for name in names if home_of(behavior[name].key.encode(), PARTITIONS) == partition)


class Bench:
    def __init__(self, servers: str, client: Client) -> None:
        self.servers, self.client = servers, client
        self.added: Counter[str] = Counter()

    async def look(self, partition: int) -> Process:
        return await self.client[window[next(names_on(partition, window))]].request(Look())

    async def until(self, condition: Callable[[Process], bool]) -> Process:
        async with asyncio.timeout(50):
            while not condition(seen := await self.look(0)):
                await asyncio.sleep(0.5)
        return seen

    async def far_partition(self) -> int:
        """One that the worker of partition 0 does not have, once the two have shared them."""
        while True:
            pids = [(await self.look(partition)).pid for partition in range(PARTITIONS)]
            if pids.count(pids[0]) == PARTITIONS // 2:
                return next(partition for partition, pid in enumerate(pids) if pid != pids[0])

    async def time_calls(self, count: int, warm_up: int) -> dict[str, list[float]]:
        """In blocks that take turns, so that a drift in the machine's speed falls on all alike."""
        near = self.client[caller[next(names_on(0, caller))]]
        callee = next(names_on(await self.far_partition(), counter))
        seconds: dict[str, list[float]] = {BARE: [], BOTH: [], CALL: [], JOINED: []}
        async with bare_calls.open_side(self.servers, bare_calls.PONG, bare_calls.PING) as side:
            while len(seconds[BARE]) < warm_up + count:
                for name, samples in seconds.items():
                    for _ in range(BLOCK):
                        if name in (BARE, BOTH):
                            samples.append(await side.round_trip(b"%200d" % len(samples), name == BOTH))
                        else:
                            samples.append(await near.request(TimeCall(callee=callee, join=name == JOINED)))
                            self.added[callee] += 1
        return {name: samples[warm_up : warm_up + count] for name, samples in seconds.items()}

    async def rate(self, waiting: str, waiters: int, turns: int) -> float:
        """The events become visible at once, so that no producer competes with the worker."""
        waiters = 0 if waiting == NONE else waiters
        await self.client[window[next(names_on(0, window))]].send(Release())
        await self.until(lambda seen: seen.waiting == 0)
        event = Wait(blocking=waiting == BLOCKING)
        names = itertools.islice(names_on(0, waiter), waiters)
        await asyncio.gather(*(self.client[waiter[name]].post(event) for name in names))
        await self.until(lambda seen: seen.waiting == waiters)
        names = itertools.cycle(itertools.islice(names_on(0, counter), COUNTERS))
        producer = AIOKafkaProducer(bootstrap_servers=self.servers, transactional_id="load")
        async with producer, producer.transaction():
            for name in itertools.islice(names, turns):
                await producer.send(f"{app.name}.events", b'{"type": "Add"}', counter[name].key.encode(), 0)
                self.added[name] += 1
        seen = await self.until(lambda seen: seen.turns == turns)
        if seen.waiting != waiters:
            sys.exit(f"{seen.waiting} turns were waiting at the end, and not {waiters}.")
        return (turns - 1) / (seen.last_turn - seen.first_turn)

    async def time_turns(self, waiters: int, turns: int, rounds: int) -> dict[str, list[float]]:
        rates: dict[str, list[float]] = {NONE: [], ASYNC: [], BLOCKING: []}
        await self.rate(NONE, 0, turns)  # a warm-up, which also creates the instances
        for number in range(rounds):
            for waiting in list(rates)[:: -1 if number % 2 else 1]:
                rates[waiting].append(await self.rate(waiting, waiters, turns))
            print(f"Round {number + 1} of {rounds} is done.", file=sys.stderr)
        await self.client[window[next(names_on(0, window))]].send(Release())
        return rates

    async def check(self) -> None:
        found = await asyncio.gather(*(self.client[counter[name]].projection(Tally) for name in self.added))
        if [tally.count for tally in found] != list(self.added.values()):
            sys.exit("A run gave the wrong result: a counter has missed or doubled an event.")


def report_calls(seconds: dict[str, list[float]]) -> bool:
    print(f"\n{len(seconds[BARE]):,} of each, one at a time, in ms\n")
    print("| | p50 | To bare | p99 | To bare |")
    print("|---|--:|--:|--:|--:|")
    ms = {
        name: [1000 * sorted(samples)[math.ceil(share * len(samples)) - 1] for share in (0.5, 0.99)]
        for name, samples in seconds.items()
    }
    for name, row in ms.items():
        print(f"| {name} |", *(f"{ours:.1f} | {ours / bare:.2f} |" for ours, bare in zip(row, ms[BARE], strict=True)))
    is_met = all(ms[name][0] <= most * ms[BARE][0] for name, most in MOST_TIMES_BARE.items())
    limits = " and ".join(map(str, MOST_TIMES_BARE.values()))
    print(f"\nThe target of at most {limits} times the bare median is {'met' if is_met else 'MISSED'}.")
    return is_met


def report_turns(rates: dict[str, list[float]], waiters: int, turns: int) -> bool:
    print(f"\n{turns:,} turns on one partition, median of {len(rates[NONE])}\n")
    print(f"| {waiters:,} others waiting | Turns/s | Range | To none |")
    print("|---|--:|--:|--:|")
    is_met = True
    for waiting, rate in rates.items():
        ratio = statistics.median(ours / base for ours, base in zip(rate, rates[NONE], strict=True))
        print(f"| {waiting} | {statistics.median(rate):,.0f} | {min(rate):,.0f} to {max(rate):,.0f} | {ratio:.2f} |")
        is_met &= ratio > 1 - MOST_LOSS
    print(f"\nThe target of losing under {MOST_LOSS:.0%} is {'met' if is_met else 'MISSED'}.")
    return is_met


@contextmanager
def running(log: Path, *command: str) -> Iterator[None]:
    with log.open("a") as sink, subprocess.Popen(command, stderr=sink) as process:
        try:
            yield
        finally:
            process.kill()


async def measure(servers: str, directory: Path, calls: int, waiters: int, turns: int, rounds: int) -> bool:
    command = [sys.executable, "-m", "stateflows_es", "-A", f"{HERE / 'stateflows_calls.py'}:app", "-b", servers]
    subprocess.run([*command, "topics", "create", "--partitions", str(PARTITIONS)], check=True, stdout=sys.stderr)
    admin = AIOKafkaAdminClient(bootstrap_servers=servers)
    await admin.start()
    await admin.create_topics([NewTopic(name, 1, 1) for name in bare_calls.TOPICS])
    await admin.close()
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(running(directory / "log", *command, "worker", "--state-dir", str(directory)))
        stack.enter_context(running(directory / "log", sys.executable, bare_calls.__file__, servers))
        async with Client(app, bootstrap_servers=servers) as client:
            bench = Bench(servers, client)
            seconds = await bench.time_calls(calls, warm_up=calls // 2)
            rates = await bench.time_turns(waiters, turns, rounds)
            await bench.check()
    return all([report_calls(seconds), report_turns(rates, waiters, turns)])


def run_on_a_broker(measure: Callable[[str, Path], Coroutine[None, None, bool]]) -> None:
    """Exits with whether the targets are met."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the broker is stopped
    with tempfile.TemporaryDirectory(prefix="stateflows-bench-") as scratch:
        broker = Broker(Path(scratch) / "kafka", fast=True)
        try:
            is_met = uvloop.run(measure(broker.start(), Path(scratch)))
        finally:
            broker.stop(wipe=True)
    sys.exit(0 if is_met else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, help="of each kind")
    parser.add_argument("--waiters", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=40_000, help="measured in each round")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if min(vars(arguments).values()) < 1 or arguments.turns < 2:
        parser.error("--turns starts at 2, and the others at 1")
    run_on_a_broker(partial(measure, **vars(arguments)))


if __name__ == "__main__":
    main()

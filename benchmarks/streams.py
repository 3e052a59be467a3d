"""Streams tokens through a pin, an action and a pin: beside the fines of fines.py, and then ten times as many.

Each run is timed as there, by the broker's clock from its first journal record to the commit of its last one, and
counts only if its committed output is exact. Linux only, for the memory figure.
"""

import argparse
import asyncio
import json
import statistics
import sys
from collections import Counter
from pathlib import Path

from aiokafka import AIOKafkaConsumer, TopicPartition
from fines import APP as FINES_APP
from fines import HERE, PARTITIONS, Bench, Run, open_bench
from stateflows_streams import Reading, app, ingest

from stateflows_es import Client

APP = f"{HERE}/stateflows_streams.py:app"
BATCH, GROWTH = 100, 10
# Enough batches to overflow a mailbox, so that both streams take the path of a producer that is far ahead.
TOKENS = 300_000
LEAST_RATIO, MOST_TIME_RATIO, MOST_MEMORY_RATIO = 1, 12, 1.2
POSTS_AT_ONCE = 50


async def feed(servers: str, prefix: str, tokens: int) -> None:
    def batch(first: int) -> list[Reading]:
        return [Reading(number=number, celsius=number % 50) for number in range(first, first + BATCH)]

    firsts = range(0, tokens, BATCH)
    async with Client(app, bootstrap_servers=servers, prefix=prefix) as client:
        handle = client[ingest["1"]]
        for start in range(0, len(firsts), POSTS_AT_ONCE):
            await asyncio.gather(*(handle.feed(batch(at), id=str(at)) for at in firsts[start : start + POSTS_AT_ONCE]))


async def committed_output(servers: str, prefix: str) -> Counter[tuple[int, int]]:
    places = [TopicPartition(f"{prefix}.notifications", number) for number in range(PARTITIONS)]
    async with AIOKafkaConsumer(bootstrap_servers=servers) as consumer:
        consumer.assign(places)
        ends = await consumer.end_offsets(places)
    found: Counter[tuple[int, int]] = Counter()
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(bootstrap_servers=servers, **options) as consumer:
        consumer.assign(places)
        while any([await consumer.position(place) < ends[place] for place in places]):
            for records in (await consumer.getmany(timeout_ms=100)).values():
                tokens = (json.loads(each.value) for each in records if ("ce_type", b"Converted") in each.headers)
                found.update((token["number"], token["kelvin"]) for token in tokens)
    return found


def stream(bench: Bench, prefix: str, tokens: int) -> Run:
    servers, command = bench.settings.bootstrap_servers, bench.deploy(prefix, APP)
    asyncio.run(feed(servers, prefix, tokens))
    cost = bench.work_through(prefix, command)
    expected = Counter((number, number % 50 + 273) for number in range(tokens))
    if (found := asyncio.run(committed_output(servers, prefix))) != expected:
        missing, surplus = (expected - found).total(), (found - expected).total()
        sys.exit(f"A run gave the wrong result: {missing:,} tokens are missing, and {surplus:,} are surplus.")
    return Run(asyncio.run(bench.time_output(f"{prefix}.journal")), *cost)


def median_ratio(ours: list[float], bases: list[float]) -> float:
    """Within a round, so that a drift in the machine's speed cancels out."""
    return statistics.median(each / base for each, base in zip(ours, bases, strict=True))


def report_rates(fines: list[Run], events: int, streams: dict[int, list[Run]]) -> bool:
    rows = [(f"{events:,} events of fines", events, fines)]
    rows += [(f"{tokens:,} streamed tokens", tokens, runs) for tokens, runs in streams.items()]
    print(f"\nBatches of {BATCH}, {PARTITIONS} partitions, median of {len(fines)}\n")
    print("| One process, exactly once | Per second | Range | To fines | CPU µs for each |")
    print("|---|--:|--:|--:|--:|")
    ratios = []
    for name, count, runs in rows:
        rates = [count / run.seconds for run in runs]
        ratios.append(median_ratio(rates, [events / run.seconds for run in fines]))
        cpu = statistics.median(run.cpu_seconds for run in runs) / count * 1e6
        speed = f"{statistics.median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f}"
        print(f"| {name} | {speed} | {ratios[-1]:.2f} | {cpu:.0f} |")
    is_met = min(ratios[1:]) >= LEAST_RATIO
    print(f"\nThe target of as many tokens a second as events is {'met' if is_met else 'MISSED'}.")
    return is_met


def report_growth(streams: dict[int, list[Run]]) -> bool:
    short = streams[min(streams)]
    print("\n| Tokens | Seconds | To fewest | Peak MB | To fewest |")
    print("|--:|--:|--:|--:|--:|")
    is_met = True
    for tokens, runs in streams.items():
        seconds, megabytes = [run.seconds for run in runs], [run.megabytes for run in runs]
        by_time = median_ratio(seconds, [run.seconds for run in short])
        by_memory = median_ratio(megabytes, [run.megabytes for run in short])
        time = f"{statistics.median(seconds):.2f} | {by_time:.2f}"
        print(f"| {tokens:,} | {time} | {statistics.median(megabytes):.0f} | {by_memory:.2f} |")
        is_met &= by_time <= MOST_TIME_RATIO and by_memory <= MOST_MEMORY_RATIO
    target = f"{MOST_TIME_RATIO} times the time and {MOST_MEMORY_RATIO} times the memory for {GROWTH} times the tokens"
    print(f"\nThe target of at most {target} is {'met' if is_met else 'MISSED'}.")
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, help="a real log of fines; by default, made-up traffic")
    parser.add_argument("--fines", type=int, default=100_000, help="how many fines to make up")
    parser.add_argument("--tokens", type=int, default=TOKENS, help=f"in the short stream; a multiple of {BATCH}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.fines, arguments.tokens, arguments.rounds) < 1 or arguments.tokens % BATCH:
        parser.error(f"--fines, --tokens and --rounds are positive, and --tokens is a multiple of {BATCH}")

    fines: list[Run] = []
    streams: dict[int, list[Run]] = {arguments.tokens: [], GROWTH * arguments.tokens: []}
    with open_bench(arguments.log, arguments.fines) as bench:
        for number in range(arguments.rounds):
            fines.append(bench.stateflows(f"fines{number}", FINES_APP))
            for tokens, runs in streams.items():
                runs.append(stream(bench, f"stream{number}-{tokens}", tokens))
            print(f"Round {number + 1} of {arguments.rounds} is done.", file=sys.stderr)
    verdicts = report_rates(fines, bench.expected.events, streams), report_growth(streams)
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()

"""Replays a log of fines beside the worker that ran it, and then takes the journal's tools to ten times that log.

The worker is timed as in fines.py, without its start-up. A command is timed from its start to its exit, and counts only
if its result is exact. Linux only, for the memory figure.
"""

import argparse
import asyncio
import csv
import gzip
import statistics
import subprocess
import sys
import time
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from fines import APP, PARTITIONS, Bench, Run, open_bench

from stateflows_es.kafka.connection import connect
from stateflows_es.kafka.log import KafkaLog
from stateflows_es.kafka.reader import KafkaReader
from stateflows_es.model.topics import Place, Topic
from stateflows_es.replay.past import read_history
from stateflows_es.wire.records import home_of

GROWTH, PROCESSES = 10, 2
LEAST_RATIO, MOST_MEMORY_RATIO = 1, 1.5
LIVE, REPLAY, SHARED = "Worker", "`replay`", f"`replay --processes {PROCESSES}`"
COLUMNS = "--behavior", "StateMachine/Fine", "--instance-column", "case_id", "--type-column", "activity"


class WatchedLog(KafkaLog):
    places: set[Place]

    def reader(self, place: Place) -> AbstractAsyncContextManager[KafkaReader]:
        self.places.add(place)
        return super().reader(place)


def run_command(bench: Bench, prefix: str, expected: str, *arguments: str) -> Run:
    options = "-A", APP, "--prefix", prefix, "--bootstrap-servers", bench.settings.bootstrap_servers
    began = time.monotonic()
    cost = bench.execute([sys.executable, "-m", "stateflows_es", *options, *arguments])
    seconds, output = time.monotonic() - began, (bench.directory / "output.log").read_text()
    if expected not in output:
        sys.exit(f"`{' '.join(arguments)}` gave the wrong result:\n{output}")
    return Run(seconds, *cost)


def replay(bench: Bench, prefix: str, events: int, *options: str) -> Run:
    return run_command(bench, prefix, f"Replayed {events:,} turns: no difference.", "replay", *options)


def run_tools(bench: Bench, prefix: str, times: int, key: str) -> dict[str, Run]:
    events, cases = times * bench.expected.events, times * len(bench.expected.instances)
    revision = bench.expected.instances[key.rpartition("/")[2]]["revision"]
    rebuilt = f"Rebuilt {cases:,} instances from {events:,} turns. 0 differ"
    return {
        REPLAY: replay(bench, prefix, events),
        "`verify`": run_command(bench, prefix, f"with {cases:,} instances", "verify"),
        "`rebuild`": run_command(bench, prefix, rebuilt, "rebuild", "--to", f"{prefix}-new", "--partitions", "6"),
        "`history KEY`": run_command(bench, prefix, f'"revision":{revision},', "history", key, "--json"),
    }


def run_longer_log(bench: Bench, prefix: str) -> None:
    """The log again and again, each time for other cases."""
    with (gzip.open if bench.log.suffix == ".gz" else open)(bench.log, "rt", newline="") as source:
        rows = list(csv.DictReader(source))
    with (longer := bench.directory / "longer.csv").open("w", newline="") as sink:
        writer = csv.DictWriter(sink, list(rows[0]))
        writer.writeheader()
        for suffix in "", *(f"-{copy}" for copy in range(1, GROWTH)):
            writer.writerows(row | {"case_id": row["case_id"] + suffix} for row in rows)
    command = bench.deploy(prefix, APP)
    subprocess.check_output([*command, "load", str(longer), *COLUMNS])
    bench.work_through(prefix, command)


async def places_read_by_history(bench: Bench, prefix: str, key: str) -> set[Place]:
    async with connect(bench.settings) as connection:
        log = WatchedLog(connection, bench.settings, prefix, None)
        log.places = set()
        async for _ in read_history(log, await log.layout(), key):
            pass
        return log.places


def report_rates(runs: dict[str, list[Run]], events: int) -> bool:
    print(f"\n{events:,} events, {PARTITIONS} partitions, median of {len(runs[LIVE])}\n")
    print("| | Turns/s | Range | To the worker |")
    print("|---|--:|--:|--:|")
    ratios = {}
    for name, results in runs.items():
        rates = [events / run.seconds for run in results]
        # Within a round, so that a drift in the machine's speed cancels out.
        ratios[name] = statistics.median(
            live.seconds / run.seconds for live, run in zip(runs[LIVE], results, strict=True)
        )
        speed = f"{statistics.median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f}"
        print(f"| {name} | {speed} | {ratios[name]:.2f} |")
    is_met = ratios[SHARED] > ratios[REPLAY] >= LEAST_RATIO
    print(f"\nThe target of the worker's speed, and more with more processes, is {'met' if is_met else 'MISSED'}.")
    return is_met


def report_growth(short: dict[str, Run], long: dict[str, Run]) -> bool:
    print(f"\n| | Seconds | At {GROWTH} times the log | Peak MB | At {GROWTH} times the log | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    ratios = {name: long[name].megabytes / short[name].megabytes for name in short}
    for name, ratio in ratios.items():
        seconds = f"{short[name].seconds:.1f} | {long[name].seconds:.1f}"
        print(f"| {name} | {seconds} | {short[name].megabytes:.0f} | {long[name].megabytes:.0f} | {ratio:.2f} |")
    is_met = max(ratios.values()) <= MOST_MEMORY_RATIO
    print(f"\nThe target of at most {MOST_MEMORY_RATIO} times the memory is {'met' if is_met else 'MISSED'}.")
    return is_met


def report_history(places: set[Place], key: str) -> bool:
    is_met = places == {(Topic.CATALOG, 0), (Topic.JOURNAL, home_of(key.encode(), PARTITIONS))}
    names = ", ".join(sorted(f"{topic.value}[{number}]" for topic, number in places))
    print(f"\n`history KEY` read {names}: the target of its own partition alone is {'met' if is_met else 'MISSED'}.")
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, help="a real log of fines; by default, made-up traffic")
    parser.add_argument("--fines", type=int, default=100_000, help="how many fines to make up")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.fines, arguments.rounds) < 1:
        parser.error("--fines and --rounds are positive")

    runs: dict[str, list[Run]] = {LIVE: [], REPLAY: [], SHARED: []}
    with open_bench(arguments.log, arguments.fines) as bench:
        events, key = bench.expected.events, f"host/StateMachine/Fine/{next(iter(bench.expected.instances))}"
        for prefix in (f"fines{number}" for number in range(arguments.rounds)):
            runs[LIVE].append(bench.stateflows(prefix, APP))
            runs[REPLAY].append(replay(bench, prefix, events))
            runs[SHARED].append(replay(bench, prefix, events, "--processes", str(PROCESSES)))
            print(f"Round {len(runs[LIVE])} of {arguments.rounds} is done.", file=sys.stderr)
        places, short = asyncio.run(places_read_by_history(bench, "fines0", key)), run_tools(bench, "fines0", 1, key)
        run_longer_log(bench, "longer")
        long = run_tools(bench, "longer", GROWTH, key)
    verdicts = report_rates(runs, events), report_growth(short, long), report_history(places, key)
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()

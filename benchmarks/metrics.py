"""What metrics cost: the fines benchmark's worker, in turn without them and with them, scraped every second."""

import argparse
import os
import re
import statistics
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

from fines import APP, Bench, Run, open_bench

from stateflows_es.local.ports import choose_port

MOST_COST = 0.05
SCRAPE_SECONDS = 1.0


@contextmanager
def scraping(port: int) -> Iterator[list[float]]:
    """Gives the number of turns that each scrape has shown."""
    stop, counts = threading.Event(), []

    def scrape() -> None:
        while not stop.wait(SCRAPE_SECONDS):
            with suppress(OSError), build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
                series = re.findall(r"^stateflows_executions_total\S* (\S+)$", page.read().decode(), re.MULTILINE)
                counts.append(sum(map(float, series)))

    thread = threading.Thread(target=scrape)
    thread.start()
    try:
        yield counts
    finally:
        stop.set()
        thread.join()


def run_with_metrics(bench: Bench, prefix: str) -> Run:
    port = choose_port(())
    with patch.dict(os.environ, STATEFLOWS_METRICS_PORT=str(port)), scraping(port) as counts:
        run = bench.stateflows(prefix, APP)
    if run.seconds > 3 * SCRAPE_SECONDS and not any(counts):
        sys.exit("No scrape has shown a turn.")
    return run


def report(pairs: list[tuple[Run, Run]], events: int) -> bool:
    print(f"\n{events:,} events, median of {len(pairs)}\n")
    print("| Metrics | Events/s | Range | CPU µs per event |")
    print("|---|--:|--:|--:|")
    for name, runs in zip(("Off", "On"), zip(*pairs, strict=True), strict=True):
        rates = [events / run.seconds for run in runs]
        cpu = statistics.median(run.cpu_seconds for run in runs) / events * 1e6
        print(f"| {name} | {statistics.median(rates):,.0f} | {min(rates):,.0f} to {max(rates):,.0f} | {cpu:.1f} |")
    costs = [1 - off.seconds / on.seconds for off, on in pairs]
    cost = statistics.median(costs)
    print(f"\nWithin a round, metrics cost {cost:.1%} of throughput, from {min(costs):.1%} to {max(costs):.1%}.")
    print(f"The target of under {MOST_COST:.0%} is {'met' if cost < MOST_COST else 'MISSED'}.")
    return cost < MOST_COST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, help="a real log; by default, made-up traffic")
    parser.add_argument("--fines", type=int, default=100_000, help="how many fines to make up")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()

    pairs = []
    with open_bench(arguments.log, arguments.fines) as bench:
        for number in range(arguments.rounds):
            first = run_with_metrics(bench, f"on{number}") if number % 2 else None
            off = bench.stateflows(f"off{number}", APP)
            pairs.append((off, first or run_with_metrics(bench, f"on{number}")))
            print(f"Round {number + 1} of {arguments.rounds} is done.", file=sys.stderr)
    sys.exit(0 if report(pairs, bench.expected.events) else 1)


if __name__ == "__main__":
    main()

"""Projects a log of fines beside the worker that ran it, and times a page of `list` at two numbers of instances.

The worker is timed as in fines.py, without its start-up, and the projector from its start to its exit. Then the two
run at once. A projection counts only if its tables are exact. Linux only, for the memory figure.
"""

import argparse
import asyncio
import csv
import gzip
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fines import APP, PARTITIONS, Bench, Run, open_bench
from replay import COLUMNS, GROWTH, LIVE, run_command

from stateflows_es.kafka.log import open_log
from stateflows_es.local.postgres import Postgres
from stateflows_es.readmodel.queries import Filter, ReadModel, Unavailable, open_read_model
from stateflows_es.settings import Settings

PROJECTOR = "Projector"
LEAST_RATIO, MOST_COST_RATIO = 1, 2
PAGE, TIMINGS = 100, 200


@asynccontextmanager
async def read_model(bench: Bench, prefix: str) -> AsyncIterator[ReadModel]:
    settings = Settings.read(bootstrap_servers=bench.settings.bootstrap_servers, prefix=prefix)
    async with open_log(settings, None) as log, open_read_model(settings, log, await log.layout()) as model:
        yield model


async def require_exact(bench: Bench, prefix: str) -> None:
    async with read_model(bench, prefix) as model:
        rows = await model.ask(lambda sql: sql.fetch("SELECT name, revision, states, data FROM instances"))
        turns = await model.ask(lambda sql: sql.fetchval("SELECT count(*) FROM history"))
    found = {name: {"revision": n, "states": states, "data": json.loads(data)} for name, n, states, data in rows}
    bench.require_exact(found if turns == bench.expected.events else {})


def project(bench: Bench, prefix: str) -> Run:
    return run_command(bench, prefix, "", "projector", "--until-idle")


async def run_together(bench: Bench, prefix: str) -> tuple[float, int, float]:
    """The worker's seconds, the greatest lag while it ran, and the seconds that the projector took beyond its exit."""
    command = bench.deploy(prefix, APP)
    subprocess.check_output([*command, "load", str(bench.log), *COLUMNS])
    with subprocess.Popen([*command, "projector"], stderr=subprocess.DEVNULL) as projector:
        try:
            async with read_model(bench, prefix) as model:
                worker, greatest = asyncio.create_task(asyncio.to_thread(bench.work_through, prefix, command)), 0
                while not (await asyncio.wait([worker], timeout=0.5))[0]:
                    with suppress(Unavailable):
                        greatest = max(greatest, (await model.lag()).behind)
                worker.result()
                ended = time.monotonic()
                while (await model.lag()).behind:
                    await asyncio.sleep(0.05)
                beyond = time.monotonic() - ended
        finally:
            projector.terminate()
    await require_exact(bench, prefix)
    return await bench.time_output(f"{prefix}.journal"), greatest, beyond


def project_a_share(bench: Bench, prefix: str) -> None:
    """Every tenth case of the log."""
    cases = set(sorted(bench.expected.instances)[::GROWTH])
    with (gzip.open if bench.log.suffix == ".gz" else open)(bench.log, "rt", newline="") as source:
        rows = [row for row in csv.DictReader(source) if row["case_id"] in cases]
    with (share := bench.directory / "share.csv").open("w", newline="") as sink:
        csv.writer(sink).writerows([rows[0].keys(), *(row.values() for row in rows)])
    command = bench.deploy(prefix, APP)
    subprocess.check_output([*command, "load", str(share), *COLUMNS])
    bench.work_through(prefix, command)
    project(bench, prefix)


async def time_pages(bench: Bench, few: str, many: str) -> dict[str, tuple[int, float, float]]:
    """By filter: the rows, which are as many at both sizes, and the median milliseconds at each. They take turns."""
    async with read_model(bench, few) as small, read_model(bench, many) as large:
        [counts] = (await small.counts(None)).values()
        rare, common = (pick(counts.states, key=counts.states.__getitem__) for pick in (min, max))
        total, names = sum(counts.statuses.values()), sorted(bench.expected.instances)
        cases = {
            "None": (Filter(), None),
            f"A common state, {common}: {counts.states[common] / total:.0%}": (Filter(state=common), None),
            "The same, from the middle": (Filter(state=common), f"host/StateMachine/Fine/{names[len(names) // 2]}"),
            f"The rarest state, {rare}: {counts.states[rare] / total:.2%}": (Filter(state=rare), None),
            "Behavior and status": (Filter(classes=["StateMachine/Fine"], status="Initialized"), None),
        }
        results = {}
        for name, (filter, after) in cases.items():
            rows = len((await small.page(filter, after, PAGE)).instances)
            times: tuple[list[float], list[float]] = [], []
            for _ in range(TIMINGS):
                for model, taken in zip((small, large), times, strict=True):
                    began = time.perf_counter()
                    if len((await model.page(filter, after, rows)).instances) != rows:
                        sys.exit("A page was not full.")
                    taken.append(1000 * (time.perf_counter() - began))
            results[name] = rows, statistics.median(times[0]), statistics.median(times[1])
        return results


def report_rates(runs: dict[str, list[Run]], together: tuple[float, int, float], events: int) -> bool:
    print(f"\n{events:,} events, {PARTITIONS} partitions, median of {len(runs[LIVE])}\n")
    print("| | Turns/s | To the worker | CPU µs per turn, without the servers' | Peak MB |")
    print("|---|--:|--:|--:|--:|")
    ratios = {}
    for name, results in runs.items():
        ratios[name] = statistics.median(a.seconds / b.seconds for a, b in zip(runs[LIVE], results, strict=True))
        seconds, cpu, megabytes = (statistics.median(values) for values in zip(*results, strict=True))
        print(f"| {name} | {events / seconds:,.0f} | {ratios[name]:.2f} | {cpu / events * 1e6:.0f} | {megabytes:.0f} |")
    seconds, greatest, beyond = together
    print(
        f"\nRunning at once, the worker took {events / seconds:,.0f} turns/s. The lag was at most {greatest:,} "
        f"records, or {greatest * seconds / events:.1f} s of its work, and was 0 at {beyond:.1f} s after its exit."
    )
    is_met = ratios[PROJECTOR] >= LEAST_RATIO
    print(f"\nThe target of the worker's speed is {'met' if is_met else 'MISSED'}.")
    return is_met


def report_pages(pages: dict[str, tuple[int, float, float]], instances: int) -> bool:
    print(f"\n| Filter | Rows | ms at {-(-instances // GROWTH):,} instances | ms at {instances:,} | Ratio |")
    print("|---|--:|--:|--:|--:|")
    for name, (rows, few, many) in pages.items():
        print(f"| {name} | {rows} | {few:.2f} | {many:.2f} | {many / few:.2f} |")
    is_met = all(many <= MOST_COST_RATIO * few for _, few, many in pages.values())
    print(f"\nThe target of at most {MOST_COST_RATIO} times the cost is {'met' if is_met else 'MISSED'}.")
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, help="a real log of fines; by default, made-up traffic")
    parser.add_argument("--fines", type=int, default=100_000, help="how many fines to make up")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.fines < 100 or arguments.rounds < 1:
        parser.error("--fines is at least 100, and --rounds at least 1")

    runs: dict[str, list[Run]] = {LIVE: [], PROJECTOR: []}
    with open_bench(arguments.log, arguments.fines) as bench:
        postgres = Postgres(bench.directory / "postgres")
        try:
            os.environ["STATEFLOWS_DATABASE_URL"] = postgres.start()
            for prefix in (f"fines{number}" for number in range(arguments.rounds)):
                runs[LIVE].append(bench.stateflows(prefix, APP))
                runs[PROJECTOR].append(project(bench, prefix))
                asyncio.run(require_exact(bench, prefix))
                print(f"Round {len(runs[LIVE])} of {arguments.rounds} is done.", file=sys.stderr)
            together = asyncio.run(run_together(bench, "together"))
            project_a_share(bench, "share")
            pages = asyncio.run(time_pages(bench, "share", "together"))
        finally:
            postgres.stop(wipe=True)
    expected = bench.expected
    verdicts = report_rates(runs, together, expected.events), report_pages(pages, len(expected.instances))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()

"""Measures how long an instance waits while three workers are restarted in turn, under load.

A wait runs from a send to its reply. The result counts only if nothing was lost or repeated.
"""

import argparse
import logging
import statistics
import sys
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))  # The scenario is imported under the name that its test uses.

from calls import run_on_a_broker

from benchmarks.rolling import PARTITIONS, TILLS, WORKERS, Findings, Plan, roll
from stateflows_es.settings import Settings

MOST_SECONDS = 5


def report(findings: Findings, instances: int) -> bool:
    waits, restarts = findings.waits, findings.restarts
    print(f"{WORKERS} workers, {PARTITIONS} partitions, {instances:,} stored instances and {TILLS} that send")
    print(f"{len(waits):,} requests, {len(waits) / findings.seconds:,.0f} a second, none lost or repeated\n")
    print("| Restart | In flight | Stop, s | Start, s | Back from its cache | Longest wait, s |")
    print("|---|--:|--:|--:|--:|--:|")
    ends = [each.first_wait for each in restarts[1:]] + [len(waits)]
    for number, (each, end) in enumerate(zip(restarts, ends, strict=True), 1):
        cached, longest = f"{len(each.from_cache)} of {len(each.had)}", max(waits[each.first_wait : end], default=0)
        print(
            f"| {number} | {each.unanswered} | {each.stopping:.1f} | {each.starting:.1f} | {cached} | {longest:.2f} |"
        )
    is_met = max(waits) <= MOST_SECONDS
    print(f"\nThe median wait is {statistics.median(waits):.3f} s, and the longest {max(waits):.2f} s.")
    print(f"The target of at most {MOST_SECONDS} s is {'met' if is_met else 'MISSED'}.")
    return is_met


async def measure(servers: str, directory: Path, plan: Plan) -> bool:
    return report(await roll(Settings.read(bootstrap_servers=servers), directory, plan), plan.instances)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=100_000, help="that are stored before the load begins")
    parser.add_argument("--rate", type=int, default=500, help="requests a second, if each were answered at once")
    parser.add_argument("--rounds", type=int, default=3, help="each restarts every worker")
    parser.add_argument(
        "--warm-up", type=int, default=40, help="seconds of load first; with under 30, no snapshot has the instances"
    )
    plan = Plan(**vars(parser.parse_args()))
    if min(plan.instances, plan.rate, plan.rounds) < 1 or plan.warm_up < 0:
        parser.error("--warm-up starts at 0, and the others at 1")
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    run_on_a_broker(partial(measure, plan=plan))


if __name__ == "__main__":
    main()

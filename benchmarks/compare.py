"""Measures Stateflows ES beside its peers, on a log of fines and one broker, and judges it by its targets.

A run counts only if its result is exact. The report, the figures and the chart are written again after each run.
Exits with 1 if a target is missed. Linux only.
"""

import argparse
import gc
import os
import platform
import re
import sys
import time
from pathlib import Path

import msgspec
import uvloop
from comparison import chart, report, targets
from comparison.arena import Arena
from comparison.figures import HALF_LOAD, PLAIN, RECOVERY, Figures, Run
from comparison.rounds import PARTS, Rounds
from comparison.workload import Workload
from fines import HERE, open_bench, read_rows


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, with Python {platform.python_version()}"


def save(figures: Figures, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "figures.json").write_bytes(msgspec.json.format(msgspec.json.encode(figures)))
    (directory / "report.md").write_text(report.markdown(figures), encoding="utf-8")
    (directory / "throughput.svg").write_text(chart.svg(figures), encoding="utf-8")


def in_brief(result: msgspec.Struct) -> str:
    numbers = {name: value for name, value in msgspec.structs.asdict(result).items() if not isinstance(value, dict)}
    numbers = {"events/s": round(result.rate)} | numbers if isinstance(result, Run) else numbers
    return ", ".join(f"{name} {round(value, 2):,}" for name, value in numbers.items())


async def measure(rounds: Rounds, figures: Figures, arguments: argparse.Namespace) -> None:
    began = time.monotonic()
    for number in range(arguments.rounds):
        async for name, result in rounds.play(number, arguments.only):
            save(figures, arguments.to)
            print(f"{time.monotonic() - began:4.0f} s, round {number + 1}, {name}: {in_brief(result)}", file=sys.stderr)


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, help="a real log; by default, made-up traffic")
    parser.add_argument("--fines", type=int, default=100_000, help="how many fines to make up")
    parser.add_argument("--events", type=int, help="take whole cases with at most about this many events")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="at half load; the idle runs scale with it")
    parts = f"{', '.join(PARTS)}; {HALF_LOAD} has Kafka Streams if that is named too"
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=parts)
    parser.add_argument("--to", type=Path, default=HERE.parent / "build" / "bench", help="a directory for the results")
    arguments = parser.parse_args()
    sizes = arguments.fines, arguments.events, arguments.rounds, arguments.seconds
    if any(size is not None and size < 1 for size in sizes):
        parser.error("the numbers start at 1")
    if {RECOVERY, HALF_LOAD} & {*arguments.only} and PLAIN not in arguments.only:
        parser.error(f"{RECOVERY} and {HALF_LOAD} need {PLAIN}")
    return arguments


def main() -> None:
    arguments, figures = read_arguments(), Figures(describe_machine())
    # A collection of millions of rows would stall the sender and the clocks of this process.
    gc.disable()
    with open_bench(arguments.log, arguments.fines) as bench:
        workload = Workload(read_rows(bench.log))
        workload = workload.sample(arguments.events) if arguments.events else workload
        uvloop.run(measure(Rounds(Arena(bench), workload, figures, arguments.seconds), figures, arguments))
    print(report.markdown(figures))
    print(f"The report, the figures and the chart are in {arguments.to}.", file=sys.stderr)
    sys.exit(0 if all(target.is_met for target in targets.measured(figures)) else 1)


if __name__ == "__main__":
    main()

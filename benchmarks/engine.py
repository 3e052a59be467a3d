"""Runs the Fine chart on the same events in the engine alone, in python-statemachine and in sismic, in turn.

Each run is timed by its process's CPU clock, and counts only if its result is exact.
"""

import argparse
import csv
import gzip
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from stateflows_es._fines import oracle, traffic

ENGINES = Path(__file__).parent / "engines"
OURS = "Stateflows"
PEERS = {"python-statemachine": "with_statemachine.py", "sismic": "with_sismic.py"}
LEAST_RATIO = 5
# The peers report these as states: the chart itself and its regions.
NOT_STATES = {"Fine", "Notice", "Balance", "Appeal"}

Stories = dict[str, list[tuple[str, int, str]]]


class Run(NamedTuple):
    sending: float
    creating: float


def read_stories(log: Path, fines: int) -> Stories:
    """The whole stories of so many fines, spread evenly over the log."""
    stories: Stories = {}
    with (gzip.open if log.suffix == ".gz" else open)(log, "rt", newline="") as file:
        for row in csv.DictReader(file):
            stories.setdefault(row["case_id"], []).append((row["activity"], int(row["cents"] or 0), row["dismissal"]))
    return dict(list(stories.items())[:: max(len(stories) // fines, 1)][:fines])


def expected_results(stories: Stories) -> dict[str, Any]:
    expected = oracle.Expected((name, *step) for name, story in stories.items() for step in story)
    return {
        name: {"states": set(case["states"]), "data": case["data"], "receipts": expected.receipts.get(name, [])}
        for name, case in expected.instances.items()
    }


def run(python: Path | str, script: str, stories: Path, expected: dict[str, Any]) -> Run:
    output = json.loads(subprocess.check_output([python, ENGINES / script, stories]))
    found = {name: case | {"states": set(case["states"]) - NOT_STATES} for name, case in output["results"].items()}
    if found != expected:
        sys.exit(f"{script} gave the wrong result.")
    return Run(output["sending"], output["creating"])


def report(runs: dict[str, list[Run]], events: int, fines: int) -> bool:
    rates = {name: [events / run.sending for run in results] for name, results in runs.items()}
    ratios = {name: statistics.median(rates[OURS]) / statistics.median(rates[name]) for name in runs}
    print(f"\n{events:,} events of {fines:,} fines, median of {len(runs[OURS])}\n")
    print("| Engine alone | Events/s | Range | Stateflows' rate to its | Not counted: µs to create a fine |")
    print("|---|--:|--:|--:|--:|")
    for name, results in runs.items():
        speed = f"{statistics.median(rates[name]):,.0f} | {min(rates[name]):,.0f} to {max(rates[name]):,.0f}"
        creating = statistics.median(run.creating for run in results) / fines * 1e6
        print(f"| {name} | {speed} | {ratios[name]:.2f} | {creating:,.0f} |")
    is_met = all(ratios[name] >= LEAST_RATIO for name in PEERS)
    print(f"\nThe target of {LEAST_RATIO} times each peer is {'met' if is_met else 'MISSED'}.")
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, required=True, help="an interpreter that has peers.txt installed")
    parser.add_argument("--log", type=Path, help="a real log; by default, made-up traffic")
    parser.add_argument("--fines", type=int, default=5000, help="how many fines to take from the log, or make up")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="stateflows-bench-") as scratch:
        log, stories_file = arguments.log or Path(scratch, "fines.csv"), Path(scratch, "stories.json")
        if not arguments.log:
            traffic.write_log(log, arguments.fines, seed=1)
        stories = read_stories(log, arguments.fines)
        stories_file.write_text(json.dumps(stories))
        expected = expected_results(stories)
        runs: dict[str, list[Run]] = {name: [] for name in (OURS, *PEERS)}
        for number in range(arguments.rounds):
            runs[OURS].append(run(sys.executable, "with_stateflows.py", stories_file, expected))
            for name, script in PEERS.items():
                runs[name].append(run(arguments.peer_python, script, stories_file, expected))
            print(f"Round {number + 1} of {arguments.rounds} is done.", file=sys.stderr)
    sys.exit(0 if report(runs, sum(map(len, stories.values())), len(stories)) else 1)


if __name__ == "__main__":
    main()

"""Runs the trial's workload on three brokers and three workers, under faults, and checks what was committed."""

import argparse
import logging
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import uvloop

from tests.trials.chaos.plans import Short, Timed
from tests.trials.chaos.run import run

_WRONGS_SHOWN = 30


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.trials.chaos", description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, default=30, help="how long the faults go on")
    length.add_argument("--short", action="store_true", help="a fixed dozen of faults")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the faults and the traffic")
    arguments = parser.parse_args()
    plan = Short(arguments.seed) if arguments.short else Timed(arguments.seed, arguments.minutes)

    # Nothing from the shell may point a client or a worker at another cluster.
    for name in [name for name in os.environ if name.startswith("STATEFLOWS_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    logging.basicConfig(filename=directory / "clients.log", format="%(asctime)s %(name)s %(message)s")
    print(f"seed {plan.seed}. The logs are in {directory}, and stay there unless the run passes", flush=True)

    if wrongs := uvloop.run(run(plan, directory)):
        sys.exit("\n".join([*wrongs[:_WRONGS_SHOWN], f"seed {plan.seed} has failed in {len(wrongs)} ways"]))
    shutil.rmtree(directory)
    print(f"seed {plan.seed} has passed")


main()

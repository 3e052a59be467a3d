"""`make simulate SEEDS=n FIRST=seed`. A single seed prints its whole trace."""

import argparse
import gc
import os
import sys
import time
from collections import Counter
from multiprocessing import Pool

from tests.trials.simulation.run import simulate

_SHOWN_FAILURES = 10


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given = parser.parse_args(arguments)
    if min(given.seeds, given.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    began, faults, work, failed = time.monotonic(), Counter(), Counter(), []
    for count, report in enumerate(_reports(range(given.first, given.first + given.seeds), given.jobs), 1):
        faults += report.faults
        work += report.work
        if given.seeds == 1:
            print(report.describe(len(report.trace)), f"digest {report.digest}", sep="\n")
        elif report.violations and len(failed) < _SHOWN_FAILURES:
            print(report.describe(), flush=True)
        failed += [report.seed] if report.violations else []
        if count % 500 == 0:
            print(f"{count:,} seeds run, {len(failed)} failed", flush=True)
    print(f"{given.seeds:,} seeds from {given.first} in {time.monotonic() - began:,.0f} s:", _listed(work))
    print(f"{faults.total():,} faults:", _listed(faults))
    print(f"failed: {' '.join(map(str, failed))}" if failed else "all passed")
    return bool(failed)


def _reports(seeds, jobs):
    if min(jobs, len(seeds)) == 1:
        yield from map(simulate, seeds)  # in this process, where a debugger works
        return
    with Pool(jobs) as pool:
        yield from pool.imap(simulate, seeds)


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))


if __name__ == "__main__":
    gc.freeze()
    sys.exit(main())

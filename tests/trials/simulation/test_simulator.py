"""The simulator itself: it repeats a seed exactly, makes every fault, and tells how to repeat a failure."""

import os
import subprocess
import sys

import pytest

from tests.support.stage import REPOSITORY
from tests.trials.mutations.rewriting import rewritten
from tests.trials.simulation.__main__ import main
from tests.trials.simulation.nemesis import KINDS
from tests.trials.simulation.run import simulate

_PRINT_DIGESTS = "from tests.trials.simulation.run import simulate; print(*(simulate(s).digest for s in (5, 4, 3)))"


def test_a_seed_gives_the_same_run_in_another_process_whatever_ran_before_it():
    digests = [simulate(seed).digest for seed in (3, 4, 5)]
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output(
        [sys.executable, "-c", _PRINT_DIGESTS], cwd=REPOSITORY, env=environment, text=True
    )
    assert printed.split() == digests[::-1]
    assert len(set(digests)) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_fault_strikes_and_is_survived(kind):
    for seed in range(50):
        report = simulate(seed, kinds_of_fault=[kind], operations=15, upgrade_at=0)
        assert not report.violations, report.describe()
        if report.faults[kind]:
            break
    assert report.faults.keys() == {kind}
    assert report.work["commits"]


def test_a_failure_prints_its_seed_and_a_short_trace(capsys):
    with rewritten("runtime.partition:Partition._commit", "self._room.set()", "raise ValueError('broken')"):
        assert main(["--seeds", "2", "--first", "7", "--jobs", "1"])
    printed = capsys.readouterr().out
    for seed in 7, 8:
        assert f"seed {seed} failed: make simulate SEEDS=1 FIRST={seed}\n" in printed
    assert "A.1 starts" in printed and "is stopped: ValueError" in printed
    assert printed.endswith("failed: 7 8\n")
    assert printed.count("\n") < 100

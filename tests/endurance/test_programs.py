"""The long runs still come to an exact result at a small size, and can miss. Their timings are not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stage import REPOSITORY

pytestmark = pytest.mark.acceptance


def run(script, *arguments):
    """A program prints its table only after it has checked its results."""
    command = [sys.executable, f"benchmarks/{script}", *map(str, arguments)]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines() if line[:2] == "| "]
    return done, rows[1:]


def test_instances_are_exact_before_and_after_a_recovery_under_the_cap():
    done, rows = run("capacity.py", "--instances", 2000, "--sample", 100)
    assert done.returncode == 0, done.stderr
    assert [row[1] for row in rows] == ["2,000", "100"] * 2


def test_a_worker_that_passes_the_cap_is_killed():
    done, rows = run("capacity.py", "--instances", 1, "--sample", 1, "--cap", 20)
    assert (done.returncode, rows) == (1, [])
    assert "The worker was killed at" in done.stderr


def test_both_histories_recover_at_once_and_at_rest():
    done, rows = run("recovery.py", "--instances", 200, "--rounds", 1, "--rest", 0)
    assert [row[1] for row in rows] == ["1", "10 or more", "Ratio"] * 2, done.stderr


@pytest.mark.parametrize(("seconds", "code"), [(1.5, 0), (1.6, 1)])
def test_a_recovery_that_takes_more_than_half_as_long_again_is_a_miss(seconds, code):
    pair = f"Run(1, 1, 1, 0, 0), Run({seconds}, 1, 1, 0, 0)"
    program = f"from recovery import *; sys.exit(not report({{AT_REST: [({pair})]}}, 1, 1))"
    done = subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY / "benchmarks", capture_output=True)
    assert (done.returncode, done.stderr) == (code, b"")


def test_the_soak_finds_each_kind_of_leak():
    done, rows = run("soak.py", "--minutes", 0, "--waves", 1, "--file", Path(__file__).with_name("leaky.py"))
    assert [row[-1] for row in rows] == ["GROWS"] * 6, done.stdout + done.stderr
    # Far more than a sound worker gains while it warms up.
    megabytes, allocations = (float(row[4].replace(",", "")) for row in rows[:2])
    assert megabytes > 12 and allocations > 12_000
    assert done.returncode == 1

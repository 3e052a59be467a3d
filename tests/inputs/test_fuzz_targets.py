"""The fuzzer's targets, on their seeds, and the fuzzer itself."""

import subprocess
import sys
from pathlib import Path

import pytest

from fuzz.targets import TARGETS

ROOT = Path(__file__).parents[2]
BREAKING_KEYS = """
import runpy, stateflows_es.model.keys as keys
keys.canonical = lambda text: text
runpy.run_module("fuzz", run_name="__main__")
"""


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_takes_its_seeds_and_survives_their_beginnings(name):
    target = TARGETS[name]
    assert target.seeds and all(map(target.check, target.seeds))
    assert False in {target.check(seed[:end]) for seed in target.seeds for end in range(0, len(seed), 7)}


def fuzz(failures, *arguments, how=("-m", "fuzz")):
    command = [sys.executable, *how, "--seed", "1", "--runs", "300", "--failures", failures, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.acceptance
def test_atheris_runs_every_target(tmp_path):
    finished = fuzz(tmp_path, "--seconds", "1")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert [line.partition(":")[0] for line in finished.stdout.splitlines() if "no finding" in line] == [*TARGETS]


@pytest.mark.acceptance
def test_a_finding_fails_the_run_and_its_input_is_kept(tmp_path):
    finished = fuzz(tmp_path, "keys", how=("-c", BREAKING_KEYS))
    [kept] = (tmp_path / "keys").iterdir()
    assert finished.returncode == 1 and f"keys: FAILED\nThe input is in {kept}" in finished.stdout

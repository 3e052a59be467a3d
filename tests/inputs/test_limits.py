"""Each limit of docs/limits.md is tried at its value and just past it, under the caps that the page states."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.inputs.limits import TRIALS

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "limits.md").read_text()
ROWS = [line[2:-2].split(" | ") for line in PAGE.splitlines() if line.startswith("| ") and "| Limit |" not in line]
MEBIBYTES, SECONDS = map(int, re.search(r"(\d+) MiB of memory and (\d+) s of processor time", PAGE).groups())


def value_of(text):
    number, unit = re.fullmatch(r"([\d,]+)(?: (MiB|bytes|characters|levels|digits))?(?: †)?", text).groups()
    return int(number.replace(",", "")) << 20 * (unit == "MiB")


@pytest.fixture(scope="module")
def attempt():
    command, pipe = [sys.executable, "-m", "tests.inputs.limits"], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe, text=True) as runner:

        def attempt(row, limit, mebibytes=MEBIBYTES, seconds=SECONDS):
            order = {"row": row, "limit": limit, "mebibytes": mebibytes, "seconds": seconds}
            print(json.dumps(order), file=runner.stdin, flush=True)
            return json.loads(runner.stdout.readline())

        yield attempt


def test_every_row_has_a_trial_and_every_trial_a_row():
    assert sorted(row for row, _, _ in ROWS) == sorted(TRIALS)


@pytest.mark.parametrize(
    ("row", "stated", "beyond"),
    [
        pytest.param(*row, id=trial.function.__name__, marks=[pytest.mark.acceptance] * trial.is_slow)
        for row in ROWS
        if (trial := TRIALS.get(row[0]))
    ],
)
def test_a_limit_is_taken_at_its_value_and_not_past_it(attempt, row, stated, beyond):
    answer = attempt(row, limit := value_of(stated))
    assert "said" in answer, answer["fault"]
    at_it, past_it = answer["said"]
    assert at_it == ""
    assert TRIALS[row].says.format(n=limit) in past_it
    verdicts = re.findall(r"`([A-Z][a-z]+[A-Za-z]*|\d{3})`(?! raises)", beyond)
    assert not verdicts or f"{verdicts[-1]}: " in past_it


def test_a_trial_that_needs_more_memory_fails(attempt):
    assert "MemoryError" in attempt("Row in a file", MEBIBYTES << 20)["fault"]


@pytest.mark.acceptance
def test_a_trial_that_needs_more_time_fails(attempt):
    # One more than the partition starts, so the trial waits for ever.
    assert attempt("Streams that run at once", 1001, seconds=1) == {"fault": "it ended with SIGXCPU"}

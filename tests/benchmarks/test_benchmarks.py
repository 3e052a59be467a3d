"""The benchmarks still run to an exact result. Whether they meet their targets is not for a test to judge."""

import subprocess
import sys

import pytest

from tests.support.stage import REPOSITORY

pytestmark = pytest.mark.acceptance


def first_cells(script, *arguments):
    """A benchmark prints its tables only after it has checked its results."""
    command = [sys.executable, f"benchmarks/{script}", *map(str, arguments)]
    tables = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True).stdout
    return [line.split("|")[1].strip() for line in tables.splitlines() if line.startswith("| ")]


def test_every_engine_runs_the_fine_chart_to_an_exact_result():
    cells = first_cells("engine.py", "--peer-python", ".venv-peers/bin/python", "--fines", 1000, "--rounds", 1)
    assert cells[1:] == ["Stateflows", "python-statemachine", "sismic"]


def test_the_timer_benchmark_measures_cost_and_lateness_with_and_without_pending_timers():
    cells = first_cells("timers.py", "--pending", 2000, "--turns", 1000, "--rounds", 1, "--rings", 5)
    assert cells == ["Other timers pending", "0", "2,000"] * 2


def test_the_call_benchmark_measures_calls_against_bare_round_trips_and_turns_beside_waiting_ones():
    cells = first_cells("calls.py", "--calls", 20, "--waiters", 50, "--turns", 500, "--rounds", 1)
    assert (cells[3:6], len(cells)) == (["Call", "Joined call", "50 others waiting"], 9)


def test_the_stream_benchmark_measures_two_lengths_of_stream_beside_the_fines():
    cells = first_cells("streams.py", "--tokens", 500, "--fines", 200, "--rounds", 1)
    assert cells[1].endswith(" events of fines")
    assert cells[2:] == ["500 streamed tokens", "5,000 streamed tokens", "Tokens", "500", "5,000"]


def test_the_replay_benchmark_measures_speed_beside_the_worker_and_memory_on_two_lengths_of_log():
    cells = first_cells("replay.py", "--fines", 50, "--rounds", 1)
    assert cells[1:4] == ["Worker", "`replay`", "`replay --processes 2`"]
    assert cells[5:] == ["`replay`", "`verify`", "`rebuild`", "`history KEY`"]


def test_the_metrics_benchmark_measures_a_worker_with_and_without_them():
    assert first_cells("metrics.py", "--fines", 100, "--rounds", 1) == ["Metrics", "Off", "On"]


def test_the_gateway_benchmark_measures_posts_beside_sends_singly_and_at_once():
    assert first_cells("gateway.py", "--events", 20, "--at-once", 2) == ["", "`Client.send`", "POST, with a token"] * 2

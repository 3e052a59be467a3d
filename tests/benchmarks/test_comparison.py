"""`make bench` at a tiny size, without the peers that are slow to install. Its verdicts are not for a test to judge."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.stage import REPOSITORY

pytestmark = pytest.mark.acceptance

CONTENDERS = ["plain", "default", "async", "ids", "two-workers", "aiokafka", "quix"]


def compare(results, *arguments, root=REPOSITORY):
    command = [sys.executable, root / "benchmarks/compare.py", "--rounds", "1", "--to", results, *arguments]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


@pytest.mark.timeout(400)
def test_it_writes_a_report_the_figures_and_a_chart_and_exits_with_its_verdict(tmp_path):
    parts = *CONTENDERS, "recovery", "half-load", "idle", "journal"
    ended = compare(tmp_path, "--fines", "300", "--seconds", "2", "--only", *parts)

    assert "| Brokers |" in ended.stdout, ended.stderr
    assert ended.stdout.strip() == (tmp_path / "report.md").read_text().strip()
    assert ended.returncode == ("MISSED" in ended.stdout)
    assert len([line for line in ended.stdout.splitlines() if "| met" in line or "MISSED" in line]) == 7
    runs = json.loads((tmp_path / "figures.json").read_text())["runs"]
    assert sorted(runs) == sorted(CONTENDERS)
    assert "changelog" in runs["quix"][0]["stored_bytes"]
    # Only if the app has really turned `publish_info` on.
    assert runs["default"][0]["stored_bytes"]["retained"] > runs["plain"][0]["stored_bytes"]["retained"]
    assert "Quix Streams" in ElementTree.parse(tmp_path / "throughput.svg").getroot().itertext()


@pytest.mark.parametrize(
    ("contender", "program", "right", "wrong"),
    [
        ("aiokafka", "peers/rules.py", 'data.get("cents", 0)', 'data.get("cents", 0) + 1'),
        ("async", "apps/async_fines.py", "return handler(ctx, event)", "return False"),
    ],
)
def test_a_wrong_result_is_refused(tmp_path, contender, program, right, wrong):
    for directory in "benchmarks", "examples/fines":
        shutil.copytree(REPOSITORY / directory, tmp_path / directory)
    broken = tmp_path / "benchmarks/comparison" / program
    broken.write_text(broken.read_text().replace(right, wrong))

    ended = compare(tmp_path / "results", "--fines", "50", "--only", contender, root=tmp_path)

    assert "A run gave the wrong result: F" in ended.stderr
    assert (ended.returncode, ended.stdout) == (1, "")
    assert not (tmp_path / "results").exists()

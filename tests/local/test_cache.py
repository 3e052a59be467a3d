import os
import subprocess
import sys
from pathlib import Path

import pytest

from stateflows_es.local.cache import Download, cache_directory, fetch_once
from stateflows_es.model.errors import StateflowsError
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("empty_cache")

FETCH = """
import sys
from stateflows_es.local.cache import fetch_once
command = ["sh", "-c", sys.argv[1]]
fetch_once("thing", "a thing", lambda download: download.run(command, env={}, progress="(.+)"))
"""


def fetching(script: str) -> subprocess.Popen[str]:
    return subprocess.Popen([sys.executable, "-c", FETCH, script], stderr=subprocess.PIPE, text=True)


def says_it_waits(fetcher: subprocess.Popen[str]) -> bool:
    assert fetcher.stderr is not None
    return "Waiting for another download of a thing" in fetcher.stderr.readline()


@pytest.fixture
def gate(tmp_path: Path) -> Path:
    """A pipe that holds a script until the test writes to it."""
    os.mkfifo(tmp_path / "gate")
    return tmp_path / "gate"


def fetched_files(cache: Path) -> set[str]:
    return {file.name for file in cache.glob("downloads/thing/[!.]*")}


@pytest.mark.parametrize("value", ["", "relative"])
def test_an_unusable_xdg_cache_home_is_ignored(monkeypatch: pytest.MonkeyPatch, value: str) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", value)
    assert cache_directory() == Path.home() / ".cache" / "stateflows"


def test_a_concurrent_download_waits_and_shares_the_result(empty_cache: Path, gate: Path) -> None:
    with fetching(f"touch first; cat '{gate}'") as first:
        wait_until(lambda: fetched_files(empty_cache))
        with fetching("touch second") as second:
            waited = says_it_waits(second)
            gate.write_text("")
            second.communicate()
        first.communicate()
    assert waited
    assert (first.returncode, second.returncode) == (0, 0)
    assert fetched_files(empty_cache) == {"first"}


def test_a_killed_download_is_redone_once_its_program_has_ended(empty_cache: Path, gate: Path) -> None:
    with fetching(f"touch partial; cat '{gate}'; touch \"$PWD/late\"") as first:
        wait_until(lambda: fetched_files(empty_cache))
        first.kill()
    with fetching("touch whole") as second:
        waited = says_it_waits(second)
        gate.write_text("")
        second.communicate()
    assert waited
    assert fetched_files(empty_cache) == {"whole"}


def test_a_failed_download_gives_its_cause_and_is_tried_again() -> None:
    def fail(download: Download) -> None:
        download.run(["sh", "-c", "echo 'ERROR: no route'; echo goodbye; exit 1"], env={}, progress="(.+)")

    for _ in range(2):
        with pytest.raises(StateflowsError, match="Could not fetch a thing: no route"):
            fetch_once("thing", "a thing", fail)

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from stateflows_es.local.daemon import Daemon
from stateflows_es.local.locks import exclusive
from stateflows_es.model.errors import StateflowsError
from tests.support.waiting import wait_until

IGNORES_SIGTERM = """
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("ready", flush=True)
signal.pause()
"""


@pytest.fixture
def daemon(tmp_path: Path) -> Daemon:
    return Daemon(tmp_path / "pid", tmp_path / "log", signature=f"daemon of {tmp_path}")


@pytest.fixture
def stranger() -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


def was_never_signalled(stranger: subprocess.Popen[bytes]) -> bool:
    stranger.communicate()
    return stranger.returncode == 0


def test_a_reused_pid_is_not_signalled(daemon: Daemon, stranger: subprocess.Popen[bytes]) -> None:
    daemon.pid_file.write_text(f"{stranger.pid}\n")
    assert not daemon.is_running()
    daemon.stop()
    daemon.kill()
    assert was_never_signalled(stranger)


def test_a_pid_from_another_container_is_not_signalled(daemon: Daemon, stranger: subprocess.Popen[bytes]) -> None:
    daemon.pid_file.write_text(f"{stranger.pid}\n")
    with exclusive(daemon.pid_file, waiting_for="nobody"), pytest.raises(StateflowsError, match="container"):
        daemon.kill()
    assert was_never_signalled(stranger)


def test_a_process_that_will_not_stop_is_killed(daemon: Daemon, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("stateflows_es.local.daemon._SECONDS_TO_END", 0.5)
    daemon.spawn([sys.executable, "-c", IGNORES_SIGTERM, daemon.signature], os.environ)
    try:
        wait_until(lambda: "ready" in daemon.log.read_text())
        assert daemon.is_running()
        daemon.stop()
        assert not daemon.is_running()
    finally:
        daemon.kill()


def test_a_process_that_is_still_starting_is_killed(daemon: Daemon, monkeypatch: pytest.MonkeyPatch) -> None:
    daemon.spawn([sys.executable, "-c", IGNORES_SIGTERM, daemon.signature], os.environ)
    try:
        with monkeypatch.context() as patch:
            # Linux shows no command line in the middle of an exec.
            command_lines = iter(["", ""])
            patch.setattr("stateflows_es.local.daemon._command_line", lambda _: next(command_lines, daemon.signature))
            daemon.kill()
        assert not daemon.is_running()
    finally:
        daemon.kill()

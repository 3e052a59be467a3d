"""The package works outside this checkout, with the dependencies that pip picks by itself."""

import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.fines.logs import real_log
from tests.support.stage import COMMAND, REPOSITORY

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(900)]


def run(*command, cwd):
    finished = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture
def clone(tmp_path):
    """The checkout as it is now, without what git ignores."""
    clone = tmp_path / "clone"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).splitlines():
        if (REPOSITORY / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, clone / name, follow_symlinks=False)
    return clone


def demo_of(requirement, directory, *options):
    run(sys.executable, "-m", "venv", "venv", cwd=directory)
    run(directory / "venv/bin/pip", "install", requirement, cwd=directory)
    # From within the checkout, Python imports that in place of what is installed.
    run(directory / "venv/bin/python", "-m", "examples.sepsis", "--help", cwd=directory / "clone")
    shutil.rmtree(directory / "clone")
    return run(directory / "venv/bin/stateflows", "demo", *options, cwd=directory)


def test_a_wheel_has_every_file_and_without_extras_runs_the_demo_and_names_them(clone, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=clone)
    [wheel] = tmp_path.glob("*.whl")
    files = {str(path.relative_to(clone)) for path in clone.glob("stateflows_es/**/*") if path.is_file()}
    assert {".py", ".typed", ".xml", ".sql", ".html", ".js", ".css"} <= {Path(name).suffix for name in files}
    assert files - set(ZipFile(wheel).namelist()) == set()

    output = demo_of(wheel, tmp_path)
    assert "Exact: all 25,000 fines match" in output
    assert "Killed the worker" in output and "and 0 to go" not in output

    stateflows = tmp_path / "venv/bin/stateflows"
    usage = run(stateflows, "--help", cwd=tmp_path)
    for command, extra in {"gateway": "http", "dev": "http", "projector": "postgres", "list": "postgres"}.items():
        assert f"\n  {command} " in usage
        finished = subprocess.run(
            [stateflows, command, "--prefix", "shop"], cwd=tmp_path, capture_output=True, text=True
        )
        assert finished.returncode == 1
        assert finished.stderr.startswith(f"error: this needs the {extra} extra"), finished.stderr


def test_a_git_url_runs_the_demo(clone, tmp_path):
    run("git", "init", cwd=clone)
    run("git", "add", "--all", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All", cwd=clone)
    assert "Exact: all 10,000 fines match" in demo_of(f"git+{clone.as_uri()}", tmp_path, "--fines", "10000")


def test_the_demo_takes_a_real_log(tmp_path):
    log = real_log(tmp_path, cases=20_000)
    assert "Exact: all 20,000 fines match" in run(*COMMAND, "demo", "--log", log.file, cwd=tmp_path)

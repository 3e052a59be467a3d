"""The guide's blocks are one test module, which passes pytest and strict mypy."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "testing.md").read_text()
MODULE = "\n\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
TYPES = """
from typing import assert_type

def check(host: TestHost) -> None:
    assert_type(host.data(ann), Account)
    assert_type(host.data(ann.in_tenant("other")), Account)
    assert_type(host.data(StateMachine("Plain")["1"]), None)
    assert_type(host.published(Ended, by=ann), list[Ended])
"""


def run(*arguments, cwd):
    finished = subprocess.run([sys.executable, "-m", *arguments], cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture
def module(tmp_path):
    (tmp_path / "test_trials.py").write_text(MODULE + TYPES)
    return tmp_path / "test_trials.py"


def test_its_tests_pass_with_no_warning_and_the_host_is_not_collected(module):
    options = "-W", "error", "-o", "asyncio_mode=auto", "-o", "asyncio_default_fixture_loop_scope=function"
    assert f" {MODULE.count('def test_')} passed in " in run("pytest", *options, cwd=module.parent)


def test_it_passes_strict_mypy_and_what_the_host_returns_is_typed(module):
    options = "--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/guide"
    assert "no issues found in 1 source file" in run("mypy", *options, module, cwd=ROOT)

"""The blocks of each of these pages are one test module, which passes pytest and strict mypy."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODULES = {
    page: "\n\n".join(re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text(), re.S | re.M))
    for page in (
        "testing",
        "time",
        "failure",
        "lifecycle",
        "hooks",
        "notifications",
        "actions",
        "entities",
        "sources",
        "embedding",
        "calls",
        "activities",
        "streams",
        "upgrading",
        "dead-letters",
        "http",
        "authorization",
        "resources",
    )
}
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
def modules(tmp_path):
    for page, text in MODULES.items():
        (tmp_path / f"test_{page.replace('-', '_')}.py").write_text(text + TYPES * (page == "testing"))
    return sorted(tmp_path.glob("*.py"))


def test_their_tests_pass_with_no_warning_and_the_host_is_not_collected(modules):
    options = "-W", "error", "-o", "asyncio_mode=auto", "-o", "asyncio_default_fixture_loop_scope=function"
    counts = [text.count("def test_") for text in MODULES.values()]
    assert all(counts) and f"{sum(counts)} passed in " in run("pytest", *options, cwd=modules[0].parent)


def test_they_pass_strict_mypy_and_what_the_host_returns_is_typed(modules):
    options = "--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/guide"
    assert f"no issues found in {len(MODULES)} source files" in run("mypy", *options, *modules, cwd=ROOT)

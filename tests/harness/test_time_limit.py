import re
import subprocess
import sys

HANGS = """
import asyncio
import time
from contextlib import suppress

import pytest


async def test_a_task_has_the_thread():
    async def block():
        time.sleep(1000)

    task = asyncio.create_task(block())
    await asyncio.Event().wait()


async def test_the_first_alarm_is_caught():
    with suppress(BaseException):
        time.sleep(1000)
    await asyncio.Event().wait()


@pytest.fixture
async def endless_teardown():
    yield
    await asyncio.Event().wait()


async def test_a_failure_leaves_the_teardown_waiting(endless_teardown):
    assert False


@pytest.mark.timeout(60)
async def test_the_run_goes_on():
    await asyncio.sleep(0)
"""


def test_each_kind_of_hang_fails_its_test_and_the_run_goes_on(tmp_path, pytestconfig):
    hangs = tmp_path / "test_hangs.py"
    hangs.write_text(HANGS)
    command = [sys.executable, "-m", "pytest", "-c", pytestconfig.inipath, "-p", "tests.conftest", "--timeout=1"]
    run = subprocess.run(
        [*command, "-p", "no:cacheprovider", "--tb=native", hangs],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert re.search(r"3 failed, 1 passed, .*1 error in ", run.stdout), run.stdout
    assert len(re.findall(r"^SystemExit: Timeout", run.stdout, re.MULTILINE)) >= 3

import re
import subprocess
import sys

import pytest

from tests.support.stage import REPOSITORY
from tests.trials.chaos.plans import Short

pytestmark = pytest.mark.acceptance


@pytest.mark.timeout(600)
def test_a_dozen_faults_on_three_brokers_lose_and_repeat_nothing():
    command = [sys.executable, "-m", "tests.trials.chaos", "--short", "--seed", "1"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(rf"^faults: {Short.least_faults},", done.stdout, re.MULTILINE)

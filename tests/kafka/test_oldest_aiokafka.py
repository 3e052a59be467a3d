"""The other tests run on the newest aiokafka that the package allows. Faust's environment has the oldest."""

import os
import subprocess
import sys

import pytest

from tests.support.stage import REPOSITORY

pytestmark = pytest.mark.acceptance


@pytest.mark.timeout(600)
def test_the_adapter_keeps_its_contract_and_its_guards(tmp_path):
    [packages] = REPOSITORY.glob(".venv-faust/lib/*/site-packages")
    for name in "aiokafka", "async_timeout":
        (tmp_path / name).symlink_to(packages / name)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run([sys.executable, *arguments], cwd=REPOSITORY, env=environment, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    minor = run("-c", "import aiokafka; print(aiokafka.__version__)").rpartition(".")[0]
    assert f"zstd]>={minor}," in (REPOSITORY / "pyproject.toml").read_text()
    run("-m", "pytest", "-k", "kafka", "tests/contract/test_log.py", "tests/kafka/test_aiokafka_defects.py")

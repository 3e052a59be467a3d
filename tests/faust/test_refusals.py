import os
import subprocess
import sys
from pathlib import Path

import aiokafka
import pytest

from tests.faust.support import BIN
from tests.support.stage import REPOSITORY

ADVICE = "run pip install '.[faust]'"
REFUSALS = {
    "notifications(new(processing_guarantee='exactly_once'), 'bank', Deposited)": "exactly_once commits output and",
    "notifications(new(broker='confluent://127.0.0.1:1'), 'bank', Deposited)": "only with Faust's own aiokafka driver",
    "app = new(); app.consumer; notifications(app, 'bank', Deposited)": "has already made a consumer",
    "notifications(bank, new(), Deposited)": "takes a faust.App first",
    "notifications(new(), 'no prefix', Deposited)": "takes a Stateflows App or a prefix",
    "notifications(new(), bank)": "takes at least one Event class",
    "notifications(new(), bank, 'Deposited')": "takes Event classes",
    "asyncio.run(notifications(new(), bank, Deposited).send(value=b'{}'))": "only a Stateflows worker writes to",
}
TRY_EACH = """
import asyncio, faust, sys
from stateflows_es import StateflowsError
from stateflows_es.faust import notifications
from tests.support.bank import Deposited, app as bank

def new(**options):
    return faust.App("refused", **{"broker": "kafka://127.0.0.1:1"} | options)

for statement in sys.argv[1:]:
    try:
        exec(statement)
        print("accepted")
    except StateflowsError as error:
        print(error)
"""


def last_line_of_importing(python, **environment):
    command = [python, "-c", "import stateflows_es.faust"]
    finished = subprocess.run(command, cwd=REPOSITORY, env=os.environ | environment, capture_output=True, text=True)
    return finished.stderr.splitlines()[-1]


def test_without_the_extra_the_import_says_what_to_install():
    assert last_line_of_importing(sys.executable).endswith(ADVICE)


@pytest.mark.acceptance
def test_beside_a_newer_aiokafka_the_import_says_what_to_install(tmp_path):
    assert not aiokafka.__version__.startswith("0.14.")
    (tmp_path / "aiokafka").symlink_to(Path(aiokafka.__file__).parent)
    line = last_line_of_importing(BIN / "python", PYTHONPATH=str(tmp_path))
    assert "parse_kafka_version" in line and line.endswith(ADVICE)


@pytest.mark.acceptance
def test_what_cannot_be_assured_is_refused():
    output = subprocess.check_output([BIN / "python", "-c", TRY_EACH, *REFUSALS], cwd=REPOSITORY, text=True)
    for line, wanted in zip(output.splitlines(), REFUSALS.values(), strict=True):
        assert wanted in line

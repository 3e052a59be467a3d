import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from examples.bank import app as bank
from tests.faust.support import BIN, published, transact
from tests.support.stage import REPOSITORY
from tests.support.waiting import until

EXAMPLE = REPOSITORY / "examples" / "turnover" / "app.py"
TYPES = """
from typing import assert_type
from examples.bank.app import Balance, app as the_bank

assert_type(notifications(app, "bank", Declined), faust.ChannelT[Notification[Declined]])
assert_type(
    notifications(app, the_bank, Declined, Transferred, Balance),
    faust.ChannelT[Notification[Declined | Transferred | Balance]],
)
"""


def test_the_guides_code_is_the_examples():
    guide = (REPOSITORY / "docs" / "faust.md").read_text()
    excerpts = re.findall(r"^```python\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    assert excerpts and [excerpt for excerpt in excerpts if excerpt not in EXAMPLE.read_text()] == []


@pytest.mark.acceptance
def test_it_passes_mypy_strict_with_fausts_own_types(tmp_path):
    (program := tmp_path / "program.py").write_text(EXAMPLE.read_text().replace("# mypy:", "#") + TYPES)
    # Not the project's settings, under which all of Faust is Any.
    options = "--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}"
    command = [sys.executable, "-m", "mypy", *options, "--python-executable", BIN / "python", program]
    checked = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.acceptance
async def test_it_sums_by_the_minute_of_publication_and_keeps_its_table_over_a_restart(bare_stage, faust_worker):
    stage = bare_stage
    stage.use(bank.app, "examples.bank.app:app")
    await stage.create(partitions=3)
    config = await stage.config("notifications")
    worker = faust_worker("examples.turnover.app")

    async def prints(worker, count):
        def lines():
            return re.findall(r"\d\d:\d\d \w+: \d+ cents", worker.log)

        await until(lambda: len(lines()) >= count or worker.poll() is not None)
        return lines()

    first, second = (datetime.now(UTC) - timedelta(minutes=ago) for ago in (10, 5))

    def transferred(cents, time):
        return published("Transferred", {"cents": cents}, time.isoformat())

    await transact(stage, transferred(666, first), commit=False)
    await transact(stage, transferred(1, first), transferred(20, second), transferred(300, first))
    assert await prints(worker, 3) == [
        f"{first:%H:%M} transferred: 1 cents",
        f"{second:%H:%M} transferred: 20 cents",
        f"{first:%H:%M} transferred: 301 cents",
    ]
    async with stage.worker(), stage.client() as client:
        await client[bank.transfer["1"]].send(bank.Transfer(source="ann", to="bob", cents=7))
    assert (await prints(worker, 4))[3].endswith(" declined: 7 cents")
    await worker.finish()

    await transact(stage, transferred(4000, first))
    assert await prints(faust_worker("examples.turnover.app"), 1) == [f"{first:%H:%M} transferred: 4301 cents"]
    assert (await stage.config("notifications"), await stage.partitions("notifications")) == (config, 3)

"""The guide's commands print what it shows, and its test passes on what they export."""

import subprocess
import sys

import pytest

from tests.docs.test_examples import assert_commands_print_what_is_shown, blocks
from tests.support.stage import REPOSITORY

GUIDE = REPOSITORY / "docs/schemas.md"


@pytest.mark.acceptance
def test_the_guide(tmp_path):
    (_, app), (_, test) = blocks(GUIDE, "python")
    (tmp_path / "billing.py").write_text(app)
    (module := tmp_path / "test_billing.py").write_text(f"{app}\n\n{test}")
    exporting, *changing = blocks(GUIDE, "console")
    options = "-W error -o asyncio_mode=auto -o asyncio_default_fixture_loop_scope=function"
    assert_commands_print_what_is_shown([exporting, ("sh", f"pytest {options}"), *changing], tmp_path)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "--cache-dir=.mypy_cache/guide"]
    checked = subprocess.run([*command, module], cwd=REPOSITORY, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout

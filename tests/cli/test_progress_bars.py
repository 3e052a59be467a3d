"""Long work shows a bar on a terminal, and nowhere else."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.cli.test_load import COLUMNS, write
from tests.support.bank import account
from tests.support.stage import COMMAND, REPOSITORY


def on_a_terminal(*arguments):
    """What a command shows with its results piped, and those results."""
    ours, theirs = pty.openpty()
    options = {"cwd": REPOSITORY, "env": os.environ | {"TERM": "xterm"}, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=theirs, **options) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as terminal, suppress(OSError):  # Linux ends a terminal with an error
            while chunk := terminal.read(4096):
                shown += chunk
        results = process.stdout.read()
    assert process.returncode == 0, shown
    return shown.decode(), results.decode()


@pytest.mark.acceptance
async def test_bars(stage):
    file = write(stage, 1, 2)
    for arguments, label in (
        (["load", file, *COLUMNS], "Loading deposits.csv"),
        (["worker", "--until-idle"], "Running events"),
        (["export"], "Exporting"),
        (["history", account["a"]], "Reading the journal"),
    ):
        shown, results = on_a_terminal(*arguments)
        assert label in shown and "━" in shown
        assert "\x1b" not in results
    assert (await stage.run("export")).err == ""

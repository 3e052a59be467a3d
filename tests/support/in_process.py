"""Commands that run in a thread of the test, where starting a process would take most of the time."""

import asyncio
import sys
from unittest.mock import Mock

import pytest

from stateflows_es.cli import interrupts, main
from tests.support.stage import Finished


def in_this_process(monkeypatch, capsys):
    """Gives a function like `Stage.run`, for one command at a time."""

    def call():
        with pytest.raises(SystemExit) as ending:
            main.main()
        return ending.value.code

    async def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["stateflows", *map(str, arguments)])
        finished = Finished(await asyncio.to_thread(call), *capsys.readouterr())
        assert finished.code == code, finished
        return finished

    for module in main, interrupts:
        monkeypatch.setattr(module, "signal", Mock())
    return run

"""One SIGTERM ends a command wherever it lands, and so does Ctrl-C at a question."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

PROGRAM = """
import asyncio, os, signal, socket, uvloop
from stateflows_es.cli import main
from stateflows_es.cli.interrupts import require_consent

class Signalling(asyncio.Protocol):
    def data_received(self, data):
        signal.raise_signal(signal.SIGTERM)

async def in_a_callback():
    ours, theirs = socket.socketpair()
    await asyncio.get_running_loop().create_connection(Signalling, sock=ours)
    theirs.send(b"x")
    await asyncio.Event().wait()

async def before_a_full_pipe():
    _, pipe = os.pipe()
    signal.raise_signal(signal.SIGTERM)
    while True:
        os.write(pipe, bytes(1 << 20))

async def at_a_question():
    require_consent("Go on?")

signal.signal(signal.SIGINT, signal.{ctrl_c})
main.commands = lambda prog_name: uvloop.run({place}())
try:
    main.main()
except BaseException as error:
    print("ended by", type(error).__name__)
"""


@pytest.mark.parametrize("ctrl_c", ["default_int_handler", "SIG_IGN"])
@pytest.mark.parametrize("place", ["in_a_callback", "before_a_full_pipe"])
def test_sigterm_is_not_lost(place, ctrl_c):
    program = PROGRAM.format(place=place, ctrl_c=ctrl_c)
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30)
    assert (ended.stdout, ended.stderr) == (b"ended by KeyboardInterrupt\n", b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_at_a_question_declines(number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    program = PROGRAM.format(place="at_a_question", ctrl_c="default_int_handler")
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        assert process.stdout.read(1) == b" "  # the end of the question
        wait_until(lambda: ") S " in Path(f"/proc/{process.pid}/stat").read_text())
        process.send_signal(number)
        process.wait(30)
        assert process.stdout.read() == b"ended by Abort\n"

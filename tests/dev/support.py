"""A project as a user has it, and `stateflows dev` running in it."""

import json
import re
import subprocess
import urllib.request
from pathlib import Path

from tests.support.stage import COMMAND
from tests.support.waiting import wait_until

SHOP = """
from stateflows_es import App, Event, Request, StateMachine
from words import GREETING


class Greet(Request[str]): ...


order = StateMachine("Order")
order.state("Unpaid", initial=True).on(Greet, do=lambda ctx, request: ctx.respond(request, GREETING))
app = App("shop", [order])
"""


class Dev(subprocess.Popen):
    def __init__(self, project, *options):
        self.project = project
        self._output = project / f"dev-{len(list(project.glob('*.log')))}.log"
        self._read = 0
        command = [*COMMAND, "dev", "-A", "shop.py:app", *map(str, options)]
        with self._output.open("w") as sink:
            super().__init__(command, cwd=project, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)

    @property
    def log(self):
        return self._output.read_text()

    def says(self, pattern):
        """Waits for this, behind whatever was last waited for."""
        search = re.compile(pattern).search
        wait_until(lambda: self.poll() is not None or search(self.log, self._read))
        match = search(self.log, self._read)
        assert match, self.log
        self._read = match.end()
        return match

    def is_ready(self):
        self.url = self.says(r"dev +\| The console is at (\S+)/dashboard\n")[1]
        self.shell_setup = self.says(r"\|   (.*export .*)\n")[1]

    def get(self, path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path) as response:
            return response.read().decode()

    def in_another_shell(self, arguments):
        script = f'stateflows() {{ "$0" -m stateflows_es "$@"; }}; {self.shell_setup}; stateflows {arguments}'
        return subprocess.check_output(["sh", "-c", script, COMMAND[0]], cwd=self.project, text=True)

    def greeting(self, instance):
        return json.loads(self.in_another_shell(f"send host/StateMachine/Order/{instance} Greet --json"))["response"]

    def processes(self):
        """The command lines of all that run in the project's directory, by pid, whoever their parent is by now."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "cwd").readlink() == self.project:
                    found[int(process.name)] = (process / "cmdline").read_text().replace("\0", " ")
            except OSError:
                continue
        return found

    def child(self, command):
        [pid] = [pid for pid, line in self.processes().items() if f"-m stateflows_es {command}" in line]
        return pid

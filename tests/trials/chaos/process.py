"""A child process that cannot outlive the run."""

import shutil
import signal
import subprocess

from tests.support.faults import freeze
from tests.support.stage import REPOSITORY
from tests.support.waiting import until

# The kernel sees to it, even if the run is killed while the child is frozen.
_DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")


class Process:
    """It may be started again and again. Each life has a log of its own."""

    def __init__(self, name, directory):
        self.name = name
        self.directory = directory / name.replace(" ", "-")
        self.directory.mkdir()
        self.disk = self.directory / "disk"
        self.logs = []
        self._child = None

    def spawn(self, command, env):
        self.logs.append(self.directory / f"life-{len(self.logs):03}.log")
        with self.logs[-1].open("w") as log:
            self._child = subprocess.Popen(
                [*_DIE_WITH_PARENT, *command],
                cwd=REPOSITORY,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def require_alive(self):
        if self._child:
            assert self._child.poll() is None, f"{self.name} has ended by itself: see {self.logs[-1]}"

    def kill(self):
        if child := self._child:
            self._child = None
            child.kill()
            child.wait()

    async def finish(self, *, ask=False):
        child, self._child = self._child, None
        if ask:
            child.terminate()
        try:
            await until(lambda: child.poll() is not None, 120)
        finally:
            child.kill()
        assert child.returncode == 0, f"{self.name} has ended with the code {child.returncode}: see {self.logs[-1]}"

    def freeze(self):
        freeze(self._child.pid)

    def thaw(self):
        self._child.send_signal(signal.SIGCONT)

    def wipe(self):
        shutil.rmtree(self.disk)

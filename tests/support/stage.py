"""One deployment on the shared broker, and the workers, clients and commands that use it."""

import asyncio
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from stateflows_es import Client, Worker
from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import open_log
from stateflows_es.model.keys import Key
from stateflows_es.replay.export import export_partition
from stateflows_es.settings import Settings
from stateflows_es.worker import open_owner
from tests.support import bank
from tests.support.cluster import Cluster

REPOSITORY = Path(__file__).parents[2]
COMMAND = (sys.executable, "-m", "stateflows_es")


def answering(answer, *arguments, stderr=subprocess.PIPE):
    """Runs a command at a terminal on which the answer has been typed."""
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "wb", 0) as keyboard, os.fdopen(theirs) as terminal:
        keyboard.write(answer)
        command = [*COMMAND, *arguments]
        return subprocess.run(command, cwd=REPOSITORY, stdin=terminal, stdout=subprocess.PIPE, stderr=stderr, text=True)


def event(instance, type_name, data=None, **attributes):
    """A record for an account."""
    return bank.account[instance].key, {"type": type_name, "data": data, **attributes}


def deposit(instance, cents, **attributes):
    return event(instance, "Deposit", {"cents": cents}, **attributes)


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Process(subprocess.Popen):
    """A command in the background."""

    def __init__(self, arguments, output):
        self._output = output
        with output.open("w") as sink:
            super().__init__([*COMMAND, *arguments], cwd=REPOSITORY, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)

    @property
    def log(self):
        return self._output.read_text()


class Stage(Cluster):
    def __init__(self, servers, directory, monkeypatch):
        super().__init__(servers, f"t{uuid4().hex[:12]}")
        self.directory = directory
        self.state_dir = directory / "state"
        self._monkeypatch = monkeypatch
        self._processes = []
        self.use(bank.app, "tests.support.bank:app")
        self.set(bootstrap_servers=servers, prefix=self.prefix, state_dir=self.state_dir)
        bank.runs.clear()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        for process in self._processes:
            process.kill()
            process.wait()
            print(process.args, process.log, sep="\n")
        await self.delete_all()

    def use(self, app, reference):
        self.app = app
        self.set(app=reference)

    def set(self, **settings):
        for name, value in settings.items():
            self._monkeypatch.setenv(f"STATEFLOWS_{name.upper()}", str(value))

    def log(self):
        return open_log(Settings.read(), self.app.name)

    async def create(self, partitions):
        async with self.log() as log:
            return await create_topics(log, partitions)

    def worker(self):
        return Worker(self.app)

    def client(self, **options):
        return Client(self.app, **options)

    async def drain(self):
        """Runs a worker until all input is committed, so that nothing more can follow."""
        async with open_owner(self.app, Settings.read()) as owner:
            await owner.run(asyncio.Event(), until_idle=True)

    def wipe_disk(self):
        shutil.rmtree(self.state_dir)

    async def export(self):
        """By instance, as recovered from Kafka alone."""
        async with self.log() as log:
            layout = await log.layout()
            return {
                Key.parse(line["key"]).instance: line | {"data": json.loads(bytes(line["data"]))}
                for partition in range(layout.partitions)
                async for line in export_partition(log, layout, partition)
            }

    async def entries(self):
        return {instance: line["data"]["entries"] for instance, line in (await self.export()).items()}

    def spawn(self, *arguments):
        process = Process(map(str, arguments), self.directory / f"process-{len(self._processes)}.log")
        self._processes.append(process)
        return process

    async def run(self, *arguments, code=0):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(*COMMAND, *map(str, arguments), cwd=REPOSITORY, **pipes)
        try:
            out, err = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
        finished = Finished(process.returncode, out.decode(), err.decode())
        assert finished.code == code and "Traceback" not in finished.err, finished.out + finished.err
        return finished

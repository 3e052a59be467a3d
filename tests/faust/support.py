"""Faust has an environment of its own, which `make .venv-faust/installed` makes."""

import json
import os
import re
import subprocess

from tests.support.stage import REPOSITORY
from tests.support.waiting import until

BIN = REPOSITORY / ".venv-faust" / "bin"


class FaustWorker(subprocess.Popen):
    def __init__(self, module, directory, environment):
        directory.mkdir()
        self._output, self._log = directory / "output", directory / "log"
        command = [
            BIN / "faust",
            "-A",
            module,
            "--datadir",
            directory,
            "--quiet",
            "-l",
            "info",
            "worker",
            "--without-web",
        ]
        with self._output.open("w") as output, self._log.open("w") as log:
            super().__init__(command, cwd=REPOSITORY, env=os.environ | environment, stdout=output, stderr=log)

    @property
    def output(self):
        return self._output.read_text()

    @property
    def log(self):
        return self._log.read_text()

    def seen(self, agent, field):
        lines = (json.loads(line) for line in re.findall(r"({.*})\n", self.output))
        return [line[field] for line in lines if line["agent"] == agent and field in line]

    async def sees(self, agent, field, value):
        await until(lambda: value in self.seen(agent, field) or self.poll() is not None)
        assert self.poll() is None

    async def finish(self):
        self.terminate()
        await until(lambda: self.poll() is not None)


def published(type_name, data, time="2030-01-31T12:00:00.000Z", key="host/StateMachine/Account/made-up"):
    """A record as a worker writes it."""
    attributes = {"type": type_name, "id": f"{key}@1", "source": key, "time": time, "revision": "1"}
    return key, data, [(f"ce_{name}", text.encode()) for name, text in attributes.items()]


async def transact(stage, *records, commit=True, partition=0):
    async with stage.producer(transactional_id=stage.name("publisher")) as producer:
        await producer.begin_transaction()
        for sent in [
            await stage.send(producer, *record, topic="notifications", partition=partition) for record in records
        ]:
            await sent
        await (producer.commit_transaction() if commit else producer.abort_transaction())

"""Three worker processes, and what their logs tell."""

import json
import os
import re
from collections import Counter

from tests.support.stage import COMMAND
from tests.trials.chaos.process import Process

PARTITIONS = 4
TIMEOUT = 4
"""Of a session in the group, and of a transaction."""

_RELEASES = {1: "tests.trials.workload.serve:first", 2: "tests.trials.workload.serve:second"}
_SETTINGS = {"session_timeout": TIMEOUT, "transaction_timeout": TIMEOUT, "snapshot_period": 2, "log_format": "json"}


class Worker(Process):
    def __init__(self, number, directory, servers):
        super().__init__(f"worker {number}", directory)
        self.next_release = 1
        self.restores = Counter()
        self.alarms = []
        self._settings = _SETTINGS | {"bootstrap_servers": servers, "state_dir": self.disk}

    def start(self):
        self.read_log()
        settings = self._settings | {"app": _RELEASES[self.next_release]}
        variables = {f"STATEFLOWS_{name.upper()}": str(value) for name, value in settings.items()}
        self.spawn([*COMMAND, "worker"], os.environ | variables)
        self.release, self.restored, self._read_up_to = self.next_release, set(), 0

    def read_log(self):
        if not self.logs:
            return
        with self.logs[-1].open("rb") as log:
            log.seek(self._read_up_to)
            for line in log:
                if line.endswith(b"\n"):
                    self._read_up_to += len(line)
                    self._note(line.decode())

    def _note(self, line):
        if is_alarming(line):
            self.alarms.append(alarm := f"{self.name} has logged this in {self.logs[-1]}: {line.rstrip()}")
            print(alarm, flush=True)
            return
        message = json.loads(line)["message"]
        if share := re.fullmatch(r"assigned partitions: (.*)", message):
            self.restored &= set(json.loads(share[1]))
        elif restore := re.match(r"partition (\d+) restored from (.*) and \d+ journal records", message):
            self.restored.add(int(restore[1]))
            self.restores[restore[2]] += 1


def is_alarming(line):
    """An error of the worker's own, such as a stopped partition, or an exception that nothing has handled."""
    if not line.startswith("{"):
        return True
    entry = json.loads(line)
    if entry["logger"].startswith("aiokafka"):  # it logs what it then raises or retries
        return False
    return "exception" in entry or entry["level"] in ("error", "critical")


class Workers:
    def __init__(self, directory, servers):
        self.all = [Worker(number, directory, servers) for number in (1, 2, 3)]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for worker in self.all:
            worker.kill()

    def start(self):
        for worker in self.all:
            worker.start()

    def owner_of(self, partition):
        """None while the logs name none, or two."""
        for worker in self.all:
            worker.read_log()
        owners = [worker for worker in self.all if partition in worker.restored]
        return owners[0] if len(owners) == 1 else None

    def share_the_partitions(self):
        return {self.owner_of(partition) for partition in range(PARTITIONS)} == set(self.all)

    def restart_with_empty_disks(self):
        for worker in self.all:
            worker.kill()
            worker.wipe()
        self.start()

"""What happened in a run: the faults, and the workers' logs."""

import logging

from tests.trials.simulation.loop import PROCESS


class Trace(logging.Handler):
    def __init__(self, loop):
        super().__init__()
        self._loop = loop
        self.lines = []
        self.stopped_partitions = []

    def note(self, text):
        self.lines.append(f"{self._loop.now:9.3f}  {text}")

    def emit(self, record):
        text = f"{getattr(PROCESS.get(), 'name', '')}: {self.format(record)}"
        if "is stopped" in record.msg:
            self.stopped_partitions.append(text)
        self.note("  " + text.partition("\n")[0][:200])

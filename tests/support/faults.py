import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from stateflows_es.kafka.reader import LATEST, find_offset
from tests.support.waiting import until, wait_until


def freeze(pid):
    """Returns when every thread has stopped. The signal only asks for that: until then the others still answer."""

    def has_stopped():
        running = set(_thread_states(pid)) - {"T"}
        assert running != {"Z"}, f"process {pid} has ended"
        return not running

    os.kill(pid, signal.SIGSTOP)
    wait_until(has_stopped, pause=0.0005)


def _thread_states(pid):
    for thread in Path("/proc", str(pid)).glob("task/*"):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has ended meanwhile
            yield (thread / "stat").read_text().rpartition(") ")[2][0]


@contextmanager
def frozen(broker):
    pid = broker.pid()
    try:
        freeze(pid)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


async def stop_in_a_transaction(stage, process, topic, partitions):
    """Lets a process run a millisecond at a time, until it has written to one of `partitions()` and not committed."""

    async def is_caught():
        process.send_signal(signal.SIGCONT)
        time.sleep(0.001)  # the event loop could take far longer to come back
        freeze(process.pid)
        for partition in partitions():
            place = log.connection, stage.name(topic), partition, LATEST
            # More than a record of progress and a marker.
            if await find_offset(*place) - await find_offset(*place, committed=True) > 2:
                return True
        return False

    async with stage.log() as log:
        await until(is_caught, 120, pause=0)

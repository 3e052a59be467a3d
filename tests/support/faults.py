import asyncio
import os
import signal
from contextlib import contextmanager

from stateflows_es.kafka.reader import LATEST, find_offset
from tests.support.waiting import until


@contextmanager
def frozen(broker):
    os.kill(broker.pid(), signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(broker.pid(), signal.SIGCONT)


async def stop_in_a_transaction(stage, process, topic, partitions):
    """Lets a process run a millisecond at a time, until it has written to one of `partitions()` and not committed."""

    async def is_caught():
        process.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.001)
        process.send_signal(signal.SIGSTOP)
        for partition in partitions():
            place = log.connection, stage.name(topic), partition, LATEST
            # More than a record of progress and a marker.
            if await find_offset(*place) - await find_offset(*place, committed=True) > 2:
                return True
        return False

    async with stage.log() as log:
        await until(is_caught, 120, pause=0)

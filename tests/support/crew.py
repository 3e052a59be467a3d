"""Two worker processes, each with a disk of its own, and the things that happen to them."""

import json
import re
import shutil
import signal

from stateflows_es.wire.records import home_of
from tests.support.faults import stop_in_a_transaction
from tests.support.waiting import until


def assigned(worker):
    shares = re.findall(r"assigned partitions: (.*)\n", worker.log)
    return json.loads(shares[-1]) if shares else []


class Crew:
    """Runs the stage's app. Its settings are read when a worker starts, so `stage.set` comes first."""

    def __init__(self, stage, partitions):
        self._stage = stage
        self._partitions = partitions
        self._workers = [self._start(seat) for seat in range(2)]
        self.kills = 0

    def _disk(self, seat):
        return self._stage.directory / f"disk-{seat}"

    def _start(self, seat):
        return self._stage.spawn("worker", "--state-dir", self._disk(seat))

    def shares_the_partitions(self):
        assert [worker.poll() for worker in self._workers] == [None, None]
        first, second = map(assigned, self._workers)
        return len(first) == self._partitions // 2 and sorted(first + second) == list(range(self._partitions))

    def seat_of(self, key):
        """Of the worker that has this instance."""
        return int(home_of(key.encode(), self._partitions) in assigned(self._workers[1]))

    async def stop_in_a_transaction(self, seat, partitions=None, topic="journal"):
        """Proves that work is in flight: uncommitted records, on any of its partitions or on these."""
        worker = self._workers[seat]
        await stop_in_a_transaction(self._stage, worker, topic, lambda: partitions or assigned(worker))
        return seat

    async def kill(self, *seats, wipe=False):
        for seat in seats:
            self._workers[seat].kill()
            assert self._workers[seat].wait() == -signal.SIGKILL
            self.kills += 1
        for seat in seats:
            if wipe:
                shutil.rmtree(self._disk(seat))
            self._workers[seat] = self._start(seat)

    async def kill_and_wipe(self, seat):
        await self.kill(seat, wipe=True)

    async def kill_both_and_wipe(self, _):
        await self.kill(0, 1, wipe=True)

    async def freeze(self, seat):
        """The worker wakes up, in its transaction, when the other has taken over its partitions."""
        frozen, other = self._workers[seat], self._workers[1 - seat]
        lost, seen, seen_by_frozen = assigned(frozen), len(other.log), len(frozen.log)
        await until(lambda: all(f"partition {number} restored" in other.log[seen:] for number in lost))
        frozen.send_signal(signal.SIGCONT)
        await until(lambda: "lost touch with its group" in frozen.log[seen_by_frozen:])

    async def replace(self, seat):
        """Two rebalances and no crash: the worker hands its partitions to the other, and a new one takes some back."""
        leaving, other = self._workers[seat], self._workers[1 - seat]
        leaving.terminate()
        leaving.send_signal(signal.SIGCONT)
        await until(lambda: leaving.poll() is not None and len(assigned(other)) == self._partitions)
        assert leaving.returncode == 0
        self._workers[seat] = self._start(seat)

    def dismiss(self):
        for worker in self._workers:
            worker.terminate()
        assert [worker.wait(60) for worker in self._workers] == [0, 0]

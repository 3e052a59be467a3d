"""What happens to requests on their way to the brokers and back."""

import asyncio
from collections import Counter

from stateflows_es.runtime.ports import LogError
from tests.trials.simulation.brokers import Brokers

LOST = 1e9


class Network:
    def __init__(self, log, random, transaction_timeout, latency, note=lambda text: None):
        self.brokers = Brokers(log, transaction_timeout, self._delay_of_marker)
        self.random = random
        self.note = note
        self.armed = Counter()
        """Faults that wait for a request which they fit."""
        self.struck = Counter()
        self.cut_until = {}
        """By process, or by None for all of them."""
        self._latency = latency
        self._loop = asyncio.get_running_loop()

    def strikes(self, fault, subject):
        if not self.armed[fault]:
            return False
        self.armed[fault] -= 1
        self.struck[fault] += 1
        is_place = isinstance(subject, tuple)
        self.note(f"{fault}: {self.brokers.log.topology.describe(subject) if is_place else subject}")
        return True

    def latency(self):
        return self._latency * self.random.expovariate(1)

    def long_delay(self):
        """On either side of the timeouts."""
        return (
            self.brokers.transaction_timeout
            * self.random.choice([0.01, 0.1, 0.9, 1.1, 2])
            * self.random.uniform(0.9, 1.1)
        )

    def wait_for_link(self, process):
        if not self.cut_until:
            return 0
        return max(
            0, self.cut_until.get(process, 0) - self._loop.time(), self.cut_until.get(None, 0) - self._loop.time()
        )

    def send(self, process, request, *arguments, there=0.0, back=0.0):
        """A future for the answer, which may be a `LogError`. `there` and `back` hold it up, for ever if `LOST`."""
        return self.deliver(process, self._arrival(process, there), request, *arguments, back=back)

    def deliver(self, process, arrival, request, *arguments, back=0.0):
        answered = self._loop.create_future()

        def answer(result):
            self.brokers.at(self._arrival(process, back), _settle, answered, result)

        def arrive():
            try:
                request(*arguments, answer)
            except LogError as error:
                answer(error)

        self.brokers.at(arrival, arrive)
        return answered

    async def hear(self, answered, deadline):
        if not answered.done():
            timer = self._loop.call_at(deadline, _settle, answered, LogError("Kafka did not answer in time"))
            await answered
            timer.cancel()
        if isinstance(result := answered.result(), LogError):
            raise result
        return result

    def _arrival(self, process, delay):
        return self._loop.time() + delay + self.wait_for_link(process) + self.latency()

    def _delay_of_marker(self, name, place, markers):
        if self.strikes("repeated marker", place):
            self.brokers.later(self.long_delay(), self.brokers.repeat_marker, name, place)
        is_late = markers > 1 and self.random.random() < 0.3 and self.strikes("late marker", place)
        return self.long_delay() if is_late else self.latency()


def _settle(future, result):
    if not future.done():
        future.set_result(result)

"""One thread for many processes: an event loop with virtual time, which can kill or freeze each between two steps."""

import asyncio
from collections import deque
from contextvars import Context, ContextVar, copy_context
from heapq import heappop, heappush
from itertools import count

# So that time passes for code that never waits.
STEP_SECONDS = 0.00002


class Deadlock(Exception):
    pass


class Process:
    def __init__(self, name):
        self.name = name
        self.is_dead = False
        self.held = None
        """While it is frozen or dead, the steps that it would have taken."""
        self.context = Context()
        self.context.run(PROCESS.set, self)

    @property
    def is_running(self):
        return self.held is None


PROCESS = ContextVar("process", default=None)
"""None for the brokers and the faults, which nothing stops."""


class _Step:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.callback = self.arguments = None


class SimulatedLoop(asyncio.BaseEventLoop):
    """A step is what a task does between two awaits. Steps are taken in the order that asyncio promises."""

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.steps = 0
        """Those of processes."""
        self._steps, self._timers, self._numbers = deque(), [], count()
        self._strike_at, self._strike = -1, None

    def strike_after(self, steps, strike):
        """Calls `strike` with the process that takes that many steps from now, between that one and its next."""
        self._strike_at, self._strike = self.steps + max(1, steps), strike

    def spawn(self, process, coroutine):
        return self.create_task(coroutine, context=process.context.copy())

    def freeze(self, process):
        if process.is_running:
            process.held = []

    def thaw(self, process):
        if not (process.is_running or process.is_dead):
            self._steps.extend(process.held)
            process.held = None

    def kill(self, process):
        """No `finally` block of its runs, as after SIGKILL."""
        self.freeze(process)
        process.is_dead = True

    def wind_up(self, processes):
        """Lets every task end, those of the dead too. The collector would otherwise end them during a later run."""
        self._strike_at = -1
        for process in processes:
            process.is_dead = False
            self.thaw(process)
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.wait(tasks, timeout=0.01))
        self.run_until_complete(self.shutdown_asyncgens())
        self.close()

    def time(self):
        return self.now

    def call_soon(self, callback, *arguments, context=None):
        self._steps.append(step := _Step(callback, arguments, context))
        return step

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *arguments, context=None):
        heappush(self._timers, (when, next(self._numbers), step := _Step(callback, arguments, context)))
        return step

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def _run_once(self):
        steps, timers = self._steps, self._timers
        while not steps and not self._stopping:
            if not timers:
                raise Deadlock("every task waits, and no timer is left")
            when, _, step = heappop(timers)
            if step.callback is not None:
                self.now = max(self.now, when)
                steps.append(step)
        while timers and timers[0][0] <= self.now:
            steps.append(heappop(timers)[2])
        for _ in range(len(steps)):
            step = steps.popleft()
            if step.callback is None:
                continue
            if (process := step.context.get(PROCESS)) is None:
                step.context.run(step.callback, *step.arguments)
            elif process.held is not None:
                process.held.append(step)
            else:
                step.context.run(step.callback, *step.arguments)
                self.now += STEP_SECONDS
                self.steps += 1
                if self.steps == self._strike_at:
                    self._strike(process)

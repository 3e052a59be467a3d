"""A partition's port for its turns: services, outside work, and what is stored beside an instance."""

import asyncio
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import Future
from contextvars import copy_context
from copy import copy
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Self

from stateflows_es.behaviors.functions import name_of
from stateflows_es.behaviors.port import Port
from stateflows_es.behaviors.services import Services
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.outcome import Held, Publication, Send
from stateflows_es.model.results import Reply
from stateflows_es.model.scheduling import Scheduled
from stateflows_es.runtime import instances
from stateflows_es.runtime.calls.callers import Callers
from stateflows_es.runtime.calls.flights import Flight
from stateflows_es.runtime.crashes.search import accuse_task
from stateflows_es.runtime.crashes.witness import watchers
from stateflows_es.runtime.driver import Driver
from stateflows_es.runtime.eager import leave_the_slice
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.timers import Timers


class Outside(Port):
    def __init__(
        self,
        services: Services,
        clock: Clock,
        ledger: Ledger,
        timers: Timers,
        mailboxes: Mailboxes,
        post: Post,
        driver: Driver,
        callers: Callers,
        recorder: Recorder,
    ) -> None:
        self._recorder = recorder
        self._flight: Flight | None = None
        """Only a stream's port has one."""
        self._driver = driver
        self._callers = callers
        self.app = post.app
        self.largest_traced = recorder.notifier.publisher.surely_fitting
        self._post = post
        self.services = services
        self.suspended = driver.working
        self.prepared_schedules: Mapping[str, Mapping[str, Scheduled | None]] = {}
        """Of locked instances, which run nothing but their transaction's calls."""
        self.streaming: Container[str] = ()
        self.interrupters: dict[str, bytes] = {}
        """By key, the identity of the immediate `Finalize` that has cancelled an activity's work."""
        self._clock = clock
        self._ledger = ledger
        self._timers = timers
        self._mailboxes = mailboxes
        self._committed = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def note_commit(self) -> None:
        self._committed.set()
        self._committed.clear()

    def for_stream(self, envelope: Envelope) -> Self:
        """A port for work that runs beside the turns of the instance's mailbox."""
        port = copy(self)
        port._flight = self._callers.flight_of_stream(envelope)
        return port

    async def run(
        self, key: str, function: Callable[..., Any], arguments: tuple[Any, ...], timeout: float | None
    ) -> Any:
        # An outside effect must not rest on a turn that could still be lost. Those so far are in the commit that is
        # under way or the next, however many batches a stream goes on to admit.
        for _ in range(2):
            if self._ledger.is_uncommitted(instances.TABLE + key):
                await self._committed.wait()
        try:
            async with asyncio.timeout(timeout) as deadline:
                if iscoroutinefunction(function):
                    return await function(*arguments)
                result = await _in_thread(function, arguments)
                return await result if isawaitable(result) else result
        except TimeoutError:
            if deadline.expired():
                raise TimeoutError(f"{name_of(function)} did not return within {timeout:g} s") from None
            raise

    async def call(self, turn: Turn, request: Send, join: bool, timeout: float | None) -> Reply:
        key = turn.envelope.key
        if self._flight is not None:
            return await self._callers.call(self._flight, request, join, timeout)
        if self._driver.is_in_eager_step:
            await leave_the_slice()
        if self.suspended.get(key) is not (turn.whole or turn) or key not in self._driver.suspended:
            raise asyncio.CancelledError  # Its turn has been dropped, and it has not noticed yet.
        flight = self._callers.flight_of(self._driver.suspended[key].envelope)
        return await self._callers.call(flight, request, join, timeout)

    def has_reached(self, app: str) -> bool:
        return self._post.has_reached(app)

    async def reach(self, app: str) -> None:
        await self._post.reach(app)

    def scheduled(self, key: str, schedule_id: str) -> Scheduled | None:
        if schedule_id in (prepared := self.prepared_schedules.get(key, {})):
            return prepared[schedule_id]
        return self._timers.scheduled(key, schedule_id)

    def held(self, key: str) -> Held | None:
        pause = self._mailboxes.pause_of(key)
        return pause.held if pause else None

    def overtaken(self, key: str) -> Iterable[Envelope]:
        return self._mailboxes.overtaken(key)

    def is_streaming(self, key: str) -> bool:
        return key in self.streaming

    def has_interrupted(self, finalize: Envelope) -> bool:
        return self.interrupters.get(finalize.key) == finalize.identity and bool(self.interrupters.pop(finalize.key))

    def check_fit(self, turn: Turn, effect: Publication | Send) -> None:
        self._recorder.check_effect(turn.envelope, effect, turn.now)

    def begin_firing(self, key: str, name: str) -> None:
        if watchers:
            accuse_task(f"{key} {name}")

    def clock(self, began: int) -> int:
        return self._clock()

    def note_suspension(self, turn: Turn) -> None:
        # A dropped turn may go on to its exception handlers, when its instance is running another.
        if self._flight is None and not ((task := asyncio.current_task(self._loop)) and task.cancelling()):
            self.suspended[turn.envelope.key] = turn


async def _in_thread(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A thread for each call: a pool would let slow calls delay others, and keep the process from exiting."""
    ending: Future[tuple[Any, BaseException | None]] = Future()

    def work() -> None:
        if ending.set_running_or_notify_cancel():
            # As a value, since a future would turn some exceptions into others, and refuse StopIteration.
            try:
                ending.set_result((function(*arguments), None))
            except BaseException as error:
                ending.set_result((None, error))

    threading.Thread(target=copy_context().run, args=(work,), name="stateflows-run", daemon=True).start()
    result, error = await asyncio.wrap_future(ending)
    if error is not None:
        raise error
    return result

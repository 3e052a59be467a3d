"""Puts events and control messages on the partition of the instance that they are for, in this app or another."""

import asyncio
import logging
from collections.abc import Callable

from stateflows_es.model.envelope import Arrival
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.topics import WRAPPING_BYTES, Layout, Topic
from stateflows_es.runtime.ledger import Batch, Ledger, Parcel
from stateflows_es.runtime.ports import Log, LogError, NoSuchApp
from stateflows_es.wire import outgoing
from stateflows_es.wire.records import home_of
from stateflows_es.wire.stored import encode_arrival

logger = logging.getLogger("stateflows")

# Another app's topics may be deleted or made anew, so they are looked up again after this many seconds.
_TRUST = 10.0


class Post:
    """All of it leaves with the next commit. An `app` of None is this one."""

    def __init__(self, app: str, layout: Layout, partition: int, log: Log, ledger: Ledger) -> None:
        self.app = app
        self._layout = layout
        self._partition = partition
        self._log = log
        self._ledger = ledger
        self._time = asyncio.get_running_loop().time
        self._neighbours: dict[str, tuple[Layout, float]] = {}
        self._looking = asyncio.Lock()

    def send(self, arrival: Arrival, app: str | None = None, topic: Topic = Topic.INTERNAL) -> None:
        self._add(app, topic, arrival.key or b"", encode_arrival(arrival), arrival)

    def signal(self, key: str, message: bytes, app: str | None = None) -> None:
        self._add(app, Topic.CONTROL, key.encode(), message, None)

    def has_reached(self, app: str) -> bool:
        return app == self.app or (app in self._neighbours and self._time() < self._neighbours[app][1])

    async def reach(self, app: str) -> None:
        """Raises `NoSuchApp`. Once this has returned, nothing for that app is dropped: the commit fails instead."""
        async with self._looking:
            if not self.has_reached(app):
                self._neighbours[app] = await self._log.neighbour(app), self._time() + _TRUST

    async def address(self, batch: Batch, now: int, on_loss: Callable[[Arrival, Outcome], object]) -> None:
        """Finds the partitions for what a sealed batch sends to other apps."""
        missing: dict[str, NoSuchApp] = {}
        for app in {parcel.app for parcel in batch.abroad}:
            try:
                await self.reach(app)
            except NoSuchApp as error:
                if app in self._neighbours:
                    raise LogError(str(error)) from None
                missing[app] = error
        for parcel in batch.abroad:
            if parcel.app in missing:
                self._give_up(batch, parcel, str(missing[parcel.app]), now, on_loss)
                continue
            layout = self._neighbours[parcel.app][0]
            if len(parcel.value) > layout.max_message_bytes(parcel.topic) - WRAPPING_BYTES // 2:
                self._give_up(batch, parcel, f"it is too large for {parcel.topic.under(layout.prefix)}", now, on_loss)
            else:
                place = layout.place(parcel.topic, home_of(parcel.key, layout.partitions))
                batch.outputs[place].append((parcel.key, parcel.value, ()))

    def _add(self, app: str | None, topic: Topic, key: bytes, value: bytes, event: Arrival | None) -> None:
        if app is None or app == self.app:
            self._ledger.emit((topic, home_of(key, self._layout.partitions)), (key, value, ()))
        else:
            self._ledger.emit_abroad(Parcel(app, topic, key, value, event))

    def _give_up(
        self, batch: Batch, parcel: Parcel, cause: str, now: int, on_loss: Callable[[Arrival, Outcome], object]
    ) -> None:
        logger.warning("a message for %s in %s is not sent: %s", parcel.key.decode(), parcel.app, cause)
        if parcel.event is not None:
            outcome = Outcome(Status.UNDELIVERED, 0, errors=[problem(cause)])
            letter = outgoing.dead_letter(parcel.event, self._layout.prefix, outcome, now)
            batch.outputs[Topic.DEAD_LETTERS, self._partition].append(letter)
            on_loss(parcel.event, outcome)

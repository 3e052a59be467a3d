"""A Faust topic that gives its agent the notifications that it has asked for, and passes over the rest."""

import logging
from typing import Any

from faust import Topic
from faust.types import EventT, FutureMessage, Message
from mode.utils.queues import ThrowableQueue

from stateflows_es.faust.values import read_notification
from stateflows_es.model.errors import UsageError, describe

logger = logging.getLogger("stateflows")


class NotificationTopic(Topic):  # type: ignore[misc]
    """Its `value_type` is a `Types`. Faust hands that to every copy, and shares no decoded event between two of them.

    A copy that is `internal` is the Faust app's own, made by `group_by`.
    """

    _queue: ThrowableQueue | None

    @property
    def queue(self) -> ThrowableQueue:
        if self._queue is None:
            size = self.app.conf.stream_buffer_maxsize
            self._queue = _Sieve(maxsize=size, flow_control=self.app.flow_control, clear_on_resume=True)
        return self._queue

    async def declare(self) -> None:
        if self.internal:
            await super().declare()

    async def publish_message(self, fut: FutureMessage, wait: bool = False) -> Any:
        if not self.internal:
            raise UsageError(f"only a Stateflows worker writes to {self}; send events with stateflows_es.Client")
        return await super().publish_message(fut, wait)

    def _compile_decode(self) -> None:
        self.decode = self._decode

    async def _decode(self, message: Message, *, propagate: bool = False) -> EventT:
        # Faust's own decode error would also take the record from other agents, which it may well fit.
        try:
            value = read_notification(self.value_type, message.headers or (), message.value)
        except Exception as error:
            place = f"{message.topic}[{message.partition}] at offset {message.offset}"
            logger.error("passed over a record of %s: %s", place, describe(error))
            value = None
        if value is not None:
            message.timestamp = value.time.timestamp()  # Windows go by this, and Kafka's is that of the commit.
        return self.app.create_event(message.key, value, message.headers, message)


class _Sieve(ThrowableQueue):  # type: ignore[misc]
    """Acknowledges an event that has no value, in place of keeping it."""

    def force_put_nowait(self, event: EventT) -> None:
        if event.value is None:
            event.ack()
        else:
            super().force_put_nowait(event)

    put_nowait = force_put_nowait

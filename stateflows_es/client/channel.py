"""Sends events that are already JSON, and awaits their replies."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

from stateflows_es.client.replies import Replies
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.kafka.member import count_workers
from stateflows_es.kafka.producers import Poster
from stateflows_es.model.envelope import TRACEPARENT, without_trace
from stateflows_es.model.errors import OutcomeUnknown, UsageError
from stateflows_es.model.results import Reply
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.runtime.ports import Log, LogError
from stateflows_es.settings import Settings
from stateflows_es.tracing.switch import ambient_context
from stateflows_es.wire.incoming import MAX_ATTRIBUTE_LENGTH, encode_event
from stateflows_es.wire.outgoing import decode_reply
from stateflows_es.wire.records import home_of, size_of

_DIAGNOSIS_TIMEOUT = 2.0
_LONGEST_ADDRESS = 52


class Inlet(Protocol):
    """Writes to the events topic, outside any transaction and in the order of the calls."""

    async def post(self, partition: int, key: bytes, value: bytes, timeout: float) -> None:
        """After a `LogError` the record may or may not have been written."""


class Channel(ABC):
    def __init__(self, log: Log, layout: Layout, inlet: Inlet, replies: Replies, timeout: float) -> None:
        self.log = log
        self.layout = layout
        self._inlet = inlet
        self._replies = replies
        self._timeout = timeout

    async def post(self, key: str, type_name: str, data: bytes, attributes: Mapping[str, str]) -> None:
        await self._post(key, self._encode(key, type_name, data, attributes), self._timeout)

    async def send(
        self, key: str, type_name: str, data: bytes, attributes: Mapping[str, str], sent: asyncio.Event | None = None
    ) -> Reply:
        """`sent` is set once Kafka has the event."""
        time = asyncio.get_running_loop().time
        deadline = time() + self._timeout
        async with self._replies.expect() as (address, reply):
            value = self._encode(key, type_name, data, {**attributes, "replyto": address, **self._patience(key)})
            await self._listen(key, deadline)
            await self._post(key, value, round(deadline - time(), 2))
            if sent is not None:
                sent.set()
            return decode_reply(await self._await_reply(key, reply, deadline))

    def give_up(self, reason: str) -> None:
        """Ends the waits for replies that are under way, as their timeouts would."""
        self._replies.give_up(reason)

    def check_fit(self, key: str, type_name: str, data: bytes, attributes: Mapping[str, str]) -> None:
        """Raises the `UsageError` that `send` would."""
        self._encode(key, type_name, data, {**attributes, "replyto": "?" * _LONGEST_ADDRESS, **self._patience(key)})

    def _patience(self, key: str) -> dict[str, str]:
        """Lets the worker tell whether a failure still reaches this sender."""
        return {"replytimeout": f"{self._timeout:g}"}

    @abstractmethod
    async def _await_reply(self, key: str, reply: asyncio.Future[bytes], deadline: float) -> bytes:
        """Raises `OutcomeUnknown`, with the likely cause, if none comes."""

    def _encode(self, key: str, type_name: str, data: bytes, attributes: Mapping[str, str]) -> bytes:
        for name, text in attributes.items():
            if not isinstance(text, str) or not 0 < len(text) <= MAX_ATTRIBUTE_LENGTH:
                raise UsageError(f"{name} must be text of 1 to {MAX_ATTRIBUTE_LENGTH} characters")
        if TRACEPARENT not in attributes and (ambient := ambient_context()):
            attributes = {**without_trace(attributes), **ambient}
        value, limit = encode_event(type_name, data, attributes), self.layout.max_event_bytes
        if (size := size_of(key.encode(), value, ())) > limit and TRACEPARENT in attributes:
            value = encode_event(type_name, data, without_trace(attributes))  # The trace gives way.
            size = size_of(key.encode(), value, ())
        if size > limit:
            raise UsageError(f"{type_name} is too large: {size:,} bytes, and the limit is {limit:,}")
        return value

    async def _listen(self, key: str, deadline: float) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                await self._replies.listen(self._home_of(key))
        except (LogError, TimeoutError) as error:
            cause = str(error) or f"Kafka did not answer within {self._timeout:g} s"
            raise OutcomeUnknown(f"the event was not sent: {cause}") from error

    async def _post(self, key: str, value: bytes, timeout: float) -> None:
        try:
            await self._inlet.post(self._home_of(key), key.encode(), value, timeout)
        except LogError as error:
            raise OutcomeUnknown(f"{error}, so the event may or may not run") from error

    def _home_of(self, key: str) -> int:
        return home_of(key.encode(), self.layout.partitions)


class KafkaChannel(Channel):
    def __init__(self, log: KafkaLog, layout: Layout, inlet: Inlet, replies: Replies) -> None:
        super().__init__(log, layout, inlet, replies, log.settings.send_timeout)
        self._connection = log.connection

    async def _await_reply(self, key: str, reply: asyncio.Future[bytes], deadline: float) -> bytes:
        try:
            async with asyncio.timeout_at(deadline):
                return await reply
        except OutcomeUnknown:
            raise
        except TimeoutError:
            pass
        raise OutcomeUnknown(f"no reply from {key} within {self._timeout:g} s: {await self._diagnose(key)}")

    async def _diagnose(self, key: str) -> str:
        try:
            async with asyncio.timeout(_DIAGNOSIS_TIMEOUT):
                workers = await count_workers(self._connection, self.layout.prefix)
        except TimeoutError:
            return "Kafka has the event, and has since stopped answering"
        except LogError as error:
            return f"Kafka has the event, and does not say whether a worker is running: {error}"
        if not workers:
            return "no worker is running. Start one with `stateflows worker`; the event is in Kafka and will run then"
        return (
            "the event is in Kafka and will still run. The workers' logs tell whether partition "
            f"{self._home_of(key)} is behind, restoring or stopped"
        )


@asynccontextmanager
async def open_channel(settings: Settings, app_name: str | None) -> AsyncIterator[Channel]:
    async with open_log(settings, app_name) as log, AsyncExitStack() as stack:
        layout = await log.layout()
        poster = Poster(settings, Topic.EVENTS.under(log.prefix), layout.topics[Topic.EVENTS].max_message_bytes)
        replies = Replies(log)
        stack.push_async_callback(poster.close)
        stack.push_async_callback(replies.close)
        yield KafkaChannel(log, layout, poster, replies)

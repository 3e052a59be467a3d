"""Sends a visit's event, and reads its instance's status."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self
from uuid import uuid4

import msgspec
from fastapi import HTTPException, Response
from msgspec import Raw
from msgspec.structs import replace

from stateflows_es.client.channel import Channel
from stateflows_es.client.client import Handle
from stateflows_es.http.replies import respond
from stateflows_es.http.visits import Visit
from stateflows_es.model.errors import OutcomeUnknown, StateflowsError, UsageError
from stateflows_es.model.events import Event, Request
from stateflows_es.model.keys import Target
from stateflows_es.model.results import NO_RESPONSE, Info, Reply
from stateflows_es.model.tokens import TokensInput

KEY_HEADER = "Idempotency-Key"

_MAX_KEY_LENGTH = 255
_KEY = re.compile(r"[!-~]([ -~]*[!-~])?")
_STATUS_PATIENCE = 2.0


class Exchange:
    """An event that has passed all checks, and what comes of it."""

    def __init__(self, visit: Visit, channel: Channel, name: str, data: bytes, attributes: dict[str, str]) -> None:
        self._visit = visit
        self._channel = channel
        self._record = visit.key, name, data, attributes
        self._safe_key: str | None = None
        self._recase: Callable[[bytes], bytes] = bytes
        self.sent = asyncio.Event()
        self.info: Info | None = None
        """The instance afterwards, if that was asked for and came."""

    @classmethod
    async def of(
        cls,
        visit: Visit,
        name: str,
        data: bytes,
        event: Event,
        flags: str = "",
        recase: Callable[[bytes], bytes] = bytes,
    ) -> Self:
        """`event` is what the data stands for, for interceptors and markers. `recase` is for the response."""
        is_safe = is_deduplicated(visit, event)
        # An id is made up so that a timeout can name a safe retry. But it would make a turn of a mere read.
        may_only_read = isinstance(event, Request) and not isinstance(event, TokensInput)
        event_id = idempotency_key(visit) or (str(uuid4()) if is_safe and not may_only_read else None)
        headers = visit.attributes | ({"flags": flags} if flags else {})
        attributes = await (await _handle_of(visit))._attributes(name, event, event_id, headers)
        exchange = cls(visit, await visit.site.backend.channel(), name, data, attributes)
        exchange._safe_key, exchange._recase = event_id if is_safe else None, recase
        try:
            exchange._channel.check_fit(*exchange._record)
        except UsageError as error:
            raise HTTPException(413, str(error)) from None
        return exchange

    async def send(self) -> Reply:
        try:
            reply = await self._channel.send(*self._record, self.sent)
        except OutcomeUnknown as error:
            raise outcome_unknown(error, self._safe_key) from None
        if reply.response != NO_RESPONSE:
            with suppress(msgspec.DecodeError):  # A duplicate's is that of the first event, of whatever type.
                reply = replace(reply, response=Raw(self._recase(bytes(reply.response))))
        return reply

    async def send_and_describe(self) -> Reply:
        """The status request follows the event without waiting for it, so that one commit usually answers both."""
        status = asyncio.create_task(read_status(self._visit))
        try:
            reply = await self.send()
            with suppress(TimeoutError, HTTPException, StateflowsError):
                async with asyncio.timeout(_STATUS_PATIENCE):
                    answer, info = await status
                    has_overtaken = answer.revision < reply.revision
                    self.info = (await read_status(self._visit))[1] if has_overtaken else info
            return reply
        except HTTPException as error:
            if status.done() and not status.exception() and (obstacle := _obstacle_in(status.result()[1])):
                error.detail += f". The instance {obstacle}, and its events wait until an operator acts"
            raise
        finally:
            if not status.cancel() and not status.cancelled():
                status.exception()

    async def answer(self) -> Response:
        return await respond(self._visit, await self.send_and_describe(), self.info)


async def ask(visit: Visit, request: Event) -> Reply:
    """For a request that changes nothing."""
    with _only_reading():
        return await (await _handle_of(visit))._ask(request)


async def read_status(visit: Visit) -> tuple[Reply, Info]:
    with _only_reading():
        return await (await _handle_of(visit))._status()


@contextmanager
def _only_reading() -> Iterator[None]:
    try:
        yield
    except OutcomeUnknown as error:
        raise HTTPException(504, f"{error}. It only reads, so it is safe to ask again") from None


def idempotency_key(visit: Visit) -> str | None:
    match visit.request.headers.getlist(KEY_HEADER):
        case []:
            return None
        case [key] if len(key) <= _MAX_KEY_LENGTH and _KEY.fullmatch(key):
            return key
    raise UsageError(f"{KEY_HEADER} is given once, as 1 to {_MAX_KEY_LENGTH} printable ASCII characters")


def outcome_unknown(error: OutcomeUnknown, key: str | None) -> HTTPException:
    if key is None:
        advice = (
            "Sent again, it may run twice, so first see in the instance's history whether it has run. A request is "
            f"safe to repeat if it has an {KEY_HEADER}, unless its action is stateless or it has deduplicate=False"
        )
        return HTTPException(504, f"the outcome is unknown: {error}. {advice}")
    advice = f"To retry safely, send the same request with the header {KEY_HEADER}: {key}"
    return HTTPException(504, f"the outcome is unknown: {error}. {advice}", {KEY_HEADER: key})


def is_deduplicated(visit: Visit, event: Event) -> bool:
    return event.__markers__.deduplicate and not visit.offering.is_stateless


def _obstacle_in(info: Info) -> str:
    if info.held:
        return "is held by a failed event"
    if info.paused:
        return "is paused"
    return "needs other code" if info.waiting else ""


async def _handle_of(visit: Visit) -> Handle:
    return (await visit.site.backend.client())[Target(visit.key)]

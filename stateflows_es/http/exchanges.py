"""Sends a visit's event, and reads its instance's status."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from uuid import uuid4

import msgspec
from fastapi import HTTPException
from msgspec import Raw
from msgspec.structs import replace

from stateflows_es.client.client import Handle
from stateflows_es.http.replies import NO_RESPONSE
from stateflows_es.http.visits import Visit
from stateflows_es.model.errors import OutcomeUnknown, StateflowsError, UsageError
from stateflows_es.model.events import BehaviorInfoRequest, Event, Request
from stateflows_es.model.keys import Target
from stateflows_es.model.results import Info, Refused, Reply, result_of
from stateflows_es.model.statuses import Status
from stateflows_es.model.tokens import TokensInput

KEY_HEADER = "Idempotency-Key"
MAX_KEY_LENGTH = 255
KEY_PATTERN = r"^[!-~]([ -~]*[!-~])?$"

_STATUS_PATIENCE = 2.0
_STATUS_REQUEST = BehaviorInfoRequest()
_read_info = msgspec.json.Decoder(Info).decode


@dataclass(frozen=True, slots=True)
class Sending:
    name: str
    data: bytes
    event: Event
    """What the data stands for, for the client's interceptors and the class's markers."""
    flags: str = ""
    respond: Callable[[bytes], bytes] = bytes
    """Makes the JSON that the caller gets of the response."""


async def handle_of(visit: Visit) -> Handle:
    return (await visit.site.backend.client())[Target(visit.key)]


async def ask(visit: Visit, request: Event) -> Reply:
    """For a request that changes nothing."""
    try:
        return await (await handle_of(visit))._ask(request)
    except OutcomeUnknown as error:
        raise HTTPException(504, f"{error}. It only reads, so it is safe to ask again") from None


async def read_status(visit: Visit) -> tuple[Reply, Info]:
    reply = await ask(visit, _STATUS_REQUEST)
    if reply.status is not Status.CONSUMED:
        raise Refused("the status request", result_of(_STATUS_REQUEST, reply))
    return reply, _read_info(reply.response)


async def prepare(visit: Visit, sending: Sending) -> Callable[[], Awaitable[Reply]]:
    """Checks all that can be checked, and gives the function that sends."""
    event_id, handle = _id_for(visit, sending.event), await handle_of(visit)
    headers = visit.source | ({"flags": sending.flags} if sending.flags else {})
    attributes = await handle._attributes(sending.name, sending.event, event_id, headers)
    try:
        (await visit.site.backend.channel()).check_fit(handle.key, sending.name, sending.data, attributes)
    except UsageError as error:
        raise HTTPException(413, str(error)) from None

    async def send() -> Reply:
        try:
            reply = await handle._exchange(sending.name, sending.data, attributes)
        except OutcomeUnknown as error:
            raise outcome_unknown(error, event_id if _is_deduplicated(visit, sending.event) else None) from None
        if reply.response == NO_RESPONSE:
            return reply
        return replace(reply, response=Raw(sending.respond(bytes(reply.response))))

    return send


async def with_status(visit: Visit, send: Callable[[], Awaitable[Reply]]) -> tuple[Reply, Info | None]:
    """The status request follows the event without waiting for it, so that one commit usually answers both."""
    status = asyncio.create_task(read_status(visit))
    try:
        reply = await send()
        with suppress(TimeoutError, HTTPException, StateflowsError):
            async with asyncio.timeout(_STATUS_PATIENCE):
                answer, info = await status
                if answer.revision < reply.revision:  # It has overtaken an event that had to wait.
                    _, info = await read_status(visit)
                return reply, info
        return reply, None
    finally:
        if not status.cancel() and not status.cancelled():
            status.exception()


def idempotency_key(visit: Visit) -> str | None:
    match visit.request.headers.getlist(KEY_HEADER):
        case []:
            return None
        case [key] if len(key) <= MAX_KEY_LENGTH and re.fullmatch(KEY_PATTERN, key):
            return key
    raise UsageError(f"{KEY_HEADER} is given once, as 1 to {MAX_KEY_LENGTH} printable ASCII characters")


def _id_for(visit: Visit, event: Event) -> str | None:
    """One is made up if none is given, so that a timeout can name a safe retry. An id would make a read a turn."""
    is_read = isinstance(event, Request) and not isinstance(event, TokensInput)
    return idempotency_key(visit) or (str(uuid4()) if _is_deduplicated(visit, event) and not is_read else None)


def _is_deduplicated(visit: Visit, event: Event) -> bool:
    return event.__markers__.deduplicate and not visit.offering.is_stateless


def outcome_unknown(error: OutcomeUnknown, key: str | None) -> HTTPException:
    if key is None:
        advice = (
            "Sent again, it may run twice, so first see in the instance's history whether it has run. A request is "
            f"safe to repeat if it has an {KEY_HEADER}, unless its action is stateless or it has deduplicate=False"
        )
        return HTTPException(504, f"the outcome is unknown: {error}. {advice}")
    advice = f"To retry safely, send the same request with the header {KEY_HEADER}: {key}"
    return HTTPException(504, f"the outcome is unknown: {error}. {advice}", {KEY_HEADER: key})

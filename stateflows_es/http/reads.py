"""The handlers that read an instance."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

import msgspec
from fastapi import HTTPException, Response
from msgspec import Raw
from msgspec.structs import replace

from stateflows_es.client.cursors import Cursor
from stateflows_es.client.feed import Sighting, query
from stateflows_es.http import sse
from stateflows_es.http.casing import camel, casing_of
from stateflows_es.http.exchanges import Exchange, ask, read_status
from stateflows_es.http.names import recase_info
from stateflows_es.http.offerings import Projection
from stateflows_es.http.queries import NotificationsQuery, OutputQuery, Reads, ViewQuery
from stateflows_es.http.replies import local_reply, respond
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.http.watching import RESUME_HEADER, Watcher, envelope_of, resumed_from, wanted_by
from stateflows_es.model.envelope import NO_IMPLICIT_INITIALIZATION
from stateflows_es.model.events import Event
from stateflows_es.model.fields import FieldStateRequest, ProjectionRequest, WrittenField
from stateflows_es.model.outcome import problem
from stateflows_es.model.results import Info, Reply
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.times import to_text
from stateflows_es.model.values import event_to_wire


async def get_status(visit: Visit) -> Response:
    if visit.query(ViewQuery).stream:
        if (name := visit.offering.info_name) is None:
            raise HTTPException(409, f"{visit.offering.name} publishes no status, so ask for it without stream=true")
        return _stream_of(visit, await Watcher.of(visit, (name,)), resumed_from(visit))
    reply, info = await read_status(visit)
    reply = replace(reply, response=Raw(recase_info(bytes(reply.response))))
    return await respond(visit, reply, info)


async def get_notifications(visit: Visit) -> Response:
    asked = visit.query(NotificationsQuery)
    names, since = await wanted_by(visit, asked.names), max(_now() - asked.period_ms(), 0)
    if asked.stream:
        return _stream_of(visit, await Watcher.of(visit, names, since), resumed_from(visit))
    found = await query(partial(ask, visit), names, since)
    seen = [envelope_of(visit, Sighting("", each.type, each.id, each.time, bytes(each.data))) for each in found]
    _, info = await read_status(visit)
    return await respond(visit, local_reply(Status.CONSUMED), info, seen)


async def get_projection(visit: Visit, name: str, projection: Projection) -> Response:
    asked, request = visit.query(ViewQuery), ProjectionRequest(type=name)
    if not (asked.stream and projection.streams):
        return await respond(visit, *await _read(visit, asked, request, casing_of(projection.type, "serialization")))
    watcher = await Watcher.of(visit, (name,))
    if cursor := resumed_from(visit):
        return _stream_of(visit, watcher, cursor)
    cursor = await watcher.now()
    reply, info = await _read(visit, asked, request, bytes)
    if reply.status is not Status.CONSUMED:
        return await respond(visit, reply, info)
    current = Sighting("", name, f"{visit.key}@{reply.revision}", to_text(_now()), bytes(reply.response))

    async def messages() -> AsyncGenerator[bytes, None]:
        yield b"".join(watcher.messages_of([(current, cursor)]))
        async with aclosing(watcher.messages(cursor)) as changes:
            async for text in changes:
                yield text

    return sse.EventStream(messages(), visit.site.streams)


async def get_field(visit: Visit, name: str, annotation: Any) -> Response:
    def recase(response: bytes) -> bytes:
        value = casing_of(annotation, "serialization")(bytes(msgspec.json.decode(response, type=WrittenField).value))
        return msgspec.json.encode(WrittenField(camel(name), Raw(value)))

    return await respond(visit, *await _read(visit, visit.query(Reads), FieldStateRequest(name=name), recase))


async def get_output(visit: Visit, name: str) -> Response:
    asked, watcher = visit.query(OutputQuery), await Watcher.of(visit, (name,))
    cursor = resumed_from(visit) or await watcher.now()
    if asked.stream:
        return _stream_of(visit, watcher, cursor)
    token: Sighting | None = None

    async def await_token() -> None:
        nonlocal token, cursor
        end = await watcher.flush()
        deadline = asyncio.get_running_loop().time() + asked.timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout, aclosing(watcher.steps(cursor)) as batches:
                async for steps in batches:
                    token, cursor = next((step for step in steps if step[0] is not None), steps[-1])
                    if token is not None:
                        return
                    # A token that is there already is given, however late.
                    if cursor.offsets[watcher.partition] >= end:
                        timeout.reschedule(deadline)

    await sse.long_poll(await_token, visit.site.streams, visit.request.receive)
    headers = {RESUME_HEADER: str(cursor)}
    if token is None:
        return Response(status_code=204, headers=headers)
    return json_response(envelope_of(visit, token)["payload"], headers=headers)


async def _read(
    visit: Visit, asked: Reads, request: Event, recase: Callable[[bytes], bytes]
) -> tuple[Reply, Info | None]:
    """An entity that has not started is not asked, since its refusal would be a turn and a dead letter."""
    flags = "" if asked.implicit_initialization else NO_IMPLICIT_INITIALIZATION
    exchange = await Exchange.of(visit, *event_to_wire(request, "a read"), request, flags, recase)
    if asked.implicit_initialization:
        return await exchange.send_and_describe(), exchange.info
    _, info = await read_status(visit)
    if info.status is Lifecycle.NOT_INITIALIZED:
        return local_reply(Status.NOT_INITIALIZED, problem("the instance is not initialized")), info
    return await exchange.send(), info


def _stream_of(visit: Visit, watcher: Watcher, cursor: Cursor | None) -> Response:
    return sse.EventStream(watcher.messages(cursor), visit.site.streams)


def _now() -> int:
    return time.time_ns() // 1_000_000

"""The handlers that send an event."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from fastapi import HTTPException, Response
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.structs import replace

from stateflows_es.http import sse
from stateflows_es.http.casing import camel, casing_of
from stateflows_es.http.exchanges import Exchange
from stateflows_es.http.payloads import read_event, read_value, recased
from stateflows_es.http.queries import EventQuery, InputQuery, Query, Starts
from stateflows_es.http.replies import body_of, respond
from stateflows_es.http.visits import Visit
from stateflows_es.http.watching import Watcher, envelope_of, resumed_from, wanted_by
from stateflows_es.model.envelope import NO_IMPLICIT_INITIALIZATION, STREAM
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, Request, response_type, wire_name
from stateflows_es.model.fields import FieldState, WrittenField
from stateflows_es.model.results import Reply
from stateflows_es.model.tokens import TokensInput, tokens_in, write_batch
from stateflows_es.model.values import Codec, codec_of, event_to_wire

_ABSENT = Raw()


class _EventBody(Struct, rename="camel", forbid_unknown_fields=True):
    event: Raw = _ABSENT
    requested_notifications: list[str] | None = None


class _FieldBody(Struct, forbid_unknown_fields=True):
    event: Raw


class _InputBody(Struct, forbid_unknown_fields=True):
    tokens: list[Raw] | UnsetType = UNSET


async def post_event(visit: Visit, name: str, models: Sequence[type], always: tuple[str, ...]) -> Response:
    query, body = visit.query(EventQuery), await visit.body(_EventBody)
    names = await wanted_by(visit, [*always, *(body.requested_notifications or ())])
    if query.stream and not names:
        raise UsageError("a stream needs requestedNotifications")
    if query.stream and (cursor := resumed_from(visit)):  # A stream begins only once its event is in Kafka.
        return sse.EventStream((await Watcher.of(visit, names)).messages(cursor), visit.site.streams)
    data, value = read_event(_data_in(body, name, models), models)
    event = value if isinstance(value, Event) else Event()
    response = response_type(type(event)) if isinstance(event, Request) else Any
    exchange = await Exchange.of(visit, name, data, event, _flags(query), casing_of(response, "serialization"))
    if query.stream:
        return sse.EventStream(_stream(await Watcher.of(visit, names), exchange), visit.site.streams)
    reply, notifications = await _collect(visit, names, exchange) if names else (await exchange.send_and_describe(), [])
    reply = replace(reply, errors=tuple(recased(each, type(value)) for each in reply.errors))
    return await respond(visit, reply, exchange.info, notifications)


async def command(visit: Visit, event: Event) -> Response:
    visit.query(Query)
    await visit.body(object)
    return await (await Exchange.of(visit, *event_to_wire(event, "a command"), event)).answer()


async def put_field(visit: Visit, name: str, annotation: Any, codec: Codec[Any]) -> Response:
    query, body = visit.query(Starts), await visit.body(_FieldBody)
    value, _ = read_value(bytes(body.event), annotation, codec, camel(name))
    data = msgspec.json.encode(WrittenField(name, Raw(value)))
    event = FieldState.model_validate_json(data)
    return await (await Exchange.of(visit, wire_name(FieldState), data, event, _flags(query))).answer()


async def post_input(visit: Visit, name: str, kind: type) -> Response:
    query, body = visit.query(InputQuery), await visit.body(_InputBody)
    if body.tokens is UNSET:
        raise UsageError('the body needs the tokens, as in {"tokens": [...]}')
    if not query.send_as_stream:
        await visit.require(visit.showing(visit.offering, visit.offering.outputs), visit.instance)
    tokens = (read_value(bytes(each), kind, codec_of(kind), f"tokens.{n}")[0] for n, each in enumerate(body.tokens))
    data, flags = write_batch((name, token) for token in tokens), _flags(query, *[STREAM] * query.send_as_stream)
    batch = (
        TokensInput.model_validate_json(data) if (await visit.site.backend.client())._interceptors else TokensInput()
    )
    exchange = await Exchange.of(visit, wire_name(TokensInput), data, batch, flags, partial(_output_tokens, visit))
    return await respond(visit, await exchange.send(), None) if query.send_as_stream else await exchange.answer()


def _data_in(body: _EventBody, name: str, models: Sequence[type]) -> bytes:
    if (data := bytes(body.event)) not in (b"", b"null"):
        return data
    if all(getattr(model, "model_fields", None) for model in models):
        raise UsageError(f'the body needs the event, as in {{"event": {{...}}}}: {name} has fields')
    return b"{}"


def _flags(query: Starts, *others: str) -> str:
    return ",".join([*others, *[NO_IMPLICIT_INITIALIZATION] * (not query.implicit_initialization)])


def _output_tokens(visit: Visit, response: bytes) -> bytes:
    names = visit.site.names
    return write_batch((camel(each.type), names.recased(each.type, bytes(each.data))) for each in tokens_in(response))


async def _collect(visit: Visit, names: tuple[str, ...], exchange: Exchange) -> tuple[Reply, list[object]]:
    notifications: list[object] = []
    watcher = await Watcher.of(visit, names)
    async with aclosing(watcher.around(exchange.send_and_describe, exchange.sent)) as happenings:
        while isinstance(happening := await anext(happenings), list):
            notifications += [envelope_of(visit, seen) for seen, _ in happening if seen is not None]
    if isinstance(happening, HTTPException):
        raise happening
    return happening, notifications


async def _stream(watcher: Watcher, exchange: Exchange) -> AsyncGenerator[bytes, None]:
    async with aclosing(watcher.around(exchange.send, exchange.sent)) as happenings:
        async for happening in happenings:
            if isinstance(happening, Reply):
                yield sse.message("stateflows.result", msgspec.json.encode(body_of(happening)))
            elif isinstance(happening, HTTPException):
                yield sse.failure(happening.detail)
            else:
                for text in watcher.messages_of(happening):
                    yield text

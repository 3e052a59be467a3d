"""The handlers that send an event."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec
from fastapi import HTTPException, Response
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.structs import replace
from pydantic import ValidationError

from stateflows_es.http import sse
from stateflows_es.http.casing import camel, casing_of
from stateflows_es.http.exchanges import Sending, prepare, with_status
from stateflows_es.http.queries import EventQuery, InputQuery, Query, Starts
from stateflows_es.http.replies import CODES, about, body_of
from stateflows_es.http.visits import Visit, json_response
from stateflows_es.http.watching import Watcher, envelope_of, resumed_from, wanted_by
from stateflows_es.model.envelope import NO_IMPLICIT_INITIALIZATION, STREAM
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import Event, Request, response_type, wire_name
from stateflows_es.model.fields import FieldState, WrittenField
from stateflows_es.model.outcome import Problem, problem
from stateflows_es.model.results import Reply
from stateflows_es.model.tokens import TokensInput, tokens_in, write_batch
from stateflows_es.model.values import Codec, codec_of, event_to_wire, problems_of

Send = Callable[[], Awaitable[Reply]]

_ABSENT = Raw()


class EventBody(Struct, rename="camel", forbid_unknown_fields=True):
    event: Raw = _ABSENT
    requested_notifications: list[str] | None = None


class FieldBody(Struct, forbid_unknown_fields=True):
    event: Raw


class InputBody(Struct, forbid_unknown_fields=True):
    tokens: list[Raw] | UnsetType = UNSET


class Invalid(Exception):
    """Its arguments are the problems with a payload. Nothing was sent, so no dead letter is left."""


async def post_event(visit: Visit, name: str, models: Sequence[type], always: tuple[str, ...]) -> Response:
    query, body = visit.query(EventQuery), await visit.body(EventBody)
    names = await wanted_by(visit, [*always, *(body.requested_notifications or ())])
    if query.stream and not names:
        raise UsageError("a stream needs requestedNotifications")
    if query.stream and (cursor := resumed_from(visit)):  # The event was sent when the stream began.
        return sse.EventStream((await Watcher.of(visit, names)).messages(cursor), visit.site.streams)
    if (data := bytes(body.event)) in (b"", b"null"):
        if all(getattr(model, "model_fields", None) for model in models):
            raise UsageError(f'the body needs the event, as in {{"event": {{...}}}}: {name} has fields')
        data = b"{}"
    data, value = _read(data, models)
    event, response = value if isinstance(value, Event) else Event(), Any
    if isinstance(event, Request):
        response = response_type(type(event))
    send = await prepare(visit, Sending(name, data, event, _flags(query), casing_of(response, "serialization")))
    send = partial(_with_paths, send, type(value))
    if query.stream:
        return sse.EventStream(_stream(visit, await Watcher.of(visit, names), send), visit.site.streams)
    notifications: list[object] = []
    if names:
        reply, info = await _collect(visit, await Watcher.of(visit, names), send, notifications)
    else:
        reply, info = await with_status(visit, send)
    return json_response(body_of(reply, notifications) | await about(visit, info), CODES[reply.status])


async def command(visit: Visit, event: Event) -> Response:
    visit.query(Query)
    await visit.body(object)
    return await answer(visit, Sending(*event_to_wire(event, "a command"), event))


async def put_field(visit: Visit, name: str, annotation: Any, codec: Codec[Any]) -> Response:
    query, body = visit.query(Starts), await visit.body(FieldBody)
    value = casing_of(annotation, "validation")(bytes(body.event))
    _validate(value, codec, annotation, camel(name))
    data = msgspec.json.encode(WrittenField(name, Raw(value)))
    return await answer(
        visit, Sending(wire_name(FieldState), data, FieldState.model_validate_json(data), _flags(query))
    )


async def post_input(visit: Visit, name: str, kind: type) -> Response:
    query, body = visit.query(InputQuery), await visit.body(InputBody)
    if body.tokens is UNSET:
        raise UsageError('the body needs the tokens, as in {"tokens": [...]}')
    if not query.send_as_stream:
        await visit.require(visit.showing(visit.offering, visit.offering.outputs), visit.instance)
    tokens = [casing_of(kind, "validation")(bytes(token)) for token in body.tokens]
    for number, token in enumerate(tokens):
        _validate(token, codec_of(kind), kind, f"tokens.{number}")
    data, flags = write_batch((name, token) for token in tokens), _flags(query, *[STREAM] * query.send_as_stream)
    sending = Sending(wire_name(TokensInput), data, TokensInput(), flags, partial(_output_tokens, visit))
    if not query.send_as_stream:
        return await answer(visit, sending)
    reply = await (await prepare(visit, sending))()
    return json_response(body_of(reply) | await about(visit, None), CODES[reply.status])


async def answer(visit: Visit, sending: Sending) -> Response:
    reply, info = await with_status(visit, await prepare(visit, sending))
    return json_response(body_of(reply) | await about(visit, info), CODES[reply.status])


def _flags(query: Starts, *others: str) -> str:
    return ",".join([*others, *[NO_IMPLICIT_INITIALIZATION] * (not query.implicit_initialization)])


def _read(data: bytes, models: Sequence[type]) -> tuple[bytes, object]:
    """As the first model that it fits. Only the worker knows which version the instance is on, and checks it again."""
    refusals = []
    for model in models:
        try:
            return (written := casing_of(model, "validation")(data)), _validate(written, codec_of(model), model)
        except Invalid as invalid:
            refusals.append(invalid)
    raise refusals[0]


def _validate(data: bytes, codec: Codec[Any], annotation: Any, place: str = "") -> object:
    try:
        return codec.from_wire(data)
    except ValidationError as error:
        raise Invalid(*(_recased(each, annotation, place) for each in problems_of(error))) from None
    except Exception:  # A validator that breaks is the worker's to report, with a dead letter.
        return None


def _recased(found: Problem, annotation: Any, place: str = "") -> Problem:
    members = [casing_of(annotation, "validation").path(member) for member in found.members] or [""] * bool(place)
    return problem(found.message, *(".".join(filter(None, [place, member])) for member in members))


async def _with_paths(send: Send, model: type) -> Reply:
    reply = await send()
    return replace(reply, errors=tuple(_recased(each, model) for each in reply.errors)) if reply.errors else reply


def _output_tokens(visit: Visit, response: bytes) -> bytes:
    recased = visit.site.names.recased
    return write_batch((camel(each.type), recased(each.type, bytes(each.data))) for each in tokens_in(response))


async def _collect(visit: Visit, watcher: Watcher, send: Send, into: list[object]) -> tuple[Reply, Any]:
    infos = []

    async def send_and_note() -> Reply:
        reply, info = await with_status(visit, send)
        infos.append(info)
        return reply

    async with aclosing(watcher.around(send_and_note)) as happenings:
        while isinstance(happening := await anext(happenings), list):
            into += [envelope_of(visit, seen) for seen, _ in happening if seen is not None]
    if isinstance(happening, HTTPException):
        raise happening
    return happening, infos[0]


async def _stream(visit: Visit, watcher: Watcher, send: Send) -> AsyncGenerator[bytes, None]:
    async with aclosing(watcher.around(send)) as happenings:
        async for happening in happenings:
            if isinstance(happening, Reply):
                yield sse.message("stateflows.result", msgspec.json.encode(body_of(happening)))
            elif isinstance(happening, HTTPException):
                yield sse.message("stateflows.error", msgspec.json.encode({"detail": happening.detail}))
            else:
                for text in watcher.messages_of(happening):
                    yield text

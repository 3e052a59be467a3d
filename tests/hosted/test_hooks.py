"""Validators, interceptors, and the hooks on publications and responses."""

import asyncio
from contextlib import suppress

import pytest

from stateflows_es import DefinitionError, Event, Refused, Status
from stateflows_es.model.topics import Topic
from tests.hosted.support import HOUR, Ask, Desk, Note, Risk, letters, noting, texts, turns


async def test_b_9_every_validator_runs_after_the_payloads_own_checks_and_before_anything_else():
    desk, seen = Desk(), []
    app = desk.app()
    app.validator(Note)(lambda event: {"text": "is rude"} if "rude" in event.text else None)
    app.interceptor(lambda ctx, event, proceed: seen.append("interceptor") or proceed())

    @app.validator(Event)
    async def not_too_long(event):
        seen.append(type(event))
        return "too long" if len(event.text) > 4 else None

    async with desk.host(app) as host:
        await host.post_raw(desk.one.key, '{"type": "Note", "data": {"text": 1}}')
        result = await host.client[desk.one].send(Note(text="so rude"), id="1")
        assert [(error.message, error.members) for error in result.errors] == [("is rude", ("text",)), ("too long", ())]
        assert (seen, letters(host), turns(host)[-1]["states"]) == ([Note], [("Note", "Invalid")] * 2, [])
        assert (await host.client[desk.one].send(Note(), id="1")).original_status is Status.INVALID
        with pytest.raises(Refused, match="is rude"):
            await host.client[desk.one].schedule(Note(text="rude"), after=HOUR)
        assert (await host.client[desk.one].send(Note(text="fine"))).status is Status.CONSUMED


@pytest.mark.parametrize(("validator", "cause"), [(lambda e: False, "must return None"), (lambda e: 1 / 0, "Zero")])
async def test_b_9_a_broken_validator_fails_the_event(validator, cause):
    desk = Desk()
    app = desk.app()
    app.validator(Note)(validator)
    async with desk.host(app) as host:
        result = await host.client[desk.one].send(Note())
        assert result.status is Status.FAILED and cause in str(result.errors[0])


async def test_b_7_b_10_sm_34_the_apps_interceptors_wrap_the_machines_and_the_first_is_outermost():
    desk, trace = Desk(), []
    desk.open.on_entry(lambda ctx: trace.append("start"))
    desk.open.after(HOUR)
    app = desk.app()

    def tracing(name):
        async def interceptor(ctx, event, proceed):
            trace.append(f"{name} {type(event).__name__}")
            status = await proceed()
            trace.append(f"{name} {status}")
            return status

        return interceptor

    desk.machine.interceptor(tracing("c"))
    app.interceptor(tracing("a"))
    app.interceptor(tracing("b"))
    async with desk.host(app) as host:
        for _ in range(2):
            await host.client[desk.one].send(Note(), id="1")
        assert trace == ["a Note", "b Note", "c Note", "start", "c Consumed", "b Consumed", "a Consumed"]
        await host.advance(HOUR)
        await host.client[desk.one].status()
        await host.client[desk.one].reset()
        assert trace[7::6] == ["a TimeEvent", "a BehaviorInfoRequest", "a Reset"]


@pytest.mark.parametrize("proceeds", [False, True])
@pytest.mark.parametrize("status", [Status.REJECTED, Status.INVALID, Status.FAILED, Status.NOT_CONSUMED])
async def test_b_10_sm_34_an_interceptor_may_stop_an_event_or_replace_its_status(status, proceeds):
    desk = Desk()

    @desk.machine.interceptor
    async def judge(ctx, event, proceed):
        if proceeds:
            await proceed()
        return status

    async with desk.host() as host:
        result = await host.client[desk.one].send(Note(text="ran"))
        stands = status is Status.NOT_CONSUMED
        assert (result.status, texts(host)) == (status, ["ran"] * (proceeds and stands))
        assert [letter.error for letter in host.dead_letters()] == [f"the interceptor judge answered {status}"] * (
            not stands
        )


async def test_b_10_an_interceptor_can_refuse_to_have_an_event_scheduled():
    desk = Desk()
    desk.machine.interceptor(lambda ctx, event, proceed: proceed() if "pass" in ctx.headers else Status.REJECTED)
    async with desk.host() as host:
        await host.client[desk.one].schedule(Note(text="allowed"), headers={"pass": "1"}, after=HOUR)
        with pytest.raises(Refused, match="ended Rejected"):
            await host.client[desk.one].schedule(Note(), after=HOUR)
        await host.advance(HOUR)
        assert (texts(host), len(letters(host))) == (["allowed"], 1)


async def twice(ctx, event, proceed):
    with suppress(Exception):
        await proceed()
        await proceed()
    return Status.CONSUMED


async def silent(ctx, event, proceed):
    await proceed()


def unawaited(ctx, event, proceed):
    proceed()
    return Status.CONSUMED


async def abandons(ctx, event, proceed):
    with suppress(TimeoutError):
        await asyncio.wait_for(proceed(), 0)
    return Status.CONSUMED


@pytest.mark.parametrize(
    ("interceptor", "event", "cause"),
    [
        (twice, Note(), "may call proceed() only once"),
        (twice, Risk(), "the line is down"),
        (silent, Note(), "must return the Status that it got"),
        (unawaited, Note(), "did not await it"),
        (abandons, Note(), "did not await it"),
        (lambda ctx, event, proceed: Status.DUPLICATED, Note(), "must return the Status that it got"),
        (lambda ctx, event, proceed: ctx.data, Note(), "no data until it has started"),
    ],
)
async def test_b_19_sm_34_misuse_or_a_swallowed_exception_fails_the_event(interceptor, event, cause):
    desk = Desk()
    desk.machine.interceptor(interceptor)
    async with desk.host() as host:
        result = await host.client[desk.one].send(event)
        assert (result.status, texts(host)) == (Status.FAILED, [])
        assert cause in str(result.errors[0])


async def test_b_10_the_app_sees_each_publication_and_response_and_may_add_headers():
    desk, responses = Desk(publish_info=False), []
    desk.open.on_entry(noting("hello"))
    app = desk.app()
    app.on_publish(lambda ctx, event: None)
    app.on_publish(lambda ctx, event: {ctx.headers["name"]: event.text})
    app.on_respond(lambda ctx, request, response: responses.append((type(request), response)))
    async with desk.host(app) as host:
        assert await host.client[desk.one].request(Ask(), headers={"name": "audit"}) == 1
        [record] = host._log.committed(Topic.NOTIFICATIONS)
        assert (dict(record.headers)["ce_audit"], responses) == (b"hello", [(Ask, 1)])
        result = await host.client[desk.one].send(Note(), headers={"name": "revision"})
        assert "the header name revision is reserved" in str(result.errors[0])


async def test_b_10_a_clients_interceptors_see_each_event_and_may_add_headers_or_veto():
    desk, seen = Desk(), []
    desk.machine.interceptor(lambda ctx, event, proceed: seen.append(dict(ctx.headers)) or proceed())

    async def censor(target, event, headers):
        return getattr(event, "text", "") != "secret"

    interceptors = [lambda target, event, headers: headers.update(to=target.key), censor]
    async with desk.host(interceptors=interceptors) as host:
        handle = host.client[desk.one]
        await handle.send(Note(), headers={"own": "1"})
        for sending in handle.post, handle.send, lambda event: handle.schedule(event, after=HOUR):
            with pytest.raises(Refused, match="interceptor censor"):
                await sending(Note(text="secret"))
        assert seen == [{"own": "1", "to": desk.one.key}]
        assert len(host._log.committed(Topic.EVENTS)) == 1


@pytest.mark.parametrize("hook", ["interceptor", "observer", "on_exception", "on_publish", "on_respond", "validator"])
def test_a_hook_of_the_wrong_shape_is_refused_where_it_is_registered(hook):
    with pytest.raises(DefinitionError, match=r"must be a function of|takes an Event class"):
        getattr(Desk().app(), hook)(lambda: None)

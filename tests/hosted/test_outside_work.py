"""`ctx.run`, services, and the values that stay the same when an event runs again."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from decimal import Decimal
from typing import Protocol
from uuid import UUID

import pytest

from stateflows_es import DefinitionError, Retry, StateflowsError, Status, Target
from stateflows_es.behaviors.services import Services
from tests.hosted.support import Act, Desk, Note, Notes, note, texts, turns
from tests.support.waiting import until


async def outcome_of(act):
    desk = Desk()
    desk.act = act
    async with desk.host() as host:
        result = await host.client[desk.one].send(Act())
    [turn] = turns(host)
    return result, turn["answers"]


async def test_run_gives_a_plain_function_a_thread_and_journals_each_answer_in_order():
    async def quote(amount):
        return {"amount": amount, "raw": b"\xff", "notes": Notes()}

    async def act(ctx):
        assert await ctx.run(threading.get_ident) != threading.get_ident()
        assert (await ctx.run(lambda: quote(Decimal("0.10"))))["raw"] == b"\xff"
        with pytest.raises(ZeroDivisionError):
            await ctx.run(divmod, 1, 0)

    result, (thread, quoted, failed) = await outcome_of(act)
    assert result.status is Status.CONSUMED
    assert thread["function"] == "get_ident"
    assert json.loads(quoted["value"]) == {"amount": "0.10", "raw": "_w==", "notes": {"texts": []}}
    assert (failed["value"], failed["error"].partition(":")[0]) == (b"", "ZeroDivisionError")


async def test_the_answers_of_a_turn_that_fails_are_journaled_too():
    async def act(ctx):
        await ctx.run(str.upper, "charged")
        await ctx.run(next, iter(()))

    result, answers = await outcome_of(act)
    assert (result.status, answers[0]["value"]) == (Status.FAILED, b'"CHARGED"')


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda ctx: ctx.run(object), "object has run, but its result cannot be journaled"),
        (lambda ctx: ctx.run(iter, [1]), "an iterator can be read only once"),
        (lambda ctx: ctx.run("done"), "not ctx.run(f(x))"),
        (lambda ctx: ctx.run(lambda: "x" * 5_000_000), "journal record is too large"),
        (lambda ctx: ctx.run(asyncio.sleep, 60, timeout=0.01), "sleep did not return within 0.01 s"),
        (lambda ctx: ctx.run(threading.Event().wait, 5, timeout=0.01), "Event.wait did not return within 0.01 s"),
        (lambda ctx: ctx.unschedule(Target(ctx.key), "\ud800"), "stateflows.Unschedule"),
        (lambda ctx: ctx.service(Decimal), "no service is a Decimal (there are: none)"),
    ],
)
async def test_outside_work_that_goes_wrong_fails_its_event_with_the_cause(act, cause):
    result, _ = await outcome_of(act)
    assert result.status is Status.FAILED and cause in str(result.errors[0])


@pytest.mark.parametrize("is_stubborn", [False, True])
async def test_a_turn_past_its_deadline_has_its_answers_journaled_and_may_do_no_more(is_stubborn):
    desk, refusals = Desk(), []

    async def charge():
        return "charged"

    async def act(ctx):
        await ctx.run(charge)
        with suppress(asyncio.CancelledError if is_stubborn else ()):
            await ctx.run(asyncio.sleep, 3600)
        await desk.gate.wait()
        refusals.extend(await asyncio.gather(ctx.run(print), return_exceptions=True))

    desk.act = act
    async with desk.host(turn_timeout=0.05) as host:
        await host.client[desk.one].send(Act())
        desk.gate.set()
        if is_stubborn:
            assert "turn has ended" in str(await until(lambda: refusals))
    charged, unfinished = turns(host)[0]["answers"]
    assert (charged["value"], unfinished["error"]) == (b'"charged"', "it had not returned when the turn ended")


async def test_an_event_does_not_repeat_its_ids_when_it_is_released():
    desk = Desk()

    def make(ctx):
        ctx.schedule(desk.two, Note(text=f"{ctx.new_id()} {ctx.random.random()}"), after=timedelta(0))

    desk.act = make
    desk.open.on_entry(lambda ctx: ctx.instance == "1" and make(ctx))
    desk.open.defer(Act, when=lambda ctx, _: not ctx.data.texts)
    async with desk.host() as host:
        assert (await host.client[desk.one].send(Act())).status is Status.DEFERRED
        await host.client[desk.one].send(Note())
        await host.settle()
        assert len({part for text in texts(host, desk.two) for part in text.split()}) == 4


async def test_run_waits_until_the_instances_earlier_turns_are_committed():
    desk, seen = Desk(), []

    async def look():
        seen.append(texts(host))

    desk.act = lambda ctx: ctx.run(look)
    async with desk.host() as host:
        host.crash_before_commit()
        await host.post_raw(desk.one.key, '{"type": "Note", "data": {"text": "earlier"}}')
        await host.post_raw(desk.one.key, '{"type": "Act"}')
        await host.settle()
    assert seen == [["earlier"]]


async def test_a_hundred_blocked_calls_delay_no_other():
    desk, everyone = Desk(), threading.Barrier(100, timeout=60)

    async def act(ctx):
        note(ctx, str(await ctx.run(everyone.wait)))

    desk.act = act
    async with desk.host() as host:
        for number in range(100):
            await host.client[desk.machine[str(number)]].post(Act())
        await host.settle()
        assert sorted(map(int, texts(host))) == list(range(100))


async def test_random_numbers_ids_and_step_keys_repeat_for_an_event_and_differ_between_events():
    desk, seen = Desk(retry=Retry(attempts=2)), []

    def act(ctx):
        keys = ctx.step_key("charge"), ctx.step_key("mail"), ctx.idempotency_key
        seen.append((ctx.random.random(), ctx.random.random(), ctx.new_id(), ctx.new_id(), *keys))
        raise RuntimeError

    desk.act = act
    async with desk.host() as host:
        host.crash_before_commit()
        await host.client[desk.one].send(Act(), id="1")
        await host.client[desk.one].send(Act(), id="2")
        await host.client[desk.two].send(Act(), id="1")
    assert seen == [seen[0]] * 3 + [seen[3]] * 2 + [seen[5]] * 2
    assert len({*seen[0], *seen[3], *seen[5]}) == 3 * 7
    assert UUID(seen[0][2]).version == 4


class Mailer(Protocol):
    def send(self, text): ...


class Smtp:
    def send(self, text): ...


class Relay(Smtp): ...


def test_a_service_is_found_by_its_class_a_base_a_protocol_or_a_mapping():
    relay = Relay()
    assert [Services([5, relay]).find(kind) for kind in (Relay, Smtp, Mailer)] == [relay] * 3
    assert Services({Smtp: 5}).find(Smtp) == 5
    with pytest.raises(StateflowsError, match="2 services are a Smtp"):
        Services([Smtp(), relay]).find(Smtp)


async def test_a_tests_fake_needs_only_the_members_that_it_uses_and_a_real_service_needs_the_class():
    class FakeSmtp:
        def send(self, text): ...

    desk, fake = Desk(), FakeSmtp()
    desk.act = lambda ctx: note(ctx, str(ctx.service(Smtp) is fake))
    async with desk.host(services=[Decimal(1), fake]) as host:
        await host.client[desk.one].send(Act())
        assert texts(host) == ["True"]
    with pytest.raises(StateflowsError, match="no service is a Smtp"):
        Services([fake]).find(Smtp)


@pytest.mark.parametrize("takes_app", [False, True])
async def test_the_lifespan_lasts_as_long_as_the_worker(takes_app):
    desk, calls = Desk(), []

    @asynccontextmanager
    async def services():
        calls.append("open")
        yield [Smtp()]
        calls.append("close")

    desk.act = lambda ctx: calls.append(type(ctx.service(Mailer)))
    async with desk.host(desk.app(lifespan=(lambda app: services()) if takes_app else services)) as host:
        await host.client[desk.one].send(Act())
        await host.client[desk.one].send(Note())
    assert calls == ["open", Smtp, "close"]


async def test_a_lifespan_of_the_wrong_shape_is_named():
    async def bare():
        yield []

    @asynccontextmanager
    async def single():
        yield Smtp()

    for lifespan, message in (bare, "asynccontextmanager"), (single, "list of services"), (single(), "not its result"):
        with pytest.raises(DefinitionError, match=message):
            async with Desk().host(Desk().app(lifespan=lifespan)):
                pass

"""Actions on the test host (AN-1 to AN-11)."""

import asyncio
import json
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import BaseModel

from stateflows_es import Action, App, Context, Event, Refused, Retry, Status, TokensInput
from stateflows_es.model.errors import UsageError
from stateflows_es.model.events import BehaviorInfoRequest, Initialize
from tests.hosted.support import Ask, Desk, Note, Noted, Notes, Risk, Slow, letters, note, stored, texts, turns
from tests.kinds.support import errors, host_of, notifications

NO_START = {"flags": "NoImplicitInitialization"}


class Reading(BaseModel):
    value: Decimal


class Peak(Reading):
    rank: int


@dataclass
class Alarm:
    level: int


def scribe(**options):
    action = Action("Scribe", data=Notes, **options)

    @action.run
    def body(ctx: Context[Notes], event: Event) -> None:
        note(ctx, getattr(event, "text", type(event).__name__))

    return action


def action_of(body, **options):
    action = Action("Act", **options)
    action.run(body)
    return action


async def test_an_1_the_body_reads_its_event_and_responds_publishes_and_sends():
    desk = Desk()

    async def body(ctx, ask):
        ctx.data.texts += [ctx.key, ctx.headers["role"], repr(ctx.tokens(Ask)), repr(ctx.cancelled)]
        ctx.respond(ask, await ctx.run(len, "four"))
        ctx.send(desk.one, Note(text="sent"))
        ctx.publish(Noted(text="published", at=ctx.now))

    action = action_of(body, data=Notes)
    async with host_of(action, desk.machine) as host:
        assert await host.client[action["1"]].request(Ask(), headers={"role": "clerk"}) == 4
        await host.settle()
        assert host.data(action["1"]).texts == ["host/Action/Act/1", "clerk", "[Ask()]", "False"]
        assert texts(host) == ["published", "sent"]


async def test_an_2_every_event_but_the_commands_runs_the_body_once_as_its_only_token():
    seen = []
    action = action_of(lambda ctx, event: seen.append((event, ctx.tokens(Event), ctx.tokens(Reading))))
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        results = [await handle.send(event) for event in (Note(text="a"), Risk(), BehaviorInfoRequest())]
        results += [await handle.reset(), await handle.send(Slow()), await handle.finalize()]
        assert {result.status for result in results} == {Status.CONSUMED}
        assert seen == [(event, [event], []) for event in (Note(text="a"), Risk(), Slow())]


async def test_an_2_an_3_an_11_the_annotation_filters_nothing():
    class Louder(Note): ...

    def body(ctx: "Context[Unknown]", event: "Note | Risk"):  # noqa: F821
        note(ctx, type(event).__name__)

    action = action_of(body, data=Notes)
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        events = Initialize(), Slow(), Initialize(), TokensInput(), Note(), Risk(), Louder()
        assert {(await handle.send(event)).status for event in events} == {Status.CONSUMED}
        await host.post_raw(handle.key, '{"type": "Misspelt"}')
        await host.post_raw(handle.key, '{"type": "Note", "data": {"text": 1}}')
        await host.settle()
        assert texts(host) == [type(event).__name__ for event in events]
        assert letters(host) == [("Misspelt", "Undelivered"), ("Note", "Invalid")]


async def test_a_body_that_fails_on_an_event_that_it_does_not_expect_is_told_so():
    async def body(ctx, event: Note | Risk):
        raise ConnectionError("down")

    action = action_of(body, data=Notes)
    async with host_of(action) as host:
        unexpected, expected = [await host.client[action["1"]].send(event) for event in (Slow(), Risk())]
        assert errors(unexpected).endswith("Every event runs the body of Act: it expects Note or Risk, and got Slow")
        assert errors(expected) == "ConnectionError: down"
        assert letters(host) == [("Slow", "Failed"), ("Risk", "Failed")]


async def test_of_two_event_classes_with_one_name_the_body_gets_the_one_in_sight_or_declared():
    twins = [type("Twin", (Event,), {"__annotations__": {"size": int}, "__module__": __name__}) for _ in range(2)]
    seen, local, declared, neither = [], Action("Local"), Action("Declared", consumes=twins[1:]), Action("Neither")
    for action in declared, neither:
        action.run(lambda ctx, event: seen.append(event))
    twin = twins[0]
    local.run(lambda ctx, event: seen.append(event))
    async with host_of(local, declared, neither) as host:
        results = [await host.client[action["1"]].send(twin(size=3)) for action in (local, declared, neither)]
    assert seen == [twins[0](size=3), twins[1](size=3)]
    assert errors(results[2]) == "several event classes are named Twin; list the one meant in consumes="


async def test_an_3_initialize_runs_the_body_each_time_and_so_does_a_default_instance():
    action = scribe(default_instance=True)
    async with host_of(action) as host:
        assert [(await host.client[action["1"]].initialize()).status for _ in range(2)] == [Status.CONSUMED] * 2
        await host.restart()
        await host.settle()
        assert host.data(action["1"]).texts == host.data(action[""]).texts == ["Initialize"] * 2


async def test_an_4_a_batch_runs_the_body_once_and_its_output_comes_back_in_order():
    runs = []

    def body(ctx: Context[None], batch: TokensInput):
        runs.append(ctx.tokens(Reading, Alarm))
        return [*ctx.tokens(Alarm), *ctx.tokens(Reading), len(ctx.tokens(int)), True]

    action = action_of(body)
    batch = [Reading(value=Decimal("0.10")), Alarm(2), 7, True, Peak(value=Decimal(9), rank=1)]
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        result = await handle.input(batch, id="b")
        assert result.status is Status.CONSUMED
        assert result.tokens(Reading, Alarm, int) == [batch[1], batch[0], batch[4], 1]
        again = await handle.input(batch, id="b")
        assert (again.status, again.tokens(bool)) == (Status.DUPLICATED, [True])
        assert (await handle.input([])).tokens(Reading, int) == [0]
        token = '{"type": "Reading", "data": {"value": 0.10000000000000000001}}'
        await host.post_raw(handle.key, f'{{"type": "TokensInput", "data": {{"tokens": [{token}]}}}}')
        await host.settle()
        assert runs == [[batch[0], batch[1], batch[4]], [], [Reading(value=Decimal("0.10000000000000000001"))]]


async def test_stream_input_is_rejected_and_bad_tokens_are_named():
    action = action_of(lambda ctx, event: object() if ctx.tokens(str) else None, consumes=[Reading])
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        streamed = await handle.input([1], stream=True)
        assert streamed.status is Status.REJECTED
        with pytest.raises(Refused, match="only activities take stream input"):
            streamed.tokens(int)
        invalid = await handle.send(TokensInput(tokens=[{"type": "Reading", "data": {}}]))
        assert (invalid.status, errors(invalid)) == ("Invalid", "a Reading token is not valid; value: Field required")
        assert "object cannot be written as JSON" in errors(await handle.input(["x"]))
        with pytest.raises(UsageError, match="given as a list"):
            await handle.input(Reading(value=Decimal(1)))
        with pytest.raises(UsageError, match="read by their classes"):
            (await handle.input([])).tokens()
        assert [status for _, status in letters(host)] == ["Rejected", "Invalid", "Failed"]


async def test_an_5_output_tokens_are_published_under_their_types_names():
    action = action_of(lambda ctx, event: [Note(text="out"), Alarm(1), False], publish_info=False)
    async with host_of(action) as host:
        await host.client[action["1"]].send(Slow())
        published = [item[1:] for item in notifications(host)]
        assert published == [("Note", '{"text":"out"}'), ("Alarm", '{"level":1}'), ("bool", "false")]


async def test_an_6_a_stateful_action_keeps_its_data_and_deduplicates():
    action = scribe()
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        assert (await handle.send(Note(text="a"), id="a")).status is Status.CONSUMED
        await host.restart()
        assert (await handle.send(Note(text="a"), id="a")).status is Status.DUPLICATED
        await handle.send(Note(text="b"))
        assert host.data(action["1"]).texts == ["a", "b"]
        assert (await handle.status()).status == "Initialized"
        assert [json.loads(info)["status"] for _, _, info in notifications(host, "Noted")] == ["Initialized"]


async def test_an_7_a_stateless_action_starts_blank_on_the_newest_version_and_stores_nothing():
    def version(number):
        def body(ctx, event):
            note(ctx, f"v{number} {ctx.data.texts}")
            if isinstance(event, Risk):
                raise ConnectionError

        return action_of(body, data=Notes, stateless=True, version=number)

    first = version(1)
    async with host_of(first) as host:
        for event in Note(), Note(), Risk():
            await host.client[first["1"]].send(event, id="same")
        await host.restart(App("kinds", [first, version(2)]))
        await host.client[first["1"]].send(Note(), id="same")
        assert texts(host) == ["v1 []", "v1 []", "v2 []"]
        assert [turn["status"] for turn in turns(host)] == ["Consumed", "Consumed", "Failed", "Consumed"]
        assert stored(host) == set() and notifications(host, "Noted") == []


async def test_an_7_a_stateless_run_that_a_crash_undoes_has_its_effects_once():
    keys = []
    action = action_of(lambda ctx, event: keys.append(ctx.idempotency_key) or event, stateless=True)
    async with host_of(action) as host:
        host.crash_before_commit()
        await host.client[action["1"]].post(Note(text="a"))
        await host.settle()
        assert len(keys) == 2 and keys[0] == keys[1]
        assert host.published(Note) == [Note(text="a")]


async def test_an_7_a_stateless_run_that_misses_its_deadline_stores_nothing():
    async def body(ctx, event):
        await asyncio.Event().wait()

    action = action_of(body, stateless=True)
    async with host_of(action, turn_timeout=0.01) as host:
        assert "deadline" in errors(await host.client[action["1"]].send(Note()))
        assert stored(host) == set()


@pytest.mark.parametrize("stateless", [False, True])
async def test_an_8_runs_of_one_instance_never_overlap_and_those_of_others_do(stateless):
    log, both = [], asyncio.Event()

    async def body(ctx, event):
        log.append(f"{ctx.instance} begins")
        if ctx.instance == "2":
            both.set()
        await both.wait()
        log.append(f"{ctx.instance} ends")

    action = action_of(body, stateless=stateless)
    async with host_of(action) as host:
        await asyncio.gather(*(host.client[action[instance]].send(Slow()) for instance in "112"))
    assert log[:2] == ["1 begins", "2 begins"]
    assert [line for line in log if line[0] == "1"] == ["1 begins", "1 ends"] * 2


async def test_an_9_an_immediate_finalize_signals_the_body_and_then_ends_the_action():
    entered = asyncio.Event()

    async def body(ctx, event):
        entered.set()
        while not ctx.cancelled:
            await asyncio.sleep(0)
        note(ctx, "stopped")

    action = action_of(body, data=Notes)
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        running = asyncio.create_task(handle.send(Slow()))
        await entered.wait()
        assert (await handle.finalize("Immediate")).status is (await running).status is Status.CONSUMED
        assert (await handle.status()).status == "Finalized"
        results = [await handle.send(Slow()), await handle.initialize(), await handle.finalize(), await handle.reset()]
        assert [result.status for result in results] == ["NotConsumed", "NotConsumed", "Consumed", "Consumed"]
        assert texts(host) == ["stopped"] and letters(host) == []


async def test_an_9_without_implicit_initialization_only_commands_are_served():
    action = scribe()
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        results = [await handle.send(Note(), headers=NO_START), await handle.finalize(), await handle.reset()]
        assert [result.status for result in results] == ["NotInitialized", "Consumed", "Consumed"]
        assert (await handle.status()).status == "NotInitialized" and texts(host) == []


async def test_an_10_a_failure_stands_whatever_handlers_say_and_hooks_wrap_their_parts():
    log = []

    def body(ctx, event):
        log.append("body")
        if isinstance(event, Risk):
            raise ConnectionError("down")

    action = action_of(body)
    action.on_exception(lambda ctx, error: log.append(repr(error)) or True)

    @action.interceptor
    async def around(ctx, event, proceed):
        log.append(type(event).__name__)
        return await proceed()

    @action.observer
    async def watch(ctx, step, proceed):
        log.append(f"{step.kind} {step.name}")
        await proceed()

    async with host_of(action) as host:
        handle = host.client[action["1"]]
        await handle.send(Note())
        assert (await handle.send(Risk())).status is Status.FAILED
        await handle.finalize()
    assert log == [
        *("Note", "initializer Act", "body"),
        *("Risk", "body", "ConnectionError('down')"),
        *("Finalize", "finalizer Act"),
    ]


async def test_an_11_declared_types_do_not_filter_and_only_initialize_is_ever_expected():
    action = scribe(consumes=[Note, Reading], produces=[Noted])
    async with host_of(action) as host:
        handle = host.client[action["1"]]
        assert (await handle.status()).expected_events == ["Initialize"]
        assert (await handle.send(Slow())).status is Status.CONSUMED
        assert (await handle.status()).expected_events == []


def mailer(handler=None, **options):
    action = Action("Mail", data=Notes, **options)

    @action.run
    async def body(ctx: Context[Notes], event: Note | TokensInput | Initialize) -> None:
        note(ctx, "lost")
        raise ConnectionError("down")

    def give_up(ctx: Context[Notes], event: Note | TokensInput, error: Exception) -> None:
        note(ctx, f"{type(event).__name__} {ctx.tokens(int)} {error!r} {ctx.data.texts}")

    action.on_failure(handler or give_up)
    return action


@pytest.mark.parametrize("stateless", [False, True])
async def test_on_failure_is_a_turn_of_its_own_after_the_last_attempt(stateless):
    action = mailer(stateless=stateless, retry=Retry(attempts=3))
    async with host_of(action) as host:
        await host.client[action["1"]].post(TokensInput.of([7]))
        await host.settle()
        assert len(turns(host)) == 1
        await host.restart()
        await host.advance(Retry().max_delay)
        assert texts(host) == ["TokensInput [7] ConnectionError('down') []"]
        assert [turn["status"] for turn in turns(host)] == ["Failed"] * 3 + ["Consumed"]
        assert letters(host) == [("TokensInput", "Failed")]
        assert stored(host) == (set() if stateless else {"instance"})


async def test_on_failure_runs_only_for_the_events_that_it_takes_and_cannot_be_faked():
    action = mailer()
    async with host_of(action) as host:
        assert (await host.client[action["1"]].initialize()).status is Status.FAILED
        await host.post_raw(action["1"].key, '{"type": "stateflows.Exception", "data": {"type": "", "message": ""}}')
        await host.settle()
        assert texts(host) == []
        assert letters(host) == [("Initialize", "Failed"), ("stateflows.Exception", "Rejected")]


async def test_a_failure_handler_that_fails_is_dead_lettered_too_and_the_event_is_held():
    action = mailer(lambda ctx, event, error: 1 / 0, on_failure="hold")
    async with host_of(action) as host:
        await host.client[action["1"]].post(Note())
        await host.settle()
        assert letters(host) == [("Note", "Failed"), ("stateflows.Exception", "Failed")]
        assert (await host.client[action["1"]].status()).held.type == "Note"

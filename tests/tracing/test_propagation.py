import json
import re
from datetime import timedelta

import pytest
from opentelemetry import trace

from stateflows_es import Action, App, Event, Retry, StateMachine, Status
from stateflows_es.model.outcome import Outcome
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from stateflows_es.wire.control import decode_outcome, encode_outcome
from tests.replay.support import START, differences, export, history, rebuilt
from tests.tracing.shop import Follow, Mail, Paid, Pay, Reserve, app, books, ingest, mail, order, stock
from tests.tracing.support import (
    OTHER_PARENT,
    PARENT,
    SENDER,
    TRACE,
    TRACED,
    failed,
    own_span,
    traceparent_of,
    traces_on,
)

HOUR = timedelta(hours=1)
PAYING = ["Transition 'Unpaid -> Paid' effect", "StateMachine 'Order:1' processing 'traced.Pay'", "checkout"]


class Bulky(Event, name="traced.Bulky"):
    text: str


async def follow(host):
    await host.client[books["1"]].send(Follow())
    await host.settle()


@pytest.mark.parametrize("cents", [1, 2], ids=["a call", "a joined call"])
async def test_one_trace_covers_the_client_a_call_a_send_and_a_subscriber(spans, cents):
    async with TestHost(app) as host:
        await follow(host)
        spans.clear()
        with own_span("checkout"):
            await host.client[order["1"]].send(Pay(cents=cents))
        await host.settle()
        published, replies = traces_on(host), traces_on(host, Topic.REPLIES)
    for ending in "processing 'traced.Reserve'", "'traced.Mail'", "'traced.Paid'":
        assert spans.above(spans.one(ending)) == PAYING
    turn, callee = (traceparent_of(spans.one(f"processing 'traced.{name}'")) for name in ("Pay", "Reserve"))
    assert ("traced.Paid", traceparent_of(spans.one(PAYING[0]))) in published
    assert {("StateMachineInfo", turn), ("Level", callee), ("EntityInfo", callee)} < set(published)
    assert ("Result", turn) in replies


@pytest.mark.parametrize("cents", [1, 2], ids=["a call", "a joined call"])
async def test_a_worker_that_does_not_trace_passes_the_context_on_unchanged(cents):
    async with TestHost(app) as host:
        await host.client[books["1"]].send(Follow(), headers=TRACED)
        await host.settle()
        await host.client[order["1"]].send(Pay(cents=cents), headers=TRACED)
        await host.settle()
        found = traces_on(host) + traces_on(host, Topic.REPLIES)
    assert {each[1:] for each in found} == {tuple(TRACED.values())}
    assert {"Level", "traced.Paid", "traced.Mail", "Result"} < {each[0] for each in found}


async def test_it_reaches_other_apps(spans):
    caller = Action("Caller")

    @caller.run
    async def call(ctx, event):
        await ctx.call(app[stock["1"]], Reserve())
        ctx.send(app[order["1"]], Follow())

    async with TestHost(App("callers", [caller]), neighbours=[app]) as host:
        await host.client[caller["1"]].send(Mail())
        await host.settle()
    for name in "Reserve", "Follow":
        assert spans.parent_of(spans.one(f"processing 'traced.{name}'")) is spans.all[0]


async def test_it_follows_an_event_into_an_embedded_behavior_and_back(spans):
    child, parent = StateMachine("Child"), StateMachine("Host")
    child.state("Inner", initial=True).on(Pay, when=lambda ctx, pay: False)
    hosting = parent.state("Hosting", initial=True)
    hosting.embed(child)
    hosting.on(Pay, do=mail)
    async with TestHost(App("hosts", [parent])) as host:
        await host.client[parent["1"]].send(Pay())
        await host.settle()
    assert len({span.context.trace_id for span in spans.all}) == 1 and spans.named("processing 'Initialize'")
    last = spans.named("processing 'traced.Pay'")[-1]
    assert [name.split("'")[1] for name in (last.name, *spans.above(last)) if "processing" in name] == [
        "Host~Mail:1",
        "Host:1",
        "Host.Hosting:1",
        "Host:1",
    ]


def deferring():
    machine = StateMachine("M")
    first, second = machine.state("A", initial=True), machine.state("B")
    first.defer(Pay)
    first.on(Follow, to=second)
    second.on(Pay, do=lambda ctx, pay: ctx.publish(Paid()))
    return machine


async def release(headers, releasing):
    async with TestHost(App("later", [machine := deferring()])) as host:
        await host.client[machine["1"]].send(Pay(), headers=headers)
        await host.restart()
        await host.client[machine["1"]].send(Follow(), headers=releasing)
        return next(each[1:] for each in traces_on(host) if each[0] == "traced.Paid")


async def test_a_deferred_event_goes_on_in_its_own_trace_with_a_link_to_its_release(spans):
    published = await release(TRACED, {"traceparent": OTHER_PARENT})
    deferred, released = spans.named("'traced.Pay'")
    assert [span.attributes["EventStatus"] for span in (deferred, released)] == ["Deferred", "Consumed"]
    assert [link.context.span_id for link in released.links] == [spans.one("'traced.Follow'").context.span_id]
    effect = spans.one("Transition 'B' effect")
    assert (released.parent.span_id, spans.parent_of(effect)) == (SENDER, released)
    assert published == (traceparent_of(effect), "shop=north")


async def test_a_deferred_event_has_its_own_say_on_whether_it_is_traced(spans):
    await release(TRACED, {"flags": "NoTracing"})
    assert spans.tree()[-2:] == ["StateMachine 'M:1' processing 'traced.Pay'", "  Transition 'B' effect"]
    spans.clear()
    await release({"flags": "NoTracing"}, {})
    assert spans.named("'traced.Follow'") and not spans.named("'traced.Pay'") + spans.named("'B' effect")


async def test_a_deferred_event_keeps_its_context_without_a_tracer():
    assert await release(TRACED, {"traceparent": OTHER_PARENT}) == tuple(TRACED.values())


async def test_attempts_are_siblings_and_what_follows_the_last_is_its_child(spans):
    flaky = Action("Flaky", retry=Retry(attempts=2))
    flaky.run(lambda ctx, event: 1 / 0)
    flaky.on_failure(lambda ctx, event, error: None)

    @flaky.on_exception
    def tell(ctx, error):
        with own_span("told"):
            pass

    async with TestHost(App("flaky", [flaky])) as host:
        await host.client[flaky["1"]].send(Mail(), headers=TRACED)
    attempts = spans.named("'traced.Mail'")
    assert [(span.parent.span_id, failed(span)) for span in attempts] == [(SENDER, True)] * 2
    assert [spans.parent_of(spans.one(name)) for name in ("told", "'stateflows.Exception'")] == [attempts[1]] * 2


async def test_a_redriven_event_keeps_its_parent(spans):
    async with TestHost(app) as host:
        await host.client[stock["1"]].send(Reserve(count=-1), headers=TRACED)
        command = {"type": "stateflows.Redrive", "data": {"letter": host.dead_letters()[0].number}}
        await host.post_raw(stock["1"].key, json.dumps(command))
        await host.settle()
    assert [span.parent.span_id for span in spans.named("processing 'traced.Reserve'")] == [SENDER] * 2


async def test_a_caller_that_runs_again_with_other_span_ids_gets_its_first_answer(spans):
    caller, answers = Action("Caller", stateless=True), []

    @caller.run
    async def call(ctx, event):
        answers.append(await ctx.call(stock["1"], Reserve()))
        if len(answers) == 1:
            host.crash_before_commit()

    async with TestHost(App("callers", [caller, stock])) as host:
        assert (await host.client[caller["1"]].send(Mail())).status is Status.CONSUMED
        assert (host.data(stock["1"]).reserved, [each.status for each in answers]) == (1, [Status.CONSUMED] * 2)
    assert (len(spans.named("'traced.Mail'")), len(spans.named("Mutation 'traced.Reserve'"))) == (2, 1)


async def test_timers_and_schedules_begin_traces_of_their_own(spans):
    machine = StateMachine("M")
    state = machine.state("A", initial=True)
    state.after(HOUR, do=lambda ctx: None)
    state.on(Pay, do=lambda ctx, pay: ctx.schedule(machine["1"], Paid(), every=HOUR))
    async with TestHost(App("clocks", [machine])) as host:
        await host.client[machine["1"]].send(Pay(), headers=TRACED)
        await host.client[machine["1"]].schedule(Mail(), after=HOUR, headers=TRACED)
        scheduler = spans.one("effect").context.span_id
        spans.clear()
        await host.advance(2 * HOUR)
    roots = [span for span in spans.all if span.parent is None]
    assert sorted((span.attributes["Event"], [link.context.span_id for link in span.links]) for span in roots) == [
        ("stateflows.Timer", []),
        ("traced.Mail", [SENDER]),
        *[("traced.Paid", [scheduler])] * 2,
    ]
    assert len({span.context.trace_id for span in roots} - {TRACE}) == 4


@pytest.mark.parametrize(
    ("headers", "attributes", "expected"),
    [
        (TRACED, {}, TRACED),
        (TRACED | {"ce_type": "traced.Reserve"}, {}, TRACED),
        ({"traceparent": OTHER_PARENT, "tracestate": "a=b"}, {"traceparent": PARENT}, {"traceparent": PARENT}),
        (TRACED | {"ce_type": "traced.Reserve", "ce_traceparent": OTHER_PARENT}, {}, {"traceparent": OTHER_PARENT}),
        ({"traceparent": b"\xff"}, {}, {}),
        ({"traceparent": "0" * 5000, "tracestate": "a=b"}, {}, {}),
    ],
)
async def test_the_plain_kafka_header_counts_unless_the_event_has_its_own(headers, attributes, expected):
    async with TestHost(app) as host:
        value = json.dumps({"type": "traced.Reserve", **attributes})
        await host.post_raw(stock["1"].key, value, headers=headers)
        await host.settle()
        assert ("Level", *expected.values()) in traces_on(host)


async def test_it_survives_forwarding_from_the_wrong_partition(spans):
    async with TestHost(app) as host:
        for name in "abcdef":  # With no key, they all go to one partition.
            await host.post_raw(None, json.dumps({"type": "traced.Mail", "subject": mail[name].key}), headers=TRACED)
        await host.settle()
        assert host._log.committed(Topic.INTERNAL)
    assert [span.parent.span_id for span in spans.named("'traced.Mail'")] == [SENDER] * 6


@pytest.mark.parametrize("header", ["traceparent", "ce_traceparent"])
async def test_a_sources_record_gives_its_events_their_parent(spans, header):
    fed = App("fed", [mail])
    fed.source("letters")(lambda record: [(mail["1"], Mail()), (mail["2"], Mail())])
    async with TestHost(fed) as host:
        await host.feed("letters", "{}", headers={header: PARENT})
        await host.settle()
    assert [span.parent.span_id for span in spans.named("'traced.Mail'")] == [SENDER] * 2


@pytest.mark.parametrize("way", ["client", "send", "call", "publish"])
async def test_the_largest_event_that_fits_without_tracing_fits_with_it(spans, monkeypatch, way):
    relay = Action("Relay", stateless=True)

    @relay.run
    async def pass_on(ctx, event: Pay):
        bulky = Bulky(text="x" * event.cents)
        if way == "call":
            await ctx.call(mail["1"], bulky)
        else:
            ctx.send(mail["1"], bulky) if way == "send" else ctx.publish(bulky)

    async def errors_at(size):
        async with TestHost(App("bulky", [relay, mail]), now=START) as host:
            try:
                with own_span("sender"):
                    if way == "client":
                        return (await host.client[mail["1"]].send(Bulky(text="x" * size))).errors
                    return (await host.client[relay["1"]].send(Pay(cents=size))).errors
            except ValueError as error:
                return [error]

    with monkeypatch.context() as untraced:
        untraced.setattr(trace, "_TRACER_PROVIDER", None)
        [error] = await errors_at(1 << 20)
    size, limit = (int(word.replace(",", "")) for word in str(error).split() if word[0].isdigit())
    largest = (1 << 20) - (size - limit)
    assert not await errors_at(largest) and await errors_at(largest + 1)
    assert any("processing" in name for name in spans.names)


@pytest.mark.parametrize("way", ["send", "publish", "schedule"])
async def test_a_joined_turn_that_fits_without_tracing_fits_with_it(spans, monkeypatch, way):
    root, callee, count = Action("Root", stateless=True), Action("Callee"), 200

    @root.run
    async def join(ctx, event: Pay):
        await ctx.call(callee["1"], event, join=True)

    @callee.run
    def fill(ctx, event: Pay):
        for _ in range(4):
            ctx.publish(Bulky(text="x" * event.cents))
        for _ in range(count):
            if way == "schedule":
                ctx.schedule(callee["1"], Paid(), after=HOUR)
            else:
                ctx.send(mail["1"], Paid()) if way == "send" else ctx.publish(Paid())

    async def run(size):
        async with TestHost(App("bulky", [root, callee, mail]), now=START) as host:
            result = await host.client[root["1"]].send(Pay(cents=size))
            await host.settle()
            return result, [each for each in traces_on(host) if each[0] == "traced.Bulky"]

    with monkeypatch.context() as untraced:
        untraced.setattr(trace, "_TRACER_PROVIDER", None)
        refused, _ = await run(800_000)
    found = re.search(r"joined turn is too large: ([\d,]+) bytes, and the limit is ([\d,]+)", str(refused.errors[0]))
    size, limit = (int(number.replace(",", "")) for number in found.groups())
    # It is stored in base64, and the call itself has a context.
    largest = 800_000 - (size - limit + 200) * 3 // 16 - 1
    result, published = await run(largest)
    assert result.status is Status.CONSUMED
    assert {each[1].split("-")[1] for each in published} == {f"{spans.all[0].context.trace_id:032x}"}
    assert len(published) == 4
    assert (await run(largest + 100))[0].status is Status.ABORTED


async def play(host):
    await follow(host)
    await host.client[order["1"]].send(Pay(cents=2))
    await host.client[stock["1"]].send(Reserve(count=-1))
    await host.client[ingest["1"]].input([1, 2])
    await host.client[ingest["2"]].input([4, 5], stream=True)
    await host.settle()


async def test_the_journal_is_the_same_and_replay_and_rebuild_make_no_spans(spans, monkeypatch):
    results = []
    for provider in None, spans.provider:
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
        async with TestHost(app, now=START) as host:
            with own_span("sender"):
                await play(host)
            assert bool(spans.all) == (provider is not None)
            monkeypatch.setattr(trace, "_TRACER_PROVIDER", spans.provider)
            spans.clear()
            assert await differences(host) == []
            async with rebuilt(host) as new:
                assert await export(new) == await export(host)
            assert spans.all == []
            turns = [turn for target in (order["1"], stock["1"], mail["1"]) for turn in await history(host, target)]
            facts = ("status", "revision", "published", "sent")
            results.append((await export(host), [[turn.get(name) for name in facts] for turn in turns]))
    assert results[0] == results[1]


def test_a_prepared_turn_is_stored_without_its_time_and_its_span():
    noted = Outcome(Status.CONSUMED, 1, seconds=0.25, trace=TRACED)
    assert not {"seconds", "trace"} & json.loads(encode_outcome(noted)).keys()
    assert decode_outcome(encode_outcome(noted)).revision == 1

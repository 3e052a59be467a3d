"""B-56, EN-29, EN-30, and B-8's NoTracing."""

import asyncio

import pytest
from opentelemetry.sdk.trace import Span, SpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBased
from opentelemetry.trace import SpanKind

from stateflows_es import Action, Activity, App, Event, StateMachine, Status
from stateflows_es.model import events
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.driver import Driver
from stateflows_es.runtime.tasks import LoopTasks
from stateflows_es.testing import TestHost
from stateflows_es.tracing.tracer import MAX_STEPS
from tests.tracing.shop import Follow, Mail, Pay, Reserve, app, books, ingest, mail, order, stock
from tests.tracing.support import PARENT, SENDER, TRACE, TRACED, failed, own_span, traces_on


class Quiet(Event, name="traced.Quiet", tracing=False):
    pass


class StillQuiet(Quiet, name="traced.StillQuiet"):
    pass


def nothing(*arguments):
    pass


async def test_a_machine_has_spans_for_its_initialization_states_and_transitions(spans):
    door = StateMachine("Door")
    shut = door.state("Shut", initial=True)
    shut.state("Locked", initial=True)
    shut.on_init(nothing)
    done = door.final("Done")
    shut.on(Pay, when=lambda ctx, pay: False)
    shut.on(Pay, to=done)
    door.on_finalize(nothing)
    async with TestHost(App("doors", [door])) as host:
        await host.client[door["a/b"]].send(Pay(), id="p-1")
    assert spans.tree() == [
        "StateMachine 'Door:a/b' processing 'traced.Pay'",
        "  Initialization",
        "  State 'Shut' entry",
        "  State 'Shut' initialization",
        "  State 'Locked' entry",
        "  Transition 'Shut' guard",
        "  State 'Locked' exit",
        "  State 'Shut' exit",
        "  Transition 'Shut -> Done' effect",
        "  State 'Done' entry",
        "  Finalization",
    ]
    key = {"StateMachineId": door["a/b"].key}
    assert spans.all[0].attributes == key | {"Event": "traced.Pay", "EventId": "p-1", "EventStatus": "Consumed"}
    assert spans.one("'Locked' exit").attributes == key | {"State": "Locked"}
    assert spans.one("effect").attributes == key | {"Transition": "Shut -> Done"}


async def test_an_entity_has_internal_spans_for_its_mutations_fields_and_projections(spans):
    async with TestHost(app) as host:
        await host.client[stock["1"]].initialize()
        spans.clear()
        await host.client[stock["1"]].send(Reserve(), id="r")
    key = {"EntityId": "host/Entity/Stock/1"}
    tags = {"Event": "traced.Reserve", "EventId": "r", "EventStatus": "Consumed"}
    assert [(span.name, spans.parent_of(span), span.attributes) for span in spans.all] == [
        ("Entity 'Stock:1' processing 'traced.Reserve'", None, key | tags),
        ("Mutation 'traced.Reserve'", spans.all[0], key | {"Mutation": "traced.Reserve"}),
        ("Computed field 'free'", spans.all[0], key | {"Field": "free"}),
        ("Projection 'Level'", spans.all[0], key | {"Projection": "Level"}),
    ]
    assert {span.kind for span in spans.all} == {SpanKind.INTERNAL}


async def test_an_activity_has_spans_for_nodes_and_flows_and_none_for_tokens(spans):
    async with TestHost(app) as host:
        await host.client[ingest["1"]].input([1, 2, 3])
    assert spans.tree() == [
        "Activity 'Ingest:1' processing 'TokensInput'",
        "  Initialization",
        "  Node 'int in'",
        "  Flow 'int in -> double'",
        "  Node 'double'",
        "  Flow 'double -> int out'",
        "  Node 'int out'",
    ]
    assert spans.one("Node 'double'").attributes == {"ActivityId": ingest["1"].key, "Node": "double"}


async def test_an_action_and_its_empty_instance(spans):
    async with TestHost(app) as host:
        await host.client[mail[""]].send(Mail())
    assert spans.tree() == ["Action 'Mail:<default>' processing 'traced.Mail'", "  Initialization"]


@pytest.mark.parametrize(
    ("count", "step", "error"),
    [(-4711, "Mutation 'traced.Reserve'", "ValueError"), (10, "Projection 'Level'", "ZeroDivisionError")],
)
async def test_an_exception_is_on_its_step_and_its_event_and_not_on_the_caller(spans, count, step, error):
    clerk = Action("Clerk")

    @clerk.run
    async def reserve(ctx, event):
        await ctx.call(stock["1"], event)

    async with TestHost(App("clerks", [clerk, stock])) as host:
        with own_span("sender"):
            assert (await host.client[clerk["1"]].send(Reserve(count=count))).status is Status.CONSUMED
    event, operation = filter(failed, spans.all)
    assert (event.name, operation.name) == ("Entity 'Stock:1' processing 'traced.Reserve'", step)
    assert spans.above(event) == ["Action 'Clerk:1' processing 'traced.Reserve'", "sender"]
    assert event.attributes["EventStatus"] == "Failed"
    [exception] = operation.events
    assert exception.attributes["exception.type"] == operation.status.description == error
    assert "shop.py" in exception.attributes["exception.stacktrace"]
    assert not any("cannot take" in span.to_json() or "-4711" in span.to_json() for span in spans.all)


async def test_a_node_that_raises_fails_with_its_event(spans):
    async with TestHost(app) as host:
        await host.client[ingest["1"]].input([0])
    assert [span.name for span in spans.all if failed(span)] == [spans.all[0].name, "Node 'double'"]


async def test_events_that_do_not_run_say_why_and_only_faults_are_errors(spans):
    async with TestHost(app) as host:
        for text in '"traced.Mail", "id": "1"', '"traced.Mail", "id": "1"', '"traced.Pay", "data": {"cents": "sesame"}':
            await host.post_raw(order["1"].key, f'{{"type": {text}}}')
        await host.post_raw(order["1"].key, f'{{"type": "{"x" * 4000}"}}')
        await host.settle()
    roots = [span for span in spans.all if span.parent is None]
    assert [(span.attributes["EventStatus"], failed(span)) for span in roots] == [
        ("NotConsumed", False),
        ("Duplicated", False),
        ("Invalid", True),
        ("Undelivered", True),
    ]
    assert len(roots[3].name) < 300 and "sesame" not in roots[2].to_json()


async def test_the_parent_is_the_envelopes_even_inside_another_span(spans):
    async with TestHost(app) as host:
        with own_span("ambient"):
            await host.client[mail["1"]].send(Mail(), headers=TRACED)
    span = spans.one("'traced.Mail'")
    assert (span.context.trace_id, span.parent.span_id, span.context.trace_state["shop"]) == (TRACE, SENDER, "north")


async def test_the_span_that_a_worker_was_started_in_is_no_parent(spans):
    with own_span("start"):
        async with TestHost(app) as host:
            await host.post_raw(mail["1"].key, '{"type": "traced.Mail"}')
            await host.settle()
    assert spans.one("'traced.Mail'").parent is None


async def test_sampling_follows_the_parent_all_the_way(spans):
    async with TestHost(app) as host:
        await host.client[books["1"]].send(Follow())
        await host.settle()
        spans.clear()
        await host.client[order["1"]].send(Pay(), headers={"traceparent": f"{PARENT[:-2]}00"})
        await host.settle()
        [last] = [parent for name, parent in traces_on(host) if name == "traced.Mail"]
    assert (spans.all, last[:35], last[-3:]) == ([], PARENT[:35], "-00")


@pytest.mark.parametrize("parent", ["nonsense", PARENT[:-1], f"00-{0:032x}-{1:016x}-01", f"ff{PARENT[2:]}", "é" * 4000])
async def test_a_malformed_parent_begins_a_new_trace(spans, parent):
    async with TestHost(app) as host:
        result = await host.client[order["1"]].send(Pay(), headers={"traceparent": parent, "tracestate": "=,="})
        await host.settle()
    assert (result.status, spans.all[0].parent) == (Status.CONSUMED, None)
    assert len({span.context.trace_id for span in spans.all}) == 1 and spans.named("'traced.Mail'")


@pytest.mark.parametrize(("event", "flags"), [(Quiet(), {}), (StillQuiet(), {}), (Pay(), {"flags": "NoTracing"})])
async def test_no_tracing_suppresses_all_spans_and_passes_the_context_on(spans, event, flags):
    def handle(ctx, event):
        with own_span("own"):
            ctx.publish(Mail(), immediate=True)
        raise ValueError

    def tell(ctx, error):
        with own_span("told"):
            told.append(error)

    child, host_machine, told = StateMachine("Child"), StateMachine("Host"), []
    inner = child.state("Inner", initial=True)
    inner.on(type(event), do=handle)
    inner.on(ValueError, do=lambda ctx, error: told.append(error))
    child.on_exception(tell)
    host_machine.state("Hosting", initial=True).embed(child)
    async with TestHost(App("quiet", [host_machine])) as host:
        await host.client[host_machine["1"]].initialize()
        await host.settle()
        spans.clear()
        await host.client[host_machine["1"]].send(event, headers=TRACED | flags)
        await host.settle()
        assert ("traced.Mail", *TRACED.values()) in traces_on(host)
        assert ("Result", *TRACED.values()) in traces_on(host, Topic.REPLIES)
    assert (spans.all, len(told)) == ([], 2)


async def test_reads_and_subscriptions_carry_no_tracing(spans):
    listen = events.Listen(publisher=order["1"].key, types=("traced.Paid",))
    async with TestHost(app) as host:
        await host.client[books["1"]].initialize()
        spans.clear()
        for event in *(read() for read in events.READS), listen:
            assert (await host.client[books["1"]].send(event)).status is Status.CONSUMED
        await host.settle()
    assert spans.all == []


def test_the_marker_is_checked_like_the_others():
    with pytest.raises(DefinitionError, match="tracing= must be True or False"):

        class Wrong(Event, tracing="no"):
            pass


async def test_plain_handlers_need_no_task(spans, monkeypatch):
    monkeypatch.setattr(Driver, "_continue_in_task", None)
    monkeypatch.setattr(LoopTasks, "seconds", lambda self: 0)  # An activity that takes long gives way in a task.
    async with TestHost(app) as host:
        for target, event in (books["1"], Follow()), (stock["1"], Reserve()), (mail["1"], Mail()):
            assert (await host.client[target].send(event)).status is Status.CONSUMED
        assert (await host.client[ingest["1"]].input([1])).tokens(int) == [200]
    assert {"State 'Waiting' entry", "Mutation 'traced.Reserve'", "Node 'double'"} < set(spans.names)


@pytest.mark.parametrize("part", ["sampler", "span", "processor"])
async def test_a_provider_that_raises_fails_no_turn(spans, part, monkeypatch, caplog):
    spans.provider.add_span_processor(processor := SpanProcessor())
    broken = {"sampler": (ParentBased, "should_sample"), "span": (Span, "end"), "processor": (processor, "on_end")}
    monkeypatch.setattr(*broken[part], lambda *arguments, **options: 1 / 0)
    async with TestHost(app) as host:
        await host.client[books["1"]].send(Follow(), headers={"flags": "NoTracing"})
        await host.settle()
        assert caplog.records == []
        assert (await host.client[order["1"]].send(Pay(), headers=TRACED)).status is Status.CONSUMED
        await host.settle()
        assert (host.published(Mail), host.dead_letters()) == ([Mail()], [])
        assert [each[1][:35] for each in traces_on(host) if each[0] == "traced.Mail"] == [PARENT[:35]]
    # The SDK itself catches and logs what a processor raises.
    assert len([record for record in caplog.records if record.name == "stateflows"]) == (part != "processor")
    spans.open.clear()


async def test_a_turn_has_a_limit_of_steps(spans):
    wide = Activity("Wide")
    each = wide.iterative("Each", int)
    wide.input(int).flow(to=each)
    each.input(int).flow(to=each.output(int))
    each.flow(to=wide.output(int))
    async with TestHost(App("wide", [wide])) as host:
        assert len((await host.client[wide["1"]].input(range(300))).tokens(int)) == 300
    assert len(spans.all) == MAX_STEPS + 1 and spans.all[0].attributes["StepsLeftOut"] > 400


async def test_a_node_that_is_cancelled_is_no_error(spans):
    race = Activity("Race")

    @race.action
    async def slow(ctx):
        await asyncio.Event().wait()

    @race.action
    async def fast(ctx):
        await asyncio.sleep(0)

    start = race.initial()
    start.then(slow)
    start.then(fast)
    fast.then(race.final())
    async with TestHost(App("races", [race])) as host:
        await host.client[race["1"]].initialize()
    assert [span.name for span in spans.all if span.attributes.get("Cancelled")] == ["Node 'slow'"]
    assert not any(map(failed, spans.all))

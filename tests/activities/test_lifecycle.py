"""How an activity starts, takes input, reports and ends (AC-32 to AC-38)."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from stateflows_es import App, Event, Refused, Status
from stateflows_es.model.events import ActivityInfoRequest, ContextValuesRequest, TokensOutputRequest
from stateflows_es.model.topics import Topic
from tests.activities.support import Gate, Halt, Lab, Ping, Pong, Told, after, fail, tell, until, write
from tests.hosted.support import HOUR, START, Act, Desk, letters

CONSUMED, NOT_CONSUMED = Status.CONSUMED, Status.NOT_CONSUMED


class Quiet(Event, implicit_initialization=False): ...


class Reading(BaseModel):
    celsius: float


class Fever(Reading): ...


async def stage(lab):
    return (await lab.handle.status()).status


def echoing(kind=int, **options):
    lab = Lab()
    relay = lab.relay("A")
    lab.activity.input(kind).flow(to=relay)
    relay.flow(kind, to=lab.activity.output(kind, **options))
    lab.activity.initializer()(lambda ctx: lab.order.append("initializer"))
    return lab


async def test_ac_32_an_instance_goes_through_three_statuses_and_a_second_initialize_is_refused():
    lab = Lab()
    lab.activity.initial().then(lab.on(Ping))
    async with lab as handle:
        assert await stage(lab) == "NotInitialized"
        assert ((await handle.initialize()).status, await stage(lab)) == (Status.INITIALIZED, "Initialized")
        assert (await handle.initialize()).status is Status.NOT_INITIALIZED
        assert (await lab.statuses(Ping()), await stage(lab)) == ([CONSUMED], "Finalized")


@pytest.mark.parametrize(
    ("event", "status", "texts"),
    [
        (Ping(n=4), Status.INITIALIZED, ["typed 4", "root"]),
        (Pong(), CONSUMED, ["default", "root", "pong"]),
        (Halt(), NOT_CONSUMED, ["default", "root"]),
    ],
)
async def test_ac_32_the_first_event_runs_its_own_initializer_or_the_default_and_then_the_root(event, status, texts):
    lab = Lab()
    lab.activity.initializer()(write("default"))
    lab.activity.initializer(Ping)(lambda ctx, ping: write(f"typed {ping.n}")(ctx))
    lab.started("Root", write("root"))
    lab.on(Pong, write("pong"))
    async with lab:
        assert await lab.statuses(event) == [status]
    assert lab.texts == texts


async def test_ac_32_an_initializer_supplies_input_tokens_which_come_before_the_first_batch():
    async def supply(ctx):
        await asyncio.sleep(0)
        ctx.output(1, 2)

    lab = Lab()
    lab.activity.initializer()(supply)
    lab.activity.input(int).flow(to=lab.node("A"))
    async with lab as handle:
        await handle.input([3])
    assert lab.seen["A"] == [[1, 2], [3]]


async def test_ac_32_an_initializers_token_that_fits_no_pin_fails_the_event_and_names_the_type():
    lab = Lab()
    lab.activity.initializer()(lambda ctx: ctx.output(1, "a"))
    lab.activity.input(int).flow(to=lab.node("A"))
    async with lab as handle:
        result = await handle.initialize()
    assert (result.status, lab.order) == (Status.FAILED, [])
    assert "token of type str fits no input pin" in str(result.errors[0])


async def test_ac_32_a_false_initializer_starts_nothing_and_keeps_nothing():
    lab = Lab()
    lab.activity.initializer(Ping)(lambda ctx, ping: write(str(ping.n))(ctx) or tell(str(ping.n))(ctx) or ping.n > 0)
    lab.started("Root")
    async with lab:
        assert await lab.statuses(Ping(n=0), Ping(n=1)) == [Status.NOT_INITIALIZED, Status.INITIALIZED]
    assert (lab.texts, lab.told, lab.order) == (["1"], ["1"], ["Root"])


async def test_ac_32_an_initializer_that_returns_a_value_is_told_what_to_do():
    lab = Lab()
    lab.activity.initializer()(lambda ctx: [1])
    lab.on(Ping)
    async with lab as handle:
        assert "returns None or False; not [1]" in str((await handle.initialize()).errors[0])


async def test_ac_32_with_typed_initializers_only_no_other_event_starts_it():
    lab = Lab()
    lab.activity.initializer(Ping)(lambda ctx, ping: None)
    lab.activity.input(int).flow(to=lab.on(Pong))
    async with lab as handle:
        results = [await handle.initialize(), await handle.send(Pong()), await handle.input([1])]
        assert [result.status for result in results] == [Status.NOT_INITIALIZED] * 3
        assert (await handle.input(["a"])).status is Status.REJECTED
        assert await stage(lab) == "NotInitialized"


async def test_ac_32_commands_subscriptions_reads_and_marked_events_never_initialize():
    lab, desk = echoing(), Desk()
    lab.on(Quiet)
    lab.others.append(desk.machine)
    desk.act = lambda ctx: ctx.subscribe(lab.one, Told)
    async with lab as handle:
        assert [(await each()).status for each in (handle.finalize, handle.reset)] == [Status.REJECTED] * 2
        assert await lab.statuses(Quiet(), ActivityInfoRequest()) == [Status.NOT_INITIALIZED, CONSUMED]
        flagged = await handle.send(Ping(), headers={"flags": "NoImplicitInitialization"})
        assert flagged.status is Status.NOT_INITIALIZED
        assert (await lab.host.client[desk.one].send(Act())).status is CONSUMED
        await lab.host.settle()
        assert (await stage(lab), lab.order) == ("NotInitialized", [])


async def test_ac_33_a_batch_feeds_the_pins_once_and_a_request_gets_only_its_own_output():
    lab = echoing()
    async with lab as handle:
        results = [await handle.input(tokens) for tokens in ([1, 2], [], [3])]
    assert [(result.status, result.tokens(int)) for result in results] == [(CONSUMED, out) for out in ([1, 2], [], [3])]
    assert lab.seen["A"] == [[1, 2], [3]]


async def test_ac_33_a_repeated_batch_gets_the_first_output_and_feeds_nothing():
    lab = echoing()
    async with lab as handle:
        await handle.input([1], id="b")
        again = await handle.input([1], id="b")
    assert (again.status, again.tokens(int), lab.seen["A"]) == (Status.DUPLICATED, [1], [[1]])


@pytest.mark.parametrize("is_started", [False, True])
@pytest.mark.parametrize(("token", "name"), [("a", "str"), (True, "bool"), (Reading(celsius=1), "Reading")])
async def test_ac_33_a_token_that_fits_no_pin_rejects_its_whole_batch_and_names_its_type(is_started, token, name):
    lab = echoing()
    async with lab as handle:
        if is_started:
            await handle.initialize()
        result = await handle.input([1, token, 2])
        assert await stage(lab) == ("Initialized" if is_started else "NotInitialized")
    assert (result.status, lab.order) == (Status.REJECTED, ["initializer"] * is_started)
    assert f"token 2, of type '{name}', fits no input pin of the activity; its pins take int" == str(result.errors[0])
    with pytest.raises(Refused, match="Rejected"):
        result.tokens(int)


async def test_ac_33_a_token_that_is_not_valid_keeps_its_whole_batch_out():
    lab = echoing(Reading)
    tokens = [{"type": "Reading", "data": {"celsius": value}} for value in (1, "warm")]
    async with lab:
        await lab.host.post_raw(lab.one.key, json.dumps({"type": "TokensInput", "data": {"tokens": tokens}}))
        await lab.host.settle()
    [letter] = lab.host.dead_letters()
    assert (letter.status, lab.order) == (Status.INVALID, [])
    assert "token 2 is not a valid Reading" in letter.error


async def test_ac_34_each_token_is_published_as_the_pins_type_and_by_default_a_request_finds_none():
    lab = echoing(Reading)
    async with lab as handle:
        result = await handle.input([Reading(celsius=36), Fever(celsius=40)])
        assert await handle.notifications(Reading, since=START) == []
        reply = await handle._ask(TokensOutputRequest(names=("Reading",), since=START))
    assert result.tokens(Reading) == [Reading(celsius=36), Fever(celsius=40)]
    assert lab.host.published(Reading) == [Reading(celsius=36), Reading(celsius=40)]
    assert reply.status is CONSUMED and b"celsius" not in bytes(reply.response)


@pytest.mark.parametrize(("options", "kept"), [({"retain": True}, [2]), ({"ttl": HOUR}, [1, 2])])
async def test_ac_34_a_pin_may_keep_its_tokens_for_an_output_request(options, kept):
    lab = echoing(**options)
    async with lab as handle:
        await handle.input([1, 2])
        assert await handle.notifications(int, since=START) == kept
    assert lab.seen["A"] == [[1, 2]]


async def test_ac_34_an_immediate_pin_publishes_even_if_the_event_fails():
    lab = Lab()
    source, relay = lab.source(tokens=[1, 2]), lab.node("A")
    source.flow(int, to=lab.activity.output(int, immediate=True))
    source.then(relay)
    relay.then(lab.node("B", fail()))
    async with lab as handle:
        assert (await handle.initialize()).status is Status.FAILED
    assert lab.host.published(int) == [1, 2]


async def test_ac_35_the_values_are_one_lasting_map_for_each_instance_and_all_its_scopes():
    steps = [
        (lambda values: values.update({"a.1": 1, "a.2": 2, "b": 3, "c": 4}), {"a.1": 1, "a.2": 2, "b": 3, "c": 4}),
        (lambda values: values.update(b=values["b"] + 1), {"a.1": 1, "a.2": 2, "b": 4, "c": 4}),
        (lambda values: values.pop("c"), {"a.1": 1, "a.2": 2, "b": 4}),
        (lambda values: [values.pop(key) for key in list(values) if key.startswith("a.")], {"b": 4}),
        (dict.clear, {}),
    ]
    lab = Lab()
    each = lab.activity.parallel("Each", int)
    lab.numbers().flow(int, to=each)
    lab.started("A", lambda ctx: steps[ctx.selection(int)[0]][0](ctx.data.any) and None, each)
    async with lab:
        await lab.host.client[lab.activity["2"]].initialize()
        for n, (_, expected) in enumerate(steps):
            await lab.statuses(Ping(n=n))
            await lab.host.restart()
            assert (lab.host.data(lab.one).any, lab.host.data(lab.activity["2"]).any) == (expected, {})


async def test_ac_35_branches_see_each_others_writes_and_none_between_two_awaits_is_lost():
    async def count(ctx):
        for _ in range(3):
            ctx.data.any["n"] = ctx.data.any.get("n", 0) + 1
            await asyncio.sleep(0)

    lab = Lab()
    each = lab.activity.parallel("Each", int)
    lab.source().flow(int, to=each)
    lab.started("A", count, each)
    await lab.run()
    assert lab.host.data(lab.one).any == {"n": 30}


def infos(lab):
    records = lab.host._log.committed(Topic.NOTIFICATIONS)
    return [json.loads(each.value) for each in records if dict(each.headers).get("ce_type") == b"ActivityInfo"]


def nested_waits(**options):
    lab = Lab(**options)
    outer = lab.activity.structured("Outer")
    inner = outer.structured("Inner")
    lab.on(Ping).then(outer)
    outer.initial().then(inner)
    inner.initial().then(inner.accept(Pong | Halt, name="Either"))
    outer.initial().then(outer.after(HOUR, name="T"))
    return lab


def tree(name, *nodes):
    return {"name": name, "nodes": list(nodes)}


async def test_ac_36_the_info_has_the_armed_nodes_in_their_scopes_and_the_events_that_they_take():
    lab = nested_waits()
    async with lab as handle:
        assert (await handle.status()).expected_events == ["Initialize"]
        await lab.statuses(Ping())
        info = json.loads(bytes((await handle._ask(ActivityInfoRequest())).response))
        assert info == infos(lab)[-1]
        await handle.finalize()
        last = await handle.status()
    assert (info["status"], info["expected_events"]) == ("Initialized", ["Pong", "Halt", "Ping"])
    assert info["active_nodes"] == [tree("Outer", tree("Inner", tree("Either")), tree("T")), tree("on Ping")]
    assert (last.status, last.states, last.expected_events) == ("Finalized", [], [])


async def test_ac_36_before_initialization_it_expects_its_initializers_events():
    lab = Lab()
    for event in Ping, Pong:
        lab.activity.initializer(event)(lambda ctx, event: None)
    lab.on(Halt)
    async with lab as handle:
        assert (await handle.status()).expected_events == ["Ping", "Pong"]


class ActivityInfo(Event):
    status: str
    states: list[str]


@pytest.mark.parametrize("publish_info", [True, False])
async def test_ac_36_it_is_published_and_retained_after_each_change_and_no_other_event(publish_info):
    lab = nested_waits(publish_info=publish_info)
    async with lab as handle:
        await lab.statuses(Told(), Told(), Ping(), Pong(), Pong())
        await handle.finalize()
        retained = await handle.notifications(ActivityInfo)
    states = [["on Ping"], ["Outer", "Inner", "Either", "T", "on Ping"], ["Outer", "T", "on Ping"], []]
    assert [info["states"] for info in infos(lab)] == states * publish_info
    assert retained == [ActivityInfo(status="Finalized", states=[])] * publish_info


@pytest.mark.parametrize("by", ["draining", "a final node", "Finalize"])
async def test_ac_37_the_finalizer_runs_once_the_values_stay_and_later_events_are_not_consumed(by):
    lab = Lab()
    lab.activity.on_finalize(write("finalizer"))
    lab.activity.initial().then(node := lab.on(Ping, write("ping")))
    if by != "draining":
        lab.activity.input(int).flow(to=lab.on(Pong))
    if by == "a final node":
        node.then(lab.activity.final())
    async with lab as handle:
        await lab.statuses(Ping())
        assert (await handle.finalize()).status is (CONSUMED if by == "Finalize" else NOT_CONSUMED)
        later = [await handle.send(Ping()), await handle.input([1]), await handle.finalize()]
        values = json.loads(bytes((await handle._ask(ContextValuesRequest())).response))
    assert [result.status for result in later] == [NOT_CONSUMED] * 3
    assert values == {"data": {"texts": ["ping", "finalizer"], "any": {}}, "state_data": {}}


def waiting_with_tokens(**options):
    lab = Lab(**options)
    lab.numbers().flow(int, to=lab.on(Halt))
    lab.on(Pong, write("pong")).then(lab.activity.after(HOUR, name="T", do=lab.note))
    lab.activity.on_finalize(lambda ctx: lab.order.append("finalizer"))
    return lab


async def test_ac_37_finalize_clears_the_marking_and_the_timers():
    lab = waiting_with_tokens()
    async with lab as handle:
        await lab.statuses(Ping(n=987654), Pong())
        assert b"987654" in lab.stored
        await handle.finalize()
        assert b"987654" not in lab.stored
        await lab.host.advance(2 * HOUR)
        assert (await handle.send(Halt())).revision == 4
    assert lab.order == ["on Ping", "on Pong", "finalizer"]


async def test_ac_37_a_finalizer_that_fails_leaves_the_instance_as_it_was():
    lab = waiting_with_tokens()
    lab.activity.on_finalize(fail())
    async with lab as handle:
        await lab.statuses(Ping(n=1))
        assert (await handle.finalize()).status is Status.FAILED
        await lab.statuses(Halt())
    assert lab.seen["on Halt"] == [[1]]


async def test_ac_37_reset_clears_the_values_the_marking_and_the_timers_and_runs_no_finalizer():
    lab = waiting_with_tokens()
    async with lab as handle:
        await lab.statuses(Ping(n=1), Pong())
        assert ((await handle.reset()).status, await stage(lab)) == (CONSUMED, "NotInitialized")
        await lab.statuses(Ping(n=2), Halt())
        await lab.host.advance(2 * HOUR)
    assert (lab.texts, lab.seen["on Halt"]) == ([], [[2]])
    assert lab.order == ["on Ping", "on Pong", "on Ping", "on Halt"]


@pytest.mark.parametrize(
    ("mode", "version", "is_subscribed"),
    [("Full", 2, False), ("KeepSubscriptions", 2, True), ("KeepVersionAndSubscriptions", 1, True)],
)
async def test_ac_37_the_mode_of_a_reset_decides_on_the_version_and_the_subscriptions(mode, version, is_subscribed):
    old, new, desk = Lab(), Lab(version=2), Desk()
    old.others.append(desk.machine)
    desk.act = tell("news")
    for lab in old, new:
        lab.on(Ping, lambda ctx, ping: ctx.subscribe(desk.one, Told))
        lab.on(Told, write("heard"))
    async with old as handle:
        await handle.send(Ping())
        await old.host.restart(App("lab", [old.activity, new.activity, desk.machine]))
        await handle.reset(mode)
        await handle.initialize()
        await old.host.client[desk.one].send(Act())
        await old.host.settle()
        assert ((await handle.status()).version, old.texts) == (version, ["heard"] * is_subscribed)


async def test_ac_38_a_queued_finalize_waits_for_earlier_events():
    lab, gate = Lab(), Gate()
    lab.on(Ping, after(gate, lambda ctx: write(f"ping {ctx.cancelled}")(ctx)))
    lab.on(Pong, write("pong"))
    lab.activity.on_finalize(write("finalizer"))
    async with lab as handle:
        sends = [asyncio.create_task(each) for each in (handle.send(Ping()), handle.send(Pong()), handle.finalize())]
        await gate.holds()
        await lab.catch_up()
        gate.open()
        assert [result.status for result in await asyncio.gather(*sends)] == [CONSUMED] * 3
    assert lab.texts == ["ping False", "pong", "finalizer"]


async def test_ac_38_an_immediate_finalize_of_an_idle_instance_is_consumed():
    lab = waiting_with_tokens()
    async with lab as handle:
        await handle.initialize()
        assert (await handle.finalize("Immediate")).status is CONSUMED
    assert lab.order == ["finalizer"]


async def test_ac_38_an_immediate_finalize_overtakes_cancels_and_finalizes_once_the_bodies_return():
    lab, gate, desk, flags = Lab(), Gate(stubborn=True), Desk(), []
    lab.others.append(desk.machine)

    async def body(ctx):
        ctx.data.texts.append("early")
        await gate.wait()
        flags.append(ctx.cancelled)
        ctx.data.texts.append("late")
        ctx.publish(Told())
        ctx.publish(Told(), immediate=True)
        ctx.send(desk.one, Act())
        ctx.schedule(lab.one, Pong(), after=HOUR)
        return 1

    each = lab.activity.parallel("Each", int, max_concurrency=2)
    lab.activity.input(int).flow(to=each)
    node = lab.started("A", body, each)
    node.flow(int, to=lab.activity.output(int))
    lab.on(Pong)
    lab.activity.on_finalize(write("finalizer"))
    async with lab as handle:
        running = asyncio.create_task(handle.input(range(10)))
        await gate.holds(2)
        waiting = asyncio.create_task(handle.send(Pong()))
        finalize = asyncio.create_task(handle.finalize("Immediate"))
        await until(lambda: gate.cancelled == 2)
        assert not running.done()
        gate.open()
        statuses = [result.status for result in await asyncio.gather(running, waiting, finalize)]
        await lab.host.advance(2 * HOUR)
        assert (await handle.send(Pong())).revision == 4
        assert (await lab.host.client[desk.one].status()).status == "NotInitialized"
    assert statuses == [Status.CANCELLED, NOT_CONSUMED, Status.CANCELLED]
    assert (lab.order, flags, lab.texts) == (["A", "A"], [True, True], ["early", "early", "finalizer"])
    assert (lab.told, lab.host.published(int), letters(lab.host)) == ([], [], [("TokensInput", "Cancelled")])


async def test_ac_38_a_cancelled_body_can_begin_no_outside_work_and_is_told_why():
    lab, gate, errors = Lab(), Gate(stubborn=True), []

    async def body(ctx):
        await gate.wait()
        attempts = ctx.run(lab.order.append, "ran"), ctx.call(lab.activity["2"], Ping())
        for attempt in attempts:
            with pytest.raises(Exception, match="this node's work has been cancelled") as caught:
                await attempt
            errors.append(caught.value)

    lab.started("A", body)
    async with lab as handle:
        await handle.post(Ping())
        await gate.holds()
        finalize = asyncio.create_task(handle.finalize("Immediate"))
        await until(lambda: gate.cancelled)
        gate.open()
        await finalize
    assert (len(errors), lab.order) == (2, ["A"])


@pytest.mark.parametrize("waits_in", ["the initializer", "the first interceptor", "a later interceptor"])
async def test_ac_38_an_immediate_finalize_that_comes_before_the_graph_starts_no_node(waits_in):
    lab, contexts = Lab(), []

    async def wait(ctx):
        contexts.append(ctx)
        await until(lambda: ctx.cancelled)

    async def intercept(ctx, event, proceed):
        if isinstance(event, Ping):
            await wait(ctx)
        return await proceed()

    lab.activity.initializer()(wait) if waits_in == "the initializer" else lab.activity.interceptor(intercept)
    lab.on(Ping)
    lab.activity.on_finalize(write("finalizer"))
    async with lab as handle:
        if waits_in == "a later interceptor":
            await handle.initialize()
        running = asyncio.create_task(handle.send(Ping()))
        await until(lambda: contexts)
        await handle.finalize("Immediate")
        assert ((await running).status, await stage(lab)) == (Status.CANCELLED, "Finalized")
    assert (lab.order, lab.texts) == ([], ["finalizer"])


@pytest.mark.parametrize("is_checkpointed", [False, True])
async def test_ac_38_the_output_that_a_streamed_scope_had_collected_is_dead_lettered_with_the_rest(is_checkpointed):
    lab, gates = Lab(), {2: Gate(), 5: Gate()}

    async def body(ctx):
        if gate := gates.get(*ctx.tokens(int)):
            await gate.wait()
        ctx.pass_on()

    each = lab.activity.iterative("Each", int)
    node = lab.node("A", body, each)
    lab.activity.input(int).flow(to=each)
    each.input(int).flow(to=node)
    node.flow(int, to=each.output(int))
    each.flow(to=lab.activity.output(int))
    async with lab as handle:
        await handle.input(range(10), stream=True, id="b")
        await gates[2].holds()
        asking = asyncio.create_task(handle.checkpoint() if is_checkpointed else handle.status())
        await lab.catch_up()
        gates[2].open()
        await asking
        await gates[5].holds()
        await handle.finalize("Immediate")
    dropped = [token["data"] for letter in lab.host.dead_letters() for token in letter.data["tokens"]]
    assert (sorted(dropped), lab.host.published(int)) == (list(range(10)), [])

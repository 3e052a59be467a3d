"""Exception handlers, and what a failure undoes (AC-29 to AC-31)."""

import asyncio

import pytest

from stateflows_es import Status
from tests.activities.support import Gate, Halt, Lab, Ping, Pong, Told, after, fail, tell, until, write
from tests.hosted.support import HOUR, Desk, Note, letters, texts


def catching(lab, node, error=ValueError, name="handler", gives=None):
    """A handler whose calls are in `lab.seen[name]`, as the error, the node that raised and the protected one."""

    @node.catch(error)
    async def handler(ctx, raised):
        lab.seen[name].append((repr(raised), ctx.failed_node, ctx.node))
        return gives


async def failure_of(lab):
    async with lab as handle:
        result = await handle.initialize()
        assert (result.status, (await handle.status()).status) == (Status.FAILED, "NotInitialized")
    return str(result.errors[0])


def scope_behind(lab, kind="structured", name="S"):
    scope = getattr(lab.activity, kind)(name, *[int][: kind != "structured"])
    source = lab.source(tokens=[1, 2])
    source.then(scope) if kind == "structured" else source.flow(int, to=scope)
    return scope


BROKEN = "ValueError('broken')"


async def test_ac_29_an_actions_handler_gets_the_error_the_origin_and_the_protected_node():
    lab = Lab()
    catching(lab, lab.started("A", fail()))
    assert "ValueError: broken" in await failure_of(lab)
    assert lab.seen["handler"] == [(BROKEN, "A", "A")]


async def test_ac_29_accept_and_time_nodes_have_handlers():
    lab = Lab()
    catching(lab, lab.on(Ping, fail()))
    catching(lab, lab.activity.after(HOUR, name="T", do=lambda ctx: fail()(ctx)))
    async with lab:
        await lab.statuses(Pong(), Ping())
        await lab.host.advance(HOUR)
    assert lab.seen["handler"] == [(BROKEN, "on Ping", "on Ping"), (BROKEN, "T", "T")]


async def test_ac_29_a_time_nodes_handler_hears_of_a_delay_that_cannot_be_computed():
    lab = Lab()
    catching(lab, lab.activity.after(fail(), name="T"))
    await failure_of(lab)
    assert lab.seen["handler"] == [(BROKEN, "T", "T")]


@pytest.mark.parametrize("hook", ["on_init", "on_finalize"])
async def test_ac_29_a_scopes_handler_hears_of_its_own_hooks(hook):
    lab = Lab()
    scope = scope_behind(lab)
    lab.started("Inner", scope=scope)
    getattr(scope, hook)(fail())
    catching(lab, scope)
    await failure_of(lab)
    assert lab.seen["handler"] == [(BROKEN, "S", "S")]
    assert ("Inner" in lab.order) == (hook == "on_finalize")


@pytest.mark.parametrize(("error", "catcher"), [(KeyError(), "A"), (ValueError(), "Inner"), (OSError(), "Outer")])
async def test_ac_29_the_search_goes_outwards_and_stops_at_the_first_node_with_a_match(error, catcher):
    lab = Lab()
    outer = scope_behind(lab, name="Outer")
    inner = outer.structured("Inner")
    outer.initial().then(inner)
    catching(lab, lab.started("A", fail(error), inner), LookupError)
    for kind in KeyError, ValueError:
        catching(lab, inner, kind)
    catching(lab, outer, Exception)
    await failure_of(lab)
    assert lab.seen["handler"] == [(repr(error), "A", catcher)]


@pytest.mark.parametrize(("error", "chosen"), [(KeyError(), "KeyError"), (IndexError(), "Exception")])
async def test_ac_29_the_exact_type_wins_and_else_the_first_declared(error, chosen):
    lab = Lab()
    node = lab.started("A", fail(error))
    for kind in OSError, Exception, LookupError, KeyError:
        catching(lab, node, kind, kind.__name__)
    await failure_of(lab)
    assert lab.seen.keys() == {"A", chosen}


async def test_ac_30_an_own_handlers_output_joins_the_bodys_and_routing_goes_on():
    lab = Lab()
    node = lab.started("A", lambda ctx: ctx.output(1) or fail()(ctx))
    catching(lab, node, gives=[2])
    node.flow(int, to=lab.node("B"))
    node.then(lab.node("Next"))
    await failure_of(lab)
    assert (lab.seen["B"], lab.seen["Next"]) == ([[1, 2]], [[]])


@pytest.mark.parametrize(("kind", "out"), [("structured", [1, 9]), ("iterative", [1, 1, 9, 9])])
async def test_ac_30_under_a_scopes_handler_only_output_pins_follow_and_its_output_joins_the_scopes(kind, out):
    lab = Lab()
    scope = scope_behind(lab, kind)
    node = lab.started("A", lambda ctx: ctx.output(1) or fail()(ctx), scope)
    node.flow(int, to=lab.node("Never", scope=scope))
    node.flow(int, to=scope.output(int))
    catching(lab, scope, gives=9)
    scope.flow(int, to=lab.node("Out"))
    await failure_of(lab)
    assert ("Never" in lab.order, list(map(sorted, lab.seen["Out"]))) == (False, [out])


async def test_ac_30_an_outer_scopes_handler_gives_its_output_to_that_scope_alone():
    lab = Lab()
    outer = scope_behind(lab, name="Outer")
    inner = outer.structured("Inner")
    outer.initial().then(inner)
    lab.started("A", fail(), inner).flow(int, to=inner.output(int))
    inner.flow(int, to=(between := lab.relay("Between", outer)))
    between.flow(int, to=outer.output(int))
    catching(lab, outer, gives=9)
    outer.flow(int, to=lab.node("Out"))
    await failure_of(lab)
    assert (lab.seen["Between"], lab.seen["Out"]) == ([], [[9]])


@pytest.mark.parametrize("stage", ["guard", "transformation"])
async def test_ac_30_a_flows_error_calls_the_sources_handler_and_aborts_the_event(stage):
    lab = Lab()
    scope = scope_behind(lab)
    source = lab.source("A", scope=scope)
    source.flow(int, to=lab.node("Earlier", scope=scope))
    flow = source.flow(int, to=lab.node("Target", scope=scope))
    flow.when(fail()) if stage == "guard" else flow.transform(fail(), into=int)
    catching(lab, source, gives=5)
    catching(lab, scope, name="outer")
    scope.then(lab.node("Next"))
    assert "ValueError: broken" in await failure_of(lab)
    assert (lab.order, lab.seen["handler"], lab.seen["outer"]) == (["G", "A"], [(BROKEN, "A", "A")], [])


async def test_ac_30_a_handler_that_raises_stops_the_flows_and_fails_the_event_with_its_own_error():
    lab = Lab()
    node = lab.started("A", fail())
    node.catch(ValueError)(fail(OSError("worse")))
    node.then(lab.node("Next"))
    assert "OSError: worse" in await failure_of(lab)
    assert lab.order == ["A"]


@pytest.mark.parametrize("is_handled", [False, True])
async def test_ac_31_any_exception_undoes_all_but_immediate_notifications_and_outside_effects(is_handled):
    lab, desk, outside = Lab(), Desk(), []
    lab.others.append(desk.machine)

    async def effects(ctx, ping):
        await ctx.run(outside.append, ping.n)
        ctx.data.texts.append(str(ping.n))
        ctx.publish(Told(text=f"buffered {ping.n}"))
        ctx.publish(Told(text=f"immediate {ping.n}"), immediate=True)
        ctx.send(desk.one, Note(text=str(ping.n)))
        return ping.n

    source, first, last = lab.on(Ping, effects), lab.node("First"), lab.node("Last", fail())
    source.flow(int, to=lab.on(Halt))
    source.flow(int, to=lab.activity.output(int))
    source.then(lab.activity.after(HOUR, name="T", do=lab.note), when=lambda ctx: ctx.trigger.n == 1)
    source.then(first, when=lambda ctx: ctx.trigger.n == 1)
    first.then(last)
    if is_handled:
        catching(lab, last)
    async with lab as handle:
        await handle.initialize()
        assert await lab.statuses(Ping(n=1), Halt()) == [Status.FAILED, Status.NOT_CONSUMED]
        await lab.statuses(Ping(n=2), Halt())
        await lab.host.advance(2 * HOUR)
    assert (outside, lab.texts, texts(lab.host), lab.host.published(int)) == ([1, 2], ["2"], ["2"], [2])
    assert sorted(lab.told) == ["buffered 2", "immediate 1", "immediate 2"]
    assert (lab.seen["on Halt"], lab.seen["T"], letters(lab.host)) == ([[2]], [], [("Ping", "Failed")])


async def test_ac_31_the_tokens_that_a_failed_event_took_and_the_node_that_it_disarmed_are_back():
    lab = Lab()
    node = lab.on(Ping, lambda ctx, ping: 1 // ping.n)
    lab.source(tokens=[7]).flow(int, to=node)
    async with lab as handle:
        await handle.initialize()
        assert await lab.statuses(Ping(n=0), Ping(n=1)) == [Status.FAILED, Status.CONSUMED]
    assert lab.seen["on Ping"] == [[7], [7]]


async def test_ac_31_the_initialization_is_undone_with_the_event_that_caused_it():
    lab = Lab()
    lab.started("Started", write("started"))
    lab.on(Ping, fail())
    async with lab as handle:
        assert await lab.statuses(Ping()) == [Status.FAILED]
        assert (await handle.status()).status == "NotInitialized"
        await handle.initialize()
    assert (lab.order, lab.texts) == (["Started", "on Ping", "Started"], ["started"])


async def test_ac_31_an_unhandled_exception_cancels_the_other_branches_and_the_event_waits_for_them():
    lab, slow, fast = Lab(), Gate(stubborn=True), Gate()
    lab.started("Slow", after(slow, tell("late", immediate=True))).then(lab.node("Never"))
    lab.started("Fast", after(fast, fail()))
    lab.activity.on_finalize(lambda ctx: lab.order.append("finalizer"))
    async with lab as handle:
        sending = asyncio.create_task(handle.initialize())
        await slow.holds()
        fast.open()
        await until(lambda: slow.cancelled)
        assert not sending.done()
        slow.open()
        assert "ValueError: broken" in str((await sending).errors[0])
    assert (lab.order, lab.told) == (["Slow", "Fast"], [])


@pytest.mark.parametrize("error", [SystemExit(), asyncio.CancelledError()])
@pytest.mark.parametrize("is_async", [False, True])
async def test_ac_31_an_exit_or_a_stray_cancellation_fails_only_its_event(error, is_async):
    lab, gate = Lab(), Gate()
    gate.open()
    lab.on(Ping, after(gate, fail(error)) if is_async else fail(error))
    lab.on(Pong)
    async with lab:
        assert await lab.statuses(Ping(), Pong()) == [Status.FAILED, Status.CONSUMED]


async def test_ac_31_a_body_that_cancels_its_own_task_fails_its_event():
    async def body(ctx):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    lab = Lab()
    lab.started("A", body)
    await failure_of(lab)

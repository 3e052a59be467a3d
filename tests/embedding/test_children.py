"""A state that hosts a state machine or an action."""

import json
from datetime import timedelta

import pytest

from stateflows_es import Action, App, ChildFinalized, Event, Refused, Retry, StateMachine, Target
from stateflows_es.model.events import Finalize, Initialize, Reset
from stateflows_es.testing import TestHost
from tests.embedding.support import (
    Act,
    Again,
    Box,
    Count,
    Leave,
    Pack,
    Scan,
    Seal,
    Shop,
    Traced,
    hosting,
    send,
    stage_of,
    states,
    trace,
    tracing,
)
from tests.hosted.support import DAY, HOUR, MINUTE, letters, stored, turns


class Weigh(Event):
    grams: int = 0


class Direct(Scan, forwarding=False): ...


class Private(Scan, bubbling=False): ...


class StillPrivate(Private): ...


async def test_sm_30_a_child_is_an_instance_of_its_own_that_starts_afresh_with_each_entry():
    shop = Shop()
    assert shop.child.key == "host/StateMachine/Order.Packing/1"
    async with shop.host() as host:
        assert await send(host, shop.one, Pack(), Scan(), Scan()) == ["Consumed", "Forwarded", "Forwarded"]
        assert host.data(shop.child).scans == 2
        await send(host, shop.one, Leave())
        assert await stage_of(host, shop.child) == "Finalized"
        await send(host, shop.one, Pack())
        assert host.data(shop.child).scans == 0
        assert trace(host, shop.child) == ["+Open", "scan", "scan", "-Open", "+Open"]
        assert trace(host, shop.one) == [] == letters(host)


async def test_sm_30_sm_34_observers_see_the_start_after_the_entry_actions_and_the_stop_before_the_exit_actions():
    shop, steps = Shop(), []

    @shop.order.observer
    async def watch(ctx, step, proceed):
        if step.kind in ("entry", "exit", "child"):
            steps.append(f"{step.kind}: {step.name}")
        await proceed()

    async with shop.host() as host:
        await send(host, shop.one, Pack(), Scan(), Again(), Reset())
        assert steps[2:] == [
            *("entry: Packing", "child: start Packing", "child: forward Packing"),
            *("child: stop Packing", "exit: Packing", "entry: Packing", "child: start Packing"),
            "child: stop Packing",
        ]
        assert trace(host, shop.child) == ["+Open", "scan", "-Open", "+Open", "-Open"]


@pytest.mark.parametrize("start", [Weigh(grams=3), lambda ctx: Weigh(grams=len(ctx.instance))])
async def test_sm_30_the_host_may_build_the_first_event_and_the_child_is_in_its_tenant(start):
    scale, order = StateMachine("Scale", data=Box), StateMachine("Order")
    scale.state("On", initial=True)
    scale.initializer(Weigh, do=lambda weigh: Box(scans=weigh.grams))
    weighing = order.state("Weighing", initial=True)
    weighing.embed(scale, start=start)
    async with hosting(order) as host:
        await host.client[order["a/b"].in_tenant("acme")].initialize()
        await host.settle()
        assert host.data(order.child(weighing)["a/b"].in_tenant("acme")).scans == 3


async def test_a_start_function_that_gives_no_event_fails_the_turn():
    order = StateMachine("Order")
    order.state("Packing", initial=True).embed(Shop().packer, start=lambda ctx: None)
    async with hosting(order) as host:
        result = await host.client[order["1"]].initialize()
        assert "start= of Packing must give Initialize or an event of your own, not None" in str(result.errors[0])


async def test_sm_30_sm_10_nothing_fires_when_an_event_is_forwarded_even_if_it_was_selected():
    order = StateMachine("Order")
    both = order.state("Both", initial=True)
    both.region("First").state("Counting", initial=True).on(Scan, do=tracing("sibling"))
    packing = both.region("Second").state("Packing", initial=True)
    packing.embed(Shop().packer)
    async with hosting(order) as host:
        assert await send(host, order["1"], Scan()) == ["Forwarded"]
        assert trace(host) == ["+Open", "scan"]


async def test_sm_30_a_transition_inside_the_host_comes_before_its_child():
    shop = Shop()
    shop.packing.state("Inner", initial=True).on(Scan, when=lambda ctx, scan: not scan.ok, do=tracing("inner"))
    async with shop.host() as host:
        assert await send(host, shop.one, Pack(), Scan(ok=False), Scan()) == ["Consumed", "Consumed", "Forwarded"]
        assert (trace(host, shop.one), trace(host, shop.child)) == (["inner"], ["+Open", "scan"])


async def test_sm_10_deferral_comes_before_forwarding_and_a_released_event_is_forwarded():
    shop = Shop(on_unhandled="dead-letter")
    waiting = shop.packing.state("Waiting", initial=True)
    waiting.defer(Scan)
    waiting.on(Weigh, to=shop.packing.state("Ready"))
    async with shop.host() as host:
        assert await send(host, shop.one, Pack(), Scan(), Weigh()) == ["Consumed", "Deferred", "Consumed"]
        assert (trace(host), letters(host)) == (["+Open", "scan"], [])


async def test_sm_30_sm_31_an_event_keeps_its_id_sender_time_and_headers_on_its_way_down_and_up():
    shop, seen = Shop(), []

    def look(ctx, event):
        seen.append((ctx.key, ctx.event_id, ctx.sender, ctx.event_time.year, dict(ctx.headers), event))
        return False

    shop.open.on(Weigh, when=look)
    shop.packing.on(Weigh, do=look)
    record = {"type": "Weigh", "data": {"grams": 5}, "id": "w", "source": "till", "time": "2029-01-01T00:00:00Z"}
    async with shop.host() as host:
        await send(host, shop.one, Pack())
        for _ in range(2):
            await host.post_raw(shop.one.key, json.dumps(record | {"region": "eu"}))
        await host.settle()
    facts = "w", "till", 2029, {"region": "eu"}, Weigh(grams=5)
    assert seen == [(shop.child.key, *facts), (shop.one.key, *facts)]


async def test_an_event_that_comes_back_makes_new_ids():
    order, ids = StateMachine("Order"), []
    packing = order.state("Packing", initial=True)
    packing.embed(Shop().packer)
    packing.on_entry(lambda ctx: ids.append(ctx.new_id()))
    packing.on(Scan, to=packing, do=lambda ctx, scan: ids.extend(ctx.new_id() for _ in range(3)))
    packing.on_exit(lambda ctx: ids.append(ctx.new_id()))
    packing.on_entry(lambda ctx: ids.extend(ctx.new_id() for _ in range(3)))
    async with hosting(order) as host:
        await send(host, order["1"], Scan(ok=False))
    assert len(set(ids)) == len(ids) == 12


async def test_sm_30_no_forwarding_as_a_marker_and_as_a_flag():
    shop = Shop()
    shop.open.on(Direct, do=tracing("child direct"))
    shop.packing.on(Direct, do=tracing("host direct"))
    async with shop.host() as host:
        assert await send(host, shop.one, Pack(), Direct()) == ["Consumed", "Consumed"]
        await host.post_raw(shop.one.key, '{"type": "Scan", "flags": "NoForwarding"}')
        await host.settle()
        assert (trace(host, shop.one), trace(host, shop.child)) == (["host direct", "host scan"], ["+Open"])


async def test_sm_31_no_bubbling_as_an_inherited_marker_and_as_a_flag_and_the_hosts_policy_keeps_the_event():
    shop = Shop(on_unhandled="dead-letter")
    shop.open.on(StillPrivate, when=lambda ctx, event: False)
    shop.packing.on(StillPrivate, do=tracing("host private"))
    async with shop.host() as host:
        await send(host, shop.one, Pack(), StillPrivate())
        await host.post_raw(shop.one.key, '{"type": "Scan", "data": {"ok": false}, "flags": "NoBubbling"}')
        await host.settle()
        assert trace(host, shop.one) == []
        assert [(letter.key, letter.type) for letter in host.dead_letters()] == [
            (shop.child.key, "StillPrivate"),
            (shop.child.key, "Scan"),
        ]


async def test_sm_31_an_event_that_nobody_takes_bubbles_once_and_gets_one_dead_letter():
    shop = Shop(on_unhandled="dead-letter")
    shop.open.on(Weigh, when=lambda ctx, event: False)
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Scan(ok=False), Weigh())
        assert trace(host, shop.one) == ["host scan"]
        assert [(letter.key, letter.type) for letter in host.dead_letters()] == [(shop.one.key, "Weigh")]
        assert await send(host, shop.child, Leave()) == ["NotConsumed"]
        assert await states(host, shop.one) == ["Idle"]


async def test_an_event_is_not_forwarded_to_the_child_that_sent_it():
    shop = Shop()
    shop.act = lambda ctx: ctx.send(ctx.parent, Act())
    shop.packing.on(Act, do=tracing("host act"))
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Act())
        assert trace(host, shop.one) == ["host act"]


async def test_a_forwarded_request_is_refused_as_forwarded_and_the_child_answers_one_of_its_own():
    shop = Shop()
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Scan())
        with pytest.raises(Refused, match="Count ended Forwarded"):
            await host.client[shop.one].request(Count())
        assert await host.client[shop.child].request(Count()) == 1


async def test_each_occurrence_of_a_schedule_is_forwarded():
    shop = Shop()
    async with shop.host() as host:
        await send(host, shop.one, Pack())
        await host.client[shop.one].schedule(Scan(), every=MINUTE)
        await host.advance(3 * MINUTE)
        assert host.data(shop.child).scans == 3


async def test_sm_32_sm_7_a_child_that_ends_by_itself_tells_its_state_which_does_not_list_that_event():
    shop = Shop()
    async with shop.host() as host:
        await send(host, shop.one, Pack())
        assert (await host.client[shop.one].status()).expected_events == ["Again", "Leave", "Scan"]
        await send(host, shop.one, Seal())
        assert await states(host, shop.one) == ["Packed"]


async def test_sm_32_only_a_state_that_opts_in_is_told_and_only_of_its_own_child():
    order, timed = StateMachine("Order"), StateMachine("Timed")
    timed.state("Waiting", initial=True).after(HOUR, to=timed.final("Over"))
    both = order.state("Both", initial=True)
    for name, child in (("A", Shop().packer), ("B", timed), ("Silent", timed)):
        state = both.region(name).state(name, initial=True)
        state.embed(child)
        if name != "Silent":
            state.on(ChildFinalized, do=lambda ctx, end, name=name: ctx.publish(Traced(text=f"{name} {end.state}")))
    async with hosting(order) as host:
        await host.client[order["1"]].initialize()
        await host.advance(HOUR)
        assert trace(host, order["1"]) == ["B B"]
        assert (await host.client[order["1"]].send(Weigh())).revision == 3


async def test_sm_31_what_is_forwarded_to_a_child_that_has_ended_comes_back():
    order = StateMachine("Order")
    packing = order.state("Packing", initial=True)
    packing.embed(Shop({"reset_on_finalize": True}).packer)
    packing.on(Scan, do=tracing("host scan"))
    async with hosting(order) as host:
        await send(host, order["1"], Seal(), Scan(), Finalize())
        assert (trace(host, order["1"]), letters(host)) == (["host scan"], [])
        assert trace(host, order.child(packing)["1"]) == ["+Open", "-Open"]


def three_levels(**options):
    shop, scale = Shop(**options), StateMachine("Scale")
    shop.on = scale.state("On", initial=True)
    shop.on.on_exit(tracing("-On"))
    shop.on.on(Weigh, when=lambda ctx, weigh: weigh.grams > 0, do=lambda ctx, weigh: shop.act(ctx))
    shop.open.embed(scale)
    shop.packing.on(Weigh, do=tracing("host weigh"))
    shop.grandchild = shop.order.child(shop.packing, shop.open)["1"]
    return shop


async def test_sm_30_sm_31_events_go_down_and_up_through_any_depth():
    shop = three_levels()
    shop.act = tracing("weighed")
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Weigh(grams=1), Weigh())
        assert shop.grandchild.key == "host/StateMachine/Order.Packing.Open/1"
        assert (trace(host, shop.grandchild), trace(host, shop.one)) == (["weighed"], ["host weigh"])


@pytest.mark.parametrize("command", ['"Reset"', '"Finalize"', '"Initialize", "flags": "ForcedReset"'])
async def test_sm_9_reset_finalize_and_a_forced_reset_end_the_children_at_any_depth(command):
    shop = three_levels()
    async with shop.host() as host:
        await send(host, shop.one, Pack())
        await host.restart()
        await host.post_raw(shop.one.key, f'{{"type": {command}}}')
        await host.settle()
        assert [await stage_of(host, each) for each in (shop.child, shop.grandchild)] == ["Finalized"] * 2
        assert (trace(host, shop.child), trace(host, shop.grandchild)) == (["+Open", "-Open"], ["-On"])


async def test_children_are_deleted_with_their_host():
    shop = three_levels(keep_finalized=DAY)
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Finalize())
        assert "instance" in stored(host)
        await host.advance(DAY)
        assert stored(host) == set()


async def test_children_are_reset_with_a_host_that_resets_on_finalizing():
    shop = three_levels(reset_on_finalize=True)
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Again())
        assert [await stage_of(host, each) for each in (shop.child, shop.grandchild)] == ["Initialized"] * 2
        await send(host, shop.one, Seal())
        assert await states(host, shop.one) == ["Packed"]
        await send(host, shop.one, Finalize())
        assert [await stage_of(host, each) for each in (shop.child, shop.grandchild)] == ["NotInitialized"] * 2
        assert host.dead_letters() == []


@pytest.mark.parametrize(("stateless", "counts"), [(False, ["1", "2", "3"]), (True, ["1", "1", "1"])])
async def test_an_7_a_hosted_action_that_is_stateless_starts_every_run_blank(stateless, counts):
    counter, order = Action("Counter", data=Box, stateless=stateless), StateMachine("Order")

    @counter.run
    def count(ctx, event):
        ctx.data.scans += 1
        ctx.publish(Traced(text=str(ctx.data.scans)))

    counting = order.state("Counting", initial=True)
    counting.embed(counter)
    async with hosting(order) as host:
        await send(host, order["1"], Initialize())
        await send(host, order.child(counting)["1"], Scan(), Scan())
        assert trace(host) == counts


async def test_b_37_sm_32_a_child_sends_as_itself_its_parent_or_its_root():
    shop, desk = three_levels(), StateMachine("Desk")
    desk.state("Open", initial=True).on(Pack, do=lambda ctx, pack: ctx.publish(Traced(text=ctx.sender)))

    def act(ctx):
        assert (ctx.parent, ctx.root) == (shop.child, shop.one)
        for sender in (ctx, ctx.parent, ctx.root):
            sender.send(desk["1"], Pack())
        ctx.send(ctx.root, Leave())

    shop.act = act
    async with hosting(shop.order, desk) as host:
        await send(host, shop.one, Pack(), Weigh(grams=1))
        assert trace(host, desk["1"]) == [shop.grandchild.key, shop.child.key, shop.one.key]
        assert await states(host, shop.one) == ["Idle"]


async def test_an_instance_that_is_not_embedded_is_its_own_root_and_has_no_parent():
    shop = Shop()
    async with hosting(shop.packer) as host:
        shop.act = lambda ctx: ctx.root.publish(Traced(text=ctx.root.key))
        await send(host, shop.packer["1"], Act())
        assert trace(host, shop.packer["1"]) == ["+Open", shop.packer["1"].key]
        shop.act = lambda ctx: ctx.parent
        result = await host.client[shop.packer["1"]].send(Act())
        assert "is not embedded, so it has no parent" in result.errors[0].message


def with_hosted_action(body, **options):
    work, order = Action("Work", data=Box, **options), StateMachine("Order")
    work.run(body)
    working = order.state("Working", initial=True)
    working.embed(work, start=Weigh(grams=2))
    working.on(Again, to=working)
    working.on(ChildFinalized, do=tracing("done"))
    return order, work, order.child(working)["1"]


@pytest.mark.parametrize("stateless", [False, True])
async def test_sm_30_sm_32_a_hosted_action_runs_afresh_for_each_entry_and_reports_its_end(stateless):
    def body(ctx, weigh: Weigh):
        ctx.data.scans += weigh.grams
        ctx.publish(Traced(text=f"work {ctx.data.scans}"))

    order, _, child = with_hosted_action(body, stateless=stateless)
    async with hosting(order) as host:
        assert await send(host, order["1"], Weigh(), Again(), Finalize()) == ["NotConsumed", "Consumed", "Consumed"]
        assert (trace(host, child), trace(host, order["1"])) == (["work 2"] * 2, ["done"] * 2)
        assert (child.key, await stage_of(host, child)) == ("host/Action/Order.Working/1", "Finalized")


async def test_a_hosted_action_has_its_retries_and_its_failure_handler_in_every_entry():
    order, work, child = with_hosted_action(lambda ctx, event: 1 / 0, retry=Retry(attempts=2))
    work.on_failure(tracing("gave up"))
    async with hosting(order) as host:
        for event in (Weigh(), Again()):
            await send(host, order["1"], event)
            await host.advance(timedelta(seconds=1))
        await send(host, order["1"], Finalize())
        assert (trace(host), letters(host)) == (["gave up"] * 2, [("Weigh", "Failed")] * 2)
        assert await stage_of(host, child) == "Finalized"
        assert sum(turn["status"] == "Failed" for turn in turns(host)) == 4


async def test_sm_35_an_extension_inherits_children_and_adds_its_own_without_touching_the_base():
    shop = Shop()
    rush = StateMachine("Rush", extends=shop.order)
    rush.inherited(shop.idle).embed(shop.packer)
    async with hosting(shop.order, rush) as host:
        assert await send(host, shop.one, Scan()) == ["Consumed"]
        assert (
            await send(host, rush["1"], Scan(), Pack(), Scan(), Scan()) == ["Forwarded", "Consumed"] + ["Forwarded"] * 2
        )
        assert [host.data(rush.child(state)["1"]).scans for state in (shop.idle, shop.packing)] == [1, 2]


async def test_a_child_starts_on_the_version_of_its_host():
    old, new = Shop(), Shop(version=2)
    new.open.on_entry(tracing("new"))
    async with old.host() as host:
        await send(host, old.one, Scan())
        await host.restart(App("shop", [old.order, new.order]))
        for name in "12":
            await send(host, old.order[name], Pack())
        assert trace(host, old.child) == ["+Open"]
        assert trace(host, Target("host/StateMachine/Order.Packing/2")) == ["+Open", "new"]


async def test_b_37_sm_32_a_child_publishes_as_itself_its_parent_or_its_root():
    shop = three_levels()
    shop.act = lambda ctx: [each.publish(Traced(text=each.key)) for each in (ctx, ctx.parent, ctx.root)]
    async with shop.host() as host:
        await send(host, shop.one, Pack(), Weigh(grams=1))
        for each in (shop.grandchild, shop.child, shop.one):
            assert trace(host, each)[-1:] == [each.key]


class News(Event): ...


def newsroom():
    room = StateMachine("Newsroom")
    room.state("Open", initial=True).on(Act, do=lambda ctx, act: ctx.publish(News()))
    return room


@pytest.mark.parametrize("who", ["itself", "parent", "root"])
async def test_b_37_sm_32_a_child_subscribes_and_unsubscribes_as_itself_its_parent_or_its_root(who):
    shop, room = three_levels(), newsroom()
    shop.on.on(News, do=tracing("news"))

    app, seen = App("shop", [shop.order, room]), []

    @app.interceptor
    async def watch(ctx, event, proceed):
        if isinstance(event, News):
            seen.append(ctx.key)
        return await proceed()

    def acting(verb):
        return lambda ctx: getattr(getattr(ctx, who, ctx), verb)(room["1"], News)

    async with TestHost(app) as host:
        await send(host, shop.one, Pack())
        for verb in ("subscribe", "unsubscribe"):
            shop.act = acting(verb)
            await send(host, shop.one, Weigh(grams=1))
            await send(host, room["1"], Act())
        path = [shop.one.key, shop.child.key, shop.grandchild.key][["root", "parent", "itself"].index(who) :]
        assert seen == path
        assert trace(host, shop.grandchild) == ["news"]


async def test_a_childs_own_subscriptions_end_with_its_entry():
    shop, room = Shop(), newsroom()
    shop.open.on(News, do=tracing("news"))
    shop.act = lambda ctx: ctx.subscribe(room["1"], News)
    async with hosting(shop.order, room) as host:
        for events in ([Pack(), Act()], [Again()]):
            await send(host, shop.one, *events)
            await send(host, room["1"], Act())
        assert trace(host) == ["+Open", "news", "-Open", "+Open"]


async def test_a_joined_call_starts_a_child_only_if_it_commits_and_is_refused_if_it_is_forwarded():
    shop, clerk = Shop(), StateMachine("Clerk")

    async def pack(ctx, scan):
        await ctx.call(shop.one, Pack(), join=True)
        if not scan.ok:
            await ctx.call(shop.one, Scan(), join=True)

    clerk.state("Open", initial=True).on(Scan, do=pack)
    async with hosting(shop.order, clerk) as host:
        await send(host, clerk["1"], Scan(ok=False))
        assert "ended Forwarded" in host.dead_letters()[0].error and trace(host) == []
        await send(host, clerk["1"], Scan())
        await send(host, shop.one, Scan())
        assert trace(host) == ["+Open", "scan"]

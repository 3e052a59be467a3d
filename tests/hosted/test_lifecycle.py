"""How instances begin and end, and whose they are."""

import json
import logging

import pytest

from stateflows_es import Event, Startup, StateflowsError, Status, Target
from stateflows_es.model.events import Finalize
from stateflows_es.model.topics import Topic
from tests.hosted.support import (
    DAY,
    HOUR,
    MINUTE,
    MS,
    Act,
    Close,
    Desk,
    Note,
    Slow,
    letters,
    note,
    noting,
    stored,
    texts,
    turns,
)


async def test_b_2_tenants_share_no_instances_receipts_or_notifications():
    desk = Desk()
    desk.act = lambda ctx: note(ctx, ctx.tenant)
    theirs = desk.one.in_tenant("a/b")
    async with desk.host() as host:
        for target in desk.one, theirs:
            assert (await host.client[target].send(Act(), id="same")).revision == 1
        assert theirs.key == "a%2Fb/StateMachine/Desk/1"
        assert (texts(host, desk.one), texts(host, theirs)) == (["host"], ["a/b"])


async def test_b_2_what_a_turn_sends_or_schedules_stays_in_its_tenant():
    desk = Desk()
    async with desk.host() as host:
        desk.act = lambda ctx: [ctx.send(desk.two, Note()), ctx.schedule(desk.two, Note(), after=HOUR)]
        await host.client[desk.one.in_tenant("acme")].send(Act())
        await host.advance(DAY)
        assert len(texts(host)) == len(texts(host, desk.two.in_tenant("acme"))) == 2
        desk.act = lambda ctx: ctx.send(Target("acme/StateMachine/Desk/2"), Note())
        assert "another tenant" in str((await host.client[desk.one].send(Act())).errors[0])


@pytest.mark.parametrize("tenant", ["", None, 5])
def test_b_2_a_tenant_is_named_by_text(tenant):
    with pytest.raises(StateflowsError, match="a tenant is named by text"):
        Desk().one.in_tenant(tenant)


async def test_b_8_a_client_sets_flags_and_a_time_to_live():
    desk = Desk()
    async with desk.host() as host:
        handle = host.client[desk.one]
        refused = await handle.send(Note(), headers={"flags": "NoImplicitInitialization"})
        assert refused.status is Status.NOT_INITIALIZED
        await handle.post(Slow())
        await handle.post(Note(text="expired"), ttl=MINUTE)
        await handle.post(Note(text="in time"), ttl=MINUTE + MS)
        await desk.entered.wait()
        host._worker.move_clock(host._clock.now + 60_000)
        desk.gate.set()
        await host.settle()
        assert (texts(host), letters(host)[1:]) == (["slow", "in time"], [("Note", "Invalid")])


async def test_b_8_retain_and_ttl_work_as_options_of_a_publication_and_a_marker_beats_them():
    class Marked(Event, ttl=HOUR): ...

    desk = Desk(publish_info=False)
    desk.act = lambda ctx: [ctx.publish(Note(), retain=True, ttl=MINUTE), ctx.publish(Marked(), ttl=MINUTE)]
    async with desk.host() as host:
        await host.client[desk.one].send(Act())
    assert [dict(record.headers)["ce_ttl"] for record in host._log.committed(Topic.NOTIFICATIONS)] == [b"60", b"3600"]
    assert [record.key for record in host._log.committed(Topic.RETAINED)] == [b"host/StateMachine/Desk/1|Note"]


@pytest.mark.parametrize(
    "options",
    [{"headers": {name: "x"}} for name in ("id", "type", "replyto", "scheduleafter", "a b", "")]
    + [{"headers": {"count": 1}}, {"headers": {"text": "\ud800"}}, {"ttl": 5}, {"ttl": 0 * MS}],
)
async def test_b_8_a_wrong_header_or_ttl_is_refused_before_it_is_sent(options):
    desk = Desk()
    async with desk.host() as host:
        with pytest.raises(StateflowsError, match=r"header|ttl"):
            await host.client[desk.one].post(Note(), **options)
        assert host._log.committed(Topic.EVENTS) == []


async def test_b_14_sm_8_an_immediate_finalize_interrupts_the_running_turn():
    desk = Desk(on_failure="hold")
    desk.open.on_exit(noting("exit"))
    async with desk.host() as host:
        for event in Slow(), Note(text="never"):
            await host.client[desk.one].post(event)
        await desk.entered.wait()
        await host.post_raw(desk.one.key, '{"type": "Finalize", "data": {"mode": "Immediate"}}')
        await host.client[desk.two].status()
        desk.gate.set()
        info = await host.client[desk.one].status()
        assert (info.status, info.states, info.held) == ("Finalized", [], None)
        assert [turn["status"] for turn in turns(host)] == ["Cancelled", "NotConsumed", "NotConsumed"]
        assert (texts(host), letters(host)) == (["cancelled", "exit"], [("Slow", "Cancelled")])


async def test_b_6_a_cancelled_event_leaves_no_receipt():
    desk = Desk()
    async with desk.host() as host:
        handle = host.client[desk.one]
        await handle.post(Slow(), id="once")
        await desk.entered.wait()
        await handle.post(Finalize(mode="Immediate"))
        await host.client[desk.two].status()
        desk.gate.set()
        await handle.reset()
        assert letters(host) == [("Slow", "Cancelled")]
        assert (await handle.send(Slow(), id="once")).status is Status.CONSUMED


@pytest.mark.parametrize(
    "finalize",
    [
        {},
        {"data": {"mode": "Immediate"}, "id": "used"},
        {"data": {"mode": "Immediate"}, "time": "2020-01-01T00:00:00Z", "ttl": 1},
        {"data": {"mode": "Immediate"}, "scheduleafter": 60},
        {"data": {"mode": "Now"}},
    ],
)
async def test_b_14_a_finalize_that_is_queued_or_will_not_run_now_interrupts_nothing(finalize):
    desk = Desk()
    async with desk.host() as host:
        await host.client[desk.one].send(Note(text="first"), id="used")
        await host.client[desk.one].post(Slow())
        await desk.entered.wait()
        await host.post_raw(desk.one.key, json.dumps({"type": "Finalize"} | finalize))
        await host.client[desk.two].status()
        desk.gate.set()
        await host.settle()
        assert (texts(host), turns(host)[1]["status"]) == (["first", "slow"], "Consumed")


async def test_b_14_an_immediate_finalize_of_an_idle_instance_is_consumed_and_ends_its_timers():
    desk = Desk()
    desk.open.every(HOUR, do=noting("tick"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        assert stored(host) == {"instance", "due"}
        assert (await host.client[desk.one].finalize("Immediate")).status is Status.CONSUMED
        assert stored(host) == {"instance"}


async def test_b_15_sm_9_a_reset_ends_the_timers_and_the_next_start_arms_new_ones():
    desk = Desk()
    desk.open.after(HOUR, do=noting("timer"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.advance(HOUR - MINUTE)
        await host.client[desk.one].reset()
        await host.client[desk.one].initialize()
        await host.advance(HOUR - MS)
        assert texts(host) == []
        await host.advance(DAY)
        assert texts(host) == ["timer"]


async def test_b_15_sm_9_a_definition_may_reset_itself_on_finalizing():
    desk = Desk(reset_on_finalize=True)
    desk.machine.on_finalize(noting("finalizer"))
    async with desk.host() as host:
        handle = host.client[desk.one]
        assert (await handle.send(Close())).status is Status.CONSUMED
        assert ((await handle.status()).status, texts(host)) == ("NotInitialized", ["finalizer"])
        assert (await handle.send(Note(text="again"))).revision == 2
        assert host.data(desk.one).texts == ["again"]


@pytest.mark.parametrize("ending", ["final state", "Finalize"])
async def test_keep_finalized_deletes_the_instance_after_that_long(ending):
    desk = Desk(keep_finalized=90 * DAY)
    async with desk.host() as host:
        handle = host.client[desk.one]
        await handle.send(Note())
        await (handle.finalize() if ending == "Finalize" else handle.send(Close()))
        await host.advance(90 * DAY - MS)
        assert (await handle.send(Note())).status is Status.NOT_CONSUMED
        await host.restart(after=MS)
        assert (stored(host), host._log.committed(Topic.RETAINED)[-1].value) == (set(), None)
        await host.restart()
        assert (await handle.send(Note())).revision == 1
    ids = [dict(record.headers)["ce_id"] for record in host._log.committed(Topic.NOTIFICATIONS)]
    assert len(set(ids)) == len(ids)


async def test_keep_finalized_leaves_an_instance_that_has_been_reset():
    desk = Desk(keep_finalized=DAY)
    async with desk.host() as host:
        await host.client[desk.one].send(Close())
        await host.client[desk.one].reset()
        await host.client[desk.one].send(Note(text="new life"))
        await host.advance(2 * DAY)
        assert host.data(desk.one).texts == ["new life"]


async def test_b_16_a_default_instance_starts_in_every_tenant_and_each_outcome_is_logged(caplog):
    caplog.set_level(logging.INFO, "stateflows")
    desk = Desk(default_instance=True)
    desk.open.on_entry(lambda ctx: 1 / 0 if ctx.tenant == "broken" else note(ctx, ctx.key))
    async with desk.host(desk.app(tenants=["host", "acme", "broken"])) as host:
        await host.restart()
        assert sorted(texts(host)) == ["acme/StateMachine/Desk/", "host/StateMachine/Desk/"]
    lines = [record.getMessage() for record in caplog.records if "default instance" in record.getMessage()]
    outcomes = [line.split(" ended ")[1].split()[0] for line in lines]
    assert sorted(outcomes) == ["Failed"] * 2 + ["Initialized"] * 2 + ["NotInitialized"] * 2


async def test_b_16_b_17_startup_is_sent_only_by_the_application():
    for options, expected in ({"default_instance": True}, []), ({"default_instance": Startup()}, ["startup"] * 2):
        desk = Desk(**options)
        desk.open.on(Startup, do=noting("startup"))
        async with desk.host() as host:
            await host.restart()
            assert host.data(desk.machine[""]).texts == expected

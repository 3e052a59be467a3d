"""A worker that still runs when later code has changed its version compatibly."""

from typing import Literal
from unittest.mock import AsyncMock, patch

import pytest
from pydantic import BaseModel, create_model

from stateflows_es import Activity, Entity, Event, StateMachine, Status
from stateflows_es.kafka.assignor import Claim, Needs, assign
from stateflows_es.testing import TestHost
from stateflows_es.versions.additions import Comparer
from stateflows_es.versions.admission import admit
from stateflows_es.wire.catalog import Catalog
from tests.schemas.support import post, schema_of, single_object
from tests.versions.support import HOUR, Diary, Proceed, Remark, note_remark, noting, reason, shop, simple, stored

Signed = create_model("Signed", __base__=Diary, signature=(str, "ann"))
LoudRemark = create_model("Remark", __base__=Event, text=(str, ""), loud=(bool, False))
ORDER = simple()["1"]


async def hand_over(host, app):
    """To a worker that is running already, so that the catalog is neither asked nor changed."""
    with patch.object(host._worker, "deploy", AsyncMock()):
        await host.restart(app)


def holding(**fields):
    part = create_model("Part", **fields)
    return create_model("Parts", __base__=Diary, size=(int, 0), parts=(list[part], [part()]))


def with_state():
    machine = simple()
    machine.only.on(Proceed, to=(shut := machine.state("Shut")))
    shut.on(Remark, do=note_remark)
    return machine


def with_timer():
    machine = simple()
    machine.only.after(HOUR, to=machine.only)
    return machine


def with_state_data(model):
    machine = StateMachine("Order", data=Diary)
    only = machine.state("Open", initial=True, data=model)
    only.on(Remark, do=note_remark)
    only.on(Proceed, do=lambda ctx, _: ctx.data_of(only).notes.append("used"))
    return machine


@pytest.mark.parametrize(
    ("old", "new", "lacked"),
    [
        (simple(), simple(data=Signed), "data.signature"),
        (simple(data=holding()), simple(data=holding(size=(int, 1))), "data.parts[].size"),
        (
            simple(data=holding(kind=(Literal["a"], "a"))),
            simple(data=holding(kind=(Literal["a", "b"], "b"))),
            "a value in data",
        ),
        (simple(), with_state(), "the state Shut"),
        (simple(), with_timer(), "the timer"),
        (simple(), with_state_data(Diary), "Open's data"),
        (with_state_data(Diary), with_state_data(Signed), "Open's data.signature"),
    ],
)
async def test_only_an_instance_that_holds_an_addition_waits(old, new, lacked):
    async with TestHost(shop(old)) as host:
        await host.client[old["plain"]].initialize()
        await host.restart(shop(new))
        await host.client[ORDER].send(Proceed())
        before = stored(host, ORDER)
        await hand_over(host, shop(old))
        await host.client[ORDER].post(Remark(text="waits"))
        assert reason(await host.client[ORDER].send(Remark())).startswith(f"Undelivered: this code lacks {lacked}")
        assert (await host.client[old["plain"]].send(Remark())).status is Status.CONSUMED
        assert stored(host, ORDER) == before
        await hand_over(host, shop(new))
        await host.client[ORDER].send(Remark(text="after"))
        assert host.data(ORDER).notes == ["waits", "after"]


async def test_its_partitions_go_to_the_code_that_was_asked_for_or_to_a_successor():
    catalog, offers = Catalog(), []
    apps = [shop(simple(data=data)) for data in (Diary, Signed, create_model("Dated", __base__=Signed, day=(int, 0)))]
    for app in apps:
        amendments, offer = await admit(app, catalog, None, None)
        for amendment in amendments:
            catalog.note(*amendment)
        assert not Comparer(app).additions_in(catalog)
        offers.append(offer)
        if app is apps[1]:
            [asked] = Comparer(apps[0]).additions_in(catalog).values()
    behind = Claim(1, (0, 1), offers[0], Needs(found={number: frozenset({asked.ability}) for number in (0, 1)}))
    for later in offers[1:]:
        assert assign({"a": behind, "b": Claim(offer=later)}, 2) == {"a": [], "b": [0, 1]}


async def test_timers_and_joined_calls_keep_off_it():
    def release(data):
        machine, caller = simple(data=data), StateMachine("Caller", data=Diary)
        machine.only.after(HOUR, do=noting("rang"))

        @caller.state("Open", initial=True).on(Proceed)
        async def join(ctx, _):
            await ctx.call(ORDER, Remark(), join=True)

        return shop(machine, caller)

    caller = StateMachine("Caller")["1"]
    async with TestHost(release(Diary)) as host:
        await host.restart(release(Signed))
        await host.client[ORDER].initialize()
        before = stored(host, ORDER)
        await hand_over(host, release(Diary))
        assert "Undelivered: this code lacks data.signature" in reason(await host.client[caller].send(Proceed()))
        await host.advance(2 * HOUR)
        assert stored(host, ORDER) == before
        await hand_over(host, release(Signed))
        await host.settle()
        assert host.data(ORDER).notes == ["rang"]


async def test_an_event_that_sets_an_added_field_waits():
    def release(remark):
        pad = Entity("Pad", data=Diary)
        pad.mutation(remark)(lambda data, event: data.notes.append(f"{event.text} {getattr(event, 'loud', '')}"))
        return shop(pad)

    pad = Entity("Pad", data=Diary)["1"]
    async with TestHost(release(Remark)) as host:
        await host.restart(release(LoudRemark))
        await host.restart(release(Remark))
        await host.post_raw(pad.key, '{"type": "Remark", "data": {"text": "loud", "other": 1}}')
        await host.post_raw(pad.key, '{"type": "Remark", "data": {"text": "b", "loud": true}}')
        await host.settle()
        assert host.data(pad).notes == ["loud "]
        await host.restart(release(LoudRemark))
        await host.settle()
        assert (host.data(pad).notes, host.dead_letters()) == (["loud ", "b True"], [])


class Line(BaseModel):
    text: str = "x" * 300_000  # enough to clog a stream, which therefore stays live


SignedLine = create_model("Line", __base__=Line, signature=(str, "unsigned"))
FEED = Activity("Feed")["1"]


def pace(ctx):
    ctx.data.notes.extend(getattr(line, "signature", "unsigned") for line in ctx.tokens(Line))


def streaming(data=Diary, line=Line, remark=Remark):
    feed = Activity("Feed", data=data)
    gate = feed.structured("Gate")
    feed.input(line).flow(to=gate)
    gate.input(line).flow(to=gate.after(HOUR, name="Pace", do=pace))
    feed.accept(remark, do=lambda ctx, event: ctx.data.notes.append(event.text))
    return shop(feed)


async def clog(host, lines):
    for line in lines:
        await host.client[FEED].feed([line])
        await host.settle()
    assert any(FEED.key in each._streams.by_key for each in host._worker._partitions)


@pytest.mark.parametrize(
    ("change", "lacked", "last"),
    [({"data": Signed}, "data.signature", "unsigned"), ({"line": SignedLine}, "the field signature", "ann")],
)
async def test_a_live_stream_waits_for_what_its_instance_or_its_backlog_holds(change, lacked, last):
    async with TestHost(streaming()) as host:
        await clog(host, [Line()] * 3)
        await host.restart(streaming(**change))
        await clog(host, [change.get("line", Line)(signature="ann")])
        await host.client[FEED].send(Remark(text="before"))
        before = stored(host, FEED)
        await hand_over(host, streaming())
        assert lacked in reason(await host.client[FEED].send(Remark(text="told")))
        await host.client[FEED].post(Remark(text="waits"))
        await host.advance(9 * HOUR)
        assert stored(host, FEED) == before
        await hand_over(host, streaming(**change))
        await host.advance(9 * HOUR)
        assert sorted(host.data(FEED).notes) == sorted(["before", "waits", *["unsigned"] * 3, last])


async def test_an_activity_waits_with_a_token_that_has_an_added_field():
    async with TestHost(streaming()) as host:
        await host.restart(streaming(line=SignedLine))
        await host.client[FEED].input([SignedLine(text="")])
        await hand_over(host, streaming())
        assert "lacks the token field signature" in reason(await host.client[FEED].send(Remark()))


async def test_a_later_avro_model_waits_on_a_live_stream():
    async with TestHost(streaming()) as host:
        await host.restart(streaming(remark=LoudRemark))
        await host.restart(streaming())
        await clog(host, [Line()] * 3)
        await post(host, FEED, "Remark", single_object(schema_of(LoudRemark), {"text": "waits", "loud": True}))
        await host.settle()
        assert (host.data(FEED).notes, host.dead_letters()) == ([], [])
        await host.restart(streaming(remark=LoudRemark))
        await host.settle()
        assert host.data(FEED).notes == ["waits"]

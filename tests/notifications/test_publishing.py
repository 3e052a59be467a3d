import asyncio
import json

import pytest

from stateflows_es import Action, App, Context, Event, Retry, Status
from stateflows_es.behaviors import publishing
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from tests.hosted.support import DAY, HOUR, MINUTE, MS, SECOND, START, letters, stored, turns
from tests.notifications.support import (
    NEWS,
    Advisory,
    Bargain,
    Flash,
    Forecast,
    Headline,
    Press,
    Retire,
    headlines,
    texts,
)


class MachineInfo(Event, name="StateMachineInfo"):
    status: str
    states: list[str]


def tombstones(host):
    return [record.key.decode().split("|")[1] for record in host._log.committed(Topic.RETAINED) if not record.value]


async def test_b_30_publications_commit_with_their_turn_and_in_order():
    press = Press()

    def fail(ctx):
        ctx.publish(Forecast(text="never"))
        raise ValueError

    async with press.open() as host:
        await press.do(press.paper, fail)
        host.crash_before_commit()
        await press.publish(*headlines(1, 2, 3))
        assert texts(host.published(Headline)) == ["1", "2", "3"]
        assert host.published(Forecast) == [] == await press.query(Forecast)


async def test_b_30_a_ttl_counts_from_the_publish_call():
    press = Press()

    async def slow(ctx):
        host._clock.now += 600_000
        ctx.publish(Bargain(text="late"))

    async with press.open() as host:
        await press.do(press.paper, slow)
        await host.advance(HOUR - MS)
        assert await press.query(Bargain, since=START) == ["late"]
        assert press.records("Bargain")[0]["ce_time"] == "2030-01-07T11:09:00.000Z"


async def test_b_31_an_immediate_one_goes_out_while_its_turn_runs_and_stays_if_that_fails():
    press, gate = Press(), asyncio.Event()

    async def work(ctx):
        ctx.publish(Headline(text="buffered"))
        ctx.publish(Flash(text="by marker"))
        ctx.publish(Forecast(text="by argument"), immediate=True)
        await gate.wait()
        raise ValueError

    async with press.open() as host, host.client[press.paper].watch(*NEWS) as watch:
        await press.subscribe(press.ann, *NEWS)
        await host.client[press.paper].post(press.perform(work))
        assert texts([await anext(watch), await anext(watch)]) == ["by marker", "by argument"]
        gate.set()
        await host.settle()
        assert letters(host) == [("Perform", "Failed")] and host.published(Headline) == []
        assert press.heard(press.ann) == ["by marker", "by argument"]
        assert await press.query(Forecast) == ["by argument"] and "immediates" not in stored(host)


async def test_b_31_it_is_ahead_of_the_buffered_ones_and_is_journaled():
    press = Press()
    async with press.open() as host:
        await press.subscribe(press.ann, *NEWS)
        await press.publish(Headline(text="buffered"), Flash(text="now"))
        assert press.heard(press.ann) == ["now", "buffered"]
        assert ["Headline", "Flash"] in [[item["type"] for item in turn["published"]] for turn in turns(host)]


async def test_b_31_a_turn_that_runs_again_after_a_crash_does_not_repeat_it():
    press, gate, runs = Press(), asyncio.Event(), []

    async def work(ctx):
        runs.append(ctx.event_id)
        ctx.publish(Flash(text="begun"))
        await gate.wait()
        host.crash_before_commit() if len(runs) == 1 else None
        ctx.publish(Flash(text="done"))

    async with press.open() as host, host.client[press.paper].watch(Flash) as watch:
        await host.client[press.paper].post(press.perform(work))
        assert (await anext(watch)).text == "begun"
        gate.set()
        await host.settle()
        assert len(runs) == 2 and texts(host.published(Flash)) == ["begun", "done"]
        assert not {"immediates", "due"} & stored(host)


async def test_b_31_each_attempt_at_a_failing_event_publishes_under_an_id_of_its_own():
    press = Press(retry=Retry(attempts=3, delay=0 * MS))

    def work(ctx):
        ctx.publish(Flash(text="trying"))
        raise ValueError

    async with press.open():
        await press.do(press.ann, work)
        assert len({record["ce_id"] for record in press.records("Flash")}) == len(press.records("Flash")) == 3


@pytest.mark.parametrize(("kind", "size"), [(Flash, 1_040_000), (Headline, 1_040_000), (Forecast, 940_000)])
async def test_b_31_one_that_cannot_go_out_fails_its_turn(kind, size):
    press = Press()
    async with press.open() as host:
        result = await press.do(press.paper, lambda ctx: ctx.publish(kind(text="x" * size)))
        assert result.status is Status.FAILED and f"{kind.__name__} is too large" in result.errors[0].message
        assert host.published(kind) == []
        await press.subscribe(press.ann, kind)
        await press.publish(kind(text="x" * (size - 10_000)))
        assert len(press.heard(press.ann)) == 1 and len(await press.query(kind)) == (kind is Forecast)


async def test_b_32_b_33_what_is_stored_and_found_in_the_order_of_publication():
    press = Press()
    async with press.open() as host:
        await press.publish(Forecast(text="old"), Bargain(text="first"), Headline(text="gone"), Advisory(text="old"))
        await host.advance(MINUTE)
        await press.publish(Advisory(text="ice"), Bargain(text="second"), Forecast(text="rain"))
        await host.restart()
        assert await press.query(*NEWS) == ["ice", "rain"]
        assert await press.query(*NEWS, since=START) == ["first", "ice", "second", "rain"]
        assert await press.query(*NEWS, since=START + MINUTE) == ["ice", "second", "rain"]
        assert await press.query(Bargain, Forecast, since=START + DAY) == ["rain"]
        await host.advance(HOUR - MINUTE)
        assert await press.query(*NEWS, since=START) == ["ice", "second", "rain"] and tombstones(host) == []
        await host.advance(MINUTE)
        assert await press.query(*NEWS, since=START) == ["rain"] and tombstones(host) == ["Advisory"]
        assert not {"history", "due"} & stored(host)


async def test_b_33_an_expired_value_does_not_revive_an_older_one_and_a_newer_one_outlives_its_ttl():
    press = Press()
    async with press.open() as host:
        await press.publish(Forecast(text="for ever"))
        await press.publish(Forecast(text="brief"), ttl=SECOND)
        await host.restart(after=SECOND)
        assert await press.query(Forecast, since=START) == [] and tombstones(host) == ["Forecast"]
        await press.publish(Forecast(text="brief"), ttl=SECOND)
        await press.publish(Forecast(text="for ever"))
        await host.advance(DAY)
        assert await press.query(Forecast) == ["for ever"] and tombstones(host) == ["Forecast"]


async def test_b_33_delivery_does_not_remove_history_and_a_long_one_comes_in_pages():
    press = Press()
    words = [f"{number}" + "x" * (200_000 if number % 300 == 0 else 0) for number in range(1100)]
    async with press.open():
        await press.subscribe(press.ann, Advisory)
        await press.publish(*(Bargain(text=word) for word in words), Advisory(text="last"))
        assert press.heard(press.ann) == ["last"]
        assert await press.query(Bargain, Advisory, since=START) == [*words, "last"]
        assert await press.query(Advisory, since=START) == ["last"]


async def test_b_33_a_query_sees_what_is_not_yet_committed():
    press = Press()
    async with press.open() as host:
        await host.client[press.paper].post(press.perform(lambda ctx: ctx.publish(Bargain(text="new"))))
        assert await press.query(Bargain, since=START) == ["new"]


async def test_b_24_b_29_b_33_a_query_never_initializes_is_not_journaled_and_has_no_receipt():
    press = Press()
    async with press.open() as host:
        request = {"type": "NotificationsRequest", "id": "1", "replyto": "me"}
        await host.post_raw(press.paper.key, json.dumps(request))
        await host.settle()
        assert turns(host) == [] and stored(host) == set()
        await press.publish(Forecast(text="rain"))
        await host.post_raw(press.paper.key, json.dumps(request))
        await host.settle()
        first, second = (json.loads(record.value)["response"] for record in host._log.committed(Topic.REPLIES)[::2])
        assert first == {"notifications": [], "next": None} and len(turns(host)) == 1
        assert [item["type"] for item in second["notifications"]] == ["Forecast", "StateMachineInfo"]


async def test_b_23_info_is_derived_from_the_instance_and_not_stored():
    press = Press()
    async with press.open() as host:
        paper = host.client[press.paper]
        assert await paper.notifications(MachineInfo) == []
        await press.publish(Headline(text="plain"))
        assert await paper.notifications(MachineInfo) == [MachineInfo(status="Initialized", states=["Open"])]
        assert stored(host) == {"instance"}


async def test_b_15_what_is_kept_survives_a_reset_and_retained_values_go_with_a_deleted_instance():
    press = Press(keep_finalized=MINUTE)
    async with press.open() as host:
        ann = host.client[press.ann]
        await press.publish(Forecast(text="rain"), Bargain(text="cheap"), by=press.ann)
        await ann.reset()
        assert texts(await ann.notifications(*NEWS, since=START)) == ["rain", "cheap"]
        await ann.send(Retire())
        await host.advance(MINUTE)
        assert texts(await ann.notifications(*NEWS, since=START)) == ["cheap"]
        assert sorted(tombstones(host)) == ["Forecast", "StateMachineInfo"]


async def test_a_stateless_actions_ids_differ_even_for_the_same_event_at_the_same_time():
    crier = Action("Crier", stateless=True)

    @crier.run
    def cry(ctx: Context[None], event: Retire) -> None:
        for news in (*headlines(1, 2), Flash(text="3")):
            ctx.publish(news)

    async with TestHost(App("town", [crier])) as host:
        for _ in range(3):
            await host.client[crier[""]].send(Retire(), id="same")
        ids = [dict(record.headers)["ce_id"] for record in host._log.committed(Topic.NOTIFICATIONS)]
        assert len(host.published(Headline)) == 6 and len(set(ids)) == len(ids)


@pytest.mark.parametrize("immediate", [False, True])
async def test_b_37_publishing_under_another_key_on_any_partition(immediate):
    press = Press()

    def as_the_paper(ctx):
        news = Advisory(text=ctx.instance)
        publishing.publish(ctx._turn, ctx, news, immediate=immediate, publisher=press.paper.key)

    async with press.open() as host:
        await press.subscribe(press.ann, Advisory)
        for name in "abcdef":
            host.crash_before_commit()
            await press.do(press.readers[name], as_the_paper)
        assert texts(host.published(Advisory, by=press.paper)) == press.heard(press.ann) == list("abcdef")
        assert len(host.published(Advisory)) == len({record["ce_id"] for record in press.records("Advisory")}) == 6
        assert {(r["ce_source"], r["ce_ttl"]) for r in press.records("Advisory")} == {(press.paper.key, "3600")}
        assert await press.query(Advisory) == ["f"]
        await host.advance(HOUR)
        assert await press.query(Advisory) == []

"""What the owner does with a redrive or a discard."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from stateflows_es import Action, App, Entity, Event, Retry, Target
from stateflows_es.model.topics import Topic
from stateflows_es.runtime.letters.commands import DiscardLetter, Redrive
from tests.embedding import support as embedding
from tests.hosted.support import DAY, HOUR, MINUTE, Act, Close, Desk, Note, Risk, Slow, Unheard, letters, noting, texts
from tests.letters.support import redrive, releases, still_open
from tests.notifications.support import Headline, Press
from tests.streams.support import Act as LineAct
from tests.streams.support import Line, offer, output

RAN = "Consumed", "Consumed"


def names(host):
    return {name.partition("/")[0] for cache in host._worker.caches for name, _ in cache.scan("")}


async def fail(host, desk, *texts, **options):
    for text in texts:
        await host.client[desk.one].post(Risk(text=text), **options)
    await host.settle()
    desk.broken = False


@pytest.mark.parametrize("way", ["with an id", "with no id", "sent", "scheduled", "from a source"])
async def test_a_letter_runs_once_with_its_identity_however_often_it_is_redriven(way):
    desk = Desk()
    app = desk.app()
    app.source("risks")(lambda record: [(desk.one, Risk())])
    async with desk.host(app, partitions=3) as host:
        if way == "from a source":
            await host.feed("risks", "any")
        elif way == "scheduled":
            await host.client[desk.one].schedule(Risk(), after=MINUTE)
        elif way == "sent":
            desk.act = lambda ctx: ctx.send(desk.one, Risk())
            await host.client[desk.two].send(Act())
        else:
            await host.client[desk.one].post(Risk(), id="risky" if way == "with an id" else None)
        await host.advance(HOUR)
        await host.restart()
        assert [(event.key, event.letter, event.type) for event in still_open(host)] == [(desk.one.key, 0, "Risk")]

        desk.broken = False
        host.crash_before_commit()
        results = await asyncio.gather(*(redrive(host, desk.one) for _ in range(3)))
        assert sorted(status for status, _ in results) == ["Consumed", "NotConsumed", "NotConsumed"]
        assert (texts(host), still_open(host), len(releases(host))) == (["risk"], [], 1)
        assert len(desk.attempts) == 3 and len({key for _, key in desk.attempts}) == 1


async def test_letters_run_in_order_and_do_not_move_the_instance_on_for_each_other():
    desk = Desk(retry=Retry(attempts=2))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        for text in "abc":
            await host.client[desk.one].post(Risk(text=text))
        await host.advance(HOUR)
        await host.client[desk.one].initialize()  # refused, which changes nothing
        desk.broken = False
        assert [letter.number for letter in host.dead_letters()] == [0, 1, 2]
        status, cause = await redrive(host, desk.one, 1, force=True)
        assert status == "Rejected" and "an earlier letter" in cause
        assert [await redrive(host, desk.one, number) for number in range(3)] == [RAN] * 3
        assert texts(host) == ["a", "b", "c"]


async def test_a_letter_that_has_run_out_of_order_has_moved_the_instance_on():
    desk = Desk()
    async with desk.host() as host:
        await fail(host, desk, "a", "b")
        assert await redrive(host, desk.one, 1, out_of_order=True) == RAN
        assert "moved on" in (await redrive(host, desk.one, 0))[1] and texts(host) == ["b"]


@pytest.mark.parametrize("later", [Note(text="later"), Unheard(), Slow()])
async def test_the_owner_refuses_an_instance_that_has_moved_on_even_by_a_turn_that_was_still_running(later):
    desk = Desk()
    async with desk.host() as host:
        await fail(host, desk, "risk")
        assert not still_open(host)[0].moved_on
        await host.client[desk.one].post(later)
        asking = asyncio.create_task(redrive(host, desk.one))
        if isinstance(later, Slow):
            await desk.entered.wait()
            desk.gate.set()
        status, cause = await asking
        assert status == "Rejected" and "moved on" in cause and still_open(host)[0].moved_on
        assert "risk" not in texts(host)
        assert await redrive(host, desk.one, force=True) == RAN and texts(host)[-1] == "risk"


async def test_an_instance_that_was_deleted_has_moved_on_though_its_revisions_start_again():
    desk = Desk(keep_finalized=HOUR)
    async with desk.host() as host:
        await fail(host, desk, "old")
        await host.client[desk.one].send(Close())
        await host.advance(DAY)
        for _ in range(4):
            assert still_open(host)[0].moved_on and "moved on" in (await redrive(host, desk.one))[1]
            await host.client[desk.one].send(Note(text="later"))

        await host.client[desk.one].send(DiscardLetter(letter=0))
        desk.broken = True
        await fail(host, desk, "new")
        assert await redrive(host, desk.one, 1) == RAN and texts(host) == ["later"] * 4 + ["new"]


async def test_a_transition_on_the_exception_moves_the_instance_on():
    desk = Desk()
    desk.open.on(ConnectionError, do=noting("made up for"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await fail(host, desk, "risk")
        assert "moved on" in (await redrive(host, desk.one))[1] and texts(host) == ["made up for"]


async def test_a_letter_that_fails_again_keeps_its_place_and_is_neither_retried_nor_held():
    desk = Desk(retry=Retry(attempts=2), on_failure="hold")
    async with desk.host() as host:
        await host.client[desk.one].send(Risk())
        assert await redrive(host, desk.one) == ("Failed", "Failed")
        assert [(event.state, event.letter, event.moved_on) for event in still_open(host)] == [("dead", 0, False)]
        assert (len(desk.attempts), [letter.number for letter in host.dead_letters()]) == (3, [0, 0])
        desk.broken = False
        assert await redrive(host, desk.one) == RAN and texts(host) == ["risk"]


async def test_a_redrive_passes_the_failed_attempts_receipt_and_leaves_its_own():
    desk, fixed = Desk(on_unhandled="dead-letter"), Desk()
    fixed.open.on(Unheard, do=noting("heard"))
    async with desk.host() as host:
        await host.client[desk.one].send(Unheard(), id="once")
        await host.restart(fixed.app())
        assert (await host.client[desk.one].send(Unheard(), id="once")).original_status == "NotConsumed"
        assert await redrive(host, desk.one) == RAN
        assert (await host.client[desk.one].send(Unheard(), id="once")).original_status == "Consumed"
        assert texts(host) == ["heard"]


async def test_a_redrive_does_not_pass_the_receipt_of_a_copy_that_has_run():
    desk = Desk()
    async with desk.host() as host:
        await fail(host, desk, "risk", id="once")
        await host.client[desk.one].send(Risk(), id="once")
        assert await redrive(host, desk.one, force=True) == ("Consumed", "Duplicated")
        assert (texts(host), still_open(host)) == (["risk"], [])


async def test_a_dropped_deferred_event_passes_its_receipt_once_forced():
    desk = Desk(on_unhandled="dead-letter")
    desk.open.defer(Unheard)
    async with desk.host() as host:
        handle = host.client[desk.one]
        await handle.send(Unheard(), id="once")
        await handle.reset()
        assert "moved on" in (await redrive(host, desk.one))[1]
        assert await redrive(host, desk.one, force=True) == ("Consumed", "Deferred")


async def test_a_held_event_is_resumed_and_not_copied_after_the_letters_before_it():
    desk = Desk(on_failure="hold")
    async with desk.host() as host:
        await host.client[desk.one].send(Risk(text="told"))
        await host.client[desk.one].post(Risk(text="held"))
        await fail(host, desk, "behind")
        assert [event.state for event in still_open(host)] == ["dead", "held"]
        assert "an earlier letter" in (await redrive(host, desk.one, None))[1]
        assert await redrive(host, desk.one, 0) == RAN
        assert [(await redrive(host, desk.one, None))[0] for _ in range(2)] == ["Consumed", "NotConsumed"]
        assert (texts(host), still_open(host)) == (["told", "held", "behind"], [])


async def test_a_record_from_outside_gains_no_powers():
    desk = Desk()
    desk.open.after(DAY, do=noting("timer"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        claims = {"ce_type": "stateflows.Timer", "dl_topic": "desks.journal", "sf_call": "{}", "dl_letter": "7"}
        await host.post_raw(desk.one.key, '{"name": "any", "due": "2030-01-08T10:59:00Z"}', headers=claims)
        await host.settle()
        assert await redrive(host, desk.one) == ("Failed", "Rejected")
        assert (texts(host), [letter.number for letter in host.dead_letters()]) == ([], [0, 0])


async def test_each_letter_that_cannot_run_says_why_and_keeps_no_later_one_from_running():
    desk = Desk()
    desk.open.after(HOUR, do=lambda ctx: desk.risk(ctx, "timer"))
    app = desk.app()
    app.source("raw")(lambda record: 1 / 0)

    async def call(ctx):
        await ctx.call(desk.one, Risk())

    desk.act = call
    async with desk.host(app) as host:
        await host.client[desk.one].initialize()
        await host.advance(HOUR)
        await host.client[desk.two].send(Act())
        await host.post_raw(desk.one.key, json.dumps({"type": "Note", "data": {"text": "x" * 2**20}}))
        await host.post_raw(desk.one.key, '{"type": "Note", "ttl": 1, "time": "2020-01-01T00:00:00Z"}')
        await host.post_raw(desk.one.key, "not JSON")
        await host.settle()
        await host.feed("raw", '{"type": "Note"}', key=desk.one.key)
        await fail(host, desk, "last")
        *stuck, last = sorted(still_open(host), key=lambda event: event.cannot_redrive is None)
        expected = ["a source's record", "a timer", "a call", "too large", "has expired", "cannot be read"]
        for event, words in zip(stuck, expected, strict=True):
            assert words in event.cannot_redrive
            answer = await redrive(host, Target(event.address), event.letter, force=True)
            assert answer == ("Rejected", event.cannot_redrive)
        assert await redrive(host, desk.one, last.letter) == RAN and texts(host) == ["last"]

        for event in stuck:
            assert (
                await host.client[Target(event.address)].send(DiscardLetter(letter=event.letter))
            ).status == "Consumed"
        assert still_open(host) == []


async def test_a_discarded_letter_never_runs_and_nothing_is_kept_for_more_than_thirty_days():
    desk = Desk()
    async with desk.host() as host:
        await fail(host, desk, "a", "b")
        await host.client[desk.one].send(DiscardLetter(letter=0))
        assert (await redrive(host, desk.one, 0))[0] == "NotConsumed"
        await host.advance(29 * DAY)
        assert [event.letter for event in still_open(host)] == [1]
        await host.advance(2 * DAY)
        await host.restart()
        assert (texts(host), names(host)) == ([], {"instance", "progress"})


async def test_a_bad_command_is_answered_and_is_no_letter():
    desk = Desk()
    async with desk.host() as host:
        await host.post_raw(desk.one.key, '{"type": "stateflows.Redrive", "data": {"letter": -1}, "replyto": "me"}')
        await host.settle()
        [reply] = [json.loads(record.value) for record in host._log.committed(Topic.REPLIES)]
        assert (reply["status"], reply["errors"][0]["members"], letters(host)) == ("Invalid", ["letter"], [])


async def test_a_redriven_caller_gets_its_first_answers_and_repeats_the_calls_that_failed():
    desk = Desk()

    async def call(ctx):
        await ctx.call(desk.two, Note(text="once"))
        assert (await ctx.call(desk.two, Risk())).status == "Consumed"

    desk.act = call
    async with desk.host(partitions=3) as host:
        await host.client[desk.one].send(Act())
        await host.post_raw(desk.one.key, '{"type": "stateflows.Pause"}')
        assert await redrive(host, desk.one) == ("Failed", "Failed")
        desk.broken = False
        assert await redrive(host, desk.one) == RAN and texts(host) == ["once", "risk"]


async def test_a_redriven_root_commits_with_those_that_it_joins():
    desk = Desk()

    async def join(ctx):
        await ctx.call(desk.two, Note(text="joined"), join=True)
        desk.risk(ctx, "root")

    desk.act = join
    async with desk.host(partitions=3) as host:
        await host.client[desk.one].send(Act())
        desk.broken = False
        assert await redrive(host, desk.one) == RAN and sorted(texts(host)) == ["joined", "root"]


async def test_a_delivery_is_redriven():
    press = Press(retry=Retry(attempts=1))
    press.refusals["ann"].add("news")
    async with press.open() as host:
        await press.do(press.ann, lambda ctx: ctx.subscribe(press.paper, Headline))
        await press.do(press.paper, lambda ctx: ctx.publish(Headline(text="news")))
        press.refusals.clear()
        assert await redrive(host, press.ann) == RAN and host.data(press.ann).texts == ["news"]


async def test_an_embedded_behaviors_letter_runs_only_in_the_stay_that_it_was_for():
    shop = embedding.Shop()
    async with shop.host() as host:
        await embedding.send(host, shop.one, embedding.Pack(), embedding.Risk(), embedding.Risk())
        shop.broken = False
        assert await redrive(host, shop.child, 0) == RAN and shop.attempts == 3
        await embedding.send(host, shop.one, embedding.Again())
        assert await redrive(host, shop.child, 1, force=True) == ("Consumed", "NotConsumed")
        assert shop.attempts == 3


class Count(BaseModel):
    count: int = 0


class Add(Event): ...


async def test_the_letters_of_entities_and_stateless_actions_are_redriven():
    desk, counter, mail = Desk(), Entity("Counter", data=Count), Action("Mail", stateless=True)

    @counter.mutation(Add)
    def add(data: Count, event: Add) -> None:
        data.count += 1 // (not desk.broken)

    @mail.run
    def deliver(ctx, event: Close) -> None:
        ctx.publish(Note(text=str(1 // (not desk.broken))))

    async with desk.host(App("desks", [counter, mail])) as host:
        await host.client[counter["1"]].initialize()
        for target, event in (counter["1"], Add()), (mail["1"], Close()), (mail["1"], Close()):
            assert (await host.client[target].send(event)).status == "Failed"
        desk.broken = False
        assert [await redrive(host, *each) for each in ((counter["1"], 0), (mail["1"], 0), (mail["1"], 1))] == [RAN] * 3
        assert (host.data(counter["1"]).count, len(host.published(Note))) == (1, 2)


async def test_an_activitys_event_joins_its_live_stream_and_dropped_tokens_are_refused():
    line = Line()
    line.act = line.work = lambda ctx, value: 1 / 0
    async with line.host() as host:
        handle = host.client[line.one]
        await handle.send(LineAct())
        await offer(handle, 7)
        await host.settle()
        line.act = line.work = lambda ctx, value: None
        assert "tokens that were dropped" in (await redrive(host, line.one, 1, force=True))[1]

        await line.hold(host)
        result = await handle.send(Redrive(letter=0, force=True))
        line.release()
        await host.settle()
        assert (result.response, host.data(line.one).notes, output(host)) == ({"status": "Accepted"}, ["act"], [0])

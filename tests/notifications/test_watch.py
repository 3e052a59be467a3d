import asyncio
from datetime import date

import pytest

from stateflows_es import Event, Refused, StateflowsError, Target
from stateflows_es.model.topics import Topic
from tests.hosted.support import START
from tests.notifications.support import NEWS, Bargain, Forecast, Headline, Press, headlines, texts


async def take(watch, count):
    return texts([await anext(watch) for _ in range(count)])


async def test_b_36_the_query_and_then_live_notifications_of_that_instance_and_those_types():
    press, seen = Press(), []
    async with press.open(partitions=1) as host:
        await press.publish(Forecast(text="rain"), Bargain(text="cheap"), *headlines("past"))
        async for news in host.client[press.paper].watch(Forecast, Headline):
            seen.append(news)
            if len(seen) == 3:
                break
            if len(seen) == 1:
                await press.publish(*headlines("other"), by=press.papers["2"])
                await host.restart()
                host.crash_before_commit()
                await press.publish(Bargain(text="unwanted"), *headlines(1), Forecast(text="sun"))
        assert seen == [Forecast(text="rain"), Headline(text="1"), Forecast(text="sun")]


async def test_b_36_what_is_published_while_the_watch_begins_comes_once():
    class Standing(Event, name="StateMachineInfo"):
        states: list[str]

    press = Press()
    news = Bargain(text="1"), Forecast(text="2"), Headline(text="3")

    async def meanwhile(target, event, headers):
        if type(event).__name__ == "NotificationsRequest":
            await press.publish(*news)

    async with press.open(interceptors=[meanwhile]) as host:
        paper = host.client[press.paper]
        async with paper.watch(*NEWS, Standing, since=START) as watch:
            await press.publish(*headlines("end"))
            assert [await anext(watch) for _ in range(5)] == [*news, Standing(states=["Open"]), *headlines("end")]


@pytest.mark.parametrize("taken", range(6))
async def test_b_36_a_cursor_resumes_anywhere_with_no_gap_and_no_repeat(taken):
    press = Press()
    async with press.open() as host:
        paper = host.client[press.paper]
        await press.publish(Bargain(text="1"), Forecast(text="2"), Bargain(text="3"))
        async with paper.watch(*NEWS, since=START) as watch:
            await press.publish(Bargain(text="4"), Headline(text="5"))
            seen = await take(watch, taken)
        await press.publish(Bargain(text="6"), Headline(text="7"))
        assert seen + await take(paper.watch(*NEWS, cursor=watch.cursor), 7 - taken) == list("1234567")


async def test_b_36_a_gap_left_by_retention_is_an_error_that_names_it():
    press = Press()
    async with press.open(partitions=1) as host:
        paper = host.client[press.paper]
        async with paper.watch(Headline) as slow:
            await press.publish(*headlines(1, 2))
            host._log.delete_before((Topic.NOTIFICATIONS, 0), 2)
            for watch in slow, slow, paper.watch(Headline, cursor=slow.cursor):
                with pytest.raises(StateflowsError, match=r"removed offsets 0 to 1 of press.notifications\[0\]"):
                    await anext(watch)


async def test_b_36_a_wait_can_be_cancelled_and_a_watch_ends_with_its_client():
    press = Press()

    async def rest():
        return texts([news async for news in watch])

    async with press.open() as host:
        watch = await host.client[press.paper].watch(Headline).__aenter__()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(watch), 0.01)
        await press.publish(*headlines(1))
        assert await take(watch, 1) == ["1"]
        waiting = asyncio.create_task(rest())
        await press.publish(Forecast(text="unwanted"))
    assert await waiting == [] and asyncio.all_tasks() == {asyncio.current_task()}


async def test_one_that_does_not_fit_its_class_raises_and_the_watch_goes_on():
    class Numeric(Event, name="Headline"):
        text: int

    press = Press()
    async with press.open() as host, host.client[press.paper].watch(Numeric) as watch:
        await press.publish(*headlines("one", 2))
        with pytest.raises(StateflowsError, match="does not fit Headline: text"):
            await anext(watch)
        assert await take(watch, 1) == [2]


async def test_wrong_arguments_are_named():
    press = Press()
    async with press.open() as host:
        paper = host.client[press.paper]
        async with paper.watch(Headline) as watch:
            cursor = watch.cursor
        for call, cause in [
            (lambda: paper.watch(), "at least one Event class"),
            (lambda: paper.watch(Headline, since=date.today()), "since= takes a datetime"),
            (lambda: paper.watch(Headline, cursor="17"), "'17' is not the cursor of a watch"),
            (lambda: paper.watch(Headline, cursor="other" + cursor), "the cursor is not from this press.notifications"),
            (lambda: paper.watch(Headline, cursor=cursor + ",9=0"), "a watch of other instances"),
            (lambda: paper.watch(Headline, cursor=cursor + "99"), "at offset 99 of .* which ends at 0"),
        ]:
            with pytest.raises(StateflowsError, match=cause):
                await anext(call())
        with pytest.raises(Refused, match="unknown behavior StateMachine/Papre"):
            await anext(host.client[Target("host/StateMachine/Papre/1")].watch(Headline))

"""What `stateflows history` prints under a turn."""

import pytest
from pydantic import BaseModel

from stateflows_es import App, Entity, Request
from stateflows_es.cli.timeline import timeline_of
from stateflows_es.replay.past import read_history
from tests.notifications.support import Forecast, Headline, Press, Retire


class Count(Request[int]):
    of: int


class Nothing(BaseModel): ...


@pytest.fixture
def printed(capsys):
    async def printed(host, target):
        async for turn in read_history(host._log, await host._log.layout(), target.key, lambda *_: None):
            print(*timeline_of(turn), sep="\n")
        return [line.strip() for line in capsys.readouterr().out.splitlines() if line.startswith("      ")]

    return printed


async def test_calls_outside_work_sends_and_subscriptions_are_put_in_words(printed):
    press = Press()
    abroad, paper = App("abroad", [press.papers]), press.paper

    async def act(ctx):
        await ctx.run(len, "abc")
        await ctx.call(paper, Headline(text="a"), join=True)
        await ctx.call(press.bob, Count(of=1))
        ctx.subscribe(paper, Headline, Forecast)
        ctx.unsubscribe(paper, Forecast)
        ctx.send(abroad[paper], Retire())

    async with press.open(neighbours=[abroad]) as host:
        await press.do(press.ann, act)
        assert await printed(host, press.ann) == [
            "ran len: 3",
            f"joined call of Headline to {paper.key}: Consumed",
            f"call of Count to {press.bob.key}: NotConsumed",
            "set texts = []",
            f"subscribed to Headline, Forecast of {paper.key}",
            f"unsubscribed from Forecast of {paper.key}",
            f"sent Retire {{}} to {paper.key} in abroad",
        ]


async def test_an_entitys_info_is_left_out_like_any_other(printed):
    entity = Entity("Shelf", data=Nothing)
    async with Press().open(App("shelves", [entity])) as host:
        await host.client[entity["1"]].initialize()
        assert await printed(host, entity["1"]) == []

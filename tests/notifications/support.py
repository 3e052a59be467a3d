"""Publishers and subscribers whose every turn a test can dictate."""

from collections import defaultdict
from itertools import count

from pydantic import BaseModel

from stateflows_es import App, Event, StateMachine
from stateflows_es.model.topics import Topic
from stateflows_es.testing import TestHost
from tests.hosted.support import HOUR, START


class Headline(Event):
    text: str


class Forecast(Event, retain=True):
    text: str


class Bargain(Event, ttl=HOUR):
    text: str


class Advisory(Event, retain=True, ttl=HOUR):
    text: str


class Flash(Event, immediate=True):
    text: str


class Perform(Event):
    act: int


class Retire(Event): ...


class Heard(BaseModel):
    texts: list[str] = []


NEWS = Headline, Forecast, Bargain, Advisory, Flash


class Press:
    """`paper` and `reader` are alike. An instance fails on a text that is in its `refusals`."""

    def __init__(self, **reader_options):
        self.papers, self.readers = self._machine("Paper"), self._machine("Reader", **reader_options)
        self.paper, self.ann, self.bob = self.papers["1"], self.readers["ann"], self.readers["bob"]
        self.refusals = defaultdict(set)
        self.attempts = []
        self.on_news = lambda ctx, news: None
        self._acts, self._numbers = {}, count()

    def _machine(self, name, **options):
        machine = StateMachine(name, data=Heard, **options)
        state = machine.state("Open", initial=True)
        state.on(Perform, do=lambda ctx, event: self._acts[event.act](ctx))
        state.on(Retire, to=machine.final("Retired"))
        for news in NEWS:
            state.on(news, do=self._hear)
        return machine

    def _hear(self, ctx, news):
        self.attempts.append((ctx.instance, news.text, (ctx.now - START).total_seconds()))
        ctx.data.texts.append(news.text)
        if news.text in self.refusals[ctx.instance]:
            raise ConnectionError("the line is down")
        return self.on_news(ctx, news)

    def app(self):
        return App("press", [self.papers, self.readers])

    def open(self, app=None, **options):
        self.host = TestHost(app or self.app(), **{"now": START} | options)
        return self.host

    def perform(self, act):
        self._acts[number := next(self._numbers)] = act
        return Perform(act=number)

    async def do(self, target, act):
        result = await self.host.client[target].send(self.perform(act))
        await self.host.settle()
        return result

    async def publish(self, *news, by=None, **options):
        result = await self.do(by or self.paper, lambda ctx: [ctx.publish(item, **options) for item in news])
        assert result.status == "Consumed", result

    async def subscribe(self, subscriber, *types, to=None):
        result = await self.do(subscriber, lambda ctx: ctx.subscribe(to or self.paper, *types))
        assert result.status == "Consumed", result

    async def unsubscribe(self, subscriber, *types):
        result = await self.do(subscriber, lambda ctx: ctx.unsubscribe(self.paper, *types))
        assert result.status == "Consumed", result

    def heard(self, subscriber):
        return self.host.data(subscriber).texts

    async def query(self, *types, **options):
        return texts(await self.host.client[self.paper].notifications(*types, **options))

    def records(self, type_name, topic=Topic.NOTIFICATIONS):
        """The headers of each."""
        records = [{name: text.decode() for name, text in r.headers} for r in self.host._log.committed(topic)]
        return [headers for headers in records if headers.get("ce_type") == type_name]


def texts(notifications):
    return [notification.text for notification in notifications]


def headlines(*words):
    return [Headline(text=str(word)) for word in words]

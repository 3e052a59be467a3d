"""An activity under construction, whose nodes record their firings, and the host that runs it."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from inspect import isawaitable

from pydantic import BaseModel

from stateflows_es import Activity, App, Event, Request
from stateflows_es.testing import TestHost
from tests.hosted.support import START
from tests.support import waiting

TEN = list(range(10))


class Ping(Event):
    n: int = 0


class Pong(Event):
    n: int = 0


class Halt(Event): ...


class Count(Request[int]): ...


class Told(Event):
    text: str = ""


class Values(BaseModel):
    texts: list[str] = []
    any: dict[str, object] = {}


class Gate:
    """A body that waits until it is opened. A stubborn one goes on waiting when its task is cancelled."""

    def __init__(self, stubborn=False):
        self._stubborn = stubborn
        self._opened = asyncio.Event()
        self.open = self._opened.set
        self.inside = self.entered = self.most = self.cancelled = 0

    async def wait(self, ctx=None, *_):
        self.entered += 1
        self.inside += 1
        self.most = max(self.most, self.inside)
        try:
            await self._opened.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            if not self._stubborn:
                raise
            with suppress(asyncio.CancelledError):
                await self._opened.wait()
        finally:
            self.inside -= 1

    async def holds(self, count=1):
        await until(lambda: self.inside >= count)


class Lab:
    """`async with lab:` runs it. `seen` has, by node, the tokens of each firing; `order` has the nodes' names."""

    def __init__(self, name="Lab", **options):
        self.activity = Activity(name, data=Values, **options)
        self.one = self.activity["1"]
        self.seen = defaultdict(list)
        self.order = []
        self.others = []
        self.host_options = {}

    def node(self, name, do=None, scope=None, kinds=(int, str), **options):
        """An action that records its tokens, and then does `do(ctx)`."""

        def body(ctx):
            self.note(ctx, kinds)
            return do(ctx) if do else None

        return (scope or self.activity).action(body, name=name, **options)

    def relay(self, name, scope=None, gate=None, **options):
        async def wait_and_pass_on(ctx):
            await gate.wait()
            ctx.pass_on()

        return self.node(name, wait_and_pass_on if gate else lambda ctx: ctx.pass_on(), scope, **options)

    def started(self, name, do=None, scope=None, **options):
        """An action behind its scope's initial node."""
        node = self.node(name, do, scope, **options)
        (scope or self.activity).initial().then(node)
        return node

    def source(self, name="G", tokens=TEN, scope=None, **options):
        return self.started(name, lambda ctx: list(tokens), scope, **options)

    def on(self, event, do=None, scope=None, name=None):
        """An accept node that records its tokens, and then does `do(ctx, event)`."""

        def body(ctx, event):
            self.note(ctx)
            return do(ctx, event) if do else None

        return (scope or self.activity).accept(event, name=name or f"on {event.__name__}", do=body)

    def numbers(self, scope=None):
        """Gives the number of each `Ping`."""
        return self.on(Ping, lambda ctx, ping: ping.n, scope)

    def note(self, ctx, kinds=(int, str)):
        self.seen[ctx.node].append(ctx.tokens(*kinds))
        self.order.append(ctx.node)

    def hooks(self, scope):
        scope.on_init(lambda ctx: self.order.append(f"init {scope.name}"))
        scope.on_finalize(lambda ctx: self.order.append(f"finalize {scope.name}"))

    def app(self):
        return App("lab", [self.activity, *self.others])

    def hosted(self, app=None, **options):
        self.host_options = options | ({"app": app} if app else {})
        return self

    async def __aenter__(self):
        options = {"now": START, "partitions": 1} | self.host_options
        self.host = await TestHost(options.pop("app", None) or self.app(), **options).__aenter__()
        self.handle = self.host.client[self.one]
        return self.handle

    async def __aexit__(self, *exception):
        await self.host.__aexit__(*exception)

    async def run(self):
        """Initializes an instance, and gives its status."""
        async with self as handle:
            result = await handle.initialize()
            assert result.status == "Initialized", result.errors
            return (await handle.status()).status

    async def statuses(self, *events):
        return [(await self.handle.send(event)).status for event in events]

    async def catch_up(self):
        """Returns once the worker has read all that was sent before."""
        await self.host.client[self.activity["bystander"]].status()

    @property
    def stored(self):
        """The instance's record."""
        [cache] = self.host._worker.caches
        return b"".join(value for _, value in cache.scan(f"instance/{self.one.key}"))

    @property
    def texts(self):
        return self.host.data(self.one).texts

    @property
    def told(self):
        return [each.text for each in self.host.published(Told)]


def write(text):
    return lambda ctx, *_: ctx.data.texts.append(text)


def tell(text, **options):
    return lambda ctx, *_: ctx.publish(Told(text=text), **options)


def fail(error=None):
    def raising(ctx, *_):
        raise error or ValueError("broken")

    return raising


def after(gate, *steps):
    """A body that waits at the gate, and gives the result of the last step."""

    async def body(ctx, *_):
        await gate.wait()
        result = None
        for step in steps:
            result = step(ctx)
            result = await result if isawaitable(result) else result
        return result

    return body


async def until(condition):
    return await waiting.until(condition, seconds=20, pause=0.001)

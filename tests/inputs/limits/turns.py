"""What one turn may do."""

from itertools import repeat

import msgspec
from opentelemetry import trace

from stateflows_es import Activity, App
from stateflows_es.testing import TestHost
from tests.hosted.support import HOUR
from tests.inputs.limits.bench import Bench, Do, Note, note
from tests.inputs.limits.trial import TAKEN, TOO_LARGE, lettered, limit, padded, said_in
from tests.tracing.support import Spans


def doing(act):
    """`act` gets the context, and another instance."""
    bench = Bench(lambda ctx, event: act(ctx, bench.machine["2"]))
    return bench.send()


@limit("Notification", TOO_LARGE)
@padded
def notification(length):
    return doing(lambda ctx, _: ctx.publish(note(length)))


@limit("Notification that is retained or has a `ttl`", TOO_LARGE)
@padded
def retained(length):
    return doing(lambda ctx, _: ctx.publish(note(length), retain=True, ttl=HOUR))


@limit("Response", TOO_LARGE)
def response(size):
    return Bench(lambda ctx, event: ctx.respond(event, "x" * (size - len('""')))).send()


@limit("Event from `ctx.send`", TOO_LARGE)
@padded
def send(length):
    return doing(lambda ctx, other: ctx.send(other, note(length)))


@limit("Event from `ctx.call`", TOO_LARGE)
@padded
def call(length):
    return doing(lambda ctx, other: ctx.call(other, note(length)))


@limit("Event from `ctx.schedule`", TOO_LARGE)
@padded
def schedule(length):
    return doing(lambda ctx, other: ctx.schedule(other, note(length), after=HOUR))


@limit("A turn's event, changes, sends, publications and `ctx.run` results together", TOO_LARGE)
@padded
def whole_turn(length):
    return doing(lambda ctx, _: ctx.data.texts.append("x" * length))


@limit("Rounds of default transitions, unless `max_default_rounds` is set", "still firing after {n} rounds")
def rounds(count):
    bench, fired = Bench(), []
    bench.idle.default(to=bench.idle, when=lambda ctx: len(fired) < count, do=lambda ctx: fired.append(1))
    return bench.send()


async def fire(tokens, kind):
    activity = Activity("Flood")
    source = activity.action(lambda ctx: tokens, name="Source")
    activity.input(int).flow(to=source)
    source.flow(kind, to=activity.action(lambda ctx: None, name="Sink"))
    async with TestHost(App("flood", [activity]), turn_timeout=170) as host:
        return said_in(await host.client[activity["1"]].input([1]))


@limit("Tokens from one firing of an activity", "a firing may give {n:,} tokens", slow=True)
def tokens(count):
    return fire(repeat(1, count), int)


@limit("Size of those tokens", "with 64 MiB", slow=True)
def token_bytes(size):
    return fire(["x" * (size // 2 - 2), "x" * (size - size // 2 - 2)], str)


async def route(events):
    bench = Bench()
    app = App("bench", [bench.machine])
    app.source("orders")(lambda record: [(bench.one, event) for event in events])
    async with bench.host(app) as host:
        await host.feed("orders", "{}")
        return await lettered(host)


@limit("Events that a source makes of one record", "the limit is {n:,} events")
def routed(count):
    return route([Note()] * count)


@limit("Keys and data of those events", "events and {n:,} bytes")
def routed_bytes(size):
    each, rest = divmod(size - 32 * len(Bench().one.key + '{"text":""}'), 32)
    return route([note(each)] * 31 + [note(each + rest)])


async def errors_of(event=None, handler=lambda ctx, event: None):
    bench = Bench(handler)
    async with bench.host() as host:
        return (await host.client[bench.one].send(event or Do())).errors


def cut(whole, kept):
    return TAKEN if kept == whole else f"cut to {kept}"


async def invalid(data):
    bench = Bench()
    async with bench.host() as host:
        reply = await host.client._channel.send(bench.one.key, "Do", msgspec.json.encode(data), {})
        return reply.errors


@limit("Errors in a result", "cut to {n}")
async def errors(count):
    return cut(count, len(await invalid({"numbers": ["x"] * count})))


@limit("Message of an error", "cut to {n}")
async def message(size):
    def fail(ctx, event):
        raise ValueError("x" * (size - len("ValueError: ")))

    [error] = await errors_of(handler=fail)
    return cut(size, len(error.message))


@limit("Path of an error's field", "cut to {n}")
async def member(size):
    [error] = await invalid({"named": {"x" * (size - len("named.")): "x"}})
    return cut(size, len(error.members[0]))


@limit("Child [spans](tracing.md) of an event", "cut to {n}, and 1 counted")
async def spans(count):
    recorded = Spans()
    trace.set_tracer_provider(recorded.provider)

    class Try(Note): ...

    async def children(guards):
        bench, before = Bench(), len(recorded.all)
        for _ in range(guards):
            bench.idle.on(Try, when=lambda ctx, event: False)
        bench.idle.on(Try)
        assert await bench.send(Try()) == TAKEN
        root, *others = recorded.all[before:]
        return len(others), root.attributes.get("StepsLeftOut", 0)

    of_the_turn, _ = await children(0)
    for wanted in count, count + 1:
        kept, left_out = await children(wanted - of_the_turn)
        yield TAKEN if (kept, left_out) == (wanted, 0) else f"cut to {kept}, and {left_out} counted"

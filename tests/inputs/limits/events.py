"""What senders write."""

import json
from functools import partial

from stateflows_es.model.envelope import Arrival, Origin
from stateflows_es.model.keys import Target
from stateflows_es.wire.incoming import Undecodable, decode_event
from tests.inputs.limits.bench import Bench, Note, note
from tests.inputs.limits.trial import lettered, limit, padded, said_by_all

NOTE = '{"type": "Note"}'


def nested(levels):
    """An object whose innermost value is inside so many brackets."""
    return f'{{"value": {"[" * (levels - 1)}1{"]" * (levels - 1)}}}'


@limit("Record on `APP.events`", "the limit is {n:,}")
def record(size):
    bench = Bench()
    return bench.post(NOTE.ljust(size - 100 - len(bench.one.key)))


@limit("Event from the client", "the limit is {n:,}")
@padded
def from_client(length):
    return Bench().send(note(length))


@limit("Key, percent-encoded", "longer than the limit of {n} bytes")
def key(size):
    bench = Bench()
    text = f"{bench.one.key}ë".ljust(size - len("%C3%AB") + 1, "x")

    async def send(_):
        async with bench.host() as host:
            await host.client[Target(text)].send(Note())

    return said_by_all(size, lambda _: bench.post(NOTE, text), send)


@limit("Each of `type`, `id`, `source`, `replyto`, `traceparent` and `tracestate`", "the limit of {n} characters")
def attributes(size):
    def decode(name, size):
        value = json.dumps({"type": "Note", name: "ë" * size}).encode()
        try:
            decode_event(Arrival(Origin("events", "id", 0), 0, 0, b"a/b/c/d", value, []))
        except Undecodable as error:
            return str(error)

    return said_by_all(
        size,
        lambda size: Bench().post(json.dumps({"type": "Note", "id": "x" * size})),
        lambda size: Bench().send(id="x" * size),
        *(partial(decode, name) for name in ("type", "id", "source", "replyto", "traceparent", "tracestate")),
    )


@limit("Name of a header from the client", "up to {n} letters")
def header(size):
    return Bench().send(headers={"x" * size: "1"})


@limit("Nesting of an event's data", "nested more than {n} levels deep")
def nesting(levels):
    return Bench().post(f'{{"type": "Do", "data": {nested(levels)}}}')


@limit("Id of a schedule", "longer than the limit of {n} characters")
def schedule_id(size):
    return Bench().post(json.dumps({"type": "Note", "scheduleid": "x" * size, "scheduleafter": 60}))


@limit("Cron expression", "longer than {n} characters")
async def cron(size):
    bench = Bench()
    async with bench.host() as host:
        await host.client[bench.one].schedule(Note(), cron=f"0{' ' * (size - 8)}* * * *")
        return await lettered(host)

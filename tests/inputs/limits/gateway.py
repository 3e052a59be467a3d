"""The HTTP gateway."""

import asyncio
from types import new_class

from fastapi import HTTPException

from stateflows_es import App, Event
from stateflows_es.http import Caller, sse
from stateflows_es.http.paging import visible_page
from tests.http.support import hosted
from tests.inputs.limits.bench import Bench
from tests.inputs.limits.load import until
from tests.inputs.limits.trial import TAKEN, limit, said_by_all

NOTE = "/stateMachines/Bench/1/note"


async def request(method, path, **options):
    async with hosted(app=App("bench", [Bench().machine])) as http:
        response = await http.request(method, path, **options)
    # A listing that has passed its checks goes on to the database.
    is_taken = response.is_success or "STATEFLOWS_DATABASE_URL" in response.text
    return TAKEN if is_taken else f"{response.status_code}: {response.text}"


@limit("Body of a request", "the limit is {n:,} bytes")
def body(size):
    return request("POST", NOTE, content='{"event": {}}'.ljust(size), headers={"Content-Type": "application/json"})


@limit("`Idempotency-Key`", "1 to {n} printable")
def idempotency_key(size):
    return request("POST", NOTE, json={"event": {}}, headers={"Idempotency-Key": "x" * size})


@limit("Notifications that a request names", "up to {n} notifications")
async def names(count):
    kinds = [new_class(f"N{count}x{number}", (Event,)) for number in range(count)]
    return await request("POST", NOTE, json={"event": {}, "requestedNotifications": [kind.__name__ for kind in kinds]})


@limit("Items on a page", "less than or equal to {n}")
def page(count):
    return request("GET", "/", params={"limit": count})


@limit("Conditions on data in a listing", "at most {n} conditions")
def conditions(count):
    return request("GET", "/", params={"data": [f"a={number}" for number in range(count)]})


@limit("Items in a row that a caller may not see", "is_cut_short")
async def hidden(count):
    async def fetch(after, size):
        start = int(after or 0)
        return range(start, min(start + size, count + 1)), None if start + size > count else str(start + size)

    async def show(item):
        return {"item": item} if item == count else None

    found = await visible_page(fetch, show, str, None, 1000)
    return TAKEN if found["items"] == [{"item": count}] else str(found)


@limit("A caller's name or tenant", "1 to {n} characters")
def caller(size):
    def make(**names):
        Caller(**{"name": "ann"} | names)

    return said_by_all(size, lambda size: make(name="x" * size), lambda size: make(tenant="x" * size))


@limit("Open streams and waits for output", "has {n:,} open streams", slow=True)
async def open_streams(count):
    opened, never = set(), asyncio.get_running_loop().create_future

    async def wait():
        await never()

    waits = [asyncio.create_task(sse.long_poll(wait, opened, wait)) for _ in range(count)]
    await until(lambda: len(opened) == count or any(each.done() for each in waits))
    yield "one was refused" * (len(opened) < count)
    try:
        yield await sse.long_poll(lambda: asyncio.sleep(0), opened, wait) or TAKEN
    except HTTPException as error:
        yield str(error)


async def stream_to_a_stalled_client(lengths):
    sse.PATIENCE = 0.01
    stalled, never, kept = asyncio.Event(), asyncio.Event(), []

    async def messages():
        yield b"first"
        await stalled.wait()
        for length in lengths:
            yield bytes(length)
        kept.append(True)

    async def send(message):
        if "body" in message:
            stalled.set()
            await never.wait()

    await sse.EventStream(messages(), set())({}, never.wait, send)
    return TAKEN if kept else "dropped"


@limit("Messages that a stream's client may stay behind", "dropped")
def behind(count):
    return stream_to_a_stalled_client([1] * count)


@limit("Size of those messages", "dropped")
def behind_bytes(size):
    return stream_to_a_stalled_client([size - 1, 1])

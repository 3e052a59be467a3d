"""Bounds on what a partition takes on at once. What is past one must wait, and then run."""

import asyncio

from stateflows_es import Status
from tests.hosted.support import stored, turns
from tests.inputs.limits.bench import Bench, Do, note
from tests.inputs.limits.trial import TAKEN, limit, said_in
from tests.resources.support import Plant, Skim, Work, usage
from tests.streams.support import Act, Line, items, output, partition_of, stream_of

WAITS = "it waited, and then ran"


async def until(condition):
    """The caps end one that never holds."""
    while not condition():
        await asyncio.sleep(0)


async def rest(host):
    """Until the partition has fetched an event that it does not take on."""
    sequencer = partition_of(host)._sequencer
    # Full mailboxes stop the reading too, but only for a moment.
    await until(lambda: sequencer.congested_since is None and partition_of(host)._mailboxes.fill < 1)
    for _ in range(200):  # An event that is taken on needs some turns of the loop to reach its handler.
        await asyncio.sleep(0)
    await until(lambda: sequencer.fetches and not sequencer.has_work)


async def suspend(lengths):
    """Starts a turn for each, and then tries one more."""
    gate, begun = asyncio.Event(), []

    async def wait(ctx, event):
        begun.append(ctx.instance)
        await gate.wait()

    bench = Bench(wait)
    async with bench.host() as host:
        for number, length in enumerate(lengths):
            await host.client[bench.machine[str(number)]].post(Do(text="x" * length))
        await until(lambda: len(begun) == len(lengths))
        await host.client[bench.machine["last"]].post(Do())
        await rest(host)
        has_waited = "last" not in begun
        gate.set()
        await host.settle()
        return TAKEN, WAITS * (has_waited and "last" in begun)


@limit("Turns in `async` handlers at once", WAITS, slow=True)
async def suspended(count):
    for said in await suspend([0] * count):
        yield said


@limit("Events and instances of those turns", WAITS)
async def suspended_bytes(size):
    """The turn that fills the room is still begun."""
    for said in await suspend([size // 64 - 500] * 64 + [64 * 500]):
        yield said


@limit("Instances that wait for a [resource](resources.md)", WAITS, slow=True)
async def waiters(count):
    plant = Plant(options={"publish_info": False})
    async with Bench().host(plant.app()) as host:
        await host.client[plant.job["first"]].post(Work())
        for number in range(count):
            await host.client[plant.job[str(number)]].post(Skim())
        await until(lambda: usage(host) == (1, count))
        yield TAKEN
        await host.client[plant.job["last"]].post(Skim())
        await rest(host)
        has_waited = usage(host) == (1, count)
        plant.gate.set()
        await host.settle()
        yield WAITS * (has_waited and plant.started[-1] == "last" and len(plant.started) == count + 2)


@limit("Waiting events in memory", "it was stored, and then ran")
async def mailboxes(size):
    gate = asyncio.Event()
    bench = Bench(lambda ctx, event: gate.wait())
    async with bench.host() as host:
        handle = host.client[bench.one]
        await handle.post(Do())
        for _ in range(32):
            await handle.post(note(size // 32 - 500))
        await host.client[bench.machine["2"]].send(note(0))
        yield "full too soon" * (partition_of(host)._mailboxes.fill >= 1 or "parked" in stored(host))
        await handle.post(note(32 * 500))
        await until(lambda: "parked" in stored(host))
        gate.set()
        await host.settle()
        ran = sum(turn["type"] == "Note" and len(turn["data"]) > 100 for turn in turns(host))
        yield "it was stored, and then ran" * (ran == 33)


@limit("Unfinished batches of a stream, unless [an option](streams.md#options) is set", "Overloaded")
async def batches(count):
    line = Line()
    async with line.host() as host:
        handle = await line.hold(host)
        for number in range(count - 2):
            await handle.feed(items(number))
        for _ in range(2):
            yield said_in(await handle.input(items(1), stream=True), Status.ACCEPTED)


@limit("Regular events that wait within a stream", WAITS)
async def regular_events(count):
    line = Line()
    line.held.add("act")
    async with line.host() as host:
        handle = await line.hold(host)

        async def taken_after(number):
            for _ in range(number):
                await handle.post(Act())
            await host.client[line.activity["2"]].status()
            return stream_of(host, line.one).backlog.events

        await handle.post(Act())
        await until(lambda: line.acts)
        yield "not all were taken" * (await taken_after(count) != count)
        has_waited = await taken_after(1) == count
        line.release()
        await host.settle()
        yield WAITS * (has_waited and len(host.data(line.one).notes) == count + 2)


@limit("Streams that run at once", WAITS, slow=True)
async def streams(count):
    line = Line()
    line.held |= {*range(count + 1)}
    async with Bench().host(line.app()) as host:
        for number in range(count):
            await host.client[line.activity[str(number)]].feed(items(number))
        await until(lambda: len(line.in_a) == count)
        yield TAKEN
        await host.client[line.activity["last"]].input(items(count), stream=True)
        await host.client[line.activity["idle"]].status()
        has_waited = count not in line.in_a
        line.release()
        await host.settle()
        yield WAITS * (has_waited and sorted(output(host)) == [*range(count + 1)])

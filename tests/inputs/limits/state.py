"""What an instance may hold."""

from stateflows_es import Status
from tests.hosted.support import HOUR, MS
from tests.inputs.limits.bench import Bench, Do, Note
from tests.inputs.limits.trial import TOO_LARGE, limit, padded, said_in


@limit("Instance, with its deferred events", TOO_LARGE, slow=True)
@padded
async def instance(length):
    bench = Bench(lambda ctx, event: ctx.data.texts.append("x" * event.value))
    step = length // 5
    async with bench.host() as host:
        results = [await host.client[bench.one].send(Do(value=each)) for each in [step] * 4 + [length - 4 * step]]
        return "".join(map(said_in, results))


@limit("Deferred events of an instance", "already has {n:,} deferred events")
async def deferred(count):
    class Later(Note): ...

    def multiply(ctx, event):  # Each turn writes them all, so sending them one by one takes minutes.
        ctx._turn.deferred *= count - 1

    bench = Bench(multiply)
    bench.idle.defer(Later)
    async with bench.host() as host:
        handle = host.client[bench.one]
        await handle.send(Later())
        await handle.send(Do())
        for _ in range(2):
            yield said_in(await handle.send(Later()), Status.DEFERRED)


@limit("Timers of an instance", "already has {n:,} timers", slow=True)
def timers(count):
    bench = Bench()
    state = bench.idle
    for number in range(count):
        if number % 200 == 0:
            state = state.state(f"From {number}", initial=True)
        state.after(HOUR + number * MS)
    return bench.send()


@limit("Schedules of an instance", "already has {n:,} scheduled events", slow=True)
async def schedules(count):
    def schedule(ctx, event):
        for _ in range(event.value):
            ctx.schedule(bench.one, Note(), after=HOUR)

    bench = Bench(schedule)
    async with bench.host() as host:
        handle = host.client[bench.one]
        yield "".join([said_in(await handle.send(Do(value=count // 20))) for _ in range(20)])
        yield said_in(await handle.send(Do(value=1)))

"""A producer that is faster than a scope which waits for a time or an event."""

from datetime import timedelta

import pytest

from stateflows_es import Activity, App
from stateflows_es.model.events import Reset
from stateflows_es.testing import TestHost
from tests.hosted.support import letters
from tests.streams.support import CHECKPOINT, Act, Item, items, lost, offer, output

SECOND = timedelta(seconds=1)
SIZE = 100_000


def paced(by_event=False):
    """Lets one batch through each second, or for each event."""
    act = Activity("Paced", max_queued_stream_events=4)
    scope = act.structured("Gate")

    def let_through(ctx, *_):
        return [Item(n=item.n) for item in ctx.tokens(Item)]

    gate = (
        scope.accept(Act, do=lambda ctx, event: let_through(ctx))
        if by_event
        else scope.after(SECOND, do=lambda ctx: let_through(ctx))
    )
    act.input(Item).flow(to=scope)
    scope.input(Item).flow(to=gate)
    gate.flow(Item, to=scope.output(Item))
    scope.flow(to=act.output(Item))
    return act["1"], TestHost(App("paced", [act]), partitions=1)


async def flood(host, target, batches):
    for n in range(batches):
        await host.client[target].feed(items(n, size=SIZE))
    await host.settle()


def stored_bytes(host, target):
    [cache] = host._worker.caches
    return len(cache.get(f"instance/{target.key}"))


@pytest.mark.parametrize("by_event", [False, True])
@pytest.mark.parametrize("batches", [40, pytest.param(200, marks=pytest.mark.acceptance)])
async def test_ac_45_what_a_scope_is_not_ready_for_waits_outside_the_instance_and_nothing_is_dropped(batches, by_event):
    target, host = paced(by_event)
    async with host:
        await flood(host, target, batches)
        assert (output(host), await offer(host.client[target], 999)) == ([], "Overloaded")
        assert (await host.client[target].checkpoint()).status == "Consumed"
        for n in range(batches):
            assert stored_bytes(host, target) < 2 << 20
            if n % 70 == 1:
                await host.restart()
            await (host.client[target].send(Act()) if by_event else host.advance(SECOND))
        await host.settle()
        assert (output(host), letters(host)) == (list(range(batches)), [])
        assert (await host.client[target].input([])).status == "Consumed"


ENDINGS = {
    "queued": lambda handle: handle.finalize(),
    "immediate": lambda handle: handle.finalize("Immediate"),
    "reset": lambda handle: handle.reset(),
    "reset at the barrier": lambda handle: handle.send(Reset(), headers=CHECKPOINT),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_ac_38_ending_it_dead_letters_the_batches_that_have_not_begun(ending):
    target, host = paced()
    async with host:
        await flood(host, target, 40)
        assert (await ENDINGS[ending](host.client[target])).status in ("Consumed", "Cancelled")
        await host.advance(9 * SECOND)
        numbers = [n for n, status in lost(host) if status == "Cancelled"]
        assert (output(host), numbers) == ([], list(range(numbers[0], 40)))
        assert numbers[0] < 16
        assert (await host.client[target].status()).status == ("NotInitialized" if "reset" in ending else "Finalized")

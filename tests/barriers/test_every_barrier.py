"""Whichever barrier a stream is checkpointed and restarted at, it commits what an undisturbed one does."""

from collections import Counter
from random import Random

import pytest

from stateflows_es import StateflowsError
from stateflows_es.behaviors.activities.scheduler import Scheduler
from stateflows_es.behaviors.activities.stretch import Stretch
from stateflows_es.testing import TestHost
from tests.barriers.graphs import Builder, Item, Trace

QUICK, MORE = range(8), range(8, 60)


class Rations:
    """Lets each worker start so many firings and take the checkpoint after them, and then nothing more."""

    def __init__(self, monkeypatch, sizes):
        self.sizes, self.left, self.is_refused, self.started = sizes, None, False, 0
        begin, start = Stretch.__init__, Scheduler._start

        def begin_once(stretch, *arguments):
            if self.left is not None:
                self.is_refused = True
                raise StateflowsError("the test has given this worker its one stretch")
            self.left = self.sizes()
            begin(stretch, *arguments)

        def start_rationed(scheduler, firing):
            start(scheduler, firing)
            if firing.cause.is_streamed:
                self.started += 1
                self.left -= 1
                scheduler.is_paused |= self.left <= 0

        monkeypatch.setattr(Stretch, "__init__", begin_once)
        monkeypatch.setattr(Scheduler, "_start", start_rationed)

    def renew(self):
        self.left, self.is_refused = None, False


async def run(seed, rations=None):
    trace, restarts = Trace(), 0
    built = Builder(seed, trace)
    target = built.activity["1"]
    async with TestHost(built.app, partitions=1) as host:
        for batch in range(2):
            await host.client[target].feed([Item(value=10 * batch + n) for n in range(3)], id=str(batch))
        await host.settle()
        while rations and rations.is_refused:
            rations.renew()
            # A definition made anew, so that nothing but the log carries over.
            await host.restart(Builder(seed, Trace(trace.firings, trace.hooks)).app)
            await host.settle()
            restarts += 1
        assert host.dead_letters() == []
        return Counter(item.value for item in host.published(Item)), host.data(target), trace, restarts


def steady_hooks(trace):
    return {hook: runs for hook, runs in trace.hooks.items() if hook[2]}


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(seed, marks=pytest.mark.acceptance) for seed in MORE)])
async def test_ac_53_and_ac_56_a_restart_at_every_barrier_changes_no_output_and_repeats_no_work(seed, caplog):
    caplog.set_level("CRITICAL", "stateflows")
    output, data, calm, _ = await run(seed)
    assert output and calm.hooks

    # After every single firing; and after a few, so that some are under way together when the barrier rises.
    for is_every, sizes in (True, lambda: 1), (False, lambda random=Random(seed): random.randrange(2, 12)):  # noqa: B008
        with pytest.MonkeyPatch.context() as monkeypatch:
            rations = Rations(monkeypatch, sizes)
            disturbed, disturbed_data, trace, restarts = await run(seed, rations)
        assert restarts >= (rations.started - 1 if is_every else rations.started // 12) > 0
        assert disturbed == output
        assert disturbed_data == data
        assert max(trace.firings.values()) == 1
        assert steady_hooks(trace) == steady_hooks(calm)
        assert all(runs == trace.hooks["finalize", *hook[1:]] for hook, runs in trace.hooks.items())


def test_the_quick_seeds_have_every_kind_of_block():
    trace = Trace()
    for seed in QUICK:
        Builder(seed, trace)
    kinds = "structured iterative parallel nested interleave leaving final rate join loop decision fork sum"
    assert [kind for kind in kinds.split() if not trace.kinds[kind]] == []

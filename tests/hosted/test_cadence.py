"""When a partition with a backlog commits."""

import asyncio

import pytest

from stateflows_es import App, Event, StateMachine
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import cadence
from stateflows_es.testing import TestHost
from stateflows_es.wire.journal import TURN

EVENTS = 12_000


class Tick(Event, name="cadence.Tick"):
    waits: bool = False


async def turns_by_commit(monkeypatch, *, thousandth=b'{"type": "cadence.Tick"}', longest=3600):
    """Every thousandth event is `thousandth`."""
    machine = StateMachine("Clock")
    machine.state("On", initial=True).on(Tick, do=lambda ctx, tick: ctx.run(asyncio.sleep, 0) if tick.waits else None)
    monkeypatch.setattr(cadence, "_LONGEST_GROWTH", longest)
    monkeypatch.setattr(cadence, "_LONGEST_REST", 0)
    sizes = []

    async def note(records):
        sizes.append(sum(TURN.wrote(value) for _, value, _ in records.get((Topic.JOURNAL, 0), ())))
        await asyncio.sleep(0)

    async with TestHost(App("cadence", [machine]), partitions=1) as host:
        host._log.before_commit = note
        for n in range(EVENTS):
            value = b'{"type": "cadence.Tick"}' if n % 1000 else thousandth
            host._log.append((Topic.EVENTS, 0), (b"host/StateMachine/Clock/%d" % (n % 1000), value, []))
        await host.settle()
    assert sum(sizes) == EVENTS
    return [size for size in sizes if size]


async def test_after_its_first_commit_batches_grow_up_to_their_bound(monkeypatch):
    first, *rest = await turns_by_commit(monkeypatch)
    assert first <= 256
    assert 4000 <= max(rest) <= 4256
    assert len(rest) < 12


async def test_they_grow_only_for_so_long(monkeypatch):
    assert max(await turns_by_commit(monkeypatch, longest=0)) <= 512


@pytest.mark.parametrize(
    "awaited", [b'{"type": "cadence.Tick", "replyto": "me"}', b'{"type": "cadence.Tick", "data": {"waits": true}}']
)
async def test_a_reply_or_a_waiting_turn_ends_the_growth(monkeypatch, awaited):
    assert max(await turns_by_commit(monkeypatch, thousandth=awaited)) <= 1256

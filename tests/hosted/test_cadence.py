"""When a partition with a backlog commits."""

import asyncio
import json

import pytest

from stateflows_es import App, Event, StateMachine
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import cadence
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.testing import TestHost
from stateflows_es.wire.journal import TURN

EVENTS = 12_000


class Tick(Event, name="cadence.Tick"):
    does: str = ""


class Chime(Event, name="cadence.Chime"): ...


def tick(does="", **attributes):
    return json.dumps({"type": "cadence.Tick", "data": {"does": does}, **attributes}).encode()


def on_tick(ctx, event):
    if event.does == "subscribe":
        ctx.subscribe(clock["0"], Chime)
    elif event.does in ("publish", "publish at once"):
        ctx.publish(Chime(), immediate=event.does != "publish")
    return ctx.run(asyncio.sleep, 0) if event.does == "wait" else None


clock = StateMachine("Clock")
clock.state("On", initial=True).on(Tick, do=on_tick)


@pytest.fixture
async def host(monkeypatch):
    """Real time has no part in it."""
    monkeypatch.setattr(cadence, "_LONGEST_GROWTH", 3600)
    monkeypatch.setattr(cadence, "_WARY_SECONDS", 3600)
    monkeypatch.setattr(cadence, "_LONGEST_REST", 0)
    async with TestHost(App("cadence", [clock]), partitions=1) as host:
        yield host


async def turns_by_commit(host, thousandth=None):
    """Of a backlog, in which every thousandth event is the one given."""
    sizes = []

    async def note(records):
        sizes.append(sum(TURN.wrote(value) for _, value, _ in records.get((Topic.JOURNAL, 0), ())))
        await asyncio.sleep(0)

    host._log.before_commit = note
    for n in range(EVENTS):
        value = tick() if n % 1000 else thousandth or tick()
        host._log.append((Topic.EVENTS, 0), (b"host/StateMachine/Clock/%d" % (n % 1000), value, []))
    await host.settle()
    assert sum(sizes) >= EVENTS
    return [size for size in sizes if size]


async def test_after_its_first_commit_batches_grow_up_to_their_bound(host):
    first, *rest = await turns_by_commit(host)
    assert first <= 256
    assert 4000 <= max(rest) <= 4256
    assert len(rest) < 12


async def test_they_grow_only_for_so_long(host, monkeypatch):
    monkeypatch.setattr(cadence, "_LONGEST_GROWTH", 0)
    assert max(await turns_by_commit(host)) <= 512


@pytest.mark.parametrize("awaited", [tick(replyto="me"), tick("wait"), tick("publish at once"), tick("publish")])
async def test_what_someone_waits_for_ends_the_growth(host, awaited):
    if awaited == tick("publish"):
        await host.client[clock["listener"]].send(Tick(does="subscribe"))
        await host.settle()
    assert max(await turns_by_commit(host, awaited)) <= 1256


@pytest.mark.parametrize(("wary_seconds", "grows"), [(3600, False), (0, True)])
async def test_a_later_owner_commits_promptly_at_first(host, monkeypatch, wary_seconds, grows):
    monkeypatch.setattr(cadence, "_WARY_SECONDS", wary_seconds)
    await host.client[clock["0"]].send(Tick())
    await host.restart()
    assert (max(await turns_by_commit(host)) > 512) == grows


async def test_they_do_not_grow_while_more_receipts_are_due_than_a_commit_removes(host, monkeypatch):
    def expire(receipts, until, most):
        if more_is_due := 0 < host._log.stable((Topic.JOURNAL, 0)) < EVENTS:
            receipts._ledger.upkeep([])
        return more_is_due

    monkeypatch.setattr(Receipts, "expire", expire)
    # It learns that they are due when it makes its second commit.
    assert max((await turns_by_commit(host))[2:]) <= 512

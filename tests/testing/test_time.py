"""The test host with timers, schedules and retries."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from stateflows_es import App, Event, OutcomeUnknown, Retry, StateMachine, Status
from stateflows_es.testing import TestHost

START = datetime(2030, 1, 1, tzinfo=UTC)
MINUTE, INSTANT = timedelta(minutes=1), timedelta(milliseconds=1)


class Tick(Event):
    who: str
    at: datetime


class Poke(Event): ...


class Relay(Event):
    hops: int


class Stumble(Event):
    until: datetime


class Nothing(BaseModel): ...


def tick(ctx, *_):
    ctx.publish(Tick(who=ctx.instance, at=ctx.now))


def stumble(ctx, event):
    if ctx.now < event.until:
        raise ConnectionError("not yet")


def relay(ctx, event):
    ctx.send(clerk[str(event.hops)], Relay(hops=event.hops - 1) if event.hops else Poke())


metronome = StateMachine("Metronome", data=Nothing)
metronome.state("On", initial=True).every(MINUTE, do=tick)

clerk = StateMachine("Clerk", retry=Retry(attempts=3, delay=MINUTE), on_failure="hold")
at_desk = clerk.state("AtDesk", initial=True)
at_desk.on(Poke, do=tick)
at_desk.on(Relay, do=relay)
at_desk.on(Stumble, do=stumble)

klutz = StateMachine("Klutz", retry=Retry(attempts=100, delay=MINUTE))
klutz.state("Falling", initial=True).every(MINUTE, do=lambda ctx: 1 / 0)

app = App("office", [metronome, clerk, klutz])
NEVER = Stumble(until=datetime(3000, 1, 1, tzinfo=UTC))


@pytest.fixture
async def host():
    async with TestHost(app, now=START) as host:
        yield host


def times(host, by=None):
    return [event.at - START for event in host.published(Tick, by)]


async def test_b_41_a_timer_fires_at_its_millisecond_and_not_before(host):
    await host.client[metronome["a"]].initialize()
    await host.advance(MINUTE - INSTANT)
    assert times(host) == []
    await host.advance(INSTANT)
    assert times(host) == [MINUTE]


async def test_advance_runs_every_occurrence_in_order_across_partitions(host):
    for instance in "abcde":
        await host.client[metronome[instance]].initialize()
        await host.advance(timedelta(seconds=7))
    await host.advance(200 * MINUTE)
    assert times(host) == [n * MINUTE + timedelta(seconds=7 * i) for n in range(1, 201) for i in range(5)]
    assert host.now == START + 200 * MINUTE + timedelta(seconds=35)


async def test_advance_first_runs_what_was_posted(host):
    await host.client[clerk["a"]].post(Poke())
    await host.advance(MINUTE)
    assert times(host) == [timedelta(0)]


async def test_settle_follows_sends_from_partition_to_partition(host):
    await host.client[clerk["a"]].post(Relay(hops=50))
    await host.settle()
    assert host.published(Tick) == [Tick(who="0", at=START)]


async def test_what_a_schedule_sets_off_runs_before_the_clock_moves_on(host):
    await host.client[clerk["a"]].schedule(Relay(hops=10), after=MINUTE)
    await host.advance(10 * MINUTE)
    assert times(host) == [MINUTE]


async def test_b_42_a_downtime_skips_the_missed_occurrences(host):
    await host.client[metronome["a"]].initialize()
    await host.restart(after=10.5 * MINUTE)
    await host.advance(MINUTE)
    assert times(host) == [10.5 * MINUTE, 11.5 * MINUTE]


async def test_b_42_an_occurrence_whose_commit_is_lost_commits_once(host):
    await host.client[metronome["a"]].initialize()
    for _ in range(20):
        host.crash_before_commit()
        await host.advance(MINUTE)
    assert times(host) == [n * MINUTE for n in range(1, 21)]


async def test_a_send_moves_the_clock_to_its_retry_and_runs_what_is_due_on_the_way(host):
    await host.client[metronome["a"]].initialize()
    result = await host.client[clerk["a"]].send(Stumble(until=START + 2 * MINUTE))
    await host.settle()
    assert (result.status, host.now) == (Status.CONSUMED, START + 3 * MINUTE)
    assert times(host) == [MINUTE, 2 * MINUTE, 3 * MINUTE]


async def test_senders_that_wait_together_move_the_clock_no_further_than_needed(host):
    sends = [host.client[clerk[instance]].send(Stumble(until=START + MINUTE)) for instance in "abcdef"]
    assert {result.status for result in await asyncio.gather(*sends)} == {Status.CONSUMED}
    assert host.now == START + MINUTE


async def test_settle_and_sends_to_others_leave_a_retry_waiting(host):
    await host.client[clerk["a"]].post(Stumble(until=START + MINUTE))
    await host.settle()
    for instance in "bcdef":
        await host.client[clerk[instance]].send(Poke())
    assert host.now == START


async def test_a_send_to_a_held_instance_gives_up_at_once_whatever_others_retry():
    async with TestHost(app, now=START, partitions=1) as host:
        await host.client[klutz["k"]].initialize()
        await host.client[clerk["a"]].post(NEVER)
        with pytest.raises(OutcomeUnknown, match=r"Clerk/a can come: its mailbox is held"):
            await host.client[clerk["a"]].send(Poke())
        assert host.now == START + 3 * MINUTE
        assert [(letter.type, letter.held) for letter in host.dead_letters()] == [("Stumble", True)]
        await host.client[clerk["a"]].discard()
        await host.settle()
        assert times(host) == [3 * MINUTE]


async def test_b_16_starting_does_not_move_the_clock_to_a_default_instances_retry():
    porter = StateMachine("Porter", retry=Retry(delay=MINUTE), default_instance=Stumble(until=START + MINUTE))
    porter.state("AtDoor", initial=True).on(Stumble, do=[stumble, tick])
    async with TestHost(App("office", [porter]), now=START) as host:
        assert (host.now, times(host)) == (START, [])
        await host.advance(MINUTE)
        assert times(host) == [MINUTE]


async def test_a_backlog_beyond_the_mailboxes_memory_settles_behind_a_held_instance(host):
    await host.client[clerk["a"]].post(NEVER)
    await host.advance(3 * MINUTE)
    for _ in range(2500):
        await host.client[clerk["a"]].post(Poke())
    await host.settle()
    assert times(host) == []
    await host.client[clerk["a"]].discard()
    await host.settle()
    assert times(host) == [3 * MINUTE] * 2500

"""When timers run, and in what order."""

import json

import pytest

from stateflows_es import App, Status, Target
from stateflows_es.model.envelope import OWN_TOPIC, Origin
from stateflows_es.model.topics import Topic
from stateflows_es.runtime import alarms, schedule
from stateflows_es.wire.incoming import own_event
from stateflows_es.wire.records import home_of
from stateflows_es.wire.stored import encode_arrival
from tests.hosted.support import (
    DAY,
    HOUR,
    MINUTE,
    MS,
    SECOND,
    START,
    Act,
    Close,
    Desk,
    Note,
    Risk,
    Slow,
    letters,
    noting,
    stored,
    texts,
    timeline,
)


async def test_b_39_b_41_a_timer_runs_at_its_millisecond_and_not_before():
    desk = Desk()
    desk.open.after(HOUR, do=noting("delay"))
    desk.open.at(START.replace(tzinfo=None) + 2 * HOUR, do=noting("moment"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.advance(HOUR - MS)
        assert texts(host) == []
        await host.advance(DAY)
        assert timeline(host) == [("delay", HOUR), ("moment", 2 * HOUR)]
        assert stored(host) == {"instance"}


async def test_b_40_a_built_in_fires_at_the_next_calendar_boundary():
    desk = Desk()
    desk.open.calendar("AfterOneHour", do=noting("once"))
    desk.open.calendar("AtEveryNoon", do=noting("noon"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.advance(2 * DAY)
        assert timeline(host) == [("once", MINUTE), ("noon", HOUR + MINUTE), ("noon", DAY + HOUR + MINUTE)]


async def test_b_41_arming_commits_with_its_turn_or_not_at_all():
    desk = Desk()
    desk.open.after(HOUR, do=noting("timer"))
    async with desk.host() as host:
        assert (await host.client[desk.one].send(Risk())).status is Status.FAILED
        host.crash_before_commit()
        await host.client[desk.two].initialize()
        await host.advance(DAY)
        assert (texts(host, desk.one), texts(host, desk.two)) == ([], ["timer"])


async def test_b_42_an_occurrence_whose_commit_is_lost_runs_again_with_its_id_and_commits_once():
    desk = Desk()
    desk.broken = False
    desk.open.every(HOUR, do=lambda ctx: desk.risk(ctx, "tick"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        host.crash_before_commit()
        await host.advance(2 * HOUR)
    lost, first, second = desk.attempts
    assert lost == first and first[1] != second[1]
    assert timeline(host) == [("tick", HOUR), ("tick", 2 * HOUR)]


async def test_b_42_overdue_timers_fire_earliest_first_and_one_can_cancel_the_next():
    desk = Desk()
    desk.open.after(3 * HOUR, do=noting("cancelled"))
    desk.open.after(2 * HOUR, to=desk.closed, do=noting("second"))
    desk.open.after(HOUR, do=noting("first"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.client[desk.one].schedule(Note(text="between"), after=90 * MINUTE)
        await host.restart(after=DAY)
        assert timeline(host) == [("first", DAY), ("between", DAY), ("second", DAY)]
        assert (letters(host), stored(host)) == ([], {"instance"})


async def test_b_42_a_recurring_timer_skips_what_it_missed_and_goes_on_from_then():
    desk = Desk()
    desk.open.every(HOUR, do=noting("tick"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.restart(after=5 * HOUR + MINUTE)
        await host.advance(HOUR)
        assert timeline(host) == [("tick", 5 * HOUR + MINUTE), ("tick", 6 * HOUR + MINUTE)]


async def test_b_42_sm_26_an_occurrence_that_is_cancelled_while_it_waits_runs_nothing():
    desk = Desk(on_unhandled="dead-letter")
    desk.open.after(HOUR, do=noting("timer"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.client[desk.one].schedule(Note(text="dropped"), id="late", after=HOUR)
        await host.client[desk.one].post(Slow())
        await host.post_raw(desk.one.key, '{"type": "stateflows.Unschedule", "data": {"id": "late"}}')
        await host.client[desk.one].post(Close())
        await desk.entered.wait()
        host._worker.move_clock(host._clock.now + 3_600_000)
        await host.client[desk.two].status()
        [partition] = host._worker._owner.partitions
        waiting = [item.envelope.type for item in partition._mailboxes.by_key[desk.one.key].in_memory]
        assert waiting[-2:] == ["stateflows.Timer", "Note"]
        desk.gate.set()
        await host.settle()
        assert (texts(host), letters(host)) == (["slow"], [])


async def test_b_41_a_failed_occurrence_is_a_dead_letter_and_the_timer_goes_on():
    desk = Desk()
    desk.open.every(HOUR, do=lambda ctx: desk.risk(ctx, "tick"))
    desk.open.after(MINUTE, do=lambda ctx: desk.risk(ctx, "once"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host.advance(HOUR)
        desk.broken = False
        await host.restart()
        await host.advance(HOUR)
        assert letters(host) == [("stateflows.Timer", "Failed")] * 2
        assert timeline(host) == [("tick", 2 * HOUR)]


async def test_b_42_a_record_from_outside_cannot_fire_a_timer():
    desk = Desk(on_failure="hold")
    desk.open.after(HOUR, do=noting("timer"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        [timer] = host._worker._owner.partitions[0]._sequencer._live.get(desk.one.key)[0].timers
        due = (START + HOUR).isoformat()
        forged = {"type": "stateflows.Timer", "id": timer.id, "time": due, "data": {"name": timer.name, "due": due}}
        await host.post_raw(desk.one.key, json.dumps(forged))
        await host.advance(DAY)
        assert (letters(host), timeline(host)) == ([("stateflows.Timer", "Rejected")], [("timer", HOUR)])


async def test_b_41_other_traffic_does_not_postpone_a_timer():
    desk = Desk()
    desk.open.after(SECOND, do=lambda ctx: ctx.instance == "1" and noting("timer")(ctx))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        for _ in range(2000):
            await host.post_raw(desk.two.key, '{"type": "Note"}')
        host._worker.move_clock(host._clock.now + 1000)
        await host.settle()
        assert len(texts(host)) == 2001 and texts(host).index("timer") < 300


async def outage(host, desk, *arrivals, length):
    """The worker is away while each text arrives at its time."""
    began = host._clock.now
    await host._worker.stop()
    for delay, text in arrivals:
        host._worker.move_clock(began + delay // MS)
        record = desk.one.key.encode(), json.dumps({"type": "Note", "data": {"text": text}}).encode(), []
        host._log.append((Topic.EVENTS, home_of(record[0], 1)), record)
    host._worker.move_clock(began + length // MS)
    await host._start()


async def test_b_41_after_downtime_events_and_timers_run_in_the_order_of_their_times():
    desk = Desk()
    for hours in 2, 4:
        desk.open.after(hours * HOUR, do=noting(f"timer {hours}"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await outage(host, desk, (HOUR, "event 1"), (3 * HOUR, "event 3"), length=DAY)
        assert texts(host) == ["event 1", "timer 2", "event 3", "timer 4"]


async def test_b_41_after_downtime_a_late_event_does_not_pass_a_timer_that_waits_for_the_other_input():
    desk = Desk()
    desk.open.after(2 * HOUR, do=lambda ctx: ctx.instance == "1" and noting("timer")(ctx))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await host._worker.stop()
        sent = own_event(Origin(OWN_TOPIC, "", 0), desk.one.key, "Note", b'{"text": "sent"}', {"id": "1"}, 0)
        host._log.append((Topic.INTERNAL, 0), (sent.key, encode_arrival(sent), []))
        await outage(host, desk, (3 * HOUR, "late"), length=DAY)
        assert texts(host) == ["sent", "timer", "late"]


@pytest.mark.parametrize("way", ["after", "every", "schedule", "schedule for another"])
async def test_b_41_a_delay_counts_from_the_end_of_a_slow_handler(way):
    desk = Desk()

    def dawdle(ctx):
        if not dawdled:
            dawdled.append(True)
            host._clock.now += 3_600_000
        if "schedule" in way:
            ctx.schedule(Target(ctx.key) if way == "schedule" else desk.two, Note(text="due"), after=MINUTE)

    dawdled, desk.act = [], dawdle
    if way == "after":
        desk.open.after(MINUTE, do=noting("due"))
    if way == "every":
        desk.open.every(MINUTE, do=lambda ctx: noting("due")(ctx) if dawdled else dawdle(ctx))
    async with desk.host() as host:
        await (host.client[desk.one].initialize() if way == "every" else host.client[desk.one].send(Act()))
        await host.advance(2 * HOUR)
        assert timeline(host)[0] == ("due", HOUR + MINUTE * (1 + (way == "every")))


async def test_b_41_b_46_timers_and_schedules_wait_for_a_worker_that_has_their_version(caplog):
    desk = Desk()
    desk.open.every(HOUR, do=noting("tick"))
    app = desk.app()
    async with desk.host(app) as host:
        await host.client[desk.one].initialize()
        await host.client[desk.one].schedule(Note(text="scheduled"), after=2 * HOUR)
        for other in Desk(version=2).app(), App("desks", []):
            await host.restart(other, accept=True)
            await host.advance(DAY)
        assert (texts(host), letters(host)) == ([], [])
        assert [caplog.text.count(text) for text in ("has StateMachine/Desk v1", "v1 wait for a worker")] == [1, 1]
        await host.restart(app)
        await host.advance(HOUR)
        assert texts(host) == ["tick", "scheduled", "tick"]


async def test_b_41_overdue_timers_wait_only_so_long_for_a_backlog(monkeypatch):
    monkeypatch.setattr(alarms, "LONGEST_CATCH_UP_MS", 0)
    desk = Desk()
    desk.open.after(2 * HOUR, do=noting("timer"))
    async with desk.host() as host:
        await host.client[desk.one].initialize()
        await outage(host, desk, (HOUR, "event"), length=DAY)
        assert texts(host) == ["timer", "event"]


@pytest.mark.parametrize("window", [1, 3, 1000])
async def test_b_42_each_of_many_timers_fires_once_on_time_whatever_part_of_them_is_in_memory(monkeypatch, window):
    monkeypatch.setattr(schedule, "_WINDOW", window)
    desk = Desk()
    desk.open.after(lambda ctx: int(ctx.instance) * 37 % 50 * MINUTE, do=lambda ctx: noting(ctx.instance)(ctx))
    expected = []
    async with desk.host() as host:
        for number in range(120):
            await host.client[desk.machine[str(number)]].post(Note() if number % 3 else Close())
            if number % 3:
                expected.append((str(number), host.now - START + number * 37 % 50 * MINUTE))
            if number % 10 == 9:
                await host.advance(7 * MINUTE)
            if number == 59:
                await host.restart()
        await host.advance(HOUR)
        assert sorted(entry for entry in timeline(host) if entry[0]) == sorted(expected)
        assert stored(host) == {"instance"}

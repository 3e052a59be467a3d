"""Any event can be scheduled, by a client, a behavior or a program in another language."""

import json
from decimal import Decimal

import pytest

from stateflows_es import Event, Refused, StateflowsError, Status, Target
from stateflows_es.model.events import Reset
from stateflows_es.runtime import timers
from tests.hosted.support import (
    DAY,
    HOUR,
    MINUTE,
    MS,
    START,
    Act,
    Desk,
    Note,
    Risk,
    letters,
    note,
    stored,
    texts,
    timeline,
    turns,
)

RULES = [
    ({"after": HOUR}, [HOUR]),
    ({"after": -HOUR}, [0 * MS]),
    ({"after": MS / 10}, [MS]),
    ({"at": START + 2 * HOUR}, [2 * HOUR]),
    ({"at": START.replace(tzinfo=None) + HOUR + MS / 2}, [HOUR + MS]),
    ({"every": 10 * HOUR}, [10 * HOUR, 20 * HOUR]),
    ({"every": 20 * HOUR, "after": HOUR}, [HOUR, 21 * HOUR]),
    ({"cron": "0 11 * * *"}, [MINUTE]),
    ({"cron": "0 13 * * *", "zone": "Europe/Rome"}, [HOUR + MINUTE]),
]


@pytest.mark.parametrize(("when", "times"), RULES)
@pytest.mark.parametrize("by", ["client", "itself", "another"])
async def test_b_43_an_event_is_scheduled_by_each_rule(by, when, times):
    desk = Desk()
    desk.act = lambda ctx: ctx.schedule(desk.one, Note(text="due"), **when)
    async with desk.host(partitions=3) as host:
        if by == "client":
            await host.client[desk.one].schedule(Note(text="due"), **when)
        else:
            await host.client[desk.one if by == "itself" else desk.two].send(Act())
        await host.restart()
        await host.advance(DAY)
        assert timeline(host) == [("due", time) for time in times]
        assert host.data(desk.one).texts == ["due"] * len(times)


async def test_b_43_scheduling_starts_nothing_and_unscheduling_leaves_nothing():
    desk = Desk()
    async with desk.host() as host:
        handle = host.client[desk.one]
        schedule = await handle.schedule(Note(), every=HOUR)
        assert (await handle.status()).status == "NotInitialized"
        await host.advance(2 * HOUR)
        assert [await handle.unschedule(schedule) for _ in range(2)] == [True, False]
        await host.advance(DAY)
        assert (len(texts(host)), stored(host)) == (2, {"instance"})


@pytest.mark.parametrize("recipient", ["1", "2"])
async def test_b_43_a_behavior_unschedules_by_the_id_that_it_got(recipient):
    desk = Desk()
    target = desk.machine[recipient]
    async with desk.host() as host:
        desk.act = lambda ctx: ctx.data.texts.append(ctx.schedule(target, Note(text="due"), every=HOUR))
        await host.client[desk.one].send(Act())
        await host.advance(HOUR)
        desk.act = lambda ctx: ctx.unschedule(target, ctx.data.texts[0])
        await host.client[desk.one].send(Act())
        await host.advance(DAY)
        assert (texts(host), letters(host)) == (["due"], [])


async def test_b_43_an_occurrence_can_end_its_own_schedule():
    desk = Desk()
    desk.act = lambda ctx: [note(ctx, "ran"), ctx.unschedule(Target(ctx.key), ctx.headers["scheduleid"])]
    async with desk.host() as host:
        await host.client[desk.one].schedule(Act(), every=HOUR)
        await host.advance(DAY)
        assert (texts(host), stored(host)) == (["ran"], {"instance"})


async def test_b_20_b_43_a_failed_turn_schedules_and_sends_nothing():
    desk = Desk()

    def act(ctx):
        for target in desk.one, desk.two:
            ctx.schedule(target, Note(), after=HOUR)
            ctx.send(target, Note())
        raise RuntimeError

    desk.act = act
    async with desk.host() as host:
        await host.client[desk.one].send(Act())
        await host.advance(DAY)
        assert (texts(host), letters(host)) == ([], [("Act", "Failed")])


async def test_b_20_sm_4_sends_are_separate_later_events_that_arrive_once_and_in_order():
    desk = Desk()
    desk.act = lambda ctx: [ctx.send(to, Note(text=text)) for text in "abc" for to in (desk.one, desk.two)]
    async with desk.host(partitions=3) as host:
        host.crash_before_commit()
        assert (await host.client[desk.one].send(Act())).revision == 1
        await host.settle()
        assert texts(host, desk.one) == texts(host, desk.two) == list("abc")
        assert [sent["key"] for turn in turns(host) for sent in turn["sent"]] == [desk.one.key, desk.two.key] * 3
        assert {turn["attributes"]["source"] for turn in turns(host) if turn["type"] == "Note"} == {desk.one.key}
        assert "receipt" not in stored(host)


async def test_b_43_events_for_one_moment_run_in_the_order_that_they_were_scheduled():
    desk = Desk()
    desk.act = lambda ctx: [ctx.schedule(desk.one, Note(text=text), after=HOUR) for text in "abcdefghijkl"]
    async with desk.host() as host:
        await host.client[desk.one].send(Act())
        await host.advance(HOUR)
        assert "".join(texts(host)) == "abcdefghijkl"


async def test_b_27_b_43_the_same_id_schedules_once_even_after_it_has_run():
    desk = Desk()
    async with desk.host() as host:
        for _ in range(3):
            assert await host.client[desk.one].schedule(Note(), id="a/b", after=MINUTE) == "a/b"
            await host.advance(HOUR)
        assert len(texts(host)) == 1
        await host.client[desk.one].send(Note(), id="taken")
        with pytest.raises(Refused, match="scheduling Note ended Consumed"):
            await host.client[desk.one].schedule(Note(), id="taken", after=MINUTE)


async def test_b_43_from_another_language_it_keeps_its_digits_and_headers_and_can_be_replaced():
    class Charge(Event):
        amount: Decimal

    desk = Desk()
    desk.open.on(Charge, do=lambda ctx, event: note(ctx, f"{event.amount} {ctx.sender} {ctx.headers['region']}"))
    record = '{"type": "Charge", "source": "till", "region": "eu", "scheduleid": "x", "ttl": 5, "scheduleafter": %s, '
    async with desk.host() as host:
        await host.post_raw(desk.one.key, record % 60 + '"data": {"amount": 1}}')
        await host.post_raw(desk.one.key, record % 3600 + '"data": {"amount": 0.10000000000000000001}}')
        await host.advance(DAY)
        assert timeline(host) == [("0.10000000000000000001 till eu", HOUR)]


async def test_b_15_b_43_a_schedule_outlives_a_reset():
    desk = Desk()
    async with desk.host() as host:
        await host.client[desk.one].schedule(Reset(), every=DAY)
        for _ in range(2):
            await host.client[desk.one].send(Note())
            await host.advance(DAY)
            assert (await host.client[desk.one].status()).status == "NotInitialized"


async def test_b_41_b_43_a_failed_occurrence_is_a_dead_letter_and_the_schedule_goes_on():
    desk = Desk()
    async with desk.host() as host:
        await host.client[desk.one].schedule(Risk(), every=HOUR)
        await host.advance(HOUR)
        desk.broken = False
        await host.advance(HOUR)
        assert (letters(host), timeline(host)) == ([("Risk", "Failed")], [("risk", 2 * HOUR)])


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"schedulecron": "61 * * * *"}, "61"),
        ({"schedulecron": "* * * * *", "schedulezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"schedulezone": "UTC"}, "needs one of"),
        ({"scheduleafter": 1, "scheduleat": "2030-01-01T00:00:00Z"}, "needs one of"),
        ({"scheduleat": "tomorrow"}, "RFC 3339"),
        ({"scheduleevery": 0}, "above zero"),
        *(({"scheduleafter": text}, "number of seconds") for text in ("soon", -1, "NaN", "Infinity", "")),
        ({"scheduleafter": 1, "scheduleid": "x" * 5000}, "longer than"),
        ({"scheduleafter": 1, "data": {"text": 1}}, "text"),
        ({"scheduleafter": 1, "type": "stateflows.Resume"}, "cannot be scheduled"),
    ],
)
async def test_b_39_a_bad_schedule_is_invalid_at_once(attributes, cause):
    desk = Desk()
    async with desk.host() as host:
        await host.post_raw(desk.one.key, json.dumps({"type": "Note"} | attributes))
        await host.settle()
        [letter] = host.dead_letters()
        assert letter.status is Status.INVALID and cause in letter.error
        assert stored(host) == {"instance"}


@pytest.mark.parametrize("when", [{}, {"after": 5}, {"at": "noon"}, {"cron": "* *"}, {"every": 0 * MS}, {"in": HOUR}])
async def test_b_39_a_bad_rule_raises_in_the_client_and_fails_a_turn(when):
    desk = Desk()
    desk.act = lambda ctx: ctx.schedule(desk.two, Note(), **when)
    async with desk.host() as host:
        with pytest.raises(StateflowsError, match=r"schedule|cron"):
            await host.client[desk.one].schedule(Note(), **when)
        assert turns(host) == []
        assert (await host.client[desk.one].send(Act())).status is Status.FAILED


async def test_the_limit_on_schedules_refuses_one_more_and_frees_up(monkeypatch):
    monkeypatch.setattr(timers, "MAX_SCHEDULES", 2)
    desk = Desk()
    async with desk.host() as host:
        for hours in 1, 2:
            await host.client[desk.one].schedule(Note(), after=hours * HOUR)
        with pytest.raises(Refused, match="already has 2 scheduled events"):
            await host.client[desk.one].schedule(Note(), after=HOUR)
        await host.client[desk.two].schedule(Note(), after=HOUR)
        await host.advance(HOUR)
        await host.client[desk.one].schedule(Note(), after=HOUR)
        await host.advance(DAY)
        assert len(texts(host, desk.one)) == 3


@pytest.mark.parametrize("way", ["send", "schedule"])
async def test_an_event_too_large_to_deliver_fails_the_turn_that_made_it(way):
    desk = Desk()
    when = {"after": HOUR} if way == "schedule" else {}
    desk.act = lambda ctx: getattr(ctx, way)(desk.one, Note(text="x" * 1_100_000), **when)
    async with desk.host() as host:
        result = await host.client[desk.one].send(Act())
        assert result.status is Status.FAILED and "Note is too large" in str(result.errors[0])
        assert stored(host) == {"instance"}

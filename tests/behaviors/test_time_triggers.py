"""A state's timers: when they are armed, cancelled and tried."""

from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import pytest

from stateflows_es import App, Status
from stateflows_es.behaviors.turn import Turn
from stateflows_es.model.times import to_datetime
from stateflows_es.testing import TestHost
from tests.behaviors.support import START, Back, Count, Go, Sketch, boom, bump, cause, no, yes

SECOND, HOUR = timedelta(seconds=1), timedelta(hours=1)
NOW = to_datetime(START)  # Tuesday 14 November 2023, 22:13:20


@pytest.mark.parametrize(
    ("kind", "value", "options", "due"),
    [
        ("after", HOUR, {}, NOW + HOUR),
        ("after", timedelta(0), {}, NOW),
        ("after", timedelta(microseconds=1), {}, NOW + timedelta(milliseconds=1)),
        ("after", lambda ctx: HOUR * (ctx.data.n + 2), {}, NOW + 2 * HOUR),
        ("at", datetime(2030, 1, 1), {}, datetime(2030, 1, 1, tzinfo=UTC)),
        ("at", datetime(2030, 1, 1, 2, tzinfo=timezone(2 * HOUR)), {}, datetime(2030, 1, 1, tzinfo=UTC)),
        ("at", datetime(2030, 1, 1, microsecond=1), {}, datetime(2030, 1, 1, microsecond=1000, tzinfo=UTC)),
        ("at", lambda ctx: ctx.now - HOUR, {}, NOW - HOUR),
        ("every", HOUR, {}, NOW + HOUR),
        ("cron", "0 9 * * MON", {}, datetime(2023, 11, 20, 9, tzinfo=UTC)),
        ("cron", "0 9 * * MON", {"zone": "Europe/Rome"}, datetime(2023, 11, 20, 8, tzinfo=UTC)),
        ("calendar", "AfterOneHour", {}, datetime(2023, 11, 14, 23, tzinfo=UTC)),
        ("calendar", "EveryOneDay", {"zone": "Asia/Tokyo"}, datetime(2023, 11, 15, 15, tzinfo=UTC)),
    ],
)
def test_b_39_b_40_sm_26_each_kind_of_trigger_is_due_at_its_time_and_never_before(kind, value, options, due):
    chart = Sketch("A* B")
    getattr(chart.A, kind)(value, to=chart.B, **options)
    subject = chart.started()
    assert [(timer.name, to_datetime(timer.due)) for timer in subject.stored.timers] == [(f"A.{kind} -> B", due)]
    assert (subject.fire().status, subject.states, subject.timers) == (Status.CONSUMED, "B", {})


def test_sm_26_a_timers_handlers_take_ctx_alone_and_it_works_as_a_decorator():
    chart, seen = Sketch("A* B"), []

    @chart.A.after(HOUR, to=chart.B, when=lambda ctx: True, do=lambda ctx: seen.append("first"))
    def expire(ctx):
        seen.append((ctx.event.name, ctx.event.due))

    chart.started().fire()
    assert seen == ["first", ("A.after -> B", NOW + HOUR)]


def test_sm_26_equal_triggers_share_a_timer_named_after_the_first():
    chart = Sketch("A* B C")
    chart.A.after(HOUR, to=chart.B, otherwise=True)
    chart.A.after(2 * HOUR)
    chart.A.every(HOUR)
    chart.A.after(timedelta(minutes=60), to=chart.C, when=no)
    subject = chart.started()
    assert subject.timers == {"A.after -> B": 3_600_000, "A.after": 7_200_000, "A.every": 3_600_000}
    subject.fire()
    assert subject.states == "B"


@pytest.mark.parametrize("started", [True, False])
def test_sm_26_a_function_runs_when_the_event_ends_and_only_for_states_still_active(started):
    chart = Sketch("A* Passing B", state_data=Count)
    chart.A.after(lambda ctx: HOUR if started else boom())
    chart.A.on(Go, to=chart.Passing)
    chart.Passing.after(boom)
    chart.Passing.default(to=chart.B)
    chart.B.after(lambda ctx: SECOND * (ctx.data.n + ctx.data_of(chart.B).n))
    chart.B.default(when=lambda ctx: ctx.data.n < 3, do=bump)
    subject = chart.started() if started else chart.subject()
    subject.send(Go())
    assert subject.timers == {"B.after": 3000}


async def test_sm_26_a_function_may_be_async_and_none_means_no_timer():
    async def deadline(ctx):
        return ctx.now + HOUR

    chart = Sketch("A*")
    chart.A.at(deadline)
    chart.A.after(lambda ctx: None)
    subject = chart.subject()
    await subject.run("Initialize")
    assert subject.timers == {"A.at": 3_600_000}


@pytest.mark.parametrize(("kind", "value"), [("after", 60), ("after", NOW), ("at", HOUR), ("at", NOW.date())])
def test_sm_26_a_function_that_returns_the_wrong_type_fails_the_event(kind, value):
    chart = Sketch("A*")
    getattr(chart.A, kind)(lambda ctx: value)
    outcome = chart.subject().send("Initialize")
    assert (outcome.status, f"the function given to {kind}() returns a" in cause(outcome)) == (Status.FAILED, True)


def test_sm_26_times_beyond_the_calendar_are_kept_within_it():
    chart = Sketch("A*")
    chart.A.after(timedelta.max)
    chart.A.at(datetime.max)
    chart.A.at(datetime.min)
    assert [to_datetime(timer.due).year for timer in chart.started().stored.timers] == [9999, 9999, 1970]


def test_sm_26_exit_cancels_a_timer_a_self_transition_restarts_it_and_an_internal_one_leaves_it():
    chart = Sketch("P*(A* B)")
    chart.P.after(HOUR)
    chart.A.after(HOUR)
    chart.A.on(Back)
    chart.A.on(Go, to=chart.A, when=lambda ctx, _: ctx.data.n == 0, do=bump)
    chart.A.on(Go, to=chart.B)
    subject, left = chart.started(), []
    for event in Back(), Go(), Go():
        subject.now += 1000
        subject.send(event)
        left.append(subject.timers)
    assert left == [
        {"P.after": 3_599_000, "A.after": 3_599_000},
        {"P.after": 3_598_000, "A.after": 3_600_000},
        {"P.after": 3_597_000},
    ]


def test_sm_26_an_occurrence_is_offered_to_its_own_state_only():
    chart = Sketch("O*(A* | B*)")
    for state in chart.O, chart.A, chart.B:
        state.after(HOUR, when=chart.note(f"{state.name}?", False))
    subject = chart.started()
    subject.fire()
    assert (chart.trace(), sorted(subject.timers)) == ("A?", ["B.after", "O.after"])


@pytest.mark.parametrize(("kind", "value"), [("after", HOUR), ("at", NOW), ("calendar", "AfterOneDay")])
def test_sm_26_a_one_shot_is_spent_even_if_its_guards_refuse(kind, value):
    chart = Sketch("A* B")
    getattr(chart.A, kind)(value, to=chart.B, when=no)
    chart.A.on(Go)
    subject = chart.started()
    assert subject.fire().status is Status.NOT_CONSUMED
    subject.send(Go())
    assert subject.timers == {}


@pytest.mark.parametrize(
    ("kind", "value", "left"),
    [("every", HOUR, 3_600_000), ("cron", "0 * * * *", 2_800_000), ("calendar", "EveryOneHour", 2_800_000)],
)
@pytest.mark.parametrize("guard", [yes, no])
def test_b_42_sm_26_a_recurring_timer_arms_again_from_processing_time_skipping_missed_ticks(kind, value, left, guard):
    chart = Sketch("A*")
    getattr(chart.A, kind)(value, when=guard)
    subject = chart.started()
    subject.now += 10 * 3_600_000
    subject.fire()
    assert subject.timers == {f"A.{kind}": left}


def test_sm_26_a_recurring_self_transition_has_one_timer():
    chart = Sketch("A*")
    chart.A.every(HOUR, to=chart.A)
    subject = chart.started()
    subject.fire()
    assert [timer.due - subject.now for timer in subject.stored.timers] == [3_600_000]


def test_sm_26_an_occurrence_that_is_no_longer_pending_runs_nothing():
    chart = Sketch("A*")
    chart.A.after(HOUR, do=boom)
    chart.A.on(Go, to=chart.A)
    subject = chart.started()
    (first,) = subject.stored.timers
    subject.send(Go())
    assert (subject.fire(first).status, len(subject.stored.timers)) == (Status.NOT_CONSUMED, 1)


def test_sm_26_sm_28_a_failed_event_neither_arms_nor_cancels():
    chart = Sketch("A* B")
    chart.A.after(HOUR)
    chart.A.on(Go, to=chart.B)
    chart.B.after(HOUR)
    chart.B.after(boom)
    subject = chart.started()
    assert (subject.send(Go()).status, list(subject.timers)) == (Status.FAILED, ["A.after"])


@pytest.mark.parametrize("ending", ["Finalize", "Reset"])
def test_sm_8_sm_9_no_timer_outlives_the_instance(ending):
    chart = Sketch("A*")
    chart.A.every(HOUR)
    subject = chart.started()
    subject.send(ending)
    assert subject.timers == {}


def test_sm_7_expected_events_leave_out_timers_exceptions_and_default_transitions():
    chart = Sketch("A* B")
    chart.A.after(HOUR)
    chart.A.on(ValueError)
    chart.A.default(to=chart.B, when=no)
    chart.A.on(Go)
    assert chart.started().info()["expected_events"] == ["Go"]


async def test_sm_26_on_the_runtime_timers_fire_in_order_and_release_deferred_events():
    chart = Sketch("A* B")
    chart.A.every(HOUR, do=chart.note("tick"))
    chart.A.after(2.5 * HOUR, to=chart.B)
    chart.A.defer(Go)
    chart.B.on(Go, do=chart.note("go"))
    async with TestHost(App("test", [chart.machine])) as host:
        assert (await host.client[chart.machine["1"]].send(Go())).status is Status.DEFERRED
        await host.advance(2.5 * HOUR - timedelta(milliseconds=1))
        assert chart.trace() == "+A tick tick"
        await host.restart()
        await host.advance(10 * HOUR)
        assert chart.trace() == "-A +B go"


def test_sm_26_a_timer_is_named_by_what_it_does_then_by_its_value_and_only_then_by_its_position():
    chart = Sketch("A* B C")
    chart.A.after(HOUR, to=chart.B, do=bump)
    chart.A.after(2 * HOUR, do=partial(bump))
    chart.A.after(3 * HOUR, to=chart.C)
    chart.A.after(4 * HOUR, to=chart.C)
    chart.A.every(HOUR, do=lambda ctx: None)
    chart.A.at(lambda ctx: NOW)
    chart.A.at(lambda ctx: NOW)
    assert list(chart.started().timers) == [
        "A.after -> B",
        "A.after / bump",
        "A.after 3h -> C",
        "A.after 4h -> C",
        "A.every",
        "A.at (computed) #1 of 2",
        "A.at (computed) #2 of 2",
    ]


def expiring(*, reminds, delay=3 * HOUR):
    chart = Sketch("A* B")
    if reminds:
        chart.A.after(HOUR, do=bump)
    chart.A.after(delay, to=chart.B)
    return chart


def test_sm_26_a_pending_timer_keeps_its_meaning_when_another_is_added_and_its_delay_changed():
    subject = expiring(reminds=False).started()
    subject.deploy(expiring(reminds=True, delay=5 * HOUR).machine)
    subject.fire()
    assert (subject.states, subject.data, subject.now - START) == ("B", {"n": 0}, 3 * 3_600_000)


async def test_sm_26_a_pending_timer_that_the_state_no_longer_has_is_dead_lettered():
    old, new = (expiring(reminds=reminds).machine for reminds in (True, False))
    async with TestHost(App("test", [old])) as host:
        await host.client[old["1"]].initialize()
        await host.restart(App("test", [new]), accept=True)
        await host.advance(2 * HOUR)
        (letter,) = host.dead_letters()
        assert "the timer 'A.after / bump' came due, which version 1 no longer has" in str(letter)
        assert (await host.client[new["1"]].status()).states == ["A"]
        await host.advance(HOUR)
        assert (await host.client[new["1"]].status()).states == ["B"]


@pytest.mark.parametrize(
    ("kind", "value", "left"),
    [("after", HOUR, 3_660_000), ("every", HOUR, 3_660_000), ("cron", "* * * * *", 100_000)],
)
def test_b_39_a_timer_counts_from_the_end_of_a_slow_turn(kind, value, left, monkeypatch):
    chart = Sketch("A*")
    chart.A.on_entry(lambda ctx: monkeypatch.setattr(Turn, "clock", lambda turn: turn.now + 60_000))
    getattr(chart.A, kind)(value)
    assert chart.started().timers == {f"A.{kind}": left}

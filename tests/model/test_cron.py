import calendar
from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from functools import cache
from random import Random
from typing import get_args
from zoneinfo import ZoneInfo

import pytest

from stateflows_es.model.cron import CalendarName, Cron, calendar_rule
from stateflows_es.model.errors import UsageError
from stateflows_es.model.times import LATEST, from_text

MINUTE, DAY = 60_000, 86_400_000

CLOCK_CHANGES = [
    ("UTC", "2026-03-29"),
    ("Europe/Rome", "2026-03-29"),
    ("Europe/Rome", "2026-10-25"),
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Europe/Dublin", "2026-10-25"),  # its winter time is the departure from standard
    ("Australia/Lord_Howe", "2026-04-05"),  # half an hour
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Pacific/Chatham", "2026-04-05"),  # at a quarter to the hour
    ("Pacific/Chatham", "2026-09-27"),
    ("Antarctica/Troll", "2026-03-29"),  # two hours
    ("Antarctica/Troll", "2026-10-25"),
    ("America/Sao_Paulo", "2018-11-04"),  # no midnight
    ("America/Sao_Paulo", "2018-02-18"),  # from midnight back into the day before
    ("America/Havana", "2023-11-05"),  # midnight twice
    ("America/St_Johns", "2006-10-29"),  # from 00:01 back into the day before
    ("Pacific/Apia", "2011-12-30"),  # a day skipped
]
EXPRESSIONS = [
    "* * * * *",
    "*/15 * * * *",
    "*/7 * * * *",
    "0 * * * *",
    "45 * * * *",
    "0 */2 * * *",
    "*/20 0-2 * * *",
    "0 0 * * *",
    "30 1 * * *",
    "0 2 * * *",
    "15 2 * * *",
    "50 2 * * *",
    "0 3 * * *",
    "30 23 * * *",
    "0,30 1-3 * * *",
    "10-50/20 0-23 * * *",
    "0 0 * * 0,1",
    "0 12 30 * 1,2",
]


def upcoming(expression, zone, start, count):
    cron, time, found = Cron(expression, zone), from_text(start), []
    for _ in range(count):
        time = cron.next_after(time)
        found.append(datetime.fromtimestamp(time / 1000, ZoneInfo(zone)).isoformat(timespec="minutes"))
    return found


@cache
def values_of(field, least, most):
    values = set()
    for term in field.split(","):
        span, _, step = term.partition("/")
        first, _, last = (f"{least}-{most}" if span == "*" else span).partition("-")
        values.update(range(int(first), int(last or first) + 1, int(step or 1)))
    return values


def matches(fields, reading):
    minute, hour, day, month, weekday = fields
    if reading.minute not in values_of(minute, 0, 59) or reading.hour not in values_of(hour, 0, 23):
        return False
    days = reading.day in values_of(day, 1, 31), reading.isoweekday() % 7 in values_of(weekday, 0, 6)
    return reading.month in values_of(month, 1, 12) and (all if "*" in (day[0], weekday[0]) else any)(days)


@cache
def clock_around(zone, day):
    """What a clock on the wall shows at each minute of four days."""
    middle = from_text(day)
    times = range(middle - 2 * DAY, middle + 2 * DAY, MINUTE)
    return [(time, datetime.fromtimestamp(time / 1000, ZoneInfo(zone)).replace(tzinfo=None)) for time in times]


def oracle(expression, clock):
    """Watches the clock. A wildcard fires on what it sees; a fixed time, when the clock first reaches or passes it."""
    fields, fired = expression.split(), []
    highest = clock[0][1] - timedelta(minutes=1)
    for time, reading in clock:
        reached = []
        while highest < reading:
            highest += timedelta(minutes=1)
            reached.append(highest)
        if any(matches(fields, each) for each in ([reading] if "*" in fields[0] + fields[1] else reached)):
            fired.append(time)
    return fired


A_DAY_REPEATED = "Pacific/Kwajalein", "1969-09-30"
MORE_CHANGES = [pytest.param(*each, marks=pytest.mark.acceptance) for each in (*CLOCK_CHANGES[4:], A_DAY_REPEATED)]


@pytest.mark.parametrize(("zone", "day"), [*CLOCK_CHANGES[:4], *MORE_CHANGES])
def test_b_39_cron_agrees_with_watching_the_clock_minute_by_minute(zone, day):
    random, clock = Random(1), clock_around(zone, day)
    offsets = [reading.replace(tzinfo=UTC).timestamp() * 1000 - time for time, reading in clock]
    changes = [clock[index][0] for index in range(1, len(clock)) if offsets[index] != offsets[index - 1]]
    assert len(changes) == (zone != "UTC")
    change = changes[0] if changes else from_text(day)
    near = [change + minutes * MINUTE + nudge for minutes in (-120, -60, -30, -1, 0, 1, 30, 60) for nudge in (-1, 0, 1)]
    for expression in EXPRESSIONS:
        cron, fired = Cron(expression, zone), oracle(expression, clock)
        around = bisect_right(fired, change)
        times = [*near, *fired[max(around - 8, 0) : around + 8], clock[0][0]]
        times += [change + random.randrange(-150 * MINUTE, 150 * MINUTE) for _ in range(10)]
        for time in times:
            if later := fired[bisect_right(fired, time) :]:
                assert cron.next_after(time) == later[0], (expression, time)
            else:
                assert cron.next_after(time) > clock[-1][0], (expression, time)


def test_b_39_a_fixed_time_in_a_skipped_hour_runs_once_right_after_the_jump():
    assert upcoming("15,45 2 * * *", "Europe/Rome", "2026-03-28T12:00", 2) == [
        "2026-03-29T03:00+02:00",
        "2026-03-30T02:15+02:00",
    ]


def test_b_39_a_fixed_time_in_a_repeated_hour_runs_in_the_first_pass_only():
    assert upcoming("30 2 * * *", "Europe/Rome", "2026-10-25T02:10+02:00", 1) == ["2026-10-25T02:30+02:00"]
    for start in ("02:30+02:00", "02:50+02:00", "02:10+01:00", "02:50+01:00"):
        assert upcoming("30 2 * * *", "Europe/Rome", f"2026-10-25T{start}", 1) == ["2026-10-26T02:30+01:00"]


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
def test_b_39_a_wildcard_keeps_its_rhythm_in_real_time(zone, day):
    cron = Cron("*/15 * * * *", zone)
    for time, _ in clock_around(zone, day)[1440:-720:15]:
        assert cron.next_after(time) == time + 15 * MINUTE


def test_b_39_a_skipped_day_has_its_fixed_time_at_the_jump():
    assert upcoming("0 9 * * *", "Pacific/Apia", "2011-12-29T10:00-10:00", 2) == [
        "2011-12-31T00:00+14:00",
        "2011-12-31T09:00+14:00",
    ]


def test_b_39_the_next_occurrence_is_strictly_later_to_the_millisecond():
    cron, noon = Cron("0 12 * * *"), from_text("2026-01-01T12:00")
    assert [cron.next_after(noon + nudge) for nudge in (-1, 0, 1, 999)] == [noon, noon + DAY, noon + DAY, noon + DAY]


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati", "America/Los_Angeles"])
def test_b_39_nothing_occurs_after_the_year_9999(zone):
    assert Cron("0 0 1 1 *", zone).next_after(from_text("9999-06-01")) is None
    assert Cron("* * * * *", zone).next_after(LATEST) is None
    assert Cron("* * * * *", zone).next_after(LATEST + DAY) is None
    assert Cron("* * * * *", zone).next_after(from_text("9999-12-31")) == from_text("9999-12-31T00:01")


@pytest.mark.parametrize(
    ("expression", "dates"),
    [
        ("0 0 13 * FRI", ["2026-01-02", "2026-01-09", "2026-01-13"]),
        ("0 0 */2 * fri", ["2026-01-09", "2026-01-23", "2026-02-13"]),
        ("0 0 * * 7", ["2026-01-04"]),
        ("0 0 L * *", ["2026-01-31", "2026-02-28"]),
        ("0 0 LW * *", ["2026-01-30", "2026-02-27"]),
        ("0 0 * * 5L", ["2026-01-30", "2026-02-27"]),
        ("0 0 * * MON#2", ["2026-01-12", "2026-02-09"]),
        ("0 0 29 FEB *", ["2028-02-29", "2032-02-29"]),
        ("0 0 * 2 MON#5", ["2044-02-29", "2072-02-29", "2112-02-29"]),
    ],
)
def test_b_39_days_follow_the_rules_of_cron(expression, dates):
    assert upcoming(expression, "UTC", "2026-01-01", len(dates)) == [f"{date}T00:00+00:00" for date in dates]


@pytest.mark.parametrize(
    ("expression", "zone", "cause"),
    [
        ("", "UTC", "needs five fields.*has 0"),
        ("@daily", "UTC", "needs five fields.*has 1"),
        ("0 0 9 * * *", "UTC", "needs five fields.*has 6"),
        ("60 * * * *", "UTC", "bad minute, '60'. Use 0-59"),
        ("*/0 * * * *", "UTC", "bad minute"),
        ("0 22-2 * * *", "UTC", "bad hour, '22-2'"),
        ("0 0 ? * *", "UTC", "bad day of the month"),
        ("0 0 * 13 *", "UTC", "bad month"),
        ("0 0 * * Monday", "UTC", "bad day of the week, 'Monday'"),
        ("9" * 5000 + " * * * *", "UTC", "longer than 1000 characters"),
        ("0 0 30 2 *", "UTC", "never fires"),
        ("0 0 */31 * MON#2", "UTC", "never fires"),
        ("* 2 * 3 SUN#2", "America/New_York", "never fires.*America/New_York"),
        (None, "UTC", "are strings"),
        ("* * * * *", ZoneInfo("UTC"), "are strings"),
        *[
            ("* * * * *", zone, "is not a time zone")
            for zone in ("", "Europe", "Europe/Roma", "+02:00", "../UTC", "zone.tab", "localtime", "a\0", "x" * 5000)
        ],
    ],
    ids=lambda value: repr(value)[:30],
)
def test_b_39_a_bad_rule_is_refused_with_its_cause(expression, zone, cause):
    with pytest.raises(UsageError, match=cause):
        Cron(expression, zone)


def test_b_39_a_rule_is_checked_once_however_often_it_is_built(monkeypatch):
    first = Cron("0 9 * * MON", "Europe/Rome")
    monkeypatch.setattr("stateflows_es.model.cron.CronSim", None)
    assert Cron("0 9 * * MON", "Europe/Rome")._occurrences is first._occurrences


BOUNDARIES = {
    "OneMinute": ("01-14T10:22", "01-14T10:23"),
    "FiveMinutes": ("01-14T10:25", "01-14T10:30"),
    "TenMinutes": ("01-14T10:30", "01-14T10:40"),
    "FifteenMinutes": ("01-14T10:30", "01-14T10:45"),
    "ThirtyMinutes": ("01-14T10:30", "01-14T11:00"),
    "OneHour": ("01-14T11:00", "01-14T12:00"),
    "TwelveHours": ("01-14T12:00", "01-15T00:00"),
    "OneDay": ("01-15T00:00", "01-16T00:00"),
    "OneWeek": ("01-19T00:00", "01-26T00:00"),
    "OneMonth": ("02-01T00:00", "03-01T00:00"),
}
DAILY = {"Midnight": (15, 0), "12AM": (15, 0), "3AM": (15, 3), "6AM": (15, 6), "9AM": (15, 9)}
DAILY |= {"Noon": (14, 12), "12PM": (14, 12), "3PM": (14, 15), "6PM": (14, 18), "9PM": (14, 21)}
FROM_A_WEDNESDAY_MORNING = {
    **{kind + period: times for period, times in BOUNDARIES.items() for kind in ("After", "Every")},
    **{
        f"Every{calendar.day_name[calendar.weekday(2026, 1, day)]}": (f"01-{day}T00:00", f"01-{day + 7}T00:00")
        for day in range(15, 22)
    },
    **{
        f"AtEvery{name}": (f"01-{day}T{hour:02}:00", f"01-{day + 1}T{hour:02}:00")
        for name, (day, hour) in DAILY.items()
    },
}


@pytest.mark.parametrize("name", get_args(CalendarName))
def test_b_40_a_built_in_fires_at_the_next_calendar_boundary(name):
    expression, recurring = calendar_rule(name)
    expected = [f"2026-{time}+00:00" for time in FROM_A_WEDNESDAY_MORNING[name]]
    assert upcoming(expression, "UTC", "2026-01-14T10:21:30", 2) == expected
    assert recurring == (not name.startswith("After"))


def test_b_40_every_built_in_has_a_typed_name():
    assert sorted(get_args(CalendarName)) == sorted(FROM_A_WEDNESDAY_MORNING)


def test_b_40_after_one_hour_armed_at_10_59_fires_at_11_00():
    assert upcoming(calendar_rule("AfterOneHour")[0], "UTC", "2026-01-14T10:59", 1) == ["2026-01-14T11:00+00:00"]


@pytest.mark.parametrize("name", ["EveryTwelveHours", "EveryOneDay", "EverySunday", "AtEveryMidnight"])
def test_b_40_a_day_without_a_midnight_is_not_missed(name):
    assert upcoming(calendar_rule(name)[0], "America/Sao_Paulo", "2018-11-03T23:00-03:00", 1) == [
        "2018-11-04T01:00-02:00"
    ]


def test_b_40_an_unknown_name_is_refused_with_the_choices():
    with pytest.raises(UsageError, match=r"'EveryFortnight' is not a calendar rule.*EveryOneWeek"):
        calendar_rule("EveryFortnight")

"""Cron expressions in a time zone, and the calendar's built-in rules (B-39, B-40).

cronsim only lists the matching readings of a clock that never changes. They are placed in time here, because with a
zone it answers with the past from inside a repeated hour, and loses its step at a change of half an hour.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from stateflows_es.model.errors import UsageError, excerpt
from stateflows_es.model.times import LATEST, to_datetime

CalendarName = Literal[
    "AfterOneMinute", "AfterFiveMinutes", "AfterTenMinutes", "AfterFifteenMinutes", "AfterThirtyMinutes",
    "AfterOneHour", "AfterTwelveHours", "AfterOneDay", "AfterOneWeek", "AfterOneMonth",
    "EveryOneMinute", "EveryFiveMinutes", "EveryTenMinutes", "EveryFifteenMinutes", "EveryThirtyMinutes",
    "EveryOneHour", "EveryTwelveHours", "EveryOneDay", "EveryOneWeek", "EveryOneMonth",
    "EveryMonday", "EveryTuesday", "EveryWednesday", "EveryThursday", "EveryFriday", "EverySaturday", "EverySunday",
    "AtEveryMidnight", "AtEvery3AM", "AtEvery6AM", "AtEvery9AM", "AtEveryNoon", "AtEvery3PM", "AtEvery6PM",
    "AtEvery9PM", "AtEvery12AM", "AtEvery12PM",
]  # fmt: skip

_BOUNDARIES = {
    "OneMinute": "* * * * *",
    "FiveMinutes": "*/5 * * * *",
    "TenMinutes": "*/10 * * * *",
    "FifteenMinutes": "*/15 * * * *",
    "ThirtyMinutes": "*/30 * * * *",
    "OneHour": "0 * * * *",
    "TwelveHours": "0 0,12 * * *",
    "OneDay": "0 0 * * *",
    "OneWeek": "0 0 * * MON",
    "OneMonth": "0 0 1 * *",
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_HOURS = {
    "Midnight": 0,
    "12AM": 0,
    "3AM": 3,
    "6AM": 6,
    "9AM": 9,
    "Noon": 12,
    "12PM": 12,
    "3PM": 15,
    "6PM": 18,
    "9PM": 21,
}
_CALENDAR = {
    **{f"After{period}": (expression, False) for period, expression in _BOUNDARIES.items()},
    **{f"Every{period}": (expression, True) for period, expression in _BOUNDARIES.items()},
    **{f"Every{day}": (f"0 0 * * {day[:3].upper()}", True) for day in _WEEKDAYS},
    **{f"AtEvery{name}": (f"0 {hour} * * *", True) for name, hour in _HOURS.items()},
}

_FIELDS = {
    "minute": "0-59",
    "hour": "0-23",
    "day of the month": "1-31",
    "month": "1-12 or JAN-DEC",
    "day of the week": "0-7 or SUN-SAT",
}
_LONGEST_EXPRESSION = 1000
_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)
# The rarest date, 29 February on a given weekday, returns within 40 years.
_SEARCHED_YEARS = 50
# By then each zone follows only its standing rule, so what does not occur in the years after never occurs again.
_YEAR_2100 = (datetime(2100, 1, 1) - _EPOCH) // _MILLISECOND


def calendar_rule(name: str) -> tuple[str, bool]:
    """The cron expression of a built-in, and whether it recurs."""
    if name not in _CALENDAR:
        raise UsageError(f"{excerpt(name)} is not a calendar rule. Choose from: {', '.join(_CALENDAR)}.")
    return _CALENDAR[name]


class Cron:
    """A five-field expression, read on the clocks of an IANA time zone."""

    __slots__ = ("_occurrences",)

    def __init__(self, expression: str, zone: str = "UTC") -> None:
        if not isinstance(expression, str) or not isinstance(zone, str):
            raise UsageError("A cron expression and its zone are strings, such as '0 9 * * MON' and 'Europe/Rome'.")
        self._occurrences = _checked(expression, zone)

    def next_after(self, time: int) -> int | None:
        """The first occurrence strictly later than `time`, or None if there is none before the year 10000."""
        return self._occurrences.next_after(time)


class _Occurrences:
    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self._expression = expression
        self._zone = zone
        minute, hour, *_ = expression.split()
        self._keeps_rhythm = minute.startswith("*") or hour.startswith("*")

    def next_after(self, time: int) -> int | None:
        found = LATEST + 1
        # Dates overflow at the end of the year 9999, and so does the search.
        with suppress(OverflowError):
            for reading in self._readings_after(time):
                instants = self._instants(reading)
                found = min([found, *(instant for instant in instants if instant > time)])
                # A second pass can still be beaten by the first pass of a later reading; a first pass cannot.
                if instants and instants[0] > time:
                    break
        return found if found <= LATEST else None

    def _readings_after(self, time: int) -> Iterator[datetime]:
        now = to_datetime(time)
        # If the clock is about to be set back, readings that it has passed will come again.
        offset = now.astimezone(self._zone).replace(fold=1).utcoffset() or timedelta()
        start = now.replace(tzinfo=None) + offset
        for reading in CronSim(self._expression, start):
            if reading.year > start.year + _SEARCHED_YEARS:
                return
            yield reading

    def _instants(self, reading: datetime) -> tuple[int, ...]:
        """When a matching reading of the clock fires, earliest first."""
        by_old_offset, by_new_offset = self._instant(reading, fold=0), self._instant(reading, fold=1)
        if by_old_offset <= by_new_offset:
            return (by_old_offset, by_new_offset) if self._keeps_rhythm else (by_old_offset,)
        return () if self._keeps_rhythm else (self._jump_between(by_new_offset, by_old_offset),)

    def _instant(self, reading: datetime, fold: int) -> int:
        return (reading.replace(tzinfo=self._zone, fold=fold) - _EPOCH.replace(tzinfo=UTC)) // _MILLISECOND

    def _jump_between(self, before: int, after: int) -> int:
        new_offset = to_datetime(after).astimezone(self._zone).utcoffset()
        while after - before > 1:
            middle = (before + after) // 2
            if to_datetime(middle).astimezone(self._zone).utcoffset() == new_offset:
                after = middle
            else:
                before = middle
        return after


@lru_cache(maxsize=4096)
def _checked(expression: str, zone: str) -> _Occurrences:
    _check_fields(expression)
    occurrences = _Occurrences(expression, _zone(zone))
    with suppress(CronSimError):
        if occurrences.next_after(_YEAR_2100) is not None:
            return occurrences
    raise UsageError(
        f"The cron expression {excerpt(expression)} never fires: there is no such date and time in {zone}."
    )


def _check_fields(expression: str) -> None:
    subject = f"The cron expression {excerpt(expression)}"
    if len(expression) > _LONGEST_EXPRESSION:
        raise UsageError(f"{subject} is longer than {_LONGEST_EXPRESSION} characters.")
    fields = expression.split()
    if len(fields) != len(_FIELDS):
        raise UsageError(f"{subject} needs five fields ({', '.join(_FIELDS)}), and has {len(fields)}.")
    for place, (name, values) in enumerate(_FIELDS.items()):
        alone = " ".join(field if index == place else "*" for index, field in enumerate(fields))
        try:
            CronSim(alone, _EPOCH)
        except CronSimError:
            raise UsageError(
                f"{subject} has a bad {name}, {excerpt(fields[place])}. "
                f"Use {values}, as in *, a list (1,3), a rising range (1-5) or a step (*/2)."
            ) from None


def _zone(name: str) -> ZoneInfo:
    # Some systems list their own setting as "localtime", on which workers would disagree.
    if name != "localtime":
        with suppress(ZoneInfoNotFoundError, ValueError, OSError, TypeError):
            return ZoneInfo(name)
    raise UsageError(f"{excerpt(name)} is not a time zone. Use an IANA name, such as 'Europe/Rome' or 'UTC'.")

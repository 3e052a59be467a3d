"""Times as milliseconds, and as RFC 3339 text."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stateflows_es.model.times import LATEST, from_text, to_datetime, to_text

EARLIEST = -62_135_596_800_000


@pytest.mark.parametrize(
    ("time", "text"),
    [
        (0, "1970-01-01T00:00:00.000Z"),
        (-1, "1969-12-31T23:59:59.999Z"),
        (1_000_000_000_007, "2001-09-09T01:46:40.007Z"),
        (EARLIEST, "0001-01-01T00:00:00.000Z"),
        (LATEST, "9999-12-31T23:59:59.999Z"),
    ],
)
def test_times_are_written_in_utc_with_milliseconds(time, text):
    assert to_text(time) == text


@pytest.mark.parametrize(
    "text",
    [
        "2001-09-09T01:46:40Z",
        "2001-09-09t01:46:40z",
        "2001-09-09 01:46:40Z",
        "2001-09-09T03:46:40+02:00",
        "2001-09-08T20:16:40-05:30",
        "2001-09-09T01:46:40.000999999Z",
        "2001-09-09T01:46:40",
    ],
)
def test_spellings_of_one_moment(text):
    assert from_text(text) == 1_000_000_000_000


def test_a_leap_second_counts_as_the_one_before_it():
    assert from_text("2016-12-31T23:59:60.5Z") == from_text("2016-12-31T23:59:59.500Z")


@pytest.mark.parametrize("text", ["", "noon", "2001-02-30T00:00:00Z", "1000000000", "1700010112000"])
def test_other_text_is_not_a_time(text):
    with pytest.raises(ValueError):
        from_text(text)


def test_handlers_get_an_aware_datetime():
    assert to_datetime(1_000_000_000_007) == datetime(2001, 9, 9, 1, 46, 40, 7000, UTC)


@given(st.integers(EARLIEST, LATEST))
def test_every_time_survives_as_text(time):
    assert from_text(to_text(time)) == time

"""The screening, without a broker."""

from collections.abc import AsyncIterator
from datetime import datetime

import pytest

from stateflows_es.testing import TestHost

from .__main__ import report, screen
from .app import Alert, Entry, app, screening
from .entries import make_up


@pytest.fixture
async def host() -> AsyncIterator[TestHost]:
    async with TestHost(app) as host:
        yield host


def entry(case: str, activity: str, value: float | None = None) -> Entry:
    return Entry(case=case, activity=activity, time=datetime(2030, 1, 1), value=value)


async def test_only_values_beyond_a_limit_raise_an_alert(host: TestHost) -> None:
    entries = [entry("ann", "Leucocytes", value) for value in (0, 3.9, 4, 12, 12.1, None)]
    entries += [entry("bob", "ER Triage"), entry("bob", "CRP", 100), entry("cy", "LacticAcid", 2.5)]
    assert list(report(*await screen(host.client, iter(entries)))) == [
        "9 entries, 4 alerts in 2 cases",
        "test        measured  missing    low   high  cases  highest alert",
        "CRP                1        0      0      0      0  none",
        "LacticAcid         1        0      0      1      1  2.5 in case cy",
        "Leucocytes         5        1      2      1      1  12.1 in case ann",
    ]


async def test_a_batch_without_lab_values_holds_nothing_up(host: TestHost) -> None:
    ward = host.client[screening["ward"]]
    await ward.feed([entry("ann", "ER Triage")])
    await ward.feed([entry("ann", "CRP", 240)])
    await host.settle()
    assert [alert.reading.value for alert in host.published(Alert)] == [240]


async def test_a_crash_loses_and_repeats_no_alert(host: TestHost) -> None:
    tally, alerts = await screen(host.client, make_up(stays=30))
    ward, entries = screening["ward"], list(make_up(stays=30))
    await host.client[ward].input(entries[:200], stream=True)
    host.crash_before_commit()
    await host.client[ward].feed(entries[200:])
    await host.settle()
    assert alerts and sorted(host.published(Alert, by=ward), key=repr) == sorted(alerts, key=repr)
    assert host.data(ward) == tally

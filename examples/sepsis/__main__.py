"""Streams a hospital's log, or made-up stays, through the screening, and sums up its alerts."""

import argparse
import asyncio
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from uuid import uuid4

from stateflows_es import ActivityStreamFailure, Client, OutcomeUnknown, StateflowsError

from .app import LIMITS, Alert, Entry, Finished, Tally, app, screening
from .entries import make_up, read_log

BATCH = 100
ROW = "{:<10}  {:>8}  {:>7}  {:>5}  {:>5}  {:>5}  {}"


async def screen(client: Client, entries: Iterator[Entry]) -> tuple[Tally, list[Alert]]:
    """Each run has an instance of its own."""
    run, sent = client[screening[uuid4().hex[:12]]], 0
    await run.initialize()
    async with run.watch(Alert, ActivityStreamFailure, Finished) as watch:
        while batch := list(islice(entries, BATCH)):
            await run.feed(batch)
            sent += len(batch)
        while True:
            try:
                await run.finalize()  # waits for the batches
                break
            except OutcomeUnknown:
                print("the screening has not finished yet. Is a worker running?", file=sys.stderr)
        alerts = []
        while isinstance(news := await anext(watch), Alert):
            alerts.append(news)
    if not isinstance(news, Finished) or news.tally.entries != sent:
        raise StateflowsError(f"not all entries were screened; see the dead letters of {run.key}")
    return news.tally, alerts


def report(tally: Tally, alerts: list[Alert]) -> Iterator[str]:
    cases = {alert.reading.case for alert in alerts}
    yield f"{tally.entries} entries, {len(alerts)} alerts in {len(cases)} cases"
    yield ROW.format("test", "measured", "missing", "low", "high", "cases", "highest alert")
    for test in LIMITS:
        own = [alert for alert in alerts if alert.reading.test == test]
        high = [alert.reading for alert in own if alert.is_high]
        # Alerts come in no promised order, so the case settles a tie.
        top = min(high, key=lambda reading: (-reading.value, reading.case), default=None)
        counts = len(own) - len(high), len(high), len({alert.reading.case for alert in own})
        highest = f"{top.value} in case {top.case}" if top else "none"
        yield ROW.format(test, tally.measured[test], tally.missing[test], *counts, highest)


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.sepsis", description=__doc__)
    parser.add_argument("log", nargs="?", type=Path, help="CSV or JSON Lines, gzipped or not")
    reading = parser.add_argument_group("how to read the log, as for `stateflows load`")
    reading.add_argument("--instance-column", default="case_id")
    reading.add_argument("--type-column", default="activity")
    reading.add_argument("--encoding", default="utf-8-sig")
    reading.add_argument("--day-first", action="store_true", default=None)
    reading.add_argument("--month-first", action="store_false", default=None, dest="day_first")
    reading.add_argument("--decimal-mark", choices=[".", ","])
    options = vars(parser.parse_args())
    if (log := options.pop("log")) and not log.is_file():
        parser.error(f"{log} is not a file")
    async with Client(app) as client:
        tally, alerts = await screen(client, read_log(log, **options) if log else make_up(stays=200))
    print(*report(tally, alerts), sep="\n")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except (StateflowsError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)

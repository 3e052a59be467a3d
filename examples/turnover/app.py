"""Run it beside a worker of the bank: `faust -A examples.turnover.app worker --without-web -l info`."""

# Only where Faust is not installed is its decorator untyped.
# mypy: allow-untyped-decorators

import logging
import os
from datetime import timedelta

import faust

from stateflows_es import Event
from stateflows_es.faust import Notification, notifications


# The bank's own classes would do, but another service needs only the names and the fields that it reads.
class Transferred(Event):
    cents: int


class Declined(Event):
    cents: int


bank = os.environ.get("STATEFLOWS_PREFIX", "bank")
servers = os.environ.get("STATEFLOWS_BOOTSTRAP_SERVERS", "127.0.0.1:9092").split(",")
app = faust.App(
    "turnover",
    broker=[f"kafka://{server}" for server in servers],
    topic_partitions=2,  # of its own topics; the bank's may have any number
)
cents = app.Table("cents", default=int).tumbling(timedelta(minutes=1), expires=timedelta(days=1))


def outcome(transfer: Notification[Transferred | Declined]) -> str:
    return "declined" if isinstance(transfer.event, Declined) else "transferred"


@app.agent(notifications(app, bank, Transferred, Declined))
async def add_up(transfers: faust.StreamT[Notification[Transferred | Declined]]) -> None:
    async for transfer in transfers.group_by(outcome, name="outcome"):
        cents[outcome(transfer)] += transfer.event.cents
        so_far = cents[outcome(transfer)].current()
        logging.info(f"{transfer.time:%H:%M} {outcome(transfer)}: {so_far} cents")

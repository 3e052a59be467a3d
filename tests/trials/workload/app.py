"""The app, in two releases. The second adds version 2 of the ledger."""

from functools import cache

from stateflows_es import App
from tests.trials.workload.alarm import alarm
from tests.trials.workload.bank import purse, teller
from tests.trials.workload.follower import follower
from tests.trials.workload.ledger import ledger, ledger2, witness
from tests.trials.workload.mill import mill


@cache
def build(release):
    ledgers = {1: [ledger], 2: [ledger, ledger2]}[release]
    return App("trial", [*ledgers, witness, follower, alarm, purse, teller, mill])

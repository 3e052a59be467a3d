"""The bank with a source: a record's key names accounts, and its value is the cents that each of them gets."""

import os

from stateflows_es import App
from tests.support.bank import Deposit, account


def route(record):
    for name in record.key.decode().split() if record.value is not None else ():
        yield account[name], Deposit(cents=int(record.value))


def till(prefix, **options):
    app = App("bank", [account])
    app.source(f"{prefix}.payments", **options)(route)
    return app


app = till(os.environ.get("STATEFLOWS_PREFIX", "bank"))

"""Traffic for the bank example, and an auditor that goes by the journal alone."""

import json
import random
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from itertools import pairwise

from examples.bank import app as bank
from stateflows_es.model.keys import Key
from stateflows_es.wire.journal import TURN

OPENING_CENTS = 1000


class Books:
    """The first three accounts are hot. The last two deal only with each other, so their sum never changes."""

    def __init__(self, accounts, transfers, seed):
        rng = random.Random(seed)
        self.names = names = [str(number) for number in range(accounts)]
        self.transfers, self.audits = {}, {}
        self.openings = [(bank.account[name], bank.Deposit(cents=OPENING_CENTS)) for name in names]
        self.traffic = []
        source = to = None
        for number in range(transfers):
            roll = rng.random()
            if roll < 0.15 and source:
                source, to = to, source
            elif roll < 0.2:
                source, to = rng.sample(names[-2:], 2)
            elif roll < 0.35:
                source, to = rng.sample([rng.choice(names[:3]), rng.choice(names[3:-2])], 2)
            else:
                source, to = rng.sample(names[:-2], 2)
            event = bank.Transfer(source=source, to=to, cents=rng.randint(1, OPENING_CENTS * 2 // 3))
            self._add(self.transfers, bank.transfer[str(number)], event)
            if number % 50 == 25:
                audited = names if number % (transfers // 10) < 50 else names[-2:]
                self._add(self.audits, bank.audit[str(number)], bank.Audit(accounts=audited))

    def _add(self, book, target, event):
        book[target.key] = event
        self.traffic.append((target, event))

    def check(self, journal, balances):
        """`balances` are those that are stored. Returns how many transfers were made, and how many declined."""
        turns = defaultdict(list)
        for record in journal:
            if record.key:
                turns[record.key.decode()].append(TURN.decode(record.value))
        for key in self.transfers | self.audits:
            assert [turn["status"] for turn in turns[key]] == ["Consumed"], (key, turns[key])
        for key, audit in self.audits.items():
            assert json.loads(turns[key][0]["response"]) == {"cents": OPENING_CENTS * len(audit.accounts)}, key

        legs, order = defaultdict(list), TopologicalSorter()
        for name in self.names:
            opening, *rest = history = turns[bank.account[name].key]
            assert [turn["revision"] for turn in history] == list(range(1, len(history) + 1))
            assert "source" not in opening["attributes"]
            for turn in rest:
                order.add(sender := turn["attributes"]["source"])
                legs[sender].append((turn["type"], name, json.loads(turn["data"])["cents"], turn["status"]))
            for earlier, later in pairwise(rest):
                order.add(later["attributes"]["source"], earlier["attributes"]["source"])
        assert legs.keys() == self.transfers.keys()

        # Raises unless there is one order of commits that all the accounts agree on.
        replayed, ends = dict.fromkeys(self.names, OPENING_CENTS), Counter()
        for key in order.static_order():
            source, to, cents = self.transfers[key].model_dump().values()
            if replayed[source] >= cents:
                replayed[source] -= cents
                replayed[to] += cents
                end, expected = (
                    "Transferred",
                    [("Deposit", to, cents, "Consumed"), ("Withdraw", source, cents, "Consumed")],
                )
            else:
                end, expected = "Declined", [("Withdraw", source, cents, "NotConsumed")]
            assert (sorted(legs[key]), [item["type"] for item in turns[key][0]["published"]]) == (expected, [end]), key
            ends[end] += 1
        assert balances == replayed
        assert (sum(balances.values()), min(balances.values()) >= 0) == (OPENING_CENTS * len(self.names), True)
        return ends["Transferred"], ends["Declined"]


def is_account(key):
    return Key.parse(key).name == "Account"

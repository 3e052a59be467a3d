"""The checkers can fail: each of these breaks the runtime in one way, and a seed that passed must then fail."""

from typing import NamedTuple

import pytest

from tests.trials.mutations.rewriting import rewritten
from tests.trials.simulation.run import simulate

pytestmark = pytest.mark.acceptance

_MOST_SEEDS = 200
_CRASHES = ["crash", "rebalance", "commit that did not happen"]
_WIPES = ["crash of all workers"]


class Mutation(NamedTuple):
    function: str
    old: str
    new: str
    faults: list[str]
    """Only these are made, which finds it sooner."""
    rules: str
    """One of these must be broken. That the mutant raises or hangs is not enough, unless it says so."""


MUTATIONS = {
    "no fencing": Mutation(
        "runtime.seat:Seat._serve",
        'f"partition-{self._number}"',
        'f"partition-{self._number}-{host.clock()}"',
        ["freeze", "rebalance", "delayed commit"],
        "repeated",
    ),
    "restore to the stable offset": Mutation(
        "runtime.reading:read_through",
        "if fetched.stable >= end and not end_is_final:",
        "if not end_is_final:",
        ["stray transaction", "rebalance"],
        "repeated",
    ),
    "cache before commit": Mutation(
        "runtime.partition:Partition._commit",
        "self._room.set()",
        "self._room.set(); self._ledger.cache.write(batch.writes, Mark(self._position, self._snapshots.covered))",
        ["commit that did not happen", "rejected batch"],
        "lost",
    ),
    "a failed commit is ignored": Mutation(
        "runtime.partition:Partition._commit",
        "ends = await self._writer.commit(batch.records(self._number), now)",
        "[ends] = await asyncio.gather(self._writer.commit(batch.records(self._number), now), return_exceptions=True)"
        "; ends = ends if isinstance(ends, dict) else {}",
        ["rejected batch"],
        "unfinished",
    ),
    "output in a commit of its own": Mutation(
        "runtime.partition:Partition._commit",
        "ends = await self._writer.commit(batch.records(self._number), now)",
        "await self._writer.commit(batch.outputs, now); batch.outputs = {}"
        "; ends = await self._writer.commit(batch.records(self._number), now)",
        _CRASHES,
        "repeated, aborted read",
    ),
    "receipt dropped": Mutation(
        "runtime.receipts:Receipts.keep",
        "[(name, self._ledger.get(name), encode_receipt(receipt)), ",
        "[",
        ["post that happened unheard"],
        "repeated",
    ),
    "progress only now and then": Mutation(
        "runtime.partition:Partition._commit_forever",
        "if not self._ledger.batch.is_empty or (is_tick and",
        "if (is_tick and",
        _CRASHES,
        "repeated",
    ),
    "unfinished offsets forgotten": Mutation(
        "runtime.progress:_fields", "sorted(i.unfinished)", "[]", _CRASHES, "lost"
    ),
    "mailbox out of order": Mutation(
        "runtime.mailboxes:Mailboxes.add",
        "mailbox.in_memory.append(",
        "mailbox.in_memory.insert(1, ",
        ["slow read"],
        "reordered",
    ),
    "snapshot marker too far": Mutation(
        "runtime.snapshots:Snapshotter.next_slice",
        "self.covered, self._began_at = self._began_at, None",
        "self.covered, self._began_at = position, None",
        _WIPES,
        "snapshot",
    ),
    "timers early": Mutation("runtime.alarms:Alarms.take", "else now)", "else now + 50)", _CRASHES, "early"),
    "calls not sent": Mutation(
        "runtime.calls.callers:Callers._send", "self._post.send(", "join and self._post.send(", _CRASHES, "lost"
    ),
    "commit presumed": Mutation(
        "runtime.calls.roots:Roots.answer",
        "Decision(inquiry.attempt, False)",
        "Decision(inquiry.attempt, True)",
        _CRASHES,
        "money",
    ),
    "prepared outcomes not restored": Mutation(
        "runtime.calls.prepared:Preparations.__init__", "ledger.cache.scan(TABLE)", "()", _CRASHES, "money"
    ),
    "outbox emptied before its deliveries": Mutation(
        "runtime.notifications.outboxes:Outboxes.__init__",
        "dict.fromkeys(self._queues)",
        "dict.fromkeys(())",
        _CRASHES,
        "lost, unfinished",
    ),
    "checkpoint keeps its inputs": Mutation(
        "runtime.streams.backlog:Backlog.cover",
        "[(self._name(entry), value, None) for",
        "[(self._name(entry), value, value) for",
        _CRASHES,
        "repeated",
    ),
}


def first_catch(mutation):
    rules = set(mutation.rules.split(", "))
    with rewritten(mutation.function, mutation.old, mutation.new):
        for seed in range(_MOST_SEEDS):
            if rules & {each.rule for each in simulate(seed, kinds_of_fault=mutation.faults).violations}:
                return seed
    return None


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_broken_runtime_is_caught(name):
    seed = first_catch(MUTATIONS[name])
    assert seed is not None
    sound = simulate(seed, kinds_of_fault=MUTATIONS[name].faults)
    assert not sound.violations, sound.describe()

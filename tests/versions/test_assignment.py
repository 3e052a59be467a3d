"""Which version new instances start on, and which worker gets a partition."""

import pytest

from stateflows_es.kafka.assignor import Claim, Needs, assign, roster_of
from stateflows_es.model.offers import Offer

V2 = "Order v2"
OLD, BOTH, NEW = (Offer({"Order": known}, {"Order": max(known)}) for known in ((1,), (1, 2), (2,)))
RESTARTED = Offer(OLD.versions, OLD.start_on, lacks=(V2,))
PINNED = Offer(BOTH.versions, {"Order": 1})


class Group:
    """Its members tell the leader what they were told."""

    def __init__(self):
        self.shares, self.needs = {}, Needs()

    def becomes(self, **offers):
        claims = {
            name: Claim(1, tuple(self.shares[name]), offer, self.needs) if name in self.shares else Claim(offer=offer)
            for name, offer in offers.items()
        }
        self.shares, self.needs = assign(claims, 6), roster_of(list(claims.values())).needs
        return [len(self.shares[name]) for name in offers]


@pytest.mark.parametrize(
    ("own", "others", "start"),
    [
        (BOTH, [], 2),
        (BOTH, [OLD], 1),
        (BOTH, [BOTH, NEW], 2),
        (PINNED, [BOTH], 1),
        (PINNED, [NEW], 2),
        (NEW, [OLD], None),
    ],
)
def test_new_instances_start_on_the_newest_version_that_all_have(own, others, start):
    assert own.starts_among([own, *others]).get("Order") == start


def test_a_rolling_upgrade_and_a_rolling_removal_stay_even_also_if_an_old_worker_restarts():
    group = Group()
    assert group.becomes(a=OLD, b=OLD, c=OLD) == group.becomes(d=BOTH, b=OLD, c=OLD) == [2, 2, 2]
    before = dict(group.shares)
    assert group.becomes(d=BOTH, b=OLD, c=OLD, visitor=None) == [2, 2, 2, 0] and before.items() < group.shares.items()
    assert group.becomes(d=BOTH, e=RESTARTED, c=OLD) == group.becomes(d=BOTH, f=BOTH, g=BOTH) == [2, 2, 2]
    assert group.becomes(h=NEW, f=BOTH, g=BOTH) == group.becomes(h=NEW, i=NEW, g=BOTH) == [2, 2, 2]


def test_b_45_once_instances_have_started_on_a_version_a_worker_without_it_is_the_last_resort():
    group = Group()
    group.becomes(a=BOTH, b=BOTH)
    assert group.becomes(a=BOTH, b=BOTH, c=RESTARTED) == [3, 3, 0]
    assert group.becomes(d=BOTH, c=RESTARTED) == [6, 0]
    assert group.becomes(c=RESTARTED, e=RESTARTED) == [3, 3]


def test_b_45_a_partition_where_an_event_waits_goes_to_a_worker_that_can_run_it_and_stays():
    group = Group()
    group.becomes(a=OLD, b=BOTH)
    wanting, *others = group.shares["a"]
    group.needs = Needs(found={wanting: frozenset({V2, "what nobody has"})})
    assert group.becomes(a=OLD, b=BOTH) == [3, 3]
    assert wanting in group.shares["b"] and set(others) < set(group.shares["a"])
    assert group.becomes(a=OLD, b=BOTH, c=OLD) == [2, 2, 2] and wanting in group.shares["b"]

from random import Random

import pytest

from stateflows_es.kafka.assignor import Claim, Needs, assign, share_out
from stateflows_es.model.offers import Offer


def test_shares_are_whole_even_and_move_no_more_than_they_must():
    random = Random(1)
    for _ in range(50):
        partitions, shares = random.randint(1, 40), {}
        for generation in range(10):
            members = random.sample("abcdefgh", random.randint(1, 8))
            before = {member: shares.get(member, []) for member in members}
            shares = assign({member: Claim(generation, tuple(held)) for member, held in before.items()}, partitions)

            assert sorted(number for share in shares.values() for number in share) == list(range(partitions))
            sizes = sorted(map(len, shares.values()))
            assert sizes[-1] - sizes[0] <= 1
            most_that_can_stay = sum(map(min, sizes, sorted(map(len, before.values()))))
            assert sum(len({*before[member]} & {*shares[member]}) for member in members) == most_that_can_stay


def test_a_member_that_was_dropped_does_not_win_back_what_another_holds():
    claims = {"a-zombie": Claim(3, (0, 1)), "heir": Claim(5, (0, 1)), "new": Claim()}
    assert assign(claims, 6)["heir"] == [0, 1]


class Group:
    """Its members tell the leader what they were told. Their member ids are new at each start."""

    def __init__(self, partitions, random):
        self._partitions, self._random = partitions, random
        self._claims, self._generation = {}, 0
        self.shares = {}

    def becomes(self, names, restarted=()):
        """Gives the number of partitions that have moved."""
        kept = {m: c for m, c in self._claims.items() if c.instance_id in names and c.instance_id not in restarted}
        new = sorted(set(names) - {claim.instance_id for claim in kept.values()})
        claims = kept | {str(self._random.random()): Claim(instance_id=name) for name in new}
        self._generation += 1
        self._claims = {
            member: Claim(
                self._generation, tuple(share), Offer(), Needs(), claims[member].instance_id, told.last_shares
            )
            for member, (share, told) in share_out(claims, self._partitions).items()
        }
        before, self.shares = self.shares, {c.instance_id: set(c.partitions) for c in self._claims.values()}
        return sum(len(share - before.get(name, set())) for name, share in self.shares.items())

    @property
    def remembered(self):
        return next(iter(self._claims.values())).last_shares


@pytest.mark.parametrize(("workers", "partitions"), [(3, 12), (3, 4), (3, 8), (4, 6), (5, 32), (7, 5)])
def test_in_a_rolling_restart_each_gets_only_what_it_had_by_the_fewest_moves(workers, partitions):
    group, names = Group(partitions, Random(1)), [f"w{number}" for number in range(workers)]
    group.becomes([*names, "scaled-away"])
    group.becomes(names)
    for name in names * 2:
        had = group.shares[name]
        assert group.becomes(set(names) - {name}) == len(had)
        sizes = sorted(map(len, group.shares.values()))
        moved, even = group.becomes(names), sorted(map(len, group.shares.values()))
        assert group.shares[name] <= had and even[-1] - even[0] <= 1
        assert moved == partitions - sum(map(min, [0, *sizes], even))


def test_workers_that_were_away_together_get_their_own_back_in_any_order():
    group = Group(12, Random(1))
    group.becomes("abcd")
    before = dict(group.shares)
    for names in "cd", "bcd", "abcd":
        group.becomes(names)
    assert all(len(group.shares[name] & before[name]) == 3 for name in "bcd")
    group.becomes("ad")
    assert group.becomes("abcd") == 6 and all(group.shares[name] == before[name] for name in "bcd")


def test_workers_that_are_killed_and_come_back_during_a_rebalance_keep_their_shares():
    for partitions in range(1, 20):
        group = Group(partitions, Random(partitions))
        group.becomes("abcd")
        assert group.becomes("abcd", restarted="abc") == 0


def test_with_instance_ids_too_shares_are_even_and_move_no_more_than_they_must():
    random = Random(2)
    for _ in range(50):
        group = Group(partitions := random.randint(1, 40), random)
        for _ in range(10):
            names = random.sample("abcdefgh", random.randint(1, 8))
            held = sorted(len(group.shares.get(name, ())) for name in names)
            moved, sizes = group.becomes(names), sorted(map(len, group.shares.values()))
            assert sorted(number for share in group.shares.values() for number in share) == list(range(partitions))
            assert sizes[-1] - sizes[0] <= 1 and moved == partitions - sum(map(min, sizes, held))


def test_ids_that_never_come_back_are_forgotten():
    group = Group(4, Random(1))
    for number in range(100):
        group.becomes([f"pod-{number}", f"pod-{number + 1}"])
    assert "pod-98" in group.remembered and len(group.remembered) < 40

from random import Random

from stateflows_es.kafka.assignor import Claim, assign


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

"""Shares out partition numbers evenly, moving as few as it can."""

from collections.abc import Mapping

import msgspec


class Claim(msgspec.Struct, frozen=True):
    """What a member tells the group's leader."""

    generation: int = -1
    partitions: tuple[int, ...] = ()


def assign(claims: Mapping[str, Claim], partitions: int) -> dict[str, list[int]]:
    free = set(range(partitions))
    shares: dict[str, list[int]] = {}
    # Of two members that claim one partition, the one that was dropped from the group has the older generation.
    for member in sorted(claims, key=lambda member: (-claims[member].generation, member)):
        shares[member] = sorted(free.intersection(claims[member].partitions))
        free.difference_update(shares[member])

    even, spare = divmod(partitions, len(claims))
    richest_first = sorted(shares, key=lambda member: -len(shares[member]))
    quotas = {member: even + (rank < spare) for rank, member in enumerate(richest_first)}
    for member, share in shares.items():
        free.update(share[quotas[member] :])
        del share[quotas[member] :]
    unassigned = sorted(free)
    for member, share in shares.items():
        while len(share) < quotas[member]:
            share.append(unassigned.pop())
    return {member: sorted(share) for member, share in shares.items()}

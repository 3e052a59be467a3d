"""Shares out partition numbers among the workers that can run them: evenly, and moving as few as it can."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from stateflows_es.model.offers import Offer, version_ability

# Every member is sent the list, and ids that never come back must not make it grow without end.
_ABSENT_REMEMBERED = 32

LastShares = dict[str, tuple[int, ...]]
"""By instance id, the partitions that it has or, if it is away, had last. The longest away come last."""


class Needs(msgspec.Struct, frozen=True):
    """What the group has learnt. Every member is told, so it lasts while any of them does."""

    started_on: frozenset[str] = frozenset()
    """The versions that new instances have been given, and that any partition may therefore hold."""
    found: dict[int, frozenset[str]] = {}
    """By partition, what an event there has had to wait for."""


class Claim(msgspec.Struct, frozen=True):
    """What a member tells the group's leader."""

    generation: int = -1
    partitions: tuple[int, ...] = ()
    offer: Offer | None = Offer()
    """None for one that has come only to see who is there."""
    needs: Needs = Needs()
    instance_id: str | None = None
    last_shares: LastShares = {}


class Roster(msgspec.Struct, frozen=True):
    """What the leader tells every member, beside its share."""

    offers: tuple[Offer, ...] = ()
    needs: Needs = Needs()
    last_shares: LastShares = {}
    made_for: int | None = None
    """Which of the offers was this member's. One that takes a dead member's place is sent that one's roster."""
    handed_over: dict[str, frozenset[int]] = {}
    """By member id, the partitions that it takes from other members."""

    def is_made_for(self, offer: Offer | None) -> bool:
        return offer == (None if self.made_for is None else self.offers[self.made_for])


def share_out(claims: Mapping[str, Claim], partitions: int) -> dict[str, tuple[list[int], Roster]]:
    shares = assign(claims, partitions)
    present = {claim.instance_id: tuple(shares[member]) for member, claim in claims.items() if claim.instance_id}
    absent = [(name, share) for name, share in _last_shares(claims).items() if share and name not in present]
    roster = replace(roster_of(list(claims.values())), last_shares=present | dict(absent[:_ABSENT_REMEMBERED]))
    held = frozenset(number for claim in claims.values() for number in claim.partitions)
    told = {}
    for member, claim in claims.items():
        made_for = claim.offer and roster.offers.index(claim.offer)
        handed_over = {member: held.intersection(shares[member]).difference(claim.partitions)}
        told[member] = shares[member], replace(roster, made_for=made_for, handed_over=handed_over)
    return told


def roster_of(claims: Sequence[Claim]) -> Roster:
    """A need that nobody could meet is forgotten. The owner of a waiting event keeps telling it."""
    offers = tuple({msgspec.json.encode(claim.offer): claim.offer for claim in claims if claim.offer}.values())
    abilities = frozenset[str]().union(*(offer.abilities for offer in offers))
    started_on = {version_ability(*start) for offer in offers for start in offer.starts_among(offers).items()}
    found: dict[int, frozenset[str]] = {}
    for claim in claims:
        started_on |= claim.needs.started_on
        for number, needs in claim.needs.found.items():
            found[number] = found.get(number, frozenset()) | needs & abilities
    return Roster(offers, Needs(abilities & started_on, {number: needs for number, needs in found.items() if needs}))


def assign(claims: Mapping[str, Claim], partitions: int) -> dict[str, list[int]]:
    shares: dict[str, list[int]] = {member: [] for member in sorted(claims)}
    fit = _fittest(claims, partitions)
    free = {number for number in range(partitions) if fit[number]}
    last, present = _last_shares(claims), {claim.instance_id for claim in claims.values()}
    lenders = {number: name for name, share in reversed(last.items()) if name not in present for number in share}
    # Of two members that claim one partition, the one that was dropped from the group has the older generation.
    for member in sorted(shares, key=lambda member: -claims[member].generation):
        kept = (number for number in free.intersection(claims[member].partitions) if member in fit[number])
        shares[member] = sorted(kept, key=lambda number: (number in lenders, number))  # it gives from the end
        free.difference_update(shares[member])
    cached = {
        member: [n for n in last.get(claims[member].instance_id or "", ()) if n < partitions and member in fit[n]]
        for member in shares
        if claims[member].offer
    }
    _give_back(shares, free, cached)
    # An absent member's are spread evenly, so that it can get them all back.
    for number in sorted(free, key=lambda number: (len(fit[number]), lenders.get(number, ""), number)):
        shares[min(fit[number], key=lambda member: len(shares[member]))].append(number)
    while move := _next_move(shares, fit):
        giver, taker, number = move
        shares[giver].remove(number)
        shares[taker].append(number)
    return {member: sorted(share) for member, share in shares.items()}


def _last_shares(claims: Mapping[str, Claim]) -> LastShares:
    return max(claims.values(), key=lambda claim: claim.generation).last_shares


def _give_back(shares: Mapping[str, list[int]], free: set[int], cached: Mapping[str, list[int]]) -> None:
    """Of the moves that evenness takes anyway, makes those that bring a partition back to its cache."""
    holders = {number: member for member in cached for number in shares[member]}
    returns = [(number, taker) for taker in cached for number in cached[taker] if holders.get(number) != taker]
    owed, total = Counter(holders.get(number) for number, _ in returns), len(holders) + len(free)

    def rank(member: str) -> tuple[bool, bool, int]:
        """The first get the larger shares."""
        spare = len(shares[member]) - total // len(cached)
        return spare <= 0, spare + len(free.intersection(cached[member])) <= 0, owed[member] - spare

    quotas = {member: len(range(place, total, len(cached))) for place, member in enumerate(sorted(cached, key=rank))}
    for number, taker in sorted(returns, key=lambda each: each[0] not in free):
        giver = holders.get(number)
        if len(shares[taker]) >= quotas[taker] or (giver and len(shares[giver]) <= quotas[giver]):
            continue
        (shares[giver] if giver else free).remove(number)
        shares[taker].insert(0, number)
        holders[number] = taker


def _fittest(claims: Mapping[str, Claim], partitions: int) -> list[list[str]]:
    """By partition, the members that lack the least for it."""
    needs = roster_of(list(claims.values())).needs
    offers = {member: offer for member in sorted(claims) if (offer := claims[member].offer)}
    abilities = {member: offer.abilities for member, offer in offers.items()}
    unsafe = {member: len(needs.started_on.intersection(offer.lacks)) for member, offer in offers.items()}
    fit = []
    for number in range(partitions):
        found = needs.found.get(number, frozenset())
        lacks = {member: (len(found - abilities[member]), unsafe[member]) for member in offers}
        least = min(lacks.values(), default=None)
        fit.append([member for member in offers if lacks[member] == least])
    return fit


def _next_move(shares: Mapping[str, list[int]], fit: list[list[str]]) -> tuple[str, str, int] | None:
    by_wealth = sorted(shares, key=lambda member: len(shares[member]))
    for giver in reversed(by_wealth):
        for taker in by_wealth:
            if len(shares[taker]) + 1 >= len(shares[giver]):
                break
            for number in reversed(shares[giver]):
                if taker in fit[number]:
                    return giver, taker, number
    return None

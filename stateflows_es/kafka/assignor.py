"""Shares out partition numbers among the workers that can run them: evenly, and moving as few as it can."""

from collections.abc import Mapping, Sequence

import msgspec

from stateflows_es.model.offers import Offer, version_ability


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


class Roster(msgspec.Struct, frozen=True):
    """What the leader tells every member, beside its share."""

    offers: tuple[Offer, ...] = ()
    needs: Needs = Needs()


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
    # Of two members that claim one partition, the one that was dropped from the group has the older generation.
    for member in sorted(shares, key=lambda member: -claims[member].generation):
        shares[member] = [n for n in sorted(free.intersection(claims[member].partitions)) if member in fit[n]]
        free.difference_update(shares[member])
    for number in sorted(free, key=lambda number: (len(fit[number]), number)):
        shares[min(fit[number], key=lambda member: len(shares[member]))].append(number)
    while move := _next_move(shares, fit):
        giver, taker, number = move
        shares[giver].remove(number)
        shares[taker].append(number)
    return {member: sorted(share) for member, share in shares.items()}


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

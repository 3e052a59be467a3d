"""Whether a worker's code may join what is deployed, and what the catalog is to say afterwards."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stateflows_es.app import App
from stateflows_es.model.errors import DefinitionError
from stateflows_es.model.offers import Offer, definition_ability
from stateflows_es.runtime.versions import offer_of
from stateflows_es.versions.census import Partitions, Tally, take_census
from stateflows_es.versions.compatibility import (
    Description,
    Version,
    describe_app,
    described_in,
    idle_upcasters,
    incompatibilities,
)
from stateflows_es.wire.catalog import Amendment, Catalog, definition_key

logger = logging.getLogger("stateflows")

_REMEMBERED = 100
# More forms of one version than this hardly run side by side.
_OFFERED = 3
_HOW_TO_CHANGE = (
    "Keep the version as it was, and make the change in a new one with a migration; for an event, add an upcaster. If "
    "no stored instance and no sender depends on it, run `stateflows versions accept`"
)
_KEEP_ONE = (
    "If instances are on it, this code cannot start again once the last such worker has gone; `stateflows schemas "
    "check` counts them"
)


class Admission(NamedTuple):
    amendments: list[Amendment]
    offer: Offer


async def admit(
    app: App, catalog: Catalog, live: Callable[[], Awaitable[Sequence[Offer]]], partitions: Partitions
) -> Admission:
    """Raises `DefinitionError` if not. `live` and `partitions` are used only if the app lacks a deployed version."""
    own, deployed = describe_app(app), described_in(catalog)
    _refuse_changes(app, deployed, own)
    for warning in (warning for each in own.values() for warning in idle_upcasters(each)):
        logger.warning("%s", warning)
    amendments = [entry for entry in _succeeding(deployed, own) if entry not in catalog]
    missing = [each for version, each in deployed.items() if version not in own and not each.vacant]
    offer = replace(offer_of(app._pipelines), definitions=tuple(_forms(deployed, own)))
    if not missing:
        return Admission(amendments, offer)

    others = await live()
    if clashes := list(_clashes(offer, others, missing)):
        advice = "Deploy code with both versions first, or stop those workers"
        raise _refusal(app, "it cannot work beside the running workers", clashes, advice)
    # A newer version's instances can stay with the workers that have it. An older one's must be gone by now, or a
    # rolling deployment would take their workers away one by one.
    left = [each for each in missing if not _is_dropped(each, offer) and any(_has(other, each) for other in others)]
    gone = [each for each in missing if each not in left]
    if stored := [each for each in gone if each.data is not None]:
        logger.info("looking for instances of %s, which this code lacks", ", ".join(map(str, stored)))
        tallies = await take_census(partitions)
        if stranded := [_stranded(each, tallies[each.key], offer) for each in stored if each.key in tallies]:
            raise _refusal(app, "it lacks a version that instances are still on", stranded, "")
    for each in gone:
        # Events for a newer version or class go on waiting for it.
        amendments.append(
            (definition_key(*each.key), None) if _is_dropped(each, offer) else replace(each, vacant=True).entry
        )
    if left:
        logger.warning(
            "this worker lacks %s, whose events need one that has it. %s", ", ".join(map(str, left)), _KEEP_ONE
        )
    return Admission(amendments, replace(offer, lacks=tuple(str(each) for each in left if each.data is not None)))


def require_compatible(app: App, catalog: Catalog) -> None:
    """The part of `admit` that needs only the catalog, so that most refusals come before the lifespan starts."""
    _refuse_changes(app, described_in(catalog), describe_app(app))


def _refuse_changes(app: App, deployed: Mapping[Version, Description], own: Mapping[Version, Description]) -> None:
    if changes := list(changes_to(deployed, own)):
        raise _refusal(app, "it changes a deployed version incompatibly", changes, _HOW_TO_CHANGE)


def changes_to(deployed: Mapping[Version, Description], own: Mapping[Version, Description]) -> Iterator[str]:
    """Code that has been here before may come back without the newer events, which then wait for their worker."""
    for version, new in own.items():
        if (old := deployed.get(version)) is not None and not old.vacant:
            yield from incompatibilities(old, new, events=new.fingerprint not in old.earlier)


def acceptance(app: App, catalog: Catalog) -> list[Amendment]:
    """What makes the catalog describe this code and nothing else."""
    own = describe_app(app)
    forgotten: list[Amendment] = [
        (definition_key(*version), None) for version in catalog.definitions if version not in own
    ]
    return [*(each.entry for each in own.values()), *forgotten]


def _succeeding(deployed: Mapping[Version, Description], own: Mapping[Version, Description]) -> Iterator[Amendment]:
    for version, new in own.items():
        if (old := deployed.get(version)) is None or old.vacant:
            yield new.entry
        elif new.fingerprint not in (old.fingerprint, *old.earlier):
            yield replace(new, earlier=[*old.earlier, old.fingerprint][-_REMEMBERED:]).entry


def _forms(deployed: Mapping[Version, Description], own: Mapping[Version, Description]) -> Iterator[str]:
    """With those that it succeeds, so that a partition that has asked for one of them can move on."""
    for version, new in own.items():
        old = deployed.get(version)
        line = [*((*old.earlier, old.fingerprint) if old else ()), new.fingerprint]
        for fingerprint in line[: line.index(new.fingerprint) + 1][-_OFFERED:]:
            yield definition_ability(*version, fingerprint)


def _is_dropped(missing: Description, offer: Offer) -> bool:
    """Whether this code has left it behind, rather than not yet got to it."""
    return missing.version < max(offer.versions.get(missing.root or missing.class_key, ()), default=0)


def _has(offer: Offer, description: Description) -> bool:
    return description.version in offer.versions.get(description.class_key, ())


def _clashes(offer: Offer, others: Sequence[Offer], missing: list[Description]) -> Iterator[str]:
    for each in missing:
        name = each.class_key
        if each.root or each.data is None or name not in offer.versions:
            continue
        if _is_dropped(each, offer) and any(other.starts_among(others).get(name) == each.version for other in others):
            yield f"they start new instances on {each}, which this code lacks"
        elif any(_has(other, each) and name not in offer.starts_among([other]) for other in others):
            yield f"one has {each}, and no version of it that this code has"


def _stranded(missing: Description, tally: Tally, offer: Offer) -> str:
    root = missing.root or missing.class_key
    if root not in offer.versions:
        advice = "Put the behavior back or, to abandon them, run `stateflows versions accept`"
    elif missing.version in offer.versions[root]:
        advice = f"Put it back into version {missing.version} of {root}, and leave it out of a new version"
    else:
        command = f"stateflows migrate --behavior {root} --version {missing.version} --to {max(offer.versions[root])}"
        advice = f"Put that version back with a migration from it, run `{command}`, and then remove it"
    return f"{missing} has {tally}, such as {tally.example}. {advice}"


def _refusal(app: App, why: str, details: list[str], advice: str) -> DefinitionError:
    lines = "\n  ".join([f"the app {app.name!r} cannot start, since {why}:", *details])
    return DefinitionError(f"{lines}\n{advice}".rstrip())

"""The migrations between the versions of an app's classes, and the mistakes in them."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from stateflows_es.behaviors.behavior import Behavior
from stateflows_es.behaviors.chartless import Function
from stateflows_es.behaviors.refitting import Migration, mistakes_in_keeping

Classes: TypeAlias = Mapping[str, Mapping[int, Behavior]]
Steps: TypeAlias = dict[tuple[int, int], Migration]
"""By the version before and the version after."""


def steps_of(class_key: str, classes: Classes) -> Steps:
    """An embedded behavior or a related entity takes the steps of its root, even to a version that lacks it.

    A migration from a version that the app no longer has is no mistake, and no step.
    """
    versions = classes[class_key]
    lineage = next(iter(versions.values()))._lineage
    if not lineage:
        declared = ((migration, new) for new in versions.values() for migration in new._migrations)
        return {(each.source.version, new.version): each for each, new in declared if each.source.version in versions}
    steps: Steps = {}
    for (before, after), of_root in steps_of(lineage[-1], classes).items():
        if (old := versions.get(before)) is not None:
            own = versions[after]._migrations if after in versions else []
            same = (migration for migration in own if migration.source._seal is old._seal)
            steps[before, after] = next(same, Migration(old, of_root.site))
    return steps


def mistakes_in_declarations(new: Behavior) -> Iterator[str]:
    sources = []
    for migration in new._migrations:
        old, site = migration.source, migration.site
        if not isinstance(old, Behavior) or old.kind != new.kind or (old.name != new.name and not new._lineage):
            yield f"{site}: migrate() takes another version of the {new.kind} {new._own_name}, not {old!r}"
            continue
        if old._seal is new._seal or (old.version == new.version and not new._lineage):
            yield f"{site}: {new._own_name} would migrate from version {old.version} to itself"
        if (source := old._seal if new._lineage else old.version) in sources:
            yield f"{site}: the migration from {old!r} is declared twice"
        sources.append(source)
        if migration.function is not None:
            yield from Function(migration.function, site).mistakes("a migration", "old", may_await=False)
        if not (isinstance(migration.parts, Mapping) and isinstance(migration.state_data, Mapping)):
            yield f"{site}: migrate() takes dictionaries, such as states={{old: new}}"


def mistakes_in_steps(classes: Classes) -> Iterator[str]:
    """Only for definitions without other mistakes."""
    for class_key, versions in classes.items():
        for (before, after), migration in steps_of(class_key, classes).items():
            if (new := versions.get(after)) is None:
                continue
            old = versions[before]
            mistakes = list(new._mistakes_in_migration(old, migration))
            if migration.function is None and not old._policy.stateless:
                kinds = old._outline().data_type, new._outline().data_type
                mistakes += (f"{each}; give the migration a function" for each in mistakes_in_keeping(*kinds))
            if new._policy.stateless and not old._policy.stateless and not new._lineage:
                mistakes.append("a stateless action has nowhere to keep an instance; reset them")
            hint = "" if migration in new._migrations else f" (declare one with migrate() on {new._own_name})"
            yield from (f"{migration.site}: from v{before} to v{after} of {new.name}, {m}{hint}" for m in mistakes)

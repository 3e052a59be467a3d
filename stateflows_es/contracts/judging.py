"""Whether an app can take the place of what was exported or deployed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from stateflows_es.app import App
from stateflows_es.contracts.export import Directory, Entry
from stateflows_es.contracts.messages import Message, messages_of
from stateflows_es.contracts.resolution import avro_changes
from stateflows_es.contracts.writers import derived
from stateflows_es.versions.admission import changes_to
from stateflows_es.versions.census import Partitions, take_census
from stateflows_es.versions.comparison import schema_changes
from stateflows_es.versions.compatibility import (
    Description,
    Version,
    describe_app,
    described_in,
    idle_upcasters,
    incompatibilities,
)
from stateflows_es.wire.avro_types import EventSchema
from stateflows_es.wire.catalog import Catalog

Level = Literal["incompatible", "warning"]


class Finding(NamedTuple):
    level: Level
    format: Literal["json-schema", "avro"]
    message: str


async def judge_deployment(catalog: Catalog, partitions: Partitions, app: App) -> list[Finding]:
    """The partitions are read only if the app lacks a version that may have instances."""
    deployed, own = described_in(catalog), describe_app(app)
    findings = list(_in_definitions(deployed, own))
    if gone := [each for each in _gone(deployed, own) if each.data is not None]:
        tallies = await take_census(partitions)
        for each in gone:
            if tally := tallies.get(each.key):
                stranded = f"{each} is gone, and has {tally}, such as {tally.example}"
                findings.append(Finding("incompatible", "json-schema", stranded))
    return findings


def _gone(before: Mapping[Version, Description], after: Mapping[Version, Description]) -> list[Description]:
    return [old for version, old in sorted(before.items()) if version not in after and not old.vacant]


def _in_definitions(
    before: Mapping[Version, Description], after: Mapping[Version, Description], if_gone: Level = "warning"
) -> Iterator[Finding]:
    """Within a version these are the checks of a worker that starts. A new version is free to differ."""
    yield from (Finding("incompatible", "json-schema", change) for change in changes_to(before, after))
    yield from (Finding("warning", "json-schema", idle) for each in after.values() for idle in idle_upcasters(each))
    for version in sorted(before.keys() & after.keys()):
        yield from _in_upcasters(before[version], after[version])
    newest = {class_key: after[class_key, version] for class_key, version in sorted(after)}
    newest_before = {class_key: before[class_key, version] for class_key, version in sorted(before)}
    for class_key, old in newest_before.items():
        if (new := newest.get(class_key)) is None:
            yield Finding(
                "warning" if old.root else if_gone, "json-schema", f"{class_key} is gone, and its events will not run"
            )
        elif new.version != old.version:
            for change in incompatibilities(Description(class_key, old.version, old.events), new):
                yield Finding("warning", "json-schema", f"{change}, which matters to the senders of v{old.version}")


def _in_upcasters(old: Description, new: Description) -> Iterator[Finding]:
    """A worker starts without one, since no one can tell when the last old event has gone."""
    for name, schemas in old.upcasts.items():
        readers = [*new.upcasts.get(name, ()), *([new.events[name]] if name in new.events else ())]
        if any(all(schema_changes(schema, reader, name, stored=True) for reader in readers) for schema in schemas):
            risk = "which senders, waiting events and a replay may still need"
            yield Finding("warning", "json-schema", f"{new}: an upcaster no longer reads an earlier {name}, {risk}")


def judge_export(directory: Directory, app: App) -> list[Finding]:
    entries, messages = directory.index().messages, messages_of(app)
    exported, own = directory.definitions(), describe_app(app)
    findings = [
        Finding("warning", "json-schema", f"{each} is gone, so no instance may be left on it")
        for each in _gone(exported, own)
        if each.data is not None
    ]
    findings += _in_definitions(exported, own, if_gone="incompatible")
    for entry in entries:
        if entry.avro is not None:
            findings += _in_avro(entry, directory.avro(entry.avro), messages)
    outputs: dict[tuple[str, str], list[Any]] = {}
    for entry in entries:
        if entry.json_schema is not None and entry.role in ("response", "notification"):
            outputs.setdefault((entry.role, entry.name), []).append(directory.read(entry.json_schema, dict[str, Any]))
    for (role, name), schemas in outputs.items():
        findings += _in_output(role, name, schemas, messages)
    return list(dict.fromkeys(findings))


def _in_avro(entry: Entry, old: EventSchema, messages: Sequence[Message]) -> Iterator[Finding]:
    name = entry.name
    for version in entry.behaviors:
        takers = [each for each in messages if (each.role, each.name) == ("event", name) and version in each.behaviors]
        readers = [derived(name, each.model) for each in takers if each.avro is not None]
        if not readers:
            yield from (Finding("incompatible", "avro", each.avro_error) for each in takers)
            continue
        verdicts = [avro_changes(old.root, reader.root, name) for reader in readers]
        if all(verdicts):
            for change in verdicts[0]:
                yield Finding("incompatible", "avro", f"{version[0]} v{version[1]}: in Avro, the event {change}")
        elif all(reader.fingerprint != old.fingerprint for reader in readers):
            advice = f"keep {entry.avro} in STATEFLOWS_SCHEMA_DIR while senders use it"
            yield Finding("warning", "avro", f"the event {name} has a new Avro fingerprint, so {advice}")


def _in_output(role: str, name: str, earlier: Sequence[Any], messages: Sequence[Message]) -> Iterator[Finding]:
    """Here the old schema is the reader's, and the new one the writer's."""
    title = f"the response to {name}" if role == "response" else f"the notification {name}"
    current = [each for each in messages if (each.role, each.name) == (role, name)]
    if not current and role == "notification":
        yield Finding("warning", "json-schema", f"{title} seems no longer to be published")
    for message in current:
        for change in min((schema_changes(message.json_schema, old, "") for old in earlier), key=len):
            # Its sentence takes the reader for the newer of the two, so only its path is of use.
            path = re.split(r" (?:is|was|can|has|no) ", change.removeprefix("a key of "))[0]
            field = f" in {path.removeprefix('.')}" if path else ""
            yield Finding("incompatible", "json-schema", f"{title} has changed{field}, and no longer fits its readers")

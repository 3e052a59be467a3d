"""`stateflows diagram`."""

import sys
from collections import Counter
from collections.abc import Collection
from contextlib import aclosing
from enum import StrEnum
from typing import Annotated, Any

import typer
import uvloop

from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, app_from, settings_from
from stateflows_es.cli.output import print_json
from stateflows_es.diagrams.definitions import Name, definitions_of
from stateflows_es.diagrams.mermaid import to_mermaid
from stateflows_es.diagrams.picture import picture_of
from stateflows_es.diagrams.plantuml import to_plantuml
from stateflows_es.kafka.log import open_log
from stateflows_es.model.errors import StateflowsError, UsageError, excerpt
from stateflows_es.model.keys import Key, class_key
from stateflows_es.replay.export import export_partition
from stateflows_es.settings import Settings
from stateflows_es.wire.records import home_of


class Format(StrEnum):
    MERMAID = "mermaid"
    PLANTUML = "plantuml"


_WRITERS = {Format.MERMAID: to_mermaid, Format.PLANTUML: to_plantuml}


def diagram(
    subject: Annotated[
        str | None,
        typer.Argument(metavar="[BEHAVIOR|KEY]", help="A behavior's name, or an instance's key.", show_default=False),
    ] = None,
    language: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.MERMAID,
    version: Annotated[int | None, typer.Option(help="Of the behavior; by default the newest.")] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a state machine's or an activity's diagram. Given an instance's key, mark what is active."""
    loaded = app_from(app)
    if not (definitions := definitions_of(loaded)):
        raise UsageError(f"the app {loaded.name} has no state machine or activity to draw")
    chosen, key = _choose(definitions, subject)
    name, versions, instance = chosen.name, definitions[chosen], {}
    listed = ", ".join(map(str, sorted(versions)))
    if key is not None:
        if version is not None:
            raise UsageError("an instance is drawn on its own version, so leave out --version")
        instance = uvloop.run(_read_instance(settings_from(servers, prefix), loaded.name, key))
        version = instance["version"]
        if version not in versions:
            raise StateflowsError(f"{key} is on version {version}, which the app does not have; it has {listed}")
    version = max(versions) if version is None else version
    if version not in versions:
        raise UsageError(f"{excerpt(name)} has no version {version}; it has {listed}")

    title = key or name
    title += f", version {version}" if len(versions) > 1 else ""
    text = _WRITERS[language](picture_of(title, versions[version], instance.get("states", ())))
    if as_json:
        about = {"behavior": class_key(*chosen), "version": version, "format": language}
        print_json(({"key": key} if key else {}) | about | {"diagram": text})
    else:
        sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.flush()  # a full disk must fail the command


def _choose(names: Collection[Name], subject: str | None) -> tuple[Name, str | None]:
    """A behavior, and the canonical key if the subject is an instance."""
    uses = Counter(each.name for each in names)
    choices = {each: excerpt(each.name if uses[each.name] == 1 else class_key(*each)) for each in names}
    # Kind/Name comes first, so that a behavior which is named like that hides no other.
    found = [each for each in names if subject in (None, class_key(*each))]
    found = found or [each for each in names if subject == each.name]
    if len(found) == 1:
        return found[0], None
    if found or subject is None:
        raise UsageError(f"name the behavior to draw: one of {', '.join(choices[each] for each in found)}")
    if subject.count("/") > 1:
        key = Key.parse(subject)
        if (name := Name(key.kind, key.name)) in names:
            return name, str(key)
        subject = class_key(*name)
    raise UsageError(
        f"the app has no state machine or activity {excerpt(subject)}; it has {', '.join(choices.values())}"
    )


async def _read_instance(settings: Settings, app_name: str, key: str) -> dict[str, Any]:
    """From its partition, so no worker is needed."""
    async with open_log(settings, app_name) as log:
        layout = await log.layout()
        async with aclosing(export_partition(log, layout, home_of(key.encode(), layout.partitions))) as lines:
            async for line in lines:
                if line["key"] == key:
                    return line
    raise StateflowsError(f"{key} is not initialized, so it has nothing to mark")

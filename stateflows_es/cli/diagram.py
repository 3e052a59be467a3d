"""`stateflows diagram`."""

import sys
from contextlib import aclosing
from enum import StrEnum
from typing import Annotated, Any

import typer
import uvloop

from stateflows_es.app import App
from stateflows_es.behaviors.machines.blueprint import Blueprint
from stateflows_es.behaviors.machines.engine import MachineEngine
from stateflows_es.behaviors.machines.machine import StateMachine
from stateflows_es.cli.options import AppOption, JsonOption, PrefixOption, ServersOption, app_from, settings_from
from stateflows_es.cli.output import print_json
from stateflows_es.diagrams.mermaid import to_mermaid
from stateflows_es.diagrams.picture import picture_of
from stateflows_es.diagrams.plantuml import to_plantuml
from stateflows_es.kafka.log import open_log
from stateflows_es.model.errors import StateflowsError, UsageError, excerpt
from stateflows_es.model.keys import Key, class_key
from stateflows_es.replay.export import export_partition
from stateflows_es.settings import Settings
from stateflows_es.wire.records import home_of

Machines = dict[str, dict[int, Blueprint]]
"""By name and version."""


class Format(StrEnum):
    MERMAID = "mermaid"
    PLANTUML = "plantuml"


_WRITERS = {Format.MERMAID: to_mermaid, Format.PLANTUML: to_plantuml}


def diagram(
    subject: Annotated[
        str | None,
        typer.Argument(metavar="[BEHAVIOR|KEY]", help="A machine's name, or an instance's key.", show_default=False),
    ] = None,
    language: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.MERMAID,
    version: Annotated[int | None, typer.Option(help="Of the machine; by default the newest.")] = None,
    app: AppOption = None,
    servers: ServersOption = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a state machine's diagram. Given an instance's key, mark its active states."""
    loaded = app_from(app)
    machines = _machines_of(loaded)
    name, key = _choose(machines, subject)
    versions, instance = machines[name], {}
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
        about = {"behavior": class_key(StateMachine.kind, name), "version": version, "format": language}
        print_json(({"key": key} if key else {}) | about | {"diagram": text})
    else:
        sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.flush()  # a full disk must fail the command


def _machines_of(app: App) -> Machines:
    machines: Machines = {}
    for pipeline in app._pipelines.values():
        for version, engine in pipeline.engines.items():
            if isinstance(engine, MachineEngine):
                machines.setdefault(engine._machine.name, {})[version] = engine._machine
    if not machines:
        raise UsageError(f"the app {app.name} has no state machine to draw")
    return machines


def _choose(machines: Machines, subject: str | None) -> tuple[str, str | None]:
    """A machine's name, and the canonical key if the subject is an instance."""
    choices = ", ".join(map(excerpt, machines))
    if subject is None:
        if len(machines) > 1:
            raise UsageError(f"name the machine to draw: one of {choices}")
        return next(iter(machines)), None
    for name in machines:
        if subject in (name, class_key(StateMachine.kind, name)):
            return name, None
    if subject.count("/") > 1:
        key = Key.parse(subject)
        if key.kind == StateMachine.kind and key.name in machines:
            return key.name, str(key)
        subject = class_key(key.kind, key.name)
    raise UsageError(f"the app has no state machine {excerpt(subject)}; it has {choices}")


async def _read_instance(settings: Settings, app_name: str, key: str) -> dict[str, Any]:
    """From its partition, so no worker is needed."""
    async with open_log(settings, app_name) as log:
        layout = await log.layout()
        async with aclosing(export_partition(log, layout, home_of(key.encode(), layout.partitions))) as lines:
            async for line in lines:
                if line["key"] == key:
                    return line
    raise StateflowsError(f"{key} is not initialized, so it has no states to mark")

"""`stateflows demo`: the fines example on a throwaway Kafka, with a worker killed midway."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
import uvloop

from stateflows_es.cli.output import print_text, progress_bar
from stateflows_es.kafka.admin import create_topics
from stateflows_es.kafka.log import KafkaLog, open_log
from stateflows_es.kafka_security import drop_security_variables
from stateflows_es.loading.rows import UnreadableFile, read_rows
from stateflows_es.loading.sender import Load
from stateflows_es.local.broker import Broker
from stateflows_es.model.errors import StateflowsError
from stateflows_es.model.keys import Key
from stateflows_es.model.topics import Layout, Topic
from stateflows_es.replay.export import export_partition
from stateflows_es.runtime.reading import read_through
from stateflows_es.settings import Settings

_EXAMPLE = "stateflows_es._fines"
_BEHAVIOR = "StateMachine/Fine"
_PARTITIONS = 4
# The next worker waits this long for the group to give up on the killed one.
_TIMEOUT_SECONDS = "3"


def demo(
    log: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="A real log, with the columns case_id, activity, cents, dismissal.",
        ),
    ] = None,
    fines: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many fines to make up.")] = 25_000,
    seed: Annotated[int, typer.Option(help="Of the made-up traffic.")] = 1,
) -> None:
    """Run traffic fines through real Kafka, kill the worker midway, and check that the result is exact."""
    drop_security_variables()
    with tempfile.TemporaryDirectory(prefix="stateflows-demo-") as scratch:
        directory = Path(scratch)
        if log is None:
            log = directory / "fines.csv"
            import_module(f"{_EXAMPLE}.traffic").write_log(log, fines, seed)
        expected = import_module(f"{_EXAMPLE}.oracle").Expected(_plain_rows(log))
        print_text(
            f"Worked out, without the engine, what {expected.events:,} events must do to "
            f"{len(expected.instances):,} fines."
        )
        broker = Broker(directory / "kafka", properties={"group.min.session.timeout.ms": "1000"})
        try:
            settings = Settings.read(bootstrap_servers=broker.start(), prefix="fines")
            is_exact = uvloop.run(_run(settings, directory, log, expected))
        finally:
            broker.stop(wipe=True)
    raise typer.Exit(0 if is_exact else 1)


def _rows(path: Path) -> Iterator[Any]:
    types = import_module(f"{_EXAMPLE}.app").app._pipelines[_BEHAVIOR].newest.event_types
    with path.open("rb") as file:
        try:
            yield from read_rows(file, instance_column="case_id", type_column="activity", types=types)
        except UnreadableFile as error:
            raise StateflowsError(f"{path}: {error}") from None


def _plain_rows(path: Path) -> Iterator[tuple[str, str, int, str]]:
    for row in _rows(path):
        fields = json.loads(row.data)
        yield row.instance, row.type, fields.get("cents", 0), fields.get("dismissal", "")


async def _run(settings: Settings, directory: Path, path: Path, expected: Any) -> bool:
    async with open_log(settings, "fines") as log:
        layout = await create_topics(log, _PARTITIONS)
        load = Load(log, path.name, _BEHAVIOR)
        with progress_bar("Loading") as show:
            await load.run(_rows(path), lambda: show(load.sent, expected.events))
        print_text(f"Loaded them onto {_PARTITIONS} partitions of Apache Kafka at {settings.bootstrap_servers}.")

        await _work(log, directory, expected.events, kill_at=expected.events // 3)
        shutil.rmtree(directory / "state", ignore_errors=True)
        done = sum(instance["revision"] for instance in (await _export(log, layout)).values())
        print_text(
            f"Killed the worker with SIGKILL and wiped its disk, with {done:,} events committed and "
            f"{expected.events - done:,} to go."
        )

        began = time.monotonic()
        await _work(log, directory, expected.events, kill_at=None)
        print_text(f"A new worker restored the state from Kafka and finished in {time.monotonic() - began:.1f} s.")
        return _report(await _export(log, layout), await _receipts(log, layout), expected)


async def _work(log: KafkaLog, directory: Path, events: int, kill_at: int | None) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("STATEFLOWS_")} | {
        "STATEFLOWS_APP": f"{_EXAMPLE}.app:app",
        "STATEFLOWS_BOOTSTRAP_SERVERS": log.settings.bootstrap_servers,
        "STATEFLOWS_STATE_DIR": str(directory / "state"),
        "STATEFLOWS_SESSION_TIMEOUT": _TIMEOUT_SECONDS,
        "STATEFLOWS_TRANSACTION_TIMEOUT": _TIMEOUT_SECONDS,
    }
    command = [
        sys.executable,
        "-m",
        "stateflows_es",
        "worker",
        *(["--until-idle"] if kill_at is None else []),
    ]
    output = directory / "worker.log"
    with output.open("w") as sink, progress_bar("Running events") as show:
        process = subprocess.Popen(command, env=environment, cwd=directory, stdout=sink, stderr=sink)
        try:
            while process.poll() is None:
                journaled = sum([await log.end((Topic.JOURNAL, number)) for number in range(_PARTITIONS)])
                show(journaled, events)
                if kill_at is not None and journaled >= kill_at:
                    return
                await asyncio.sleep(0.05)
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        raise StateflowsError(f"the worker failed:\n{output.read_text()}")


async def _export(log: KafkaLog, layout: Layout) -> dict[str, Any]:
    return {
        Key.parse(line["key"]).instance: {
            "revision": line["revision"],
            "states": list(line["states"]),
            "data": json.loads(bytes(line["data"])),
        }
        for partition in range(layout.partitions)
        async for line in export_partition(log, layout, partition)
    }


async def _receipts(log: KafkaLog, layout: Layout) -> dict[str, list[Any]]:
    receipts: dict[str, list[Any]] = {}
    for place in ((Topic.NOTIFICATIONS, partition) for partition in range(layout.partitions)):
        async for fetched in read_through(log, layout, place, *await log.bounds(place)):
            for record in fetched.records:
                assert record.key is not None and record.value is not None
                receipts.setdefault(Key.parse(record.key.decode()).instance, []).append(json.loads(record.value))
    return receipts


def _report(instances: dict[str, Any], receipts: dict[str, list[Any]], expected: Any) -> bool:
    wanted, got = _totals(expected.instances, expected.receipts), _totals(instances, receipts)
    print_text("")
    print_text(f"{'':<24}{'expected':>16}{'in Kafka':>16}")
    for label in wanted | got:
        print_text(f"{label:<24}{wanted.get(label, 0):>16,}{got.get(label, 0):>16,}")
    print_text("")
    wrong = [
        name
        for name in expected.instances.keys() | instances.keys()
        if (instances.get(name), receipts.get(name)) != (expected.instances.get(name), expected.receipts.get(name))
    ]
    if wrong:
        print_text(f"NOT EXACT: {len(wrong):,} fines differ, such as {min(wrong)}.")
    else:
        print_text(
            f"Exact: all {len(instances):,} fines match in states, data and receipts. Nothing was lost or repeated."
        )
    return not wrong


def _totals(instances: dict[str, Any], receipts: dict[str, list[Any]]) -> dict[str, int]:
    lines = instances.values()
    endings = Counter("Open" if line["states"][0] == "Open" else line["states"][-1] for line in lines)
    return {
        "events applied": sum(line["revision"] for line in lines),
        **{f"fines {ending}": count for ending, count in sorted(endings.items())},
        **{
            f"{field}, in cents": sum(line["data"][field] for line in lines) for field in ("amount", "expenses", "paid")
        },
        "receipts published": sum(map(len, receipts.values())),
    }

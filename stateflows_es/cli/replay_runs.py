"""Runs a replay for the command: in this process, or a partition at a time in several."""

import gc
import multiprocessing
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import msgspec
import uvloop

from stateflows_es.behaviors.services import Services
from stateflows_es.cli.options import app_from
from stateflows_es.hosting import open_services
from stateflows_es.kafka.log import open_log
from stateflows_es.model.errors import StateflowsError
from stateflows_es.replay.differences import Difference, Groups
from stateflows_es.replay.following import describe_cut
from stateflows_es.replay.judge import Code
from stateflows_es.replay.past import unknown_key
from stateflows_es.replay.replaying import plan_replay, replay_partition
from stateflows_es.replay.review import Tally
from stateflows_es.replay.saved import replay_file
from stateflows_es.settings import Settings

Sink = IO[bytes] | None
"""Gets a line of JSON for each difference."""


@dataclass(frozen=True)
class Order:
    app: str | None
    """Its reference, by which each process imports it."""
    settings: Settings
    key: str | None = None
    newest: bool = False
    with_services: bool = False
    is_partial: bool = False


@dataclass
class Findings:
    groups: Groups = field(default_factory=Groups)
    tally: Tally = field(default_factory=Tally)
    cuts: list[str] = field(default_factory=list)
    """What retention has removed."""

    def note(self, difference: Difference, sink: Sink) -> None:
        self.groups.add(difference)
        if sink is not None:
            sink.write(msgspec.json.encode(difference._line()) + b"\n")


@asynccontextmanager
async def open_code(order: Order) -> AsyncIterator[Code]:
    app = app_from(order.app)
    # Turns make many short-lived objects and few cycles, and this process is ours to tune.
    gc.freeze()
    gc.set_threshold(50_000)
    async with open_services(app) if order.with_services else nullcontext(Services()) as services:
        yield Code(app, services, order.newest, patience=order.settings.turn_timeout)


async def replay_saved_file(order: Order, path: Path, sink: Sink) -> Findings:
    findings = Findings()
    async with open_code(order) as code:
        for difference in await replay_file(path, code, findings.tally, order.key):
            findings.note(difference, sink)
    return findings


async def replay_share(
    order: Order, partitions: list[int] | None, sink: Sink, on_progress: Callable[[float], None]
) -> Findings:
    findings, key = Findings(), order.key
    async with open_code(order) as given, open_log(order.settings, given.app.name) as log:
        layout, numbers, code = await plan_replay(log, given, key, partitions, is_partial=order.is_partial)
        for done, number in enumerate(numbers):
            if order.is_partial and (cut := await describe_cut(log, layout, number)):
                findings.cuts.append(cut)

            def show(share: float, done: int = done) -> None:
                on_progress((done + share) / len(numbers))

            async with aclosing(replay_partition(log, layout, number, code, findings.tally, key, show)) as differences:
                async for difference in differences:
                    findings.note(difference, sink)
        if key is not None and not findings.tally.turns:
            raise await unknown_key(log, layout, key)
    return findings


def share_out(order: Order, processes: int, sink: Sink, on_progress: Callable[[float], None]) -> Findings:
    with tempfile.TemporaryDirectory(prefix="stateflows-") as name:
        findings = _run_pool(order, processes, Path(name), sink is not None, on_progress)
        if sink is not None:
            for lines in sorted(Path(name).glob("*.jsonl")):
                with lines.open("rb") as source:
                    shutil.copyfileobj(source, sink)
        return findings


def _run_pool(
    order: Order, processes: int, directory: Path, with_lines: bool, on_progress: Callable[[float], None]
) -> Findings:
    async def count_partitions() -> int:
        async with open_log(order.settings, app_from(order.app).name) as log:
            return (await log.layout()).partitions

    count, findings = uvloop.run(count_partitions()), Findings()
    # Not forked, since this process may have threads.
    pool = ProcessPoolExecutor(
        min(processes, count), multiprocessing.get_context("spawn"), _prepare_process, (directory,)
    )
    try:
        shares = [pool.submit(_replay_one, order, number, directory if with_lines else None) for number in range(count)]
        for done, share in enumerate(as_completed(shares), 1):
            share.result()
            on_progress(done / count)
    except BaseException as error:
        for child in multiprocessing.active_children():
            child.kill()
        if isinstance(error, BrokenProcessPool):
            raise StateflowsError("a process of the replay has died: it was killed, or a handler ended it") from None
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    for share in shares:
        findings.groups.merge(share.result().groups)
        findings.tally.add(share.result().tally)
        findings.cuts += share.result().cuts
    return findings


def _prepare_process(directory: Path) -> None:
    """Ctrl-C reaches them all, and is the parent's to deal with: it kills them, and removes their files."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tempfile.tempdir = str(directory)


def _replay_one(order: Order, partition: int, directory: Path | None) -> Findings:
    with nullcontext() if directory is None else (directory / f"{partition:04d}.jsonl").open("wb") as sink:
        return uvloop.run(replay_share(order, [partition], sink, lambda _: None))

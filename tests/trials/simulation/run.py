"""Runs a seed, and judges it."""

import asyncio
import traceback
from collections import Counter
from dataclasses import dataclass, field, replace
from hashlib import sha256
from random import Random

from tests.trials.checkers import Violation, check
from tests.trials.checkers.evidence import Evidence
from tests.trials.simulation.isolation import isolated
from tests.trials.simulation.loop import SimulatedLoop
from tests.trials.simulation.nemesis import KINDS
from tests.trials.simulation.plan import draw_plan
from tests.trials.simulation.trace import Trace
from tests.trials.simulation.world import World
from tests.trials.workload.traffic import SMALL, Traffic

# Once faults have stopped, this is several times what the longest of them and all timeouts after it can take.
SECONDS_TO_FINISH = 600
_SECONDS_IN_ALL = 3600
_MOST_STEPS = 1_000_000
_SHOWN_VIOLATIONS, _SHOWN_LINES = 5, 30


@dataclass
class Report:
    seed: int
    plan: str
    violations: list[Violation] = field(default_factory=list)
    trace: list[str] = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    work: Counter = field(default_factory=Counter)
    digest: str = ""
    """Of all that was committed, and of the trace."""

    def describe(self, lines=_SHOWN_LINES):
        verdict = "failed" if self.violations else "passed"
        return "\n".join(
            [
                f"seed {self.seed} {verdict}: make simulate SEEDS=1 FIRST={self.seed}",
                *(f"  {each.rule}: {each.detail}" for each in self.violations[:_SHOWN_VIOLATIONS]),
                f"  {self.plan}",
                *self.trace[-lines:],
            ]
        )


def simulate(seed, **fixed):
    """`fixed` are fields of the plan that the seed is not to decide."""
    plan = replace(draw_plan(Random(f"plan {seed}"), KINDS), **fixed)
    report, loop = Report(seed, str(plan)), SimulatedLoop()
    trace = Trace(loop)
    loop.set_exception_handler(
        lambda _, facts: report.violations.append(_error(facts.get("exception"), facts["message"]))
    )
    with isolated(seed, plan.sizes, trace):
        world = loop.run_until_complete(_play(seed, plan, trace, report))
        report.violations += [Violation("stopped", text) for text in trace.stopped_partitions]
        report.trace, report.faults = trace.lines[:], world.network.struck.copy()
        # That would hide a fault of the snapshots. Only tombstones that go during a restore call for it.
        if not report.faults["compaction"] and any("from the whole journal" in line for line in trace.lines):
            report.violations.append(Violation("snapshot", "a restore had to fall back on the whole journal"))
        report.work = Counter(
            operations=world.traffic.operations,
            commits=world.brokers.commits,
            aborts=world.brokers.aborts,
            takeovers=sum("restored from" in line for line in trace.lines),
            steps=loop.steps,
            seconds=round(loop.now),
        )
        records = world.brokers.committed()
        setback_ms = max(world.skews_ms) - min(world.skews_ms)
        try:
            report.violations += check(Evidence(plan.partitions, records, world.traffic.told, setback_ms))
        except Exception as error:
            report.violations.append(_error(error, "the checkers cannot make sense of the topics"))
        report.digest = _digest(records, report.trace)
        loop.set_exception_handler(lambda _, facts: None)
        world.is_over = True
        loop.wind_up(world.processes)
    return report


async def _play(seed, plan, trace, report):
    world = World(seed, plan, Traffic(seed, SMALL), trace.note)
    loop, run = world.loop, world.spawn(world.processes[0], world.run())
    while not (run.done() or world.failure.done() or trace.stopped_partitions):
        await asyncio.wait([run, world.failure], timeout=10, return_when=asyncio.FIRST_COMPLETED)
        deadline = _SECONDS_IN_ALL if world.calm_since is None else world.calm_since + SECONDS_TO_FINISH
        if loop.now > deadline or loop.steps > _MOST_STEPS:
            report.violations.append(Violation("unfinished", f"the work goes on after {loop.now:.0f} s"))
            break
    await asyncio.sleep(0)
    if world.failure.done():
        report.violations.append(_error(world.failure.result(), "a process has ended"))
    return world


def _error(error, text):
    return Violation("error", f"{text}\n{''.join(traceback.format_exception(error)) if error else ''}")


def _digest(records, lines):
    digest = sha256("\n".join(lines).encode())
    for record in (record for partitions in records.values() for partition in partitions for record in partition):
        digest.update(b"%d %d %b %b" % (record.offset, record.timestamp, record.key or b"", record.value or b""))
    return digest.hexdigest()[:16]

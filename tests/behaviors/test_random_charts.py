"""The engine plans each move once and keeps it. On random charts it must agree with an interpreter that does not."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from stateflows_es import App
from stateflows_es.behaviors.machines import chart as planning
from stateflows_es.testing import TestHost
from stateflows_es.wire.stored import decode_instance, encode_instance
from tests.behaviors.random_charts import MAX_ROUNDS, TRIGGERS, build, check_legal, decide, random_chart
from tests.behaviors.reference import Interpreter
from tests.behaviors.support import Subject

pytestmark = pytest.mark.filterwarnings("ignore:a region of")

EVENTS = ["Go"] * 12 + ["Back"] * 12 + ["timer"] * 8 + ["Initialize", "Finalize", "Reset"]


def next_event(rng, subject):
    event = "Reset" if subject.stored.lifecycle == "Finalized" and rng.random() < 0.5 else rng.choice(EVENTS)
    return "Go" if event == "timer" and not subject.timers else event


def compare(seed):
    """Runs one chart on both, and counts what happened."""
    rng = random.Random(seed)
    root, trace, seen = random_chart(rng), [], Counter()
    subject, expected = Subject(build(root, trace)), Interpreter(root, decide, MAX_ROUNDS)
    for step in range(40):
        event = next_event(rng, subject)
        trace.clear()
        outcome = subject.fire() if event == "timer" else subject.send(event)
        status = expected.fire_earliest() if event == "timer" else expected.send(event)
        where, stored = f"seed {seed}, step {step}: {event} {outcome.errors}", subject.stored
        check_legal(root, stored.states)
        assert trace == expected.trace, where
        assert (outcome.status, outcome.info is not None) == (status, expected.moved), where
        assert (stored.lifecycle, stored.states) == (expected.stage, expected.states()), where
        assert (subject.data or {"n": 0}) == {"n": expected.steps}, where
        assert {name: json.loads(data)["n"] for name, data in stored.state_data.items()} == expected.values, where
        assert subject.deferred.split() == expected.queue, where
        timers = {f"{node.name}.{kind}": due - expected.now for (node, kind), due in expected.timers.items()}
        by_kind = {name.split()[0]: left for name, left in subject.timers.items()}
        assert (by_kind, len(stored.timers)) == (timers, len(timers)), where
        seen.update([status, expected.stage, *(label[:5] for label, _, _ in trace if ":" in label)])
        seen["several fired"] += len(outcome.transitions) > 2
    return seen + Counter(expected.used)


def test_sm_10_to_sm_28_the_engine_agrees_with_a_naive_interpreter_and_keeps_a_legal_configuration():
    seen = sum(map(compare, range(80)), Counter())
    outcomes = ("Consumed", "NotConsumed", "Deferred", "Failed", "Rejected", "Finalized", "several fired")
    features = ("init:", "done:", "choice", "junction", "fork", "join", "deep", "shallow", "history's way out")
    for kind in (*outcomes, *features, "release", "after", "every"):
        assert seen[kind] >= 10, f"the charts hardly exercise {kind}"


@pytest.mark.acceptance
def test_the_engine_agrees_with_the_interpreter_on_many_more_charts():
    assert sum(map(compare, range(2000, 2300)), Counter())["Consumed"] > 2500


def test_emptying_the_table_of_plans_changes_nothing(monkeypatch):
    monkeypatch.setattr(planning, "MAX_PLANS", 2)
    assert sum(map(compare, range(1000, 1010)), Counter())["Consumed"] > 100


def test_a_restart_after_any_event_changes_nothing():
    stored_parts = Counter()
    for seed in range(14):
        rng = random.Random(seed)
        root, traces = random_chart(rng), ([], [])
        machines = [build(root, trace) for trace in traces]
        steady, restarted = subjects = [Subject(machine) for machine in machines]
        for step in range(20):
            event = next_event(rng, steady)
            first, second = (subject.fire() if event == "timer" else subject.send(event) for subject in subjects)
            where = f"seed {seed}, step {step}: {event}"
            assert (second.status, second.transitions, traces[1]) == (first.status, first.transitions, traces[0]), where
            assert encode_instance(restarted.stored) == encode_instance(steady.stored), where
            restarted.stored = decode_instance(encode_instance(restarted.stored))
            restarted.deploy(machines[1])
            stored_parts.update(part for part in ("history", "deferred", "timers") if getattr(steady.stored, part))
    assert min(stored_parts[part] for part in ("history", "deferred", "timers")) >= 20


async def run_on_a_host(seed, restarts):
    rng = random.Random(seed)
    root, trace, seen = random_chart(rng), [], []
    machine = build(root, trace)
    async with TestHost(App("random", [machine]), now=datetime(2030, 1, 1, tzinfo=UTC), partitions=1) as host:
        handle = host.client[machine["1"]]
        for _ in range(10):
            result = await handle.send(rng.choice(list(TRIGGERS.values()))())
            if restarts:
                await host.restart(App("random", [build(root, trace)]))
            await host.advance(timedelta(milliseconds=rng.choice([0, 0, 350, 800])))
            info = await handle.status()
            check_legal(root, info.states)
            seen.append((result.status, result.revision, info.states))
    return seen, trace


@pytest.mark.acceptance
async def test_a_restart_of_the_runtime_after_any_event_changes_nothing():
    timer_steps = 0
    for seed in range(8):
        seen, trace = await run_on_a_host(seed, restarts=False)
        assert await run_on_a_host(seed, restarts=True) == (seen, trace), f"seed {seed}"
        timer_steps += sum(event == "TimeEvent" for _, event, _ in trace)
    assert timer_steps >= 10

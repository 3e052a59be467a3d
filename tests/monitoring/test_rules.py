"""What a real Prometheus makes of 40 minutes of made-up series. Each story is an app, and all share the server."""

import time

import pytest

from tests.monitoring.prometheus import running_prometheus
from tests.monitoring.support import RULES

pytestmark = pytest.mark.acceptance

STEP, STEPS = 30, 81


def series(name, value, start=0, end=99, instance="a", **labels):
    """`value` is a number, or a function of the minute."""

    def at(minute):
        return (value(minute) if callable(value) else value) if start <= minute < end else None

    name = name if name == "process_start_time_seconds" else f"stateflows_{name}"
    return [({"__name__": name, "instance": instance, **labels}, at)]


def owning(state_at, partition=0, **when):
    state_at = state_at if callable(state_at) else lambda _, state=state_at: state
    return [
        *series("partitions", 1 + partition, **when),
        *(
            each
            for state in ("restoring", "running", "stopped")
            for each in series(
                "partition_state",
                lambda at, state=state: state_at(at) == state,
                partition=partition,
                state=state,
                **when,
            )
        ),
    ]


def moving(name, value, **labels):
    """From worker to worker every 4 minutes, and unreported for a scrape each time."""
    moves = range(0, 44, 4)
    return [it for at in moves for it in series(name, value, at, at + 3.5, f"w{at}", partition=0, **labels)]


def rising(minute):
    return minute


def once(minute):
    return minute >= 20


def commits(slow_each_minute):
    counts = {"1.0": 100 - slow_each_minute, "2.5": 100, "+Inf": 100}
    name = "commit_duration_seconds_bucket"
    return [it for le, count in counts.items() for it in series(name, lambda at, count=count: at * count, le=le)]


def responses(failing_each_minute):
    good = series("gateway_responses_total", lambda at: 100 * at, **{"class": "2xx"})
    return good + series("gateway_responses_total", lambda at: failing_each_minute * at, **{"class": "5xx"})


def lag(value, **options):
    return series("partition_lag", value, partition=0, input="events", **options)


def stories(began):
    """By name: the series, and the alerts that fire."""
    letters = {"behavior": "StateMachine/Till", "status": "Failed"}
    born = series("process_start_time_seconds", began + 20 * 60, start=20)
    return {
        "two workers": (owning("running") + owning("running", 1, instance="b"), []),
        "a handover": (owning("running", end=20) + owning("running", start=21, instance="b"), []),
        "a restore": (owning(lambda at: "restoring" if at < 8 else "running"), []),
        "stopped": (owning(lambda at: "running" if at % 2 == 1 else "stopped"), ["PartitionStopped"]),
        "stopped elsewhere": (
            owning("running", end=20) + owning("stopped", start=20, instance="b"),
            ["PartitionStopped"],
        ),
        "one unowned": (owning("running", 1) + owning("running", 1, instance="b"), ["PartitionUnowned"]),
        "no worker": (
            owning("running", end=20) + series("build_info", 1, end=20, role="worker"),
            ["PartitionUnowned", "ServiceGone"],
        ),
        "replaced": (
            series("build_info", 1, end=20, role="gateway") + series("build_info", 1, 21, instance="b", role="gateway"),
            [],
        ),
        "restoring": (owning("restoring"), ["RestoreSlow"]),
        "one failure": (series("partition_failures_total", once, cause="log"), []),
        "failures": (series("partition_failures_total", rising, cause="cache"), ["PartitionsFailing"]),
        "one fencing": (series("partition_failures_total", once, cause="fenced"), []),
        "fencings": (series("partition_failures_total", rising, cause="fenced"), ["FencedOften"]),
        "lag told twice": (lag(6000) + lag(6000, instance="b"), []),
        "lag that moves": (moving("partition_lag", 20_000, input="events"), ["LagHigh"]),
        "quick commits": (commits(0), []),
        "slow commits": (commits(5), ["CommitsSlow"]),
        "timers": (moving("timers_overdue_seconds", 90), ["TimersOverdue"]),
        "old letters": (series("dead_letters_total", 3, **letters) + series("process_start_time_seconds", 0), []),
        "a letter": (series("dead_letters_total", once, **letters), ["DeadLetters"]),
        "a letter before the first scrape": (series("dead_letters_total", 1, 20, **letters) + born, ["DeadLetters"]),
        "a new worker": (series("dead_letters_total", 0, 20, **letters) + born, []),
        "held": (moving("instances_held", 1), ["InstancesHeld"]),
        "waiting": (moving("instances_waiting", 1), ["InstancesWaiting"]),
        "drains": (series("executions_rejected_total", rising, resource="db", reason="shutdown"), []),
        "full": (series("executions_rejected_total", rising, resource="db", reason="queue_full"), ["Overloaded"]),
        "blocked": (series("loop_blocked_seconds", lambda at: 25 * (at == 20), role="worker"), ["LoopBlocked"]),
        "crashed": (series("process_restarts_total", once, process=1), ["ProcessRestarts"]),
        "cut off": (series("reachable", 0, dependency="postgresql"), ["Unreachable"]),
        "unready": (series("ready", 0, process=0) + series("ready", 1, process=1), ["NotReady"]),
        "behind": (moving("projector_lag", 20_000), ["ProjectorBehind"]),
        "a partition fails": (
            series("projector_stopped", 1, partition=0) + series("projector_stopped", 0, instance="b", partition=0),
            ["ProjectorStopped"],
        ),
        "a projection fails": (series("projection_stopped", 1, projection="sales"), ["ProjectorStopped"]),
        "few errors": (responses(1), []),
        "many errors": (responses(20), ["GatewayErrors"]),
    }


def apps_that_fire(prometheus, rule, seconds):
    """Those for which its expression holds at every step for the length of its `for`."""
    needed = int(rule.get("for", "0m").removesuffix("m")) * 60
    found = prometheus.ask("query_range", query=rule["expr"], start=seconds[0], end=seconds[-1], step=STEP)["result"]
    for each in found:
        held = {second for second, _ in each["values"]}
        if any(held.issuperset(range(start, start + needed + 1, STEP)) for start in held):
            yield each["metric"]["app"]


def test_each_rule_fires_for_its_fault_and_for_nothing_else(tmp_path):
    now = int(time.time()) - 60
    seconds = range(now - STEP * (STEPS - 1), now + 1, STEP)
    told = stories(seconds[0])
    fired = {app: set() for app in told}
    with running_prometheus(tmp_path) as prometheus:
        prometheus.write(
            ({"app": app, **labels}, {second: at((second - seconds[0]) / 60) for second in seconds})
            for app, (story, _) in told.items()
            for labels, at in story
        )
        for name, rule in RULES.items():
            for app in apps_that_fire(prometheus, rule, seconds):
                fired[app].add(name)
    assert fired == {app: {f"Stateflows{name}" for name in alerts} for app, (_, alerts) in told.items()}
    assert set().union(*fired.values()) == RULES.keys()

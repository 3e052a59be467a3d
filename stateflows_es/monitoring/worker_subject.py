"""A worker's readiness and metrics, from its report and its meter."""

from collections.abc import Iterator
from itertools import product
from typing import Any, get_args

from prometheus_client import Metric

from stateflows_es.model.statuses import FAULTS, REFUSALS, Status
from stateflows_es.monitoring.families import counter, gauge, histogram, partition_count, reachable
from stateflows_es.monitoring.service import Service
from stateflows_es.monitoring.subject import Verdict
from stateflows_es.runtime.meter import UNKNOWN, Failure, Meter, Rejection, Timing
from stateflows_es.runtime.ownership import Owner
from stateflows_es.runtime.reports import PartitionReport, WorkerReport
from stateflows_es.settings import Settings

_STATES = ("restoring", "running", "stopped")
_LETTER_STATUSES = sorted({*FAULTS, *REFUSALS, Status.NOT_CONSUMED})


class WorkerSubject(Service):
    def __init__(self, settings: Settings, app_name: str) -> None:
        super().__init__("worker", settings, app_name)
        self._owner: Owner | None = None
        self._report: WorkerReport | None = None

    def watch(self, owner: Owner) -> None:
        self._owner = owner
        self.look()

    def look(self) -> None:
        if self._owner is not None:
            self._report = self._owner.report()

    def standing(self) -> Verdict:
        status = _status_of(report := self._report)
        partitions = [_described(partition) for partition in report.partitions] if report else []
        return Verdict(status in ("ready", "degraded"), {"status": status, "partitions": partitions})

    def figures(self) -> Iterator[Metric]:
        if (report := self._report) and self._owner and (meter := self._owner.host.meter):
            yield from _of_turns(meter, report)
            yield from _of_resources(meter, report)
            yield from _of_faults(meter, report)
            yield from _of_partitions(report)


def _status_of(report: WorkerReport | None) -> str:
    """A stopped partition leaves a worker ready: an unready one would halt the rolling update that may cure it."""
    if report is None:
        return "starting"
    if report.is_stopping:
        return "stopping"
    if not report.is_assigned:
        return "joining"
    if any(partition.state == "restoring" for partition in report.partitions):
        return "restoring"
    return "degraded" if any(it.state == "stopped" or it.cause for it in report.partitions) else "ready"


def _described(partition: PartitionReport) -> dict[str, Any]:
    described: dict[str, Any] = {"partition": partition.number, "state": partition.state}
    if partition.state == "restoring":
        described["restored"] = round(partition.restored, 3)
    if partition.cause:
        described["cause"] = partition.cause
    return described


def _of_turns(meter: Meter, report: WorkerReport) -> Iterator[Metric]:
    # A copy is one step, in which the loop's thread cannot add a key.
    timings = {(report.resource_of.get(key[0], UNKNOWN), *key): it for key, it in meter.executions.copy().items()}
    labels = "resource", "behavior", "event", "status"
    yield counter("executions", "Turns.", labels, {key: sum(it.counts) for key, it in timings.items()})
    yield counter("executions_seconds", "Time in turns.", labels, {key: it.seconds for key, it in timings.items()})
    merged: dict[tuple[str, str], list[Timing]] = {
        (resource, name): [] for name, resource in report.resource_of.items()
    }
    for key, timing in timings.items():
        merged.setdefault(key[:2], []).append(timing)
    yield histogram("executions_duration_seconds", "How long turns take.", labels[:2], merged)
    yield histogram("commit_duration_seconds", "How long Kafka transactions take.", (), {(): [meter.commits]})


def _of_resources(meter: Meter, report: WorkerReport) -> Iterator[Metric]:
    resources, labels = report.resources.items(), ["resource"]
    yield gauge("executions_running", "Turns under way.", labels, {name: it.running for name, it in resources})
    yield gauge(
        "executions_waiting", "Turns that wait for a permit.", labels, {name: it.waiting for name, it in resources}
    )
    limits = {name: it.limit for name, it in resources if it.limit is not None}
    yield gauge("executions_limit", "The most turns that may run at once.", labels, limits)
    rejections = dict.fromkeys(product(report.resources, get_args(Rejection)), 0) | dict(meter.rejections)
    yield counter("executions_rejected", "Events that were not admitted.", ("resource", "reason"), rejections)


def _of_faults(meter: Meter, report: WorkerReport) -> Iterator[Metric]:
    """Each starts at zero, since Prometheus sees no increase in a series' first value."""
    letters = dict.fromkeys(product([*report.resource_of, UNKNOWN], _LETTER_STATUSES), 0) | dict(meter.dead_letters)
    yield counter("dead_letters", "Dead letters written.", ("behavior", "status"), letters)
    failures = dict.fromkeys(get_args(Failure), 0) | dict(meter.failures)
    yield counter("partition_failures", "Times that a partition was lost or could not be taken.", ["cause"], failures)


def _of_partitions(report: WorkerReport) -> Iterator[Metric]:
    yield partition_count(report.partition_count)
    states = {(it.number, state): it.state == state for it in report.partitions for state in _STATES}
    yield gauge("partition_state", "1 for the state that a partition is in.", ("partition", "state"), states)
    lags = {(it.number, name): lag for it in report.partitions for name, lag in it.lag.items()}
    yield gauge("partition_lag", "Offsets that are still to be read.", ("partition", "input"), lags)
    restored = {it.number: it.restored for it in report.partitions}
    yield gauge("partition_restored_ratio", "The share of a partition's restore that is done.", ["partition"], restored)
    # Of the others nothing is known, and a zero would say that all is well.
    running = [it for it in report.partitions if it.state == "running"]
    yield reachable({"kafka": not any(it.cause for it in running)} if running else {})
    for name, meaning, field in (
        ("timers_overdue_seconds", "For how long the earliest timer, schedule or retry has been due.", "overdue"),
        ("instances_held", "Instances that are held behind a failed event.", "held"),
        ("instances_paused", "Instances that an operator has paused.", "paused"),
        ("instances_waiting", "Instances that wait for code or a schema.", "waiting"),
    ):
        yield gauge(name, meaning, ["partition"], {it.number: getattr(it, field) for it in running})

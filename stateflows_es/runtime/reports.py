"""How a worker stands at one moment, for its probes and its gauges."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class PartitionReport:
    number: int
    state: Literal["restoring", "running", "stopped"]
    """Restoring is all the time between two tenures."""
    cause: str = ""
    """Why it is stopped, why its last tenure failed or, if it is running, why Kafka does not answer for its inputs."""
    restored: float = 1.0
    """The share of its restore that is done."""
    lag: Mapping[str, int] = field(default_factory=dict)
    """Offsets that are still to be read, by `events`, `internal`, `control` and `sources`."""
    overdue: float = 0.0
    """For how many seconds its earliest timer, schedule or retry has been due without being taken."""
    held: int = 0
    """Instances that are held behind a failed event."""
    paused: int = 0
    """By an operator."""
    waiting: int = 0
    """For code or a schema."""


@dataclass(frozen=True, slots=True)
class ResourceReport:
    limit: int | None
    running: int
    waiting: int


@dataclass(frozen=True, slots=True)
class WorkerReport:
    is_assigned: bool
    """Whether the group has given it its share, which may be empty."""
    is_stopping: bool
    partition_count: int
    """The app's."""
    partitions: tuple[PartitionReport, ...]
    resources: Mapping[str, ResourceReport]
    resource_of: Mapping[str, str]
    """By behavior."""

"""What the partitions of one worker find out, and keep for each other."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from stateflows_es.runtime.host import Host
from stateflows_es.runtime.pace import Pace


@dataclass
class WorkerWide:
    reasons_to_wait: set[str] = field(default_factory=set)
    """Those that have been logged."""


_BY_WORKER: WeakKeyDictionary[Pace, WorkerWide] = WeakKeyDictionary()


def worker_wide(host: Host) -> WorkerWide:
    return _BY_WORKER.setdefault(host.pace, WorkerWide())

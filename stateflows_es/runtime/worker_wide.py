"""What the partitions of one worker find out or use up, and keep for each other."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from stateflows_es.runtime.host import Host
from stateflows_es.runtime.pace import Pace
from stateflows_es.runtime.resources.pools import Pool, pools_by_class


@dataclass
class WorkerWide:
    pools: dict[str, Pool]
    """By behavior."""
    reasons_to_wait: set[str] = field(default_factory=set)
    """Those that have been logged."""


_BY_WORKER: WeakKeyDictionary[Pace, WorkerWide] = WeakKeyDictionary()


def worker_wide(host: Host) -> WorkerWide:
    return _BY_WORKER.get(host.pace) or _BY_WORKER.setdefault(host.pace, WorkerWide(pools_by_class(host.pipelines)))

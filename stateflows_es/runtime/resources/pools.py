"""The permits of one resource, which all partitions of a worker share."""

import os
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.behaviors.resources import UNLIMITED, Resource
from stateflows_es.model.times import from_timedelta
from stateflows_es.runtime.deadlines import Deadline


@dataclass(slots=True, eq=False)
class Waiter:
    key: str
    resume: Callable[[int], object]
    """Called with the time, while the instance has its permit."""
    grant: Callable[["Waiter"], None]
    on_stop: Callable[[], object] | None = None
    alarm: Deadline | None = None


class Pool:
    def __init__(self, resource: Resource) -> None:
        self.name = resource.name
        self.limit = resource.concurrency
        if self.limit is not None and self.limit <= 0:
            self.limit = os.cpu_count() or 1
        self.max_waiting = resource.max_waiting
        self.max_wait_ms = None if resource.max_wait is None else from_timedelta(resource.max_wait)
        self.taken = 0
        self.waiters: OrderedDict[Waiter, None] = OrderedDict()
        self.quiet_until = 0
        """Its refusals are not logged again before this."""

    @property
    def has_room(self) -> bool:
        """A permit that comes back goes straight to the longest waiter, so room means that none waits."""
        return self.limit is None or self.taken < self.limit

    def give_back(self) -> None:
        self.taken -= 1
        while self.waiters and self.has_room:
            waiter, _ = self.waiters.popitem(last=False)
            waiter.grant(waiter)


def pools_by_class(pipelines: Mapping[str, Pipeline]) -> dict[str, Pool]:
    """All versions of a behavior use its newest version's resource."""
    resources = {name: each.policy(each.newest.version).resource or UNLIMITED for name, each in pipelines.items()}
    pools = {resource: Pool(resource) for resource in set(resources.values())}
    return {name: pools[resource] for name, resource in resources.items()}

"""What a worker counts, in plain numbers. No key here takes its value from an outside record."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal

from stateflows_es.behaviors.pipeline import Pipeline
from stateflows_es.model.envelope import Arrival
from stateflows_es.model.events import BUILT_INS
from stateflows_es.model.keys import class_of
from stateflows_es.model.statuses import Status
from stateflows_es.wire.incoming import Undecodable, decode_event

BOUNDS = (0.0001, 0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
"""The upper ends of the buckets, in seconds."""
UNKNOWN = "unknown"
"""Stands for a behavior or an event type that this worker's code does not have."""

Failure = Literal["fenced", "log", "cache", "stopped"]
"""Why a partition's tenure ended, or could not begin."""
Rejection = Literal["queue_full", "wait_timeout", "stream_full", "shutdown"]

_bucket_of = partial(bisect_left, BOUNDS)


class Timing:
    __slots__ = ("counts", "seconds")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)
        """By bucket, not cumulative. The last has no upper end."""
        self.seconds = 0.0

    def note(self, seconds: float) -> None:
        self.counts[_bucket_of(seconds)] += 1
        self.seconds += seconds

    def note_all(self, durations: list[float]) -> None:
        for bucket, count in Counter(map(_bucket_of, durations)).items():
            self.counts[bucket] += count
        self.seconds += sum(durations)


class Meter:
    """Only the event loop's thread changes it. A behavior is named by its class key, such as `StateMachine/Order`."""

    def __init__(self, pipelines: Mapping[str, Pipeline], timer: Callable[[], float]) -> None:
        self.timer = timer
        self.executions: dict[tuple[str, str, Status], Timing] = {}
        """By behavior, event type and status. A turn whose commit fails is counted again when it runs again."""
        self._untallied = defaultdict[tuple[str, str, Status], list[float]](list)
        """Turns' seconds, by their key up to its last slash, event type and status. Many cost less than each alone."""
        self.commits = Timing()
        self.dead_letters = Counter[tuple[str, Status]]()
        """By behavior and status."""
        self.rejections = Counter[tuple[str, Rejection]]()
        """By resource and reason."""
        self.failures = Counter[Failure]()
        self._types = {
            name: frozenset(BUILT_INS).union(
                pipeline.app_hooks.upcasters.by_name, *(engine.event_types for engine in pipeline.engines.values())
            )
            for name, pipeline in pipelines.items()
        }

    def note_turn(self, key: str, event: str, status: Status, seconds: float) -> None:
        self._untallied[key.rpartition("/")[0], event, status].append(seconds)

    def tally(self) -> None:
        for (prefix, event, status), seconds in self._untallied.items():
            self._timing_for(prefix.partition("/")[2], event, status).note_all(seconds)
        self._untallied.clear()

    def note_dead_letter(self, arrival: Arrival, status: Status) -> None:
        try:
            behavior = class_of(decode_event(arrival).key)
        except Undecodable:
            behavior = UNKNOWN
        self.dead_letters[behavior if behavior in self._types else UNKNOWN, status] += 1

    def _timing_for(self, behavior: str, event: str, status: Status) -> Timing:
        if event not in self._types.get(behavior, ()):
            event = UNKNOWN
        labels = behavior if behavior in self._types else UNKNOWN, event, status
        return self.executions.get(labels) or self.executions.setdefault(labels, Timing())

"""What the committed journal says of the work during the faults, and between them."""

from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise
from statistics import median


class Timeline:
    def __init__(self, journal):
        # The records of one commit have one time.
        self._commits = [sorted({record.timestamp for record in records}) for records in journal]

    def _between(self, start, end):
        return [times[bisect_left(times, start) : bisect_left(times, end)] for times in self._commits]

    def commits_after(self, played):
        """From when its faults are healed, until the next strikes."""
        return sum(map(len, self._between(played.healed_at, played.ended_at)))

    def stall_in(self, played):
        """The longest that any partition has gone without a commit, in seconds."""
        start, end = played.struck_at, played.ended_at
        gaps = (
            later - earlier for times in self._between(start, end) for earlier, later in pairwise([start, *times, end])
        )
        return max(gaps) / 1000


def table(rounds, timeline):
    """A round counts for each of its faults."""
    by_name = defaultdict(list)
    for played in rounds:
        for name in played.names:
            by_name[name].append(played)
    yield f"{'fault':38} {'count':>5} {'median stall':>13} {'longest stall':>14} {'fewest commits after':>21}"
    for name, own in sorted(by_name.items()):
        stalls, fewest = [timeline.stall_in(played) for played in own], min(map(timeline.commits_after, own))
        yield f"{name:38} {len(own):5} {median(stalls):11.1f} s {max(stalls):12.1f} s {fewest:21}"

"""The joined calls that wait for their instances. The one with the oldest root goes first."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from stateflows_es.model.calls import Attempt, Call, Inquiry, Party
from stateflows_es.model.envelope import Envelope
from stateflows_es.runtime.calls.flights import Flights
from stateflows_es.runtime.deadlines import Deadline, Deadlines
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.resources.pools import Waiter
from stateflows_es.wire import control

_SHORTEST_LOOK_MS = 100

_Progress = tuple[int, int]
"""The claims that an instance has served, and the events that have left its mailbox."""


@dataclass(slots=True, eq=False)
class Claim:
    envelope: Envelope
    call: Call
    attempt: Attempt
    source: Input
    offset: int
    ticket: int = 0
    """How many events must have left the mailbox first, so that it overtakes none of its sender's."""
    rank: tuple[tuple[int, str], int] = ((0, ""), 0)
    alarm: Deadline | None = None

    def is_awaited_by(self, attempt_id: str) -> bool:
        """Whether that is another attempt, which waits for this one through an unjoined call."""
        return attempt_id != self.attempt.id and attempt_id in self.call.holding

    def end(self) -> None:
        self.source.unfinished.remove(self.offset)


@dataclass(slots=True, eq=False)
class Lock:
    attempt: Attempt
    alarm: Deadline | None = None
    running: Claim | None = None
    is_wounded: bool = False
    warned: int = 0
    waiter: Waiter | None = None
    """While its next call waits for a permit."""


@dataclass(slots=True)
class _Queue:
    by_age: list[Claim] = field(default_factory=list)
    by_attempt: dict[str, list[Claim]] = field(default_factory=dict)
    nested: dict[Claim, None] = field(default_factory=dict)
    """Those that another attempt waits for."""
    served: int = 0


class Claims:
    def __init__(self, clock: Clock, post: Post, deadlines: Deadlines, flights: Flights, mailboxes: Mailboxes) -> None:
        self._flights = flights
        self._clock = clock
        self._post = post
        self._deadlines = deadlines
        self._mailboxes = mailboxes
        self._arrivals = count()
        self.locks: dict[str, Lock] = {}
        self.by_key: dict[str, _Queue] = {}
        """A key stays until its mailbox is next ready, even with no claim left."""

    def add(self, claim: Claim, is_ordered: bool) -> None:
        key = claim.envelope.key
        self._mailboxes.claim(key)
        claim.ticket = self._mailboxes.ticket_behind(key, claim.envelope.source) if is_ordered else 0
        claim.rank = claim.attempt.age, next(self._arrivals)
        queue = self.by_key.setdefault(key, _Queue())
        place = bisect_left(queue.by_age, claim.rank, key=_rank)
        # Another attempt at the same event has most likely died with its worker, and must not get the lock.
        if (
            place
            and (rival := queue.by_age[place - 1].attempt).age == claim.attempt.age
            and rival.id != claim.attempt.id
        ):
            self.ask_root(key, rival)
        queue.by_age.insert(place, claim)
        queue.by_attempt.setdefault(claim.attempt.id, []).append(claim)
        if len(claim.call.holding) > 1:
            queue.nested[claim] = None
        self._look_again_later(claim, self._progress(key))

    def oldest(self, key: str) -> Claim | None:
        """Of those that may run."""
        if key not in self.by_key or self._mailboxes.is_resting(key):
            return None
        gone = self._mailboxes.events_gone(key)
        return next((claim for claim in self.by_key[key].by_age if claim.ticket <= gone), None)

    def of_attempt(self, key: str, attempt_id: str) -> Iterator[Claim]:
        return iter([*self.by_key[key].by_attempt.get(attempt_id, ())] if key in self.by_key else ())

    def awaited_by(self, key: str, attempt_id: str) -> list[Claim]:
        return [claim for claim in self.by_key[key].nested if claim.is_awaited_by(attempt_id)]

    def involves(self, key: str, attempt_id: str) -> bool:
        """Whether that attempt holds the instance, or waits for it."""
        holder = self.holder_of(key)
        return (holder is not None and holder.id == attempt_id) or any(self.of_attempt(key, attempt_id))

    def serve(self, claim: Claim) -> None:
        self._remove(claim)
        self.by_key[claim.envelope.key].served += 1

    def drop(self, claim: Claim) -> None:
        self._remove(claim)
        claim.end()

    def tidy(self, key: str) -> None:
        if key in self.by_key and not self.by_key[key].by_age:
            del self.by_key[key]
            self._mailboxes.unclaim(key)

    def contest(self, key: str) -> None:
        """Wound-wait: an attempt that keeps an older one waiting must give way."""
        holder, lock = self.holder_of(key), self.locks.get(key)
        if holder is None or (lock and lock.is_wounded) or (rival := self.oldest(key)) is None:
            return
        if rival.attempt.id != holder.id and rival.attempt.age <= holder.age:
            # Two of one age are of the same event, and the holder may be the one that is still wanted.
            self.ask_root(key, holder, wound=(wound := rival.attempt.age < holder.age))
            if lock:
                lock.is_wounded = wound

    def ask_root(self, key: str, attempt: Attempt, *, wound: bool = False, queued: bool = False) -> None:
        inquiry = Inquiry(attempt.id, Party(self._post.app, key), wound, queued)
        self._post.signal(attempt.root.key, control.encode(inquiry), attempt.root.app)

    def holder_of(self, key: str) -> Attempt | None:
        """A root holds its own instance by running."""
        holder = self.locks.get(key) or self._flights.by_key.get(key)
        return holder.attempt if holder else None

    def _remove(self, claim: Claim) -> None:
        queue = self.by_key[claim.envelope.key]
        del queue.by_age[bisect_left(queue.by_age, claim.rank, key=_rank)]
        queue.nested.pop(claim, None)
        same = queue.by_attempt[claim.attempt.id]
        same.remove(claim)
        if not same:
            del queue.by_attempt[claim.attempt.id]
        if claim.alarm is not None:
            claim.alarm.cancel()

    def _progress(self, key: str) -> _Progress:
        return self.by_key[key].served, self._mailboxes.events_gone(key)

    def _look_again_later(self, claim: Claim, progress: _Progress) -> None:
        now, deadline = self._clock(), claim.attempt.deadline
        halfway = max((now + deadline) // 2, now + _SHORTEST_LOOK_MS)
        claim.alarm = self._deadlines.at(halfway, partial(self._look_again, claim, progress))

    def _look_again(self, claim: Claim, progress: _Progress) -> None:
        """In a queue that moves, or soon must, a root is told before its time is up."""
        key = claim.envelope.key
        if self._clock() >= claim.attempt.deadline:
            self.drop(claim)
        elif self._is_sure_of_its_turn(claim, progress):
            self.ask_root(key, claim.attempt, queued=True)
            claim.attempt = claim.attempt.renewed(self._clock())
            self._look_again_later(claim, self._progress(key))
        else:
            self._look_again_later(claim, progress)

    def _is_sure_of_its_turn(self, claim: Claim, progress: _Progress) -> bool:
        """Any other must time out, or its root would wait for ever."""
        key = claim.envelope.key
        holder, (served, gone) = self.holder_of(key), self._progress(key)
        if holder is not None and holder.id == claim.attempt.id:
            return False
        if claim.ticket > gone:  # Its age counts for nothing yet, and the holder may be waiting for its root.
            return gone != progress[1]
        return (served, gone) != progress or (holder is not None and holder.deadline > self._clock())


def _rank(claim: Claim) -> tuple[tuple[int, str], int]:
    return claim.rank

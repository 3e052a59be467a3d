"""The joined calls that wait for their instances. The one with the oldest root goes first."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from stateflows_es.model.calls import Attempt, Call, Inquiry, Party
from stateflows_es.model.envelope import Envelope
from stateflows_es.runtime.deadlines import Deadline, Deadlines
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.progress import Input
from stateflows_es.wire import control

_SHORTEST_LOOK_MS = 100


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

    def end(self) -> None:
        self.source.unfinished.remove(self.offset)


@dataclass(slots=True)
class _Queue:
    by_age: list[Claim] = field(default_factory=list)
    by_attempt: dict[str, list[Claim]] = field(default_factory=dict)
    served: int = 0


class Claims:
    def __init__(self, clock: Clock, post: Post, deadlines: Deadlines, mailboxes: Mailboxes) -> None:
        self._clock = clock
        self._post = post
        self._deadlines = deadlines
        self._mailboxes = mailboxes
        self._arrivals = count()
        self.by_key: dict[str, _Queue] = {}
        """A key stays until its mailbox is next ready, even with no claim left."""

    def add(self, claim: Claim, is_ordered: bool) -> None:
        key = claim.envelope.key
        self._mailboxes.claim(key)
        claim.ticket = self._mailboxes.ticket_behind(key, claim.envelope.source) if is_ordered else 0
        claim.rank = claim.attempt.age, next(self._arrivals)
        queue = self.by_key.setdefault(key, _Queue())
        insort(queue.by_age, claim, key=_rank)
        queue.by_attempt.setdefault(claim.attempt.id, []).append(claim)
        self._look_again_later(claim, self._progress(key))

    def oldest(self, key: str) -> Claim | None:
        """Of those that may run."""
        if key not in self.by_key or self._mailboxes.is_paused(key):
            return None
        gone = self._mailboxes.events_gone(key)
        return next((claim for claim in self.by_key[key].by_age if claim.ticket <= gone), None)

    def of_attempt(self, key: str, attempt_id: str) -> Iterator[Claim]:
        return iter([*self.by_key[key].by_attempt.get(attempt_id, ())] if key in self.by_key else ())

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

    def contest(self, key: str, holder: Attempt) -> bool:
        """Wound-wait: an attempt that keeps an older one waiting must give way. Returns whether it was told to."""
        rival = self.oldest(key)
        if rival is None or rival.attempt.id == holder.id or rival.attempt.age > holder.age:
            return False
        # Two of one age are of the same event, and the holder may be the one that is still wanted.
        wound = rival.attempt.age < holder.age
        self.ask_root(key, holder, wound=wound)
        return wound

    def ask_root(self, key: str, attempt: Attempt, *, wound: bool) -> None:
        inquiry = Inquiry(attempt.id, Party(self._post.app, key), wound)
        self._post.signal(attempt.root.key, control.encode(inquiry), attempt.root.app)

    def _remove(self, claim: Claim) -> None:
        queue = self.by_key[claim.envelope.key]
        del queue.by_age[bisect_left(queue.by_age, claim.rank, key=_rank)]
        same = queue.by_attempt[claim.attempt.id]
        same.remove(claim)
        if not same:
            del queue.by_attempt[claim.attempt.id]
        if claim.alarm is not None:
            claim.alarm.cancel()

    def _progress(self, key: str) -> int:
        return self.by_key[key].served + self._mailboxes.events_gone(key)

    def _look_again_later(self, claim: Claim, progress: int) -> None:
        now, deadline = self._clock(), claim.attempt.deadline
        halfway = max((now + deadline) // 2, now + _SHORTEST_LOOK_MS)
        claim.alarm = self._deadlines.at(halfway, partial(self._look_again, claim, progress))

    def _look_again(self, claim: Claim, progress: int) -> None:
        """In a queue that moves, a root starts over before its time is up, and keeps its place by its age."""
        key = claim.envelope.key
        if self._clock() >= claim.attempt.deadline:
            self.drop(claim)
        elif self._progress(key) != progress:
            self.drop(claim)
            self.ask_root(key, claim.attempt, wound=True)
        else:
            self._look_again_later(claim, progress)


def _rank(claim: Claim) -> tuple[tuple[int, str], int]:
    return claim.rank

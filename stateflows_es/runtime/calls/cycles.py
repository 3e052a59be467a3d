"""Finds instances that wait for each other although no one chain of calls shows it, as when two call each other.

An instance that keeps a call waiting sends a probe after whatever it waits for itself. If the probe comes back by an
unjoined call, that call is refused. A probe ends where the wait that it follows is over. Cycles of joined calls
alone are left to wound-wait, unless all are of one attempt. Those are found by a probe that never leaves it.

A stream answers a call with its next checkpoint, which waits for the stream's own calls. It may have run the call
already, and so cannot refuse it. In a cycle of activities alone, it gives up its own wait instead.
"""

import secrets
from collections.abc import Callable, Collection
from functools import partial

from stateflows_es.model.calls import Party, Probe, Stamp, cycle_of
from stateflows_es.model.errors import OutcomeUnknown
from stateflows_es.model.keys import class_of
from stateflows_es.runtime.calls.callees import Callees, refusal
from stateflows_es.runtime.calls.callers import MAX_DEPTH
from stateflows_es.runtime.calls.claims import Claims
from stateflows_es.runtime.calls.flights import Flight, Flights
from stateflows_es.runtime.deadlines import Deadlines
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.ports import Clock
from stateflows_es.runtime.post import Post
from stateflows_es.wire import control

# A cycle that a joined call has closed is found only by a later probe.
_PERIOD_MS = 2000


class Cycles:
    def __init__(
        self,
        clock: Clock,
        post: Post,
        deadlines: Deadlines,
        flights: Flights,
        claims: Claims,
        callees: Callees,
        mailboxes: Mailboxes,
        held_calls: Callable[[str], Collection[str]],
    ) -> None:
        self._clock = clock
        self._post = post
        self._deadlines = deadlines
        self._flights = flights
        self._claims = claims
        self._locks = claims.locks
        self._callees = callees
        self._mailboxes = mailboxes
        self._held_calls = held_calls
        self._called: set[str] = set()
        self._watched: set[str] = set()

    def note_waiting_call(self, key: str) -> None:
        if not self._called:
            self._deadlines.at(self._clock(), self._probe_the_called)
        self._called.add(key)

    def follow(self, key: str, probe: Probe) -> None:
        here = Party(self._post.app, key)
        if probe.call is not None and probe.attempt is not None:
            self._follow_within_attempt(here, probe, probe.call)
            return
        if self._is_outdated(key, probe):
            return
        if here not in probe.path:
            if len(probe.path) < MAX_DEPTH:
                self._pass_on(here, probe.id, probe.path)
        elif here == probe.path[0] and probe.call is not None:
            if probe.call.id in self._held_calls(key):
                self._give_up_own_calls(key, probe)
            elif self._keeps_waiting(key, probe.id, probe.call):
                self._callees.refuse(probe.path[-1], probe.call, cycle_of(probe.path))

    def _give_up_own_calls(self, key: str, probe: Probe) -> None:
        if (flight := self._flights.by_key.get(key)) is None:
            return
        if probe.id in flight.probes and all(class_of(party.key).startswith("Activity/") for party in probe.path):
            cause = f"{cycle_of(probe.path)}. The call is given up, and may still run"
            for call in flight.pending.values():
                if call.target == probe.path[1] and not call.answer.done():
                    call.answer.set_exception(OutcomeUnknown(cause))

    def _follow_within_attempt(self, here: Party, probe: Probe, stamp: Stamp) -> None:
        lock, flight = self._locks.get(here.key), self._flights.by_key.get(here.key)
        if lock is None or lock.attempt.id != probe.attempt or lock.running is None or flight is None:
            return
        claims = self._claims.of_attempt(here.key, lock.attempt.id)
        waiting = next((claim for claim in claims if claim.call.stamp == stamp), None)
        if here not in probe.path:
            if (waiting or lock.running.call.stamp == stamp) and len(probe.path) < MAX_DEPTH:
                self._pass_on_within_attempt(here, flight, probe.id, probe.path)
        elif here == probe.path[0] and waiting and probe.id in flight.probes:
            self._claims.drop(waiting)
            self._callees.tell(probe.path[-1], refusal(stamp, cycle_of(probe.path)))

    def _pass_on_within_attempt(self, here: Party, flight: Flight, probe_id: str, path: tuple[Party, ...]) -> None:
        if flight.attempt is None or probe_id in flight.probes:
            return
        flight.probes.add(probe_id)
        for stamp, call in flight.pending.items():
            if call.is_joined and not call.answer.done():
                probe = Probe(probe_id, (*path, here), stamp, flight.attempt.id)
                self._post.signal(call.target.key, control.encode(probe), call.target.app)

    def _is_outdated(self, key: str, probe: Probe) -> bool:
        """An answer or a decision may have crossed it, and the instance gone on to wait for something else."""
        if probe.call is not None:
            flight = self._flights.by_key.get(key)
            # A stream's calls keep no read or batch waiting.
            if flight and flight.is_stream and key not in self._mailboxes.busy:
                return probe.call.id not in self._held_calls(key)
            return self._callees.has_answered(probe.call)
        return probe.attempt is None or not self._claims.involves(key, probe.attempt)

    def _keeps_waiting(self, key: str, probe_id: str, stamp: Stamp) -> bool:
        """Whether what sent the probe is still in the way of this call."""
        if (flight := self._flights.by_key.get(key)) is None:
            return key in self._locks and probe_id.startswith(self._locks[key].attempt.id)
        if flight.is_stream:
            return False
        return probe_id in flight.probes and (flight.call is None or flight.call.stamp.id != stamp.id)

    def _probe_the_called(self) -> None:
        """Once for all the calls of one slice."""
        called, self._called = self._called, set()
        for key in sorted(called):
            self._probe(key)

    def _probe(self, key: str) -> None:
        if key not in self._mailboxes.busy and not self._held_calls(key):
            return
        holder = self._locks[key].attempt.id if key in self._locks else ""
        here, flight = Party(self._post.app, key), self._flights.by_key.get(key)
        self._pass_on(here, holder + secrets.token_hex(8), ())
        if flight is not None and any(self._claims.of_attempt(key, holder)):
            self._pass_on_within_attempt(here, flight, secrets.token_hex(8), ())
        if key not in self._watched:
            self._watched.add(key)
            self._deadlines.at(self._clock() + _PERIOD_MS, partial(self._probe_again, key))

    def _probe_again(self, key: str) -> None:
        self._watched.remove(key)
        self._probe(key)

    def _pass_on(self, here: Party, probe_id: str, path: tuple[Party, ...]) -> None:
        flight, lock = self._flights.by_key.get(here.key), self._locks.get(here.key)
        awaited: list[tuple[Party, Stamp | None]] = []
        if flight is not None and flight.pending:
            if probe_id not in flight.probes:
                flight.probes.add(probe_id)
                waiting = (item for item in flight.pending.items() if not item[1].answer.done())
                awaited = [(call.target, None if call.is_joined else stamp) for stamp, call in waiting]
        elif lock is not None and lock.running is None:
            awaited = [(lock.attempt.root, None)]
        holder = self._claims.holder_of(here.key)
        for target, stamp in awaited:
            probe = Probe(probe_id, (*path, here), stamp, holder.id if holder and stamp is None else None)
            self._post.signal(target.key, control.encode(probe), target.app)

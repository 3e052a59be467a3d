"""Hands calls, their turns and the messages on `control` to the parts that deal with them."""

from stateflows_es.model.calls import CallAnswer, Decision, Inquiry, Message, locked_cycle
from stateflows_es.model.envelope import Envelope
from stateflows_es.runtime.calls.callees import Callees
from stateflows_es.runtime.calls.claims import Claim, Claims
from stateflows_es.runtime.calls.cycles import Cycles
from stateflows_es.runtime.calls.flights import Flights
from stateflows_es.runtime.calls.participants import Participants
from stateflows_es.runtime.calls.roots import Roots
from stateflows_es.runtime.driver import Finished
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.progress import Input
from stateflows_es.runtime.runner import Runner
from stateflows_es.wire.control import call_of


class Control:
    def __init__(
        self,
        flights: Flights,
        callees: Callees,
        roots: Roots,
        claims: Claims,
        participants: Participants,
        cycles: Cycles,
        mailboxes: Mailboxes,
        runner: Runner,
    ) -> None:
        self._flights = flights
        self._callees = callees
        self._roots = roots
        self._claims = claims
        self._participants = participants
        self._cycles = cycles
        self._mailboxes = mailboxes
        self._runner = runner
        self.claimed = claims.by_key
        self.take_turn = participants.take_turn

    @property
    def has_waits(self) -> bool:
        flights = self._flights.by_key.values()
        return any(flight.pending or not flight.is_stream for flight in flights) or bool(self._participants.locks)

    def is_waiting(self, key: str) -> bool:
        """Whether a busy instance can do nothing until it hears from another, or time passes."""
        if flight := self._flights.by_key.get(key):
            return flight.is_waiting
        lock = self._participants.locks.get(key)
        return lock is not None and lock.running is None

    def receive(self, key: str, message: Message) -> None:
        if isinstance(message, CallAnswer):
            self._flights.note_answer(key, message)
        elif isinstance(message, Decision):
            self._participants.obey(key, message)
        elif isinstance(message, Inquiry):
            self._roots.answer(key, message)
        else:
            self._cycles.follow(key, message)

    def admit(self, envelope: Envelope, source: Input, offset: int, now: int) -> bool:
        """Returns False for an event that is to take the usual path."""
        if (call := call_of(envelope)) is None:
            return False
        key, lock = envelope.key, self._participants.locks.get(envelope.key)
        if call.attempt is not None:
            self._participants.admit(Claim(envelope, call, call.attempt, source, offset), now)
            if lock and lock.attempt.id == call.attempt.id and any(self._claims.of_attempt(key, call.attempt.id)):
                self._cycles.note_waiting_call(key)
            return True
        if lock and lock.attempt.id in call.holding:
            self._callees.refuse(call.chain[-1], call.stamp, locked_cycle(key, "give it join=True"))
            return self._callees.needs_no_turn(envelope, now)
        if key in self._mailboxes.busy or key in self._flights.by_key:
            self._cycles.note_waiting_call(key)
        return False

    def conclude(self, turn: Finished) -> None:
        """For a turn that the driver has finished."""
        self._runner.end_suspension(turn)
        flight = self._flights.land(turn.envelope.key)
        if turn.envelope.key in self._participants.locks:
            self._participants.conclude(turn, flight)
        elif flight is not None and flight.attempt is not None:
            self._roots.conclude(turn, flight)
        else:
            self._runner.conclude(turn)

    def abandon_waiting_turns(self) -> None:
        """For a partition that is draining: the answers may never come, as their partitions may be draining too."""
        for key, flight in list(self._flights.by_key.items()):
            if not flight.is_waiting:
                continue
            if flight.is_joined:
                self._participants.give_up(key)
            else:
                self._roots.start_over(key)

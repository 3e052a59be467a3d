"""What is known of the running turns that have made calls. None of it outlives a tenure."""

import asyncio
from dataclasses import dataclass, field

from stateflows_es.model.calls import Aborted, Attempt, Call, CallAnswer, Decision, Party, Stamp
from stateflows_es.model.envelope import Envelope
from stateflows_es.runtime.deadlines import Deadline
from stateflows_es.runtime.post import Post
from stateflows_es.wire import control


@dataclass(slots=True, eq=False)
class Pending:
    target: Party
    is_joined: bool
    answer: asyncio.Future[CallAnswer]


@dataclass(slots=True, eq=False)
class Flight:
    envelope: Envelope
    call: Call | None
    """If the event is itself a call."""
    attempt: Attempt | None
    pending: dict[Stamp, Pending] = field(default_factory=dict)
    participants: dict[Party, None] = field(default_factory=dict)
    """All that it has joined, at any depth, answered or not."""
    doom: str = ""
    """Why the attempt cannot commit."""
    expiry: Deadline | None = None
    probes: set[str] = field(default_factory=set)
    is_stream: bool = False
    """It has all the calls of an instance for as long as its stream is live."""

    @property
    def is_joined(self) -> bool:
        """Whether the turn is a participant's. If not, any attempt is its own."""
        return self.call is not None and self.call.attempt is not None

    @property
    def is_waiting(self) -> bool:
        return bool(self.pending) and not any(call.answer.done() for call in self.pending.values())


class Flights:
    def __init__(self, post: Post) -> None:
        self._post = post
        self.by_key: dict[str, Flight] = {}

    def note_answer(self, key: str, answer: CallAnswer) -> None:
        flight = self.by_key.get(key)
        if flight and (call := flight.pending.get(answer.stamp)) and not call.answer.done():
            flight.participants.update(dict.fromkeys(answer.participants))
            call.answer.set_result(answer)

    def land(self, key: str) -> Flight | None:
        """For a turn that has ended, however it did."""
        if (flight := self.by_key.get(key)) is None or flight.is_stream:
            return None
        del self.by_key[key]
        if flight.expiry is not None:
            flight.expiry.cancel()
        unanswered = [call.target.key for call in flight.pending.values() if call.is_joined]
        for call in flight.pending.values():
            call.answer.cancel()
        if unanswered:
            self.doom(flight, f"the joined call to {unanswered[0]} had not returned when the turn ended")
        return flight

    def end_stream(self, key: str) -> None:
        if (flight := self.by_key.get(key)) is not None and flight.is_stream:
            flight.is_stream = False
            self.land(key)

    def doom(self, flight: Flight, cause: str) -> None:
        """Any party to an attempt may abort it, as long as the root will not hear that all went well."""
        if flight.doom:
            return
        flight.doom = cause
        self.decide(flight, commit=False)
        for call in flight.pending.values():
            if call.is_joined and not call.answer.done():
                call.answer.set_exception(aborted(flight))

    def decide(self, flight: Flight, *, commit: bool) -> None:
        if flight.attempt is not None:
            decision = control.encode(Decision(flight.attempt.id, commit))
            for party in flight.participants:
                self._post.signal(party.key, decision, party.app)


def aborted(flight: Flight) -> Aborted:
    return Aborted(f"the transaction was aborted: {flight.doom}")

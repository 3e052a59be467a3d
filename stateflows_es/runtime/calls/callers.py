"""Sends a turn's awaited calls, and waits for their answers."""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial
from hashlib import sha256

import msgspec

from stateflows_es.model.calls import Attempt, Call, CallAnswer, Party, Stamp, cycle_of
from stateflows_es.model.envelope import Envelope, Origin
from stateflows_es.model.errors import OutcomeUnknown, StateflowsError
from stateflows_es.model.notifications import is_delivery
from stateflows_es.model.outcome import Send
from stateflows_es.model.results import Reply, Unanswerable
from stateflows_es.model.statuses import SPOILS_TRANSACTION, Status
from stateflows_es.model.times import LATEST, to_seconds_text
from stateflows_es.runtime.calls.claims import Claims
from stateflows_es.runtime.calls.flights import Flight, Flights, Pending, aborted
from stateflows_es.runtime.calls.open_calls import OpenCalls, topic_for
from stateflows_es.runtime.calls.recipients import Recipients
from stateflows_es.runtime.deadlines import Deadlines
from stateflows_es.runtime.limits import check_size
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.notifications.inboxes import Inboxes
from stateflows_es.runtime.notifications.subscriptions import pair_of
from stateflows_es.runtime.ports import Clock, NoSuchApp
from stateflows_es.runtime.post import Post
from stateflows_es.runtime.timers import OverLimit
from stateflows_es.settings import Settings
from stateflows_es.wire import control
from stateflows_es.wire.incoming import own_event
from stateflows_es.wire.records import size_of

MAX_DEPTH = 64
MAX_PARTICIPANTS = 10_000


def age_of(envelope: Envelope, now: int) -> tuple[int, str]:
    """An event from a clock that is ahead would be the youngest until then, and starve. It counts as old instead."""
    time = envelope.arrival.timestamp
    return time if time <= now else min(time, LATEST) - LATEST, envelope.derive("age")


def _time_out(call: Pending, seconds: float) -> None:
    if not call.answer.done():
        call.answer.set_exception(OutcomeUnknown(f"no answer from {call.target.key} within {seconds:g} s"))


class Callers:
    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        origin: Origin,
        event_limit: int,
        post: Post,
        deadlines: Deadlines,
        flights: Flights,
        open_calls: OpenCalls,
        recipients: Recipients,
        mailboxes: Mailboxes,
        inboxes: Inboxes,
        claims: Claims,
        wake: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._clock = clock
        self._origin = origin
        self._event_limit = event_limit
        self._post = post
        self._deadlines = deadlines
        self._flights = flights
        self._open_calls = open_calls
        self._recipients = recipients
        self._mailboxes = mailboxes
        self._inboxes = inboxes
        self._wake = wake
        self._claims = claims

    def flight_of(self, envelope: Envelope) -> Flight:
        """For the event of a running turn."""
        if (flight := self._flights.by_key.get(envelope.key)) is None:
            call, lock = control.call_of(envelope), self._claims.locks.get(envelope.key)
            flight = self._flights.by_key[envelope.key] = Flight(envelope, call, lock.attempt if lock else None)
        return flight

    def flight_of_stream(self, envelope: Envelope) -> Flight:
        flight = self._flights.by_key.setdefault(envelope.key, Flight(envelope, None, None))
        flight.is_stream = True
        if not flight.pending:
            flight.probes.clear()
        return flight

    def renew(self, flight: Flight) -> None:
        """Gives a root's attempt all of its time, from now."""
        assert flight.attempt is not None
        if flight.expiry is not None:
            flight.expiry.cancel()
        flight.attempt = attempt = flight.attempt.renewed(self._clock())
        flight.expiry = self._deadlines.at(attempt.deadline, partial(self._expire, flight, attempt.timeout_ms / 1000))

    async def call(self, flight: Flight, request: Send, join: bool, timeout: float | None) -> Reply:
        target = Party(request.app or self._post.app, request.key)
        try:
            if not self._post.has_reached(target.app):
                await self._post.reach(target.app)
        except NoSuchApp as error:
            raise Unanswerable(Status.UNDELIVERED, str(error)) from None
        if self._flights.by_key.get(flight.envelope.key) is not flight:
            raise asyncio.CancelledError
        if timeout is None:  # A joined call has as long as its attempt.
            timeout = LATEST if join else self._settings.call_timeout
        deadline = min(self._clock() + max(round(timeout * 1000), 1), LATEST)
        stamp = self._send(flight, target, request, join, deadline)
        pending = flight.pending[stamp] = Pending(target, join, asyncio.get_running_loop().create_future())
        alarm = self._deadlines.at(deadline, partial(_time_out, pending, timeout)) if deadline < LATEST else None
        self._wake()
        try:
            return await self._reply_in(flight, pending, await pending.answer)
        except Unanswerable:
            raise
        except BaseException as error:
            if join and self._flights.by_key.get(flight.envelope.key) is flight:
                cause = str(error) if isinstance(error, StateflowsError) else f"the call to {target.key} was given up"
                self._doom(flight, cause)
            raise
        finally:
            if alarm is not None:
                alarm.cancel()
            del flight.pending[stamp]

    def _send(self, flight: Flight, target: Party, request: Send, join: bool, deadline: int) -> Stamp:
        key, now, upstream = flight.envelope.key, self._clock(), flight.call
        chain = (*(upstream.chain if upstream else ()), Party(self._post.app, key))
        if target in chain:
            raise Unanswerable(Status.REJECTED, cycle_of(chain[chain.index(target) :]))
        if len(chain) > MAX_DEPTH:
            raise Unanswerable(Status.REJECTED, f"calls are nested {MAX_DEPTH} deep already, which is the limit")
        if join and flight.is_stream:
            raise Unanswerable(Status.REJECTED, "the activity's stream is live, so it cannot have a transaction")
        call_id, digest = request.attributes["id"], sha256(request.data).hexdigest()[:32]
        is_ordered = self._recipients.include(key, target)
        attempt = self._join(flight, target) if join else None
        is_head = not (join or flight.is_joined or flight.is_stream) and self._mailboxes.pin_head(key)
        # A delivery leaves its mailbox between attempts, and only a root knows when a participant's event has ended.
        if is_tracked := is_head and not is_delivery(flight.envelope):
            opened = self._open_calls.open(key, call_id, target, is_ordered)
            is_ordered, round_ = opened.is_ordered, str(opened.round)
        elif is_head:
            round_ = str(self._inboxes.retries.get(pair_of(flight.envelope), {}).get("attempts", 0))
        elif not join and (redriving := self._mailboxes.stand_ins.get(key)):
            round_ = redriving.command_id
        else:
            round_ = flight.attempt.id if flight.attempt else ""
        stamp = Stamp(call_id, round_, digest)
        holding = {*(upstream.holding if upstream else ()), *([flight.attempt.id] if flight.attempt else ())}
        marks = control.marks_for(Call(stamp, chain, attempt, tuple(holding), is_tracked))
        attributes = {
            **request.attributes,
            **({} if join else {"replytimeout": to_seconds_text(max(deadline - now, 0))}),
        }
        event = own_event(self._origin, target.key, request.type, request.data, attributes, now, marks)
        check_size(request.type, size_of(event.key, event.value, event.headers), self._event_limit)
        self._post.send(event, target.app, topic_for(is_ordered))
        return stamp

    def _join(self, flight: Flight, target: Party) -> Attempt:
        if flight.doom:
            raise aborted(flight)
        if len(flight.participants) >= MAX_PARTICIPANTS and target not in flight.participants:
            raise OverLimit(f"the transaction already has {MAX_PARTICIPANTS:,} participants, which is the limit")
        if flight.attempt is None:
            key, now, timeout_ms = flight.envelope.key, self._clock(), round(self._settings.join_timeout * 1000)
            root = Party(self._post.app, key)
            flight.attempt = Attempt(secrets.token_hex(16), root, age_of(flight.envelope, now), now, timeout_ms)
            self.renew(flight)
            self._claims.contest(key)
        flight.participants[target] = None
        return flight.attempt

    def _expire(self, flight: Flight, seconds: float) -> None:
        cause = f"it was still open after {seconds:g} s"
        silent = [call for call in flight.pending.values() if call.is_joined]
        for call in silent:
            _time_out(call, seconds)
        self._flights.doom(flight, f"{cause}, with no answer from {silent[0].target.key}" if silent else cause)

    async def _reply_in(self, flight: Flight, pending: Pending, answer: CallAnswer) -> Reply:
        reply = msgspec.json.decode(answer.reply, type=Reply)
        reasons = "; ".join(map(str, reply.errors))
        if answer.refused:
            raise Unanswerable(reply.status, reasons)
        if pending.is_joined and reply.status in SPOILS_TRANSACTION:
            self._doom(flight, f"the joined call to {pending.target.key} ended {reply.status}: {reasons}")
        # The decision must be able to get to them all.
        for app in {party.app for party in answer.participants} - {self._post.app}:
            await self._post.reach(app)
        return reply

    def _doom(self, flight: Flight, cause: str) -> None:
        self._flights.doom(flight, cause)
        self._wake()

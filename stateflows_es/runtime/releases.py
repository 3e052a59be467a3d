"""An operator's `pause`, and the ways out of any: `resume`, `discard`, and a host's leaving the state."""

import msgspec

from stateflows_es.model import events, scheduling
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import wire_name
from stateflows_es.model.notifications import is_delivery
from stateflows_es.model.outcome import Outcome, Pause, Receipt, problem
from stateflows_es.model.statuses import Status
from stateflows_es.runtime.calls.callees import Callees
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger, Write
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.notifications.inboxes import Inboxes
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.wire.stored import encode_suspension

SUSPEND, _RESUME = wire_name(events.Suspend), wire_name(events.Resume)
RELEASES = frozenset({SUSPEND, _RESUME, wire_name(events.Discard)})
_INFO_REQUESTS = frozenset(name for name in map(wire_name, events.READS) if name.endswith("InfoRequest"))


class Releases:
    def __init__(
        self,
        ledger: Ledger,
        live: Instances,
        receipts: Receipts,
        mailboxes: Mailboxes,
        recorder: Recorder,
        callees: Callees,
        inboxes: Inboxes,
        endings: Endings,
    ) -> None:
        self._ledger = ledger
        self._live = live
        self._receipts = receipts
        self._mailboxes = mailboxes
        self._recorder = recorder
        self._callees = callees
        self._inboxes = inboxes
        self._endings = endings

    def release(self, command: Envelope, now: int) -> bool:
        """Returns False if there is nothing for it to do. The pipeline then answers it."""
        key, mailboxes = command.key, self._mailboxes
        try:
            order = (events.Suspend if command.type == SUSPEND else events.Resume).model_validate_json(command.data)
        except ValueError:
            return False
        if not self.would_run(command, now):
            return False
        pause = self.pause_behind(command)
        if isinstance(order, events.Suspend):
            if mailboxes.suspension_of(key) or mailboxes.has_resume_behind(key):
                return False
            pause, suspension = None, encode_suspension(now, command.source, problem(order.reason).message)
            writes = [mailboxes.suspend(key, suspension)]
        elif order.event_id is not None and (pause is None or pause.event_id != order.event_id):
            return False
        elif command.type == _RESUME:
            is_lifted = order.event_id is None and mailboxes.suspension_of(key)
            if not (pause or is_lifted):
                return False
            writes = [mailboxes.suspend(key, None)] if is_lifted else []
            writes += self.resume_head(key, pause) if pause else []
        elif pause and (pause.held or pause.waiting):
            writes = self._discard(key, pause, now)
        else:
            return False
        revision = self._live.get(key)[0].revision
        if writes:
            writes += mailboxes.writes_to_finish(key)
            if command.asks_for_receipt:
                receipt = Receipt(now + self._receipts.period_ms, Status.CONSUMED, revision, None)
                writes += self._receipts.keep(command, receipt, now)
            self._recorder.release(command, pause.event_id if pause else "", now, writes)
        self._endings.reply(command, Outcome(Status.CONSUMED, revision))
        mailboxes.finish(key)
        return True

    def add_to_info(self, request: Envelope, outcome: Outcome) -> None:
        """For an event that has overtaken a mailbox: a status request learns what that waits for."""
        if request.type in _INFO_REQUESTS and outcome.response:
            pause, paused = self._mailboxes.pause_of(request.key), self._mailboxes.suspension_of(request.key)
            facts = {"waiting": pause and pause.waiting, "paused": paused}
            if facts := {name: fact for name, fact in facts.items() if fact}:
                outcome.response = msgspec.json.encode(msgspec.json.decode(outcome.response) | facts)

    def pause_behind(self, command: Envelope) -> Pause | None:
        """A command that has overtaken nothing can only find a pause of its own, for its schema."""
        return self._mailboxes.pause_of(command.key) if self._mailboxes.runs_overtaker(command.key) else None

    def resume_head(self, key: str, pause: Pause) -> list[Write]:
        if pause.waiting:
            self._mailboxes.retry(key)
            return []
        writes = self._mailboxes.writes_to_unpause(key)
        self._mailboxes.unpause(key)
        return writes

    def _discard(self, key: str, pause: Pause, now: int) -> list[Write]:
        head = self._mailboxes.head(key)
        if pause.waiting:  # It has no dead letter yet.
            cause = f"it was discarded while it waited: {pause.error}"
            self._endings.turn_away(head, Status.UNDELIVERED, cause, now, fate="discarded")
            if is_delivery(head):
                self._inboxes.end(head)
        writes = self._endings.writes_to_skip(head, now) + self._mailboxes.writes_to_remove_head(key)
        self._mailboxes.remove_head(key)
        return writes

    def abandon(self, envelope: Envelope, now: int) -> None:
        """For an embedded behavior that is paused when its host leaves the state."""
        key, mailboxes = envelope.key, self._mailboxes
        pause = mailboxes.pause_of(key)
        assert pause is not None
        writes = self._endings.writes_to_skip(envelope, now) + mailboxes.writes_to_remove_head(key)
        if is_delivery(envelope):
            self._inboxes.end(envelope)
        # A held event has its dead letter already, and the instance's end cancels its timers and deliveries anyway.
        is_the_failed_one, is_timer = pause.attempts > 0, envelope.type == wire_name(events.TimeEvent)
        needs_no_letter = pause.held if is_the_failed_one else is_timer or is_delivery(envelope)
        if needs_no_letter or self._callees.needs_no_turn(envelope, now):
            self._ledger.upkeep(writes)
            if is_the_failed_one and pause.held:
                failure = Outcome(pause.status, 0, None, pause.version, errors=[problem(pause.error)])
                self._recorder.letters.open(envelope.arrival, failure, now)
        else:
            cause = f"the host left the state while the instance was paused by a failed {pause.type}: {pause.error}"
            self._endings.turn_away(envelope, Status.CANCELLED, cause, now, writes)
        mailboxes.abandon_head(envelope, pause)

    def would_run(self, command: Envelope, now: int) -> bool:
        """For the commands that act ahead of the pipeline."""
        has_expired = command.ttl_ms and command.time + command.ttl_ms <= now
        receipt = self._receipts.find(command) if command.asks_for_receipt else None
        is_duplicate = receipt is not None and receipt.covers(command, now)
        return not (has_expired or is_duplicate or scheduling.is_asked_for(command))

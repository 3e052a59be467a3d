"""The ways out of a paused mailbox: `resume`, `discard`, and a host's leaving the state of an embedded behavior."""

from stateflows_es.model import events, scheduling
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.events import wire_name
from stateflows_es.model.notifications import is_delivery
from stateflows_es.model.outcome import Outcome, Receipt
from stateflows_es.model.statuses import Status
from stateflows_es.runtime.calls.callees import Callees
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.mailboxes import Mailboxes
from stateflows_es.runtime.notifications.inboxes import Inboxes
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.recorder import Recorder

RELEASES = _RESUME, _DISCARD = wire_name(events.Resume), wire_name(events.Discard)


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
        pause = mailboxes.pause_of(key)
        try:
            meant = events.Resume.model_validate_json(command.data).event_id
        except ValueError:
            return False
        if pause is None or meant not in (None, pause.event_id) or not self.would_run(command, now):
            return False
        if command.type == _RESUME:
            writes = mailboxes.writes_to_unpause(key)
            mailboxes.unpause(key)
        elif pause.held:
            writes = self._endings.writes_to_skip(mailboxes.head(key), now) + mailboxes.writes_to_remove_head(key)
            mailboxes.remove_head(key)
        else:
            return False
        revision = self._live.get(key)[0].revision
        if command.asks_for_receipt:
            receipt = Receipt(now + self._receipts.period_ms, Status.CONSUMED, revision, None)
            writes += self._receipts.keep(command, receipt, now)
        self._recorder.release(command, pause.event_id, now, writes)
        self._endings.reply(command, Outcome(Status.CONSUMED, revision))
        mailboxes.finish(key)
        return True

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

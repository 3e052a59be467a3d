"""Obeys the commands on open letters.

A letter's event runs in the place of its command, and the letter is closed in the commit of that turn. So nothing comes
between the checks and the turn, and no second command finds the letter.
"""

from functools import partial

import msgspec
from pydantic import ValidationError

from stateflows_es.behaviors.embedding import version_to_start
from stateflows_es.model.envelope import Envelope
from stateflows_es.model.outcome import Outcome, problem
from stateflows_es.model.statuses import Status
from stateflows_es.model.values import problems_of
from stateflows_es.runtime.endings import Endings
from stateflows_es.runtime.instances import Instances
from stateflows_es.runtime.ledger import Ledger
from stateflows_es.runtime.letters.commands import REDRIVE, DiscardLetter, Redrive, Redriving
from stateflows_es.runtime.letters.obstacles import to_run_again
from stateflows_es.runtime.letters.records import Letter, Tally
from stateflows_es.runtime.receipts import Receipts
from stateflows_es.runtime.recorder import Recorder
from stateflows_es.runtime.releases import Releases
from stateflows_es.wire.stored import decode_arrival

_MOVED_ON = "the instance has moved on since, so the event would run out of order; --force runs it all the same"
_NOT_FIRST = "an earlier letter of the instance is open; redrive or discard that first, or give --out-of-order"
_RESTARTS = "it starts an embedded behavior afresh, and that has moved on since"


class Redrives:
    def __init__(
        self,
        ledger: Ledger,
        live: Instances,
        receipts: Receipts,
        recorder: Recorder,
        endings: Endings,
        releases: Releases,
    ) -> None:
        self._ledger = ledger
        self._live = live
        self._receipts = receipts
        self._recorder = recorder
        self._letters = recorder.letters
        self._endings = endings
        self._releases = releases

    def obey(self, command: Envelope, now: int) -> Envelope | None:
        """For one that its mailbox has started. Gives the event to run in its place, or None if it has ended."""
        verdict = self._decide(command, now)
        if isinstance(verdict, Envelope):
            return verdict
        verdict.revision = self._revision(command.key)
        self._endings.reply(command, verdict)
        self._endings.move_on(command.key, [], True)
        return None

    def _decide(self, command: Envelope, now: int) -> Envelope | Outcome:
        key, letters = command.key, self._letters
        try:
            order = (Redrive if command.type == REDRIVE else DiscardLetter).model_validate_json(command.data)
        except ValidationError as error:
            return Outcome(Status.INVALID, 0, errors=problems_of(error))
        if not self._releases.would_run(command, now):
            return _answer(Status.INVALID, "the command has expired, is a duplicate, or asks to be scheduled")
        if order.letter is None:
            assert isinstance(order, Redrive)
            return self._resume(command, order, now)
        letter, tally = letters.find(key, order.letter), letters.tally_of(key)
        if not (letter and tally) or (isinstance(order, Redrive) and order.event_id not in (None, letter.event_id)):
            return _answer(Status.NOT_CONSUMED, f"the instance has no open letter {order.letter}")
        if not isinstance(order, Redrive):
            self._recorder.release(command, letter.event_id, now, letters.writes_to_close(key, order.letter))
            return Outcome(Status.CONSUMED, 0)
        if obstacle := letter.obstacle_at(now):
            return _answer(Status.REJECTED, obstacle)
        event, first = to_run_again(decode_arrival(letter.arrival)), letters.first_to_run(key, tally, now)
        if first < order.letter and not order.out_of_order:
            return _answer(Status.REJECTED, _NOT_FIRST)
        if cause := self._why_too_late(order, letter, tally, event):
            return _answer(Status.REJECTED, cause)
        if event.asks_for_receipt and (receipt := self._receipts.find(event)) and receipt.revision == letter.receipt:
            self._ledger.upkeep(self._receipts.forget(event))
        end = partial(self._end, command, letter.event_id, now, self._revision(key) if first == order.letter else None)
        letters.redriving[key] = Redriving(order.letter, event.identity, end, command.derive("round"))
        return event

    def _resume(self, command: Envelope, order: Redrive, now: int) -> Outcome:
        key = command.key
        pause, tally = self._releases.pause_behind(command), self._letters.tally_of(key)
        if pause is None or not (pause.held or pause.waiting) or order.event_id not in (None, pause.event_id):
            return _answer(Status.NOT_CONSUMED, "the instance holds no such event")
        if tally and not order.out_of_order and self._letters.first_to_run(key, tally, now) < tally.next:
            return _answer(Status.REJECTED, _NOT_FIRST)
        if writes := self._releases.resume_head(key, pause):
            self._recorder.release(command, pause.event_id, now, writes)
        return Outcome(Status.CONSUMED, 0)

    def _why_too_late(self, order: Redrive, letter: Letter, tally: Tally, event: Envelope) -> str:
        if not letter.is_outrun(self._revision(event.key), tally):
            return ""
        return _RESTARTS if version_to_start(event) else "" if order.force else _MOVED_ON

    def _end(self, command: Envelope, event_id: str, now: int, in_order_at: int | None, ran: Outcome | None) -> None:
        """With no outcome and no failure, a live stream has taken the event."""
        key, letters = command.key, self._letters
        redriving = letters.redriving.pop(key)
        failure = redriving.failure
        if failure is None and in_order_at is not None:  # The later letters should have come after this turn anyway.
            letters.note_idle_turns(key, in_order_at)
        self._recorder.release(
            command, event_id, now, [] if failure else letters.writes_to_close(key, redriving.number)
        )
        own = failure or ran or Outcome(Status.ACCEPTED, 0)
        answer = Outcome(Status.FAILED if failure else Status.CONSUMED, self._revision(key), errors=own.errors)
        answer.response = msgspec.json.encode({"status": own.status})
        self._endings.reply(command, answer)

    def _revision(self, key: str) -> int:
        return self._live.get(key)[0].revision


def _answer(status: Status, cause: str) -> Outcome:
    return Outcome(status, 0, errors=[problem(cause)])
